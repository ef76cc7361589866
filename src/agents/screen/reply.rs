//! Reads how the latest turn ends: its final text, and the continuations of an autopilot.

use super::block::{OutputBlock, OutputBlockKind};
use super::canvas::ScreenLine;
use super::output::ScreenOutput;
use super::text::{contains_any, join_masked_lines, starts_with_any};
use crate::rules::SecretMasker;
use crate::rules::agent::{BlockKind, ColourClass};

/// The columns by which a client indents the rows below a marker.
const MARKER_WIDTH: usize = 2;

impl<'a> ScreenOutput<'a> {
    /// Returns the masked text that ends the latest turn, with the rows of a pane of `pane_width` columns unwrapped. It
    /// is empty if the turn has ended without one, and `None` if the screen does not show how it has ended.
    pub fn read_last_reply(&self, secrets: &SecretMasker, pane_width: usize) -> Option<String> {
        let blocks = self.get_content_blocks();
        let is_trailer = |index: usize| {
            let block = &blocks[index];
            let is_text = block.kind == OutputBlockKind::Indented || self.is_model_reply(block);
            let is_hint = self.is_hint(block) && self.find_rows_below_header(index).is_none();
            is_hint
                || (!is_text
                    && block.kind != OutputBlockKind::Notice
                    && self.is_incidental(block, blocks[..index].last()))
        };
        let end = (0..blocks.len()).rfind(|&index| !is_trailer(index))? + 1;
        if self.is_interrupted(end) {
            return None;
        }

        let last_head = blocks[..end].iter().rfind(|block| block.kind != OutputBlockKind::Result)?;
        let is_reasoning = starts_with_any(last_head.head.text, &self.layout.reasoning);
        if self.is_tool_call(last_head) || is_reasoning {
            // A client that always spins has ended its turn if it is idle. A shell command of the user's is no turn.
            let is_in_turn =
                blocks[..end].iter().rev().take_while(|block| block.kind != OutputBlockKind::Status).any(|block| {
                    block.kind == OutputBlockKind::Prompt
                        && !starts_with_any(block.head.text, &self.layout.other_prompts)
                });
            return (self.has_end_of_turn() || (self.layout.always_spins && is_in_turn)).then(String::new);
        }
        let rows = self.collect_reply_rows(end)?;
        Some(unwrap_paragraphs(&rows, &join_masked_lines(secrets, &rows), pane_width))
    }

    /// Returns the rows of the reply that ends with the content block before `end`.
    fn collect_reply_rows(&self, end: usize) -> Option<Vec<ScreenLine<'a>>> {
        let blocks = &self.get_content_blocks()[..end];
        let is_paragraph = |block: &OutputBlock| {
            let is_text = block.kind == OutputBlockKind::Indented || self.is_model_reply(block);
            is_text && !self.is_hint(block) && !self.is_tool_call(block) && !self.is_client_text(block)
        };
        let has_prompt = blocks.iter().any(|block| block.kind == OutputBlockKind::Prompt);
        // Without its shading, a prompt looks like a reply, so only the last paragraph is known to be the model's.
        let may_hide_prompts =
            !has_prompt && self.layout.blocks.iter().any(|style| style.is == BlockKind::Prompt && style.shaded);
        if !has_prompt && !may_hide_prompts && self.has_banner() {
            return None;
        }
        let first_paragraph = blocks.iter().rposition(|block| !is_paragraph(block)).map_or(0, |index| index + 1);
        let is_start =
            |block: &OutputBlock| block.kind == OutputBlockKind::Reply && (block.has_marker() || may_hide_prompts);
        let start = (first_paragraph..end).rfind(|&index| is_start(&blocks[index])).unwrap_or(first_paragraph);

        let mut rows = Vec::new();
        let header_rows = start.checked_sub(1).and_then(|index| self.find_rows_below_header(index));
        rows.extend(header_rows.filter(|_| start == end).into_iter().flatten());
        for block in &blocks[start..] {
            rows.extend(rows.last().map(|_| ScreenLine { text: "", indent: 0, ..block.head }));
            let is_hint_row = |row: &ScreenLine| row.is_unindented() && starts_with_any(row.text, &self.layout.hints);
            rows.extend(block.iter_rows().copied().take_while(|row| !is_hint_row(row)));
        }

        let min_indent = rows.iter().filter(|row| !row.is_blank()).map(|row| row.indent).min()?;
        // The marker has scrolled off. The output of a tool is indented further.
        let is_end_of_reply = (start == 0 || header_rows.is_some())
            && min_indent == self.layout.margin + MARKER_WIDTH
            && (self.layout.always_spins || self.has_end_of_turn());
        (is_end_of_reply || blocks[start..].iter().any(|block| block.kind == OutputBlockKind::Reply)).then_some(rows)
    }

    /// Returns the rows that have scrolled up to the client's fixed header, if that is the block `index`.
    fn find_rows_below_header(&self, index: usize) -> Option<&'a [ScreenLine<'a>]> {
        let block = &self.blocks[index];
        let is_header = index == 0 && starts_with_any(block.head.text, &self.layout.header);
        Some(&block.lines[1..]).filter(|rows| is_header && !rows.is_empty())
    }

    /// Whether `block` is a hint of the client that is known by its prefix or its marker.
    fn is_hint(&self, block: &OutputBlock) -> bool {
        let has_hint_prefix = |text| starts_with_any(text, &self.layout.hints);
        block.kind == OutputBlockKind::Indented
            && (block.has_marker() || has_hint_prefix(block.first_row.text) || has_hint_prefix(block.head.text))
    }

    /// Whether `block` has no marker and is not in the colour of a reply, like reasoning, a tool's output or a notice.
    /// A reply draws only fences, quotes and rules in a muted colour.
    fn is_client_text(&self, block: &OutputBlock) -> bool {
        let style = self.canvas.get_style(block.head.offset);
        let is_reasoning = starts_with_any(block.head.text, &self.layout.reasoning);
        !block.has_marker()
            && (is_reasoning || (style.is_muted() && block.head.text.starts_with(char::is_alphanumeric)))
    }

    fn is_tool_call(&self, block: &OutputBlock) -> bool {
        let first = self.canvas.get_style(block.first_row.offset);
        let is_bold = self.canvas.get_style(block.head.offset).is_bold;
        let has_status_colour = first.colour.is_green() || first.colour.matches_tint(ColourClass::Red);
        let has_tool_style = match block.has_marker() {
            true => is_bold || has_status_colour,
            false => first.is_muted() || has_status_colour,
        };
        let matches_pattern = || {
            (has_tool_style || self.canvas.is_plain())
                && self.layout.tool_call.as_ref().is_some_and(|pattern| pattern.is_match(block.first_row.text))
        };
        match block.kind {
            OutputBlockKind::Tool => true,
            OutputBlockKind::Reply if block.has_marker() && is_bold && has_status_colour => true,
            OutputBlockKind::Reply | OutputBlockKind::Indented => matches_pattern(),
            _ => false,
        }
    }

    /// Whether the client has marked the end of the turn, with its duration.
    fn has_end_of_turn(&self) -> bool {
        self.get_status_block().is_some_and(|status| {
            let last_item = status.head.text.rsplit_once(" · ").map_or("", |(_, item)| item);
            let ends_with_duration = last_item.starts_with(|character: char| character.is_ascii_digit());
            status.is_turn_summary() || (ends_with_duration && last_item.ends_with(['s', 'm', 'h']))
        })
    }

    /// Whether the turn of the block before `end` has the client's notice of an interrupt, which may precede the last
    /// of its text.
    fn is_interrupted(&self, end: usize) -> bool {
        let start = self.blocks[..end].iter().rposition(|block| block.kind == OutputBlockKind::Prompt);
        self.blocks[start.map_or(0, |index| index + 1)..].iter().any(|block| {
            let is_notice =
                |row: &ScreenLine| contains_any(row.text, &self.layout.interrupts) && !self.is_reply_row(block, row);
            block.iter_rows().any(is_notice)
        })
    }

    fn is_reply_row(&self, block: &OutputBlock, row: &ScreenLine) -> bool {
        self.is_model_reply(block) && !row.is_unindented()
    }

    /// Counts the continuations at the end of the output that followed a reply with no tool call. If `is_autopilot_on`,
    /// each further reply is one, because some versions do not announce them.
    pub fn count_continuations(&self, is_autopilot_on: bool) -> u32 {
        if self.layout.continuations.is_empty() {
            return 0;
        }
        let blocks = self.get_content_blocks().iter().rev().filter(|block| block.kind != OutputBlockKind::Indented);
        let replies = blocks.take_while(|block| block.kind == OutputBlockKind::Reply && !self.is_tool_call(block));
        let mut notice_count = 0;
        let mut reply_count = 0_u32;
        for block in replies {
            notice_count += u32::from(starts_with_any(block.head.text, &self.layout.continuations));
            reply_count += u32::from(is_autopilot_on && self.is_model_reply(block));
        }
        notice_count.max(reply_count.saturating_sub(1))
    }
}

/// Joins each line of `masked_text` to the previous one if the client has wrapped it. `rows` are the same lines before
/// masking.
fn unwrap_paragraphs(rows: &[ScreenLine], masked_text: &str, pane_width: usize) -> String {
    const MAX_RIGHT_MARGIN: usize = 3;
    let mut text = String::new();
    let mut previous_width = 0;
    for (row, masked_row) in rows.iter().zip(masked_text.lines()) {
        let first_word = row.text.split(' ').next().unwrap_or_default();
        let is_list_marker =
            matches!(first_word, "-" | "*" | "•") || first_word.trim_end_matches(['.', ')']).parse::<u8>().is_ok();
        let is_wrapped = previous_width > 0
            && previous_width + 1 + first_word.chars().count() + MAX_RIGHT_MARGIN > pane_width
            && !(row.is_blank() || is_list_marker);
        text.extend([if is_wrapped { " " } else { "\n" }, masked_row.trim_start()]);
        previous_width = if row.is_blank() { 0 } else { row.count_columns() };
    }
    text.trim().into()
}
