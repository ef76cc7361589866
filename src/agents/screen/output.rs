//! Interprets the last blocks of the conversation above the input box.

use std::hash::Hasher;

use serde::{Deserialize, Serialize};

use super::block::{OutputBlock, OutputBlockKind, convert_styled_blocks, split_by_marker, unwrap_rows};
use super::canvas::{CellColour, ScreenCanvas, ScreenLine};
use super::styled::StyledBlocks;
use super::text::{contains_any, join_masked_lines, starts_with_any};
use crate::facts::{hash_json, hash_leading_letters};
use crate::rules::agent::{ColourClass, ScreenLayout};
use crate::rules::{AgentConfig, SecretMasker};

/// The last block of output, if it has the client's error marker. The client uses the same marker for some notices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScreenError {
    pub text: String,
    /// The block is an error even if it matches no signature.
    #[serde(rename = "certain")]
    pub is_certain: bool,
    /// The block directly follows a prompt, so its turn may have failed before the client recorded it.
    #[serde(default)]
    pub follows_prompt: bool,
}

pub struct ScreenOutput<'a> {
    pub(super) layout: &'a ScreenLayout,
    pub(super) canvas: &'a ScreenCanvas,
    pub(super) blocks: Vec<OutputBlock<'a>>,
    /// The index of the status block, if only its attached tips follow it.
    status_index: Option<usize>,
}

impl<'a> ScreenOutput<'a> {
    pub fn new(layout: &'a ScreenLayout, canvas: &'a ScreenCanvas, lines: &'a [ScreenLine<'a>]) -> Self {
        ScreenOutput::from_blocks(layout, canvas, split_by_marker(layout, canvas, lines))
    }

    pub fn from_styled(layout: &'a ScreenLayout, canvas: &'a ScreenCanvas, styled: &'a StyledBlocks<'a>) -> Self {
        ScreenOutput::from_blocks(layout, canvas, convert_styled_blocks(styled))
    }

    fn from_blocks(layout: &'a ScreenLayout, canvas: &'a ScreenCanvas, blocks: Vec<OutputBlock<'a>>) -> Self {
        let status_index = blocks
            .iter()
            .rposition(|block| {
                matches!(
                    block.kind,
                    OutputBlockKind::Status
                        | OutputBlockKind::Reply
                        | OutputBlockKind::Notice
                        | OutputBlockKind::Prompt
                )
            })
            .filter(|&last| blocks[last].kind == OutputBlockKind::Status);
        ScreenOutput { layout, canvas, blocks, status_index }
    }

    pub(super) fn get_content_blocks(&self) -> &[OutputBlock<'a>] {
        &self.blocks[..self.status_index.unwrap_or(self.blocks.len())]
    }

    pub(super) fn get_status_block(&self) -> Option<&OutputBlock<'a>> {
        self.status_index.map(|index| &self.blocks[index])
    }

    pub fn get_status_text(&self) -> String {
        self.get_status_block().map(OutputBlock::to_unwrapped_text).unwrap_or_default()
    }

    pub fn is_busy(&self) -> bool {
        let is_spinning = self.get_status_block().is_some_and(|status| {
            let text = status.to_unwrapped_text();
            !status.is_turn_summary() && (text.contains('…') || contains_any(&text, &self.layout.busy))
        });
        is_spinning || (self.status_index.is_none() && self.ends_with_result(&self.layout.retrying))
    }

    pub fn is_tool_running(&self) -> bool {
        let latest = self
            .get_content_blocks()
            .iter()
            .rev()
            .take_while(|block| !matches!(block.kind, OutputBlockKind::Prompt | OutputBlockKind::Notice));
        let mut rows = latest.flat_map(|block| block.lines);
        self.ends_with_result(&self.layout.tool_running)
            || rows.any(|row| starts_with_any(row.text, &self.layout.tool_rows))
    }

    pub fn ends_with_result(&self, prefixes: &[String]) -> bool {
        let last = self
            .get_content_blocks()
            .iter()
            .rfind(|block| !matches!(block.kind, OutputBlockKind::Indented | OutputBlockKind::Task));
        last.is_some_and(|block| block.kind == OutputBlockKind::Result && starts_with_any(block.head.text, prefixes))
    }

    /// Whether the last block is a prompt or a reply, with no sign that its turn has ended.
    pub fn is_unfinished(&self) -> bool {
        let last =
            self.blocks.iter().rfind(|block| !matches!(block.kind, OutputBlockKind::Indented | OutputBlockKind::Task));
        last.is_some_and(|block| block.kind == OutputBlockKind::Prompt || self.is_model_reply(block))
    }

    /// Whether the last block is a turn summary. An interrupted turn has none.
    pub fn has_turn_summary(&self) -> bool {
        // A client with styled blocks prints no turn summary, and prints a notice when a turn is interrupted.
        let ends_in_reply = || {
            let is_interrupt_notice = |block: &OutputBlock| {
                block.kind != OutputBlockKind::Reply && contains_any(block.head.text, &self.layout.asides)
            };
            let last = self.get_content_blocks().iter().rposition(|block| block.kind != OutputBlockKind::Indented);
            last.is_some_and(|index| {
                self.is_model_reply(&self.blocks[index]) && !self.blocks[index..].iter().any(is_interrupt_notice)
            })
        };
        let ends_in_summarised_reply = || {
            let mut blocks = self.blocks.iter().rev().filter(|block| block.kind != OutputBlockKind::Indented);
            blocks.next().is_some_and(|block| self.is_model_reply(block))
                && blocks
                    .next()
                    .is_some_and(|block| starts_with_any(block.first_row.text, &self.layout.leading_summaries))
        };
        self.get_status_block().is_some_and(OutputBlock::is_turn_summary)
            || ends_in_summarised_reply()
            || (!self.layout.blocks.is_empty() && ends_in_reply())
    }

    /// Returns the blocks since the latest banner, and whether there is a banner.
    fn get_conversation_blocks(&self) -> (&[OutputBlock<'a>], bool) {
        let banner = self.blocks.iter().rposition(|block| {
            block.kind != OutputBlockKind::Prompt && starts_with_any(block.head.text, &self.layout.banner)
        });
        (&self.blocks[banner.unwrap_or(0)..], banner.is_some())
    }

    pub fn has_banner(&self) -> bool {
        self.get_conversation_blocks().1
    }

    /// Whether the banner is in view, followed by no prompt, reply or error.
    pub fn is_empty_conversation(&self) -> bool {
        let (blocks, has_banner) = self.get_conversation_blocks();
        let is_message = |block: &OutputBlock| {
            matches!(block.kind, OutputBlockKind::Prompt | OutputBlockKind::Notice) || self.is_model_reply(block)
        };
        has_banner && !blocks[1..].iter().any(is_message)
    }

    /// Returns the user's prompts, with `None` for one that an overlay covers. Unless `shows_start` is true, the first
    /// block is skipped, because it may be only the end of a prompt.
    pub fn read_prompts(&self, agent: &AgentConfig, shows_start: bool) -> Vec<Option<String>> {
        let bars = Vec::from_iter(
            self.layout.blocks.iter().filter(|style| style.is_bar).flat_map(|style| style.marks.clone()),
        );
        let suffix = self.layout.prompt_suffix.as_ref().and_then(|pattern| pattern.get_regex().ok());
        let read_text = |block: &OutputBlock| {
            let end = suffix
                .and_then(|pattern| pattern.find(block.head.text))
                .map_or(block.head.text.len(), |found| found.start());
            let rows = [&block.head.text[..end]].into_iter().chain(block.lines[1..].iter().map(|line| line.text));
            let rows = rows.filter(|row| !self.layout.badges.iter().any(|badge| badge == row));
            Some(agent.secrets.mask_screen(&Vec::from_iter(rows).join("\n"))).filter(|text| !contains_any(text, &bars))
        };
        let is_user_prompt = |block: &&OutputBlock| {
            block.kind == OutputBlockKind::Prompt
                && !block.head.text.starts_with('/')
                && !is_genesis_prompt(agent, block)
        };
        self.get_conversation_blocks()
            .0
            .iter()
            .skip(usize::from(!shows_start))
            .filter(is_user_prompt)
            .map(read_text)
            .collect()
    }

    /// Whether the first visible prompt is from the user, and is not a handoff.
    pub fn starts_with_user_prompt(&self, agent: &AgentConfig) -> bool {
        let first = self
            .get_conversation_blocks()
            .0
            .iter()
            .find(|block| block.kind == OutputBlockKind::Prompt && !block.head.text.starts_with('/'));
        first.is_some_and(|block| !is_genesis_prompt(agent, block))
    }

    /// Returns the conversation as masked text. It omits a shell's output before the first prompt, and all or the
    /// visible end of an earlier handoff.
    pub fn to_masked_text(&self, agent: &AgentConfig) -> String {
        let blocks = self.get_conversation_blocks().0;
        let first_prompt = blocks.iter().position(|block| block.kind == OutputBlockKind::Prompt);
        let start = if self.layout.scrolls_off { first_prompt.unwrap_or(blocks.len()) } else { 0 };
        let kept = blocks[start.max(usize::from(first_prompt == Some(0)))..]
            .iter()
            .filter(|block| !is_genesis_prompt(agent, block));
        join_masked_lines(&agent.secrets, kept.flat_map(OutputBlock::iter_rows))
    }

    pub fn has_wrap_up_notice(&self) -> bool {
        let turn = self.get_content_blocks().iter().rev().take_while(|block| block.kind != OutputBlockKind::Prompt);
        turn.filter(|block| matches!(block.kind, OutputBlockKind::Reply | OutputBlockKind::Notice))
            .any(|block| starts_with_any(block.head.text, &self.layout.wrap_ups))
    }

    pub fn has_turns(&self) -> bool {
        self.blocks.iter().any(|block| {
            block.is_turn_summary() || (block.kind == OutputBlockKind::Prompt && !block.head.text.starts_with('/'))
        })
    }

    /// Whether `block` is a reply from the model. The client uses the same marker to announce the end of background
    /// work.
    pub(super) fn is_model_reply(&self, block: &OutputBlock) -> bool {
        block.kind == OutputBlockKind::Reply && !starts_with_any(block.head.text, &self.layout.not_replies)
    }

    /// Returns the last block, if it is drawn like an error of the client.
    pub fn find_error(&self, secrets: &SecretMasker) -> Option<ScreenError> {
        let blocks = self.get_content_blocks();
        let last = (0..blocks.len()).rfind(|&index| !self.is_incidental(&blocks[index], blocks[..index].last()))?;
        let block = &blocks[last];
        let has_error_prefix = starts_with_any(block.head.text, &self.layout.errors);
        let is_from_client = match block.kind {
            OutputBlockKind::Notice => true,
            OutputBlockKind::Result => !self.is_tool_output(block, blocks[..last].last(), has_error_prefix),
            // The marker of a reply or a tool call has a colour that its text does not have.
            OutputBlockKind::Reply if self.layout.blocks.is_empty() && block.has_marker() => {
                let colour = self.canvas.get_style(block.head.offset).colour;
                let tint = if has_error_prefix { ColourClass::Vivid } else { ColourClass::Red };
                !self.layout.always_spins
                    && colour.matches_tint(tint)
                    && colour == self.canvas.get_style(block.first_row.offset).colour
            }
            _ => false,
        };
        let read_text = || unwrap_rows(join_masked_lines(secrets, block.iter_rows()).lines().map(str::trim_start));
        let is_certain = || has_error_prefix || self.has_error_style(block, &blocks[..last]);
        let follows_prompt = blocks[..last]
            .last()
            .is_some_and(|above| above.kind == OutputBlockKind::Prompt && !above.head.text.starts_with(['/', '!']));
        is_from_client.then(|| ScreenError { text: read_text(), is_certain: is_certain(), follows_prompt })
    }

    /// Whether `block`, a message of the client that follows the blocks `above`, is drawn as the failure of a turn. A
    /// warning or a notice has another colour. Without colours, a message counts only if it is all of a finished turn.
    fn has_error_style(&self, block: &OutputBlock, above: &[OutputBlock]) -> bool {
        let previous = above.iter().rfind(|block| block.kind != OutputBlockKind::Indented || block.head.has_content());
        let prompt = previous.filter(|block| block.kind == OutputBlockKind::Prompt);
        let has_turn = above.iter().any(|block| {
            matches!(block.kind, OutputBlockKind::Prompt | OutputBlockKind::Reply | OutputBlockKind::Result)
                || block.is_turn_summary()
                || self.layout.tool_call.as_ref().is_some_and(|pattern| pattern.is_match(block.first_row.text))
        });
        let is_command_output = prompt.is_some_and(|prompt| prompt.head.text.starts_with('/'));
        if !has_turn || is_command_output || starts_with_any(block.head.text, &self.layout.not_errors) {
            return false;
        }

        let [marker_colour, colour] = [block.first_row, block.head].map(|row| self.canvas.get_style(row.offset).colour);
        let is_uncoloured = marker_colour == CellColour::Default && colour == CellColour::Default;
        // A tool's failure is a red result too.
        let may_be_from_tool = block.kind == OutputBlockKind::Result
            && !previous.is_some_and(|block| matches!(block.kind, OutputBlockKind::Prompt | OutputBlockKind::Notice));
        block.first_row.strip_marker(&self.layout.error_marks).is_some()
            || (colour.matches_tint(ColourClass::Red) && !may_be_from_tool)
            || (is_uncoloured && prompt.is_some() && self.get_status_block().is_some_and(OutputBlock::is_turn_summary))
    }

    /// Whether `block` can follow an error without a new turn. `above` is the preceding block.
    pub(super) fn is_incidental(&self, block: &OutputBlock, above: Option<&OutputBlock>) -> bool {
        let is_read_only_command = |candidate: &OutputBlock| {
            candidate.kind == OutputBlockKind::Prompt
                && starts_with_any(candidate.head.text, &self.layout.aside_commands)
        };
        let is_stop_notice = |candidate: &OutputBlock| {
            candidate.kind == OutputBlockKind::Notice && starts_with_any(candidate.lines[0].text, &self.layout.hints)
        };
        match block.kind {
            OutputBlockKind::Indented | OutputBlockKind::Task => true,
            OutputBlockKind::Status => block.is_turn_summary(),
            OutputBlockKind::Prompt => is_read_only_command(block),
            OutputBlockKind::Result if above.is_some_and(is_read_only_command) => true,
            // The partial text of a reply that was stopped.
            OutputBlockKind::Reply if above.is_some_and(is_stop_notice) => true,
            OutputBlockKind::Notice | OutputBlockKind::Reply => starts_with_any(block.head.text, &self.layout.asides),
            OutputBlockKind::Result | OutputBlockKind::Tool | OutputBlockKind::Unrecognised => false,
        }
    }

    fn is_tool_output(&self, result: &OutputBlock, above: Option<&OutputBlock>, has_error_prefix: bool) -> bool {
        let marker_colour = self.canvas.get_style(result.lines[0].offset).colour;
        let text_colour = self.canvas.get_style(result.head.offset).colour;
        if marker_colour != CellColour::Default && (text_colour == marker_colour || text_colour == CellColour::Default)
        {
            return true;
        }
        above.is_some_and(|above| match above.kind {
            OutputBlockKind::Reply => {
                self.is_model_reply(above) && (above.head.text.contains('(') || !has_error_prefix)
            }
            OutputBlockKind::Unrecognised => true,
            _ => false,
        })
    }

    /// Returns a hash of the latest turn's last reply.
    pub fn hash_reply(&self) -> Option<u64> {
        let blocks = self.get_content_blocks();
        let prompt = blocks.iter().rposition(|block| block.kind == OutputBlockKind::Prompt);
        // All text before the first prompt is from the client, not from the model.
        let turn = &blocks[prompt.or((!self.has_banner()).then_some(0))?..];
        let summary = self.get_status_block().filter(|status| status.is_turn_summary());
        let is_reply = |block: &&OutputBlock| self.is_model_reply(block) && !block.head.is_blank();
        // The marker of a long reply may have scrolled off the screen.
        let find_unmarked_reply = || {
            turn.last()
                .filter(|_| summary.is_some() && turn.iter().all(|block| block.kind == OutputBlockKind::Indented))
        };
        let reply = turn.iter().rfind(is_reply).or_else(find_unmarked_reply)?;
        let summary = summary.and_then(|status| status.head.text.split(" ·").next());
        let hash_prefix = |block: &OutputBlock| hash_leading_letters(&block.to_unwrapped_text());
        Some(hash_json((prompt.map(|index| hash_prefix(&blocks[index])), hash_prefix(reply), summary)))
    }

    /// Returns the lines of the content blocks from the bottom up, without retry notices.
    fn iter_lines_reversed(&self) -> impl Iterator<Item = &ScreenLine<'a>> {
        let is_permanent = |block: &&OutputBlock| {
            block.kind != OutputBlockKind::Result || !starts_with_any(block.head.text, &self.layout.retrying)
        };
        self.get_content_blocks().iter().filter(is_permanent).flat_map(|block| block.lines).rev()
    }

    fn get_max_tail_lines(&self) -> usize {
        self.layout.tail_lines.unwrap_or(usize::MAX)
    }

    /// Returns the last lines, masked. Masking precedes truncation, because a partial secret matches no pattern.
    pub fn read_tail(&self, secrets: &SecretMasker) -> String {
        let mut lines: Vec<&ScreenLine> = self.iter_lines_reversed().collect();
        lines.reverse();
        let skipped_count = lines.len().saturating_sub(self.get_max_tail_lines());
        join_masked_lines(secrets, lines)
            .splitn(skipped_count + 1, '\n')
            .nth(skipped_count)
            .unwrap_or_default()
            .to_owned()
    }

    /// Returns a hash of the last lines without elapsed times and markers, because a running tool's marker blinks.
    pub fn hash_progress(&self) -> u64 {
        let is_elapsed_time = |token: &[u8]| matches!(token, [b'0'..=b'9', .., b's' | b'm' | b'h']);
        let mut hasher = fnv::FnvHasher::default();
        for line in self.iter_lines_reversed().take(self.get_max_tail_lines()) {
            let text = line.strip_marker(&self.layout.reply).unwrap_or(*line).text;
            let tokens = text.as_bytes().split(|byte| matches!(byte, b' ' | b'(' | b')'));
            for token in tokens.filter(|token| !is_elapsed_time(token)) {
                hasher.write(token);
            }
        }
        hasher.finish()
    }
}

fn is_genesis_prompt(agent: &AgentConfig, block: &OutputBlock) -> bool {
    block.kind == OutputBlockKind::Prompt && block.head.text.starts_with(&agent.marker)
}
