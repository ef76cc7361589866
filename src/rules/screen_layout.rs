//! `[agent.NAME.screen]`: how a client draws its conversation, its input box and its dialogs.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::LazyRegex;

/// The elements of a client's screen. Every marker is literal text.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ScreenLayout {
    /// How the client draws its input box.
    pub shape: InputBoxShape,
    /// The characters of a horizontal rule.
    pub rules: Vec<String>,
    pub may_be_shaded: bool,
    /// The characters of the rows that pad a prompt.
    pub padding: Vec<String>,
    pub status_hints: Vec<String>,
    /// The prefixes of the prompt.
    pub prompt: Vec<String>,
    /// Prompts of other input modes, which never count as an empty input box.
    pub other_prompts: Vec<String>,
    pub placeholders: Vec<String>,
    /// Whether the argument hint after a command, in brackets, has the default colour.
    pub hints_are_plain: bool,
    pub grey_prompt_is_busy: bool,
    /// Whether a running turn always shows a busy indicator. A screen without one is then idle, regardless of the
    /// transcript.
    pub always_spins: bool,
    /// Groups of words that appear just above the input box while the view is scrolled up.
    pub scrolled: Vec<Vec<String>>,
    /// Text in the upper rule while a long draft has scrolled the prompt out of the input box.
    pub box_scrolled: Vec<String>,
    /// Text in or under the input box while it belongs to a conversation other than the session's.
    pub other_views: Vec<String>,
    /// The footer's text for vim's insert mode.
    pub insert_mode: Vec<String>,

    /// For a client that also distinguishes blocks by colour. The first matching style applies, instead of the markers.
    pub blocks: Vec<BlockStyle>,
    /// The column in which those blocks begin.
    pub margin: usize,
    /// The characters of a scroll bar at the right edge, whose thumb has a colour.
    pub scroll_bar: Vec<String>,
    /// Matches what the client appends to the first row of a past prompt, such as a timestamp.
    #[schemars(with = "Option<String>")]
    pub prompt_suffix: Option<LazyRegex>,
    /// Rows that the client appends to a prompt, for example to a queued one.
    pub badges: Vec<String>,
    /// Matches a row of a modal dialog that leaves the input box visible.
    #[schemars(with = "Option<String>")]
    pub modal: Option<LazyRegex>,
    /// The prefixes of a row above the first prompt of a conversation.
    pub banner: Vec<String>,
    /// Whether the conversation continues in the terminal's scrollback.
    pub scrolls_off: bool,

    /// The prefixes of a reply.
    pub reply: Vec<String>,
    /// The prefixes of a notice.
    pub notice: Vec<String>,
    /// The prefixes of a tool result.
    pub result: Vec<String>,
    /// The spinner's characters.
    pub spinner: Vec<String>,
    /// The prefixes of an open task.
    pub open_task: Vec<String>,
    /// The prefixes of a finished task.
    pub done_task: Vec<String>,
    pub notices_wrap_flush: bool,

    /// The prefixes of the client's hints.
    pub hints: Vec<String>,
    /// The prefixes of the summary line of a finished turn.
    pub summaries: Vec<String>,
    /// The prefixes of such a line if it precedes the turn's last reply.
    pub leading_summaries: Vec<String>,
    /// The prefixes of a running tool's row.
    pub tool_rows: Vec<String>,
    /// Matches the first row of a tool call that is drawn like a reply or like one of its paragraphs.
    #[schemars(with = "Option<String>")]
    pub tool_call: Option<LazyRegex>,
    /// The first words inside a frame that contains a tool's output or a prompt, and so is not a dialog.
    pub framed_output: Vec<String>,
    /// The prefixes of the model's reasoning, if it has no marker.
    pub reasoning: Vec<String>,
    /// The prefixes of a row that stays at the top of the screen while the conversation scrolls.
    pub header: Vec<String>,
    /// The prefixes of a row at the top of the screen while the client continues each reply by itself.
    pub autopilot: Vec<String>,
    /// The prefixes of the notice of such a continuation.
    pub continuations: Vec<String>,

    /// The prefixes of an error, including one that no signature matches.
    pub errors: Vec<String>,
    /// The markers in `notice` that the client uses only for errors.
    pub error_marks: Vec<String>,
    /// The prefixes of messages that are drawn like an error, but do not mean that the turn has failed.
    pub not_errors: Vec<String>,
    /// Text in the notice that a turn was interrupted.
    pub interrupts: Vec<String>,
    pub asides: Vec<String>,
    /// Commands that only display information, and so do not clear an error above them.
    pub aside_commands: Vec<String>,
    /// The prefixes of the notice that the model has been told to wrap up before a usage limit.
    pub wrap_ups: Vec<String>,
    /// The prefixes of a survey question above the input box, which is answered with one key.
    pub surveys: Vec<String>,
    /// The prefixes of blocks that look like replies but are not.
    pub not_replies: Vec<String>,
    /// The prefixes of a retry notice.
    pub retrying: Vec<String>,
    /// The prefixes of a running tool's output.
    pub tool_running: Vec<String>,
    /// The prefixes of a shell command that stays visible after it has ended. It counts as running while the agent has
    /// a shell process.
    pub last_command: Vec<String>,
    pub busy: Vec<String>,

    /// The prefixes of a subagent's row in the footer.
    pub agent_row: Vec<String>,
    /// The suffixes of such a row when its agent has finished.
    pub resting_row: Vec<String>,
    /// Words after a count of background agents.
    pub agents: Vec<String>,
    /// Words after a count of background commands.
    pub shells: Vec<String>,
    /// Words after a count of both.
    pub agents_and_shells: Vec<String>,
    /// The footer's text for each permission mode. An icon at its start matches any icon.
    pub modes: IndexMap<String, String>,
    /// The permission mode when the footer names none.
    pub unmarked_mode: Option<String>,
    /// Hints that temporarily replace the mode in the footer.
    pub hides_mode: Vec<String>,
    /// The prefix of the row that names the permission preset which the user has selected.
    pub preset_notice: Option<String>,

    pub dialog_keys: Vec<String>,
    pub dialogs: IndexMap<String, Vec<String>>,
    /// The key that closes each kind of dialog that only displays text. A `choose` action selects it as `Close`.
    pub close_keys: IndexMap<String, String>,
    /// The item of the dialog `resume` that keeps the whole conversation. A respawn selects it.
    pub resume_label: Option<String>,
    /// The prefixes of the rows of a completion list, if they are not indented.
    pub completion_row: Vec<String>,
    /// The markers of the selected menu entry.
    pub menu_cursor: Vec<String>,
    pub dialog_errors: Vec<String>,
    pub tail_lines: Option<usize>,
    /// A copy of `settings.dialogs`.
    #[serde(skip)]
    pub dialog_syntax: Arc<DialogSyntax>,
}

/// `[settings.dialogs]`: the lowercase words by which the dialogs of any client are recognised.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DialogSyntax {
    /// The names of the keys that accept a dialog.
    pub confirm_keys: Vec<String>,
    /// The names of the keys that close a dialog.
    pub cancel_keys: Vec<String>,
    /// The names of other keys, besides letters, arrows and function keys.
    pub other_keys: Vec<String>,
    /// The prefixes of a key combination.
    pub modifiers: Vec<String>,
    /// The words after a key that describe an active input box, and not a dialog.
    pub footer_verbs: Vec<String>,
    /// The choices at the end of a one-line question.
    pub confirmations: Vec<String>,
    /// The symbols that start an item of a list or a notice, and so are not the cursor of an unnumbered menu.
    pub bullets: Vec<String>,
}

impl ScreenLayout {
    /// Returns `notice` without its leading symbols if it starts with one of `errors`.
    pub fn extract_error<'t>(&self, notice: &'t str) -> Option<&'t str> {
        let message = notice.trim_start_matches(|c: char| !c.is_ascii_graphic());
        self.errors.iter().any(|prefix| !prefix.is_empty() && message.starts_with(prefix)).then_some(message)
    }
}

/// How the client draws its input box.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InputBoxShape {
    /// A prompt on the last line.
    #[default]
    Line,
    /// A prompt between two rules.
    Box,
    /// An indented prompt under one rule, and dialogs in boxes.
    Panel,
    /// Text without a prompt between two rules.
    Rules,
    /// Rows prefixed by the vertical bar `prompt`, above a bottom border of `rules`. The last row names the mode.
    Bar,
}

/// The appearance of the first row of one kind of block.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlockStyle {
    /// The kind of block.
    pub is: BlockKind,
    /// The markers, one of which is the row's first word.
    #[serde(default)]
    pub marks: Vec<String>,
    /// Whether the marker precedes every row of the block.
    #[serde(default)]
    pub is_bar: bool,
    /// The indentation in columns, relative to `margin`.
    #[serde(default)]
    pub indent: usize,
    /// The colour of the first character.
    pub colour: Option<ColourClass>,
    /// Whether the block has a background colour. It then extends as far as that colour.
    #[serde(default)]
    pub shaded: bool,
    /// Whether the first character is dim.
    #[serde(default)]
    pub dim: bool,
    /// Whether the row starts with a capital letter exactly at `indent`, unlike a row of code.
    #[serde(default)]
    pub capitalised: bool,
    /// The extent of bold text.
    pub bold: Option<BoldExtent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BlockKind {
    Prompt,
    Reply,
    Tool,
    Error,
    /// A spinner, or the line that ends a turn.
    Status,
    /// A hint, which does not affect the state.
    Hint,
    /// A continuation paragraph of the previous block.
    More,
}

/// A class of colours. It is defined by hue and not by exact value, so that it matches in other themes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ColourClass {
    /// The terminal's default colour.
    None,
    Red,
    /// Any saturated colour.
    Vivid,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BoldExtent {
    Start,
    All,
}
