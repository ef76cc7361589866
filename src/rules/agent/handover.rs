//! `[agent.NAME.handover]`: how a running client is switched to another conversation.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::LazyRegex;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct HandoverConfig {
    /// The names of the command that starts a new conversation. If empty, the agent is restarted.
    pub new: Vec<String>,
    /// User or project files that override the command `{name}`, relative to the client's directory.
    pub replaced_by: Vec<String>,
    /// The command that opens the conversation `{id}`.
    pub resume: Option<String>,
    /// For a client that accepts a prompt before it has loaded a resumed conversation: text, other than a prompt or a
    /// reply, that shows that loading has finished.
    pub signs_of_history: Vec<String>,
    /// Whether a copy of a transcript can be opened under a new id, which a rewind requires.
    pub opens_copies: bool,
    /// For a client that records a rewind only with its next prompt: text that it shows at the start of a conversation.
    /// genesis then compares the end of the transcript with the screen.
    pub banner: Vec<String>,
    /// The command that sets a goal. The goal's text follows it.
    pub goal: Option<String>,
    /// The command that names a conversation. The name follows it.
    pub rename: Option<String>,
    /// Whether a new conversation loses the name, even in the same process.
    pub drops_name: bool,
    /// For a client that renders prompts as Markdown: the directory, relative to the home directory, whose
    /// subdirectories contain session files in Pi's format, with the prompts as typed.
    pub typed_prompts: Option<String>,
    /// How the handoff is typed.
    pub delivery: HandoffDelivery,
    /// Whether the start hook can deliver a handoff, so that a new conversation without pending work needs no prompt.
    pub by_start_hook: bool,
    /// The key that selects the next permission mode, as a tmux key name.
    pub mode_key: Option<String>,
    /// Whether a new conversation resets the permission mode.
    pub drops_mode: bool,
    /// How the model is restored, if a new conversation resets it.
    pub model: Option<ModelCommand>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HandoffDelivery {
    /// As much of the handoff as the input box can show on one line, followed by the file's path.
    #[default]
    Line,
    /// The whole handoff, as one paste. The client must support bracketed paste.
    Paste,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelCommand {
    /// Matches the selected model in the footer, with a named group for each part of the selection.
    #[schemars(with = "String")]
    pub shown: LazyRegex,
    /// The command that selects that model. `{GROUP}` is replaced by the group's match, in lower case and with dashes
    /// for spaces.
    pub command: String,
}
