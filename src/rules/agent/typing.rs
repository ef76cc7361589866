//! `[agent.NAME.typing]`: the keys and the limits of a client's input box.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::LazyRegex;
use crate::facts::SignedDuration;
use crate::rules::units::ConfigDuration;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TypingConfig {
    /// The command that compacts the conversation.
    pub compact: Option<String>,
    /// The maximum length of a paste. The client collapses a longer one, so genesis could not verify what it submits.
    pub max_chars: Option<usize>,
    /// The minimum delay between a paste and its Enter.
    #[serde(deserialize_with = "crate::rules::units::deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub pause_before_enter: SignedDuration,
    /// The prefix of the placeholder for a collapsed paste in the input box. The placeholder ends with `]`.
    pub folded: Option<String>,
    /// The key that interrupts a running turn, as a tmux key name.
    pub interrupt: Option<String>,
    /// Whether that key is pressed twice, `pause_before_enter` apart.
    pub interrupts_twice: bool,
    /// The key that returns to `screen.insert_mode` at the end of the line, after an interrupt has left that mode. The
    /// default is vim's `A`.
    insert_key: Option<String>,
    /// Whether a command is selected from the completion list, so that no space may follow it.
    pub picks_commands: bool,
    /// Matches text that the client interprets even inside a paste. A backslash is inserted before the last character
    /// of each match.
    #[schemars(with = "Option<String>")]
    pub escape: Option<LazyRegex>,
}

impl TypingConfig {
    pub fn get_insert_key(&self) -> &str {
        self.insert_key.as_deref().unwrap_or("A")
    }

    /// Escapes each match of `escape` in `text`, so that the client treats all of it as literal text.
    pub fn escape_text(&self, text: &str) -> String {
        let Some(regex) = self.escape.as_ref().and_then(|pattern| pattern.get_regex().ok()) else {
            return text.to_owned();
        };
        let escape_match = |captures: &regex::Captures| {
            let last_offset = captures[0].char_indices().next_back().map_or(0, |(offset, _)| offset);
            format!("{}\\{}", &captures[0][..last_offset], &captures[0][last_offset..])
        };
        regex.replace_all(text, escape_match).into_owned()
    }
}
