//! Finds the turn with which a client's screen ends. Until its next prompt, Claude Code records neither a rewind nor an
//! Esc before any output, so the screen is the only evidence of either.

use std::ops::RangeInclusive;

use crate::facts::Time;
use crate::rules::{AgentConfig, SecretMasker};

/// The number of characters that identify a prompt or a reply.
const SIGNATURE_LENGTH: usize = 120;
/// The minimum length of a reply that is compared, because a shorter one can match other text by chance.
const MIN_REPLY_LENGTH: usize = 40;

/// The text that a running client shows above its input box.
pub struct ScreenTail<'a> {
    pub agent: &'a AgentConfig,
    /// The last lines, masked.
    pub tail: String,
    /// The screen can contradict only the prompts that this process recorded before it last changed its status.
    pub period: RangeInclusive<Time>,
}

/// A turn of the transcript.
pub struct RecordedTurn<'a> {
    pub prompt: &'a str,
    pub reply: &'a str,
}

/// Keeps the characters that survive wrapping and the rendering of Markdown.
fn normalize_text(text: &str) -> impl DoubleEndedIterator<Item = char> {
    text.chars().filter(|character| character.is_alphanumeric())
}

fn strip_marker<'a>(line: &'a str, markers: &[String]) -> Option<&'a str> {
    markers.iter().find_map(|marker| line.strip_prefix(marker.as_str())).map(str::trim_start)
}

impl ScreenTail<'_> {
    /// Returns how many of `turns` the screen still shows, or `None` if it gives no evidence. `turns` is oldest first.
    pub fn count_remaining_turns(&self, turns: &[RecordedTurn]) -> Option<usize> {
        let layout = &self.agent.screen;
        let secrets = &self.agent.secrets;
        let mut lines: Vec<&str> = self.tail.lines().collect();
        while let Some(index) = lines.iter().rposition(|line| strip_marker(line, &layout.prompt).is_some()) {
            let shown = strip_marker(lines[index], &layout.prompt)?;
            match turns.iter().rposition(|turn| starts_with_line(secrets, turn.prompt, shown)) {
                Some(turn_index) => return Some(turn_index + 1),
                // A local command does not start a turn.
                None if shown.starts_with('/') => lines.truncate(index),
                None => return None,
            }
        }
        let has_banner = lines.iter().any(|line| self.agent.handover.banner.iter().any(|text| line.contains(text)));
        if has_banner && lines.iter().all(|line| line.is_empty() || self.is_banner_line(line)) {
            return Some(0);
        }
        lines.pop_if(|line| strip_marker(line, &layout.spinner).is_some());
        let output = lines.concat();
        turns.iter().rposition(|turn| ends_with_reply(secrets, &output, turn.reply)).map(|index| index + 1)
    }

    fn is_banner_line(&self, line: &str) -> bool {
        let layout = &self.agent.screen;
        [&layout.reply, &layout.notice, &layout.spinner].iter().all(|markers| strip_marker(line, markers).is_none())
    }
}

fn starts_with_line(secrets: &SecretMasker, prompt: &str, line: &str) -> bool {
    let signature: String = normalize_text(&secrets.mask_text(prompt)).take(SIGNATURE_LENGTH).collect();
    signature.starts_with(&normalize_text(line).take(SIGNATURE_LENGTH).collect::<String>())
}

fn ends_with_reply(secrets: &SecretMasker, output: &str, reply: &str) -> bool {
    let signature: Vec<char> = normalize_text(&secrets.mask_text(reply)).rev().take(SIGNATURE_LENGTH).collect();
    signature.len() >= MIN_REPLY_LENGTH && normalize_text(output).rev().take(signature.len()).eq(signature)
}
