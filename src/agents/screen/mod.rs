//! Parses a client's screen from the bottom up: the footer, the input box or a dialog, then the last output.

mod block;
mod canvas;
mod decoration;
mod dialog;
mod frame;
mod hints;
mod menu;
mod output;
mod popup;
mod reply;
mod styled;
mod text;

use serde::{Deserialize, Serialize};

use super::last_reply::LastReply;
use crate::facts::{AgentState, DialogKind, InputBox, hash_without_whitespace};
use crate::rules::agent::ScreenLayout;
use crate::rules::{AgentConfig, SecretMasker};
use canvas::{ScreenLine, estimate_pane_width};
use decoration::parse_without_decoration;
use dialog::ScreenDialog;
use frame::InputFrame;
pub use menu::DialogMenu;
pub use output::ScreenError;
use output::ScreenOutput;
use text::{contains_any, is_scrolled, join_lines, parse_count_before, starts_with_any};

/// The rows at the top of the screen in which a client has its fixed header.
const HEADER_ROWS: usize = 3;

/// The parsed content of one capture. If `input` is `None`, the layout was not recognised, and only `tail` and
/// `progress_hash` are valid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ParsedScreen {
    pub state: Option<AgentState>,
    pub input: Option<InputBox>,
    /// The screen does not show the end of the session's conversation: it is scrolled up, or shows another
    /// conversation.
    #[serde(rename = "is_elsewhere")]
    pub is_end_hidden: bool,
    /// The text in the input box, with a line break where the screen has one. It is not masked, and so never stored.
    #[serde(skip)]
    pub draft: String,
    /// The `hash_without_whitespace` of `draft`, if that is not empty.
    pub draft_hash: Option<u64>,
    /// The kind of dialog, if it is a known one.
    pub dialog: Option<String>,
    /// The text beside the labels of the dialog's menu.
    pub menu_notes: Option<String>,
    #[serde(rename = "complaint")]
    pub error: Option<ScreenError>,
    /// `error` is the text of the dialog, so the turn stays open until the dialog is answered.
    #[serde(default)]
    #[serde(rename = "dialog_complains")]
    pub is_error_in_dialog: bool,
    /// The output ends in a prompt or a reply, with no sign that the turn has ended.
    #[serde(rename = "unfinished")]
    pub is_unfinished: bool,
    /// The output ends with a turn summary.
    #[serde(rename = "is_summed_up")]
    pub has_turn_summary: bool,
    pub has_wrap_up_notice: bool,
    #[serde(rename = "tool_running")]
    pub is_tool_running: bool,
    /// The client is retrying a request by itself.
    pub is_retrying: bool,
    /// The output ends in a shell command, which may have ended.
    pub shows_command: bool,
    #[serde(rename = "background")]
    pub background_count: u32,
    /// The footer's rows of subagents and teammates: each name, and whether the row shows it as working.
    pub agent_rows: Vec<(String, bool)>,
    #[serde(rename = "shells")]
    pub shell_count: u32,
    pub permission_mode: Option<String>,
    #[serde(rename = "reply")]
    pub reply_hash: Option<u64>,
    /// The reply that ends the latest turn, if the agent is idle.
    pub last_reply: Option<LastReply>,
    /// The value of `loop.continuations`.
    pub continuation_count: u32,
    /// The text of the open dialog, masked.
    pub dialog_text: Option<String>,
    #[serde(rename = "progress")]
    pub progress_hash: u64,
    pub tail: String,
    /// A turn summary, or a prompt that is not a slash command, is visible.
    pub has_turns: bool,
    /// The client's banner is visible, so the screen shows the conversation from its start.
    pub has_banner: bool,
    /// The banner is in view, followed by no prompt, reply or error.
    pub is_empty_conversation: bool,
    /// The permission preset that the last notice in view names.
    pub selected_preset: Option<String>,
    /// Vim key bindings are enabled, and the input box is in insert mode.
    pub is_inserting: bool,
    /// `footer` and `menu` are used by steps that type, and are not stored.
    #[serde(skip)]
    pub footer: String,
    #[serde(skip)]
    pub menu: Option<DialogMenu>,
    /// The user's prompts, masked, for a client without a transcript. The observer accumulates them.
    #[serde(skip)]
    pub prompts: Vec<String>,
    /// `prompts` has all the prompts of this conversation.
    #[serde(skip)]
    pub shows_start: bool,
    #[serde(skip)]
    pub starts_with_user_prompt: bool,
}

pub fn read_screen(agent: &AgentConfig, ansi: &str) -> ParsedScreen {
    let layout = &agent.screen;
    let canvas = parse_without_decoration(layout, ansi);
    let mut lines = canvas.split_lines();
    let is_scrolled_up = styled::crop_lines(layout, &canvas, &mut lines);
    if let Some(modal) = popup::find_modal(layout, &canvas) {
        return ParsedScreen {
            state: Some(AgentState::Waiting),
            input: Some(InputBox::None),
            is_end_hidden: true,
            dialog_text: Some(modal.read_text(&agent.secrets)),
            ..ParsedScreen::default()
        };
    }
    let frame = InputFrame::find(layout, &canvas, &lines);
    if frame.as_ref().is_some_and(|frame| frame.is_of_another_conversation(layout)) {
        return ParsedScreen { is_end_hidden: true, ..ParsedScreen::default() };
    }
    let dialog = match &frame {
        Some(frame) => popup::find_popup(layout, &canvas, &lines, frame),
        None => ScreenDialog::find(layout, &lines),
    };
    let frame = frame.filter(|_| dialog.is_none());
    let viewer = dialog.as_ref().and_then(|dialog| dialog.classify_viewer(layout));
    let key_question = frame.as_ref().and_then(|frame| menu::read_key_question(layout, frame.above));
    let above = match (&frame, &dialog) {
        (Some(frame), _) => &frame.above[..key_question.as_ref().map_or(frame.above.len(), |question| question.top)],
        (None, Some(dialog)) => &lines[..dialog.top],
        (None, None) => &lines,
    };
    let is_end_hidden = is_scrolled_up || viewer.is_some() || is_scrolled(layout, above);
    let visible = if is_end_hidden { &[] } else { above };
    let styled_blocks = (!layout.blocks.is_empty()).then(|| styled::group_by_style(layout, &canvas, visible));
    let output = styled_blocks.as_ref().map_or_else(
        || ScreenOutput::new(layout, &canvas, visible),
        |blocks| ScreenOutput::from_styled(layout, &canvas, blocks),
    );
    let mut screen = ParsedScreen {
        tail: output.read_tail(&agent.secrets),
        progress_hash: output.hash_progress(),
        is_end_hidden,
        ..ParsedScreen::default()
    };

    if let Some(frame) = frame {
        let footer = join_lines(frame.footer);
        let is_busy = frame.is_busy || output.is_busy();
        screen.state = if is_busy { Some(AgentState::Busy) } else { (!is_end_hidden).then_some(AgentState::Idle) };
        let draft = frame.read_draft(layout, &canvas);
        screen.input = Some(match draft.as_deref() {
            None => InputBox::None,
            Some("") => InputBox::Empty,
            Some(_) => InputBox::Draft,
        });
        screen.draft = draft.unwrap_or_default();
        screen.draft_hash = (!screen.draft.is_empty()).then(|| hash_without_whitespace(&screen.draft));
        screen.is_tool_running = is_busy && output.is_tool_running();
        screen.shows_command = is_busy && output.ends_with_result(&layout.last_command);
        screen.is_retrying =
            is_busy && [&footer, &output.get_status_text()].iter().any(|text| contains_any(text, &layout.retrying));
        screen.permission_mode = frame.read_permission_mode(layout).cloned();
        screen.is_inserting = frame.is_inserting(layout);

        let count_in_footer = |nouns: &[String]| parse_count_before(&footer, nouns);
        let parse_agent_row = |row: ScreenLine| {
            let is_idle = layout.resting_row.iter().any(|suffix| row.text.rsplit("  ").next() == Some(suffix));
            (row.text.split(' ').next().unwrap_or_default().to_owned(), !is_idle)
        };
        screen.agent_rows =
            frame.footer.iter().filter_map(|line| line.strip_marker(&layout.agent_row)).map(parse_agent_row).collect();
        let working_count = screen.agent_rows.iter().filter(|(_, is_working)| *is_working).count() as u32;
        screen.background_count = working_count
            .max(count_in_footer(&layout.agents))
            .max(parse_count_before(&output.get_status_text(), &layout.agents));
        screen.shell_count = count_in_footer(&layout.shells)
            .max(count_in_footer(&layout.agents_and_shells).saturating_sub(screen.background_count));
        screen.footer = footer;
        if let Some(question) = key_question.filter(|_| !is_busy && screen.input == Some(InputBox::Empty)) {
            screen.state = Some(AgentState::Waiting);
            screen.dialog = question.is_survey.then(|| DialogKind::Survey.to_string());
            let dialog = ScreenDialog::new(question.top, &frame.above[question.top..]);
            screen.dialog_text = Some(dialog.read_text(&agent.secrets));
            screen.menu = Some(question.menu);
        }
    } else if let Some(dialog) = dialog {
        screen.state = Some(AgentState::Waiting);
        screen.input = Some(InputBox::None);
        (screen.dialog, screen.menu) = match viewer {
            Some((kind, menu)) => (Some(kind), Some(menu)),
            None => (dialog.classify_kind(layout), dialog.read_menu(layout)),
        };
        screen.dialog_text = Some(dialog.read_text(&agent.secrets));
        let notes = screen.menu.as_ref().map(|menu| menu.notes.as_str()).filter(|notes| !notes.is_empty());
        screen.menu_notes = notes.map(|notes| agent.secrets.mask_text(notes));
        screen.error = dialog.parse_error(layout, &agent.secrets);
        screen.is_error_in_dialog = screen.error.is_some();
    } else {
        return screen;
    }
    screen.error =
        screen.error.or_else(|| output.find_error(&agent.secrets)).filter(|_| screen.state != Some(AgentState::Busy));
    screen.is_unfinished = !layout.always_spins && output.is_unfinished();
    screen.has_wrap_up_notice = output.has_wrap_up_notice();
    screen.reply_hash = output.hash_reply();
    if screen.state == Some(AgentState::Idle) && screen.error.is_none() {
        let text = output.read_last_reply(&agent.secrets, estimate_pane_width(&lines));
        screen.last_reply = text.map(|text| LastReply::new(agent, &text));
    }
    screen.has_turn_summary = output.has_turn_summary() || (layout.always_spins && screen.last_reply.is_some());
    let is_autopilot_on = lines.iter().take(HEADER_ROWS).any(|line| starts_with_any(line.text, &layout.autopilot));
    screen.continuation_count = output.count_continuations(is_autopilot_on);
    screen.has_turns = is_end_hidden || output.has_turns();
    screen.has_banner = output.has_banner();
    screen.is_empty_conversation = output.is_empty_conversation();
    screen.selected_preset = find_selected_preset(layout, visible);
    if reads_prompts_from_screen(agent) && !is_end_hidden {
        const MIN_BLANK_ROWS: usize = 4;
        let has_blank_rows = visible.iter().rev().take_while(|line| line.is_blank()).count() >= MIN_BLANK_ROWS;
        let shows_start = has_blank_rows || output.has_banner();
        let prompts = output.read_prompts(agent, shows_start);
        screen.shows_start = shows_start && prompts.iter().all(Option::is_some);
        screen.starts_with_user_prompt = output.starts_with_user_prompt(agent);
        screen.prompts = prompts.into_iter().flatten().collect();
    }
    screen
}

/// Whether the user's prompts are collected from the screen, for use when the session has no transcript.
pub fn reads_prompts_from_screen(agent: &AgentConfig) -> bool {
    agent.records.is_none() || !agent.screen.blocks.is_empty()
}

/// Reads the last frame that an agent drew before it exited, ignoring the rows that a shell or tmux wrote below it.
pub fn read_last_frame(agent: &AgentConfig, ansi: &str) -> Option<ParsedScreen> {
    let row_ends = ansi.rmatch_indices('\n').map(|(offset, _)| offset);
    let mut screens = std::iter::once(ansi.len()).chain(row_ends).map(|end| read_screen(agent, &ansi[..end]));
    screens.find(|screen| screen.input.is_some())
}

fn find_selected_preset(layout: &ScreenLayout, lines: &[ScreenLine]) -> Option<String> {
    let prefix = layout.preset_notice.as_deref()?;
    let preset =
        lines.iter().rev().filter(|line| line.is_unindented()).find_map(|line| line.text.strip_prefix(prefix))?;
    Some(preset.trim().into())
}

/// Returns the user's prompts and the conversation's text in the capture `ansi`, which may include the scrollback.
pub fn read_conversation(agent: &AgentConfig, ansi: &str) -> (Vec<String>, String) {
    let layout = &agent.screen;
    let canvas = parse_without_decoration(layout, ansi);
    let mut lines = canvas.split_lines();
    styled::crop_lines(layout, &canvas, &mut lines);
    let above = InputFrame::find(layout, &canvas, &lines).map_or(&lines[..], |frame| frame.above);
    let styled_blocks = (!layout.blocks.is_empty()).then(|| styled::group_by_style(layout, &canvas, above));
    let output = styled_blocks.as_ref().map_or_else(
        || ScreenOutput::new(layout, &canvas, above),
        |blocks| ScreenOutput::from_styled(layout, &canvas, blocks),
    );
    (output.read_prompts(agent, output.has_banner()).into_iter().flatten().collect(), output.to_masked_text(agent))
}

/// Returns the capture `ansi` as plain text with secrets masked, which is safe to store.
pub fn sanitize_capture(secrets: &SecretMasker, ansi: &str) -> String {
    secrets.mask_screen(&anstream::adapter::strip_str(ansi).to_string())
}
