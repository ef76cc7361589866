//! The fake client's reactions to keys, signals and the commands of a test.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::client_files::{self, ClientFileWriter};
use super::hooks::HookRunner;
use super::protocol::{
    self, ClearBehavior, FakeAnswer, FakeClientConfig, FakeCommand, FakeEvent, FakeLaunch, log_event, read_config,
};
use super::screen::{FakeScreen, FakeStatus, HistoryBlock, PERMISSION_MODES};
use super::{ClientFlags, ClientProcess, ClientRuntime, KeyEvent};

const PASTE_PLACEHOLDER: &str = "[Pasted text #1]";
/// The history that a resumed conversation shows.
const RESUMED_PROMPT: &str = "What was said before";

pub struct FakeAgent {
    /// The directory of the files in `protocol`.
    pub directory: PathBuf,
    pub process: ClientProcess,
    pub config: FakeClientConfig,
    runtime: Arc<dyn ClientRuntime>,
    flags: ClientFlags,
    conversation: String,
    screen: FakeScreen,
    client_files: Option<ClientFileWriter>,
    hooks: HookRunner,
    enters_to_drop: u32,
    ignores_escape: bool,
    has_dialog_at_escape: bool,
    is_busy_at_paste: bool,
    clear_behavior: ClearBehavior,
    is_clear_queued: bool,
    /// The text of a long paste, for which the draft contains `PASTE_PLACEHOLDER`.
    collapsed_paste: String,
}

impl FakeAgent {
    /// Returns the message with which the real client would exit, if it would reject `flags`.
    pub fn new(
        flags: ClientFlags,
        mut process: ClientProcess,
        runtime: Arc<dyn ClientRuntime>,
    ) -> Result<FakeAgent, String> {
        if let Some(missing) = flags.mcp_config.iter().find(|file| !process.cwd.join(file).exists()) {
            return Err(format!("MCP config file not found: {}", missing.display()));
        }
        if let Some(worktree) = &flags.worktree {
            process.cwd = process.cwd.join(worktree).canonicalize().unwrap();
        }
        let directory = PathBuf::from(&process.environment[protocol::DIRECTORY_VARIABLE]);
        let config = read_config(&directory);
        let conversation = flags.resume.clone().or(flags.session_id.clone()).unwrap_or_else(client_files::generate_id);
        let client_files =
            (!config.is_screen_only).then(|| ClientFileWriter::new(&conversation, &flags.model, &process, &runtime));
        if client_files.as_ref().is_some_and(|client_files| client_files.has_transcript() != flags.resume.is_some()) {
            return Err(format!("Cannot resume a conversation that has no prompt, or start one twice: {conversation}"));
        }
        let transcript = client_files.as_ref().map(|client_files| &client_files.transcript);
        let hooks = HookRunner {
            directory: directory.clone(),
            runtime: Arc::clone(&runtime),
            settings: flags.settings.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
            common_fields: json!({"session_id": conversation, "transcript_path": transcript, "cwd": process.cwd}),
        };
        let mode_index =
            PERMISSION_MODES.iter().position(|(name, _)| Some(*name) == flags.permission_mode.as_deref()).unwrap_or(0);
        let mut screen = FakeScreen { mode_index, ..FakeScreen::default() };
        if flags.resume.is_some() {
            screen.history.push(HistoryBlock::Prompt(RESUMED_PROMPT.into()));
        }
        Ok(FakeAgent {
            directory,
            process,
            config,
            runtime,
            flags,
            conversation,
            screen,
            client_files,
            hooks,
            enters_to_drop: 0,
            ignores_escape: false,
            has_dialog_at_escape: false,
            is_busy_at_paste: false,
            clear_behavior: ClearBehavior::Execute,
            is_clear_queued: false,
            collapsed_paste: String::new(),
        })
    }

    /// Draws the first screen, and runs the prompt on the command line.
    pub fn start(&mut self) {
        self.set_status(FakeStatus::Idle);
        let source = if self.flags.resume.is_some() { "resume" } else { "startup" };
        self.hooks.fire_event("SessionStart", json!({"source": source}));
        let initial_prompt = self.flags.prompt.clone();
        if let Some(prompt) = &initial_prompt {
            self.run_turn(prompt.clone(), self.config.answer.clone());
        }
        self.log_launch(initial_prompt);
    }

    /// Cleans up before the process exits, which a process that gets SIGKILL cannot do.
    pub fn shut_down(&mut self) {
        self.hooks.fire_event("SessionEnd", json!({"reason": "other"}));
        self.update_client_files(|client_files| client_files.remove_session_file());
    }

    pub fn draw_screen(&self) {
        self.runtime.draw_screen(&self.screen);
    }

    /// Handles a signal that terminates a process by default. Returns `Break` if the client must exit.
    pub fn handle_signal(&self, signal: i32) -> ControlFlow<()> {
        log_event(&self.directory, &FakeEvent::Signalled(signal));
        if self.config.ignores_term { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    /// Returns `Break` if the client must exit.
    pub fn handle_keys(&mut self, keys: Vec<KeyEvent>) -> ControlFlow<()> {
        if keys.iter().any(|key| matches!(key, KeyEvent::Interrupt)) {
            return ControlFlow::Break(());
        }
        for key in keys {
            self.handle_key(key);
        }
        ControlFlow::Continue(())
    }

    fn log_launch(&self, initial_prompt: Option<String>) {
        let launch = FakeLaunch {
            pid: self.process.pid,
            argv: self.process.argv.clone(),
            environment: self.process.environment.clone(),
            cwd: self.process.cwd.clone(),
            conversation: self.conversation.clone(),
            initial_prompt,
        };
        log_event(&self.directory, &FakeEvent::Launched(launch));
    }

    fn handle_key(&mut self, key: KeyEvent) {
        if self.screen.status == FakeStatus::Dialog {
            self.set_status(FakeStatus::Idle);
            return log_event(&self.directory, &FakeEvent::DialogAnswered);
        }
        match key {
            key if self.screen.history.pop_if(|block| matches!(block, HistoryBlock::Survey)).is_some() => {
                if !matches!(key, KeyEvent::Text(text) if text == "0") {
                    log_event(&self.directory, &FakeEvent::DialogAnswered);
                }
            }
            KeyEvent::Paste(text) if self.clear_behavior == ClearBehavior::DropPaste && !text.starts_with('/') => {
                self.clear_behavior = ClearBehavior::Execute
            }
            KeyEvent::Paste(text) if std::mem::take(&mut self.is_busy_at_paste) => {
                self.run_turn("An earlier prompt".into(), FakeAnswer::Busy);
                self.screen.draft = text;
            }
            KeyEvent::Paste(text) if text.len() > 800 || text.lines().count() > 2 => {
                self.collapsed_paste = text;
                self.screen.draft.push_str(PASTE_PLACEHOLDER);
            }
            KeyEvent::Text(text) | KeyEvent::Paste(text) => self.screen.draft.push_str(&text),
            KeyEvent::BackTab => self.screen.mode_index = (self.screen.mode_index + 1) % PERMISSION_MODES.len(),
            KeyEvent::Escape if std::mem::take(&mut self.has_dialog_at_escape) => self.set_status(FakeStatus::Dialog),
            KeyEvent::Escape if self.screen.status == FakeStatus::Busy && !self.ignores_escape => self.interrupt_turn(),
            KeyEvent::ClearLine => self.screen.draft.clear(),
            KeyEvent::Down => self.screen.selected_index += 1,
            KeyEvent::Enter if self.enters_to_drop > 0 => self.enters_to_drop -= 1,
            KeyEvent::Enter if !self.screen.menu.is_empty() => {
                let row = std::mem::take(&mut self.screen.menu).remove(self.screen.selected_index);
                log_event(&self.directory, &FakeEvent::Submitted(row, String::new()));
            }
            KeyEvent::Enter if !self.screen.draft.is_empty() => {
                let text = std::mem::take(&mut self.screen.draft).replace(PASTE_PLACEHOLDER, &self.collapsed_paste);
                self.submit_input(text);
            }
            KeyEvent::Enter | KeyEvent::Escape | KeyEvent::Interrupt | KeyEvent::Other => {}
        }
        self.draw_screen();
    }

    fn submit_input(&mut self, text: String) {
        let is_project_command = |name: &str| self.process.cwd.join(format!(".claude/commands{name}.md")).exists();
        match (text.split_whitespace().collect::<Vec<_>>().as_slice(), self.clear_behavior) {
            ([name @ ("/clear" | "/new")], ClearBehavior::Execute | ClearBehavior::DropPaste)
                if !is_project_command(name) =>
            {
                self.switch_conversation(client_files::generate_id(), "clear")
            }
            (["/clear"], ClearBehavior::Ignore) => {}
            (["/clear"], ClearBehavior::Queue) => {
                self.is_clear_queued = true;
                self.run_turn("A scheduled prompt".into(), FakeAnswer::Busy);
            }
            (["/resume", id], _) => self.switch_conversation((*id).into(), "resume"),
            _ => {
                // The event is logged before genesis can observe any effect of the prompt.
                log_event(
                    &self.directory,
                    &FakeEvent::Submitted(text.clone(), PERMISSION_MODES[self.screen.mode_index].0.into()),
                );
                let failure = protocol::FakeProvider::take_failure(&self.directory, &self.conversation);
                self.run_turn(text, failure.unwrap_or_else(|| self.config.answer.clone()));
                log_event(&self.directory, &FakeEvent::Answered);
            }
        }
    }

    /// Switches to `conversation` in the same process.
    fn switch_conversation(&mut self, conversation: String, source: &str) {
        self.hooks.fire_event("SessionEnd", json!({"reason": source}));
        self.config = read_config(&self.directory);
        self.client_files = self
            .client_files
            .take()
            .map(|_| ClientFileWriter::new(&conversation, &self.flags.model, &self.process, &self.runtime));
        self.hooks.common_fields["session_id"] = json!(conversation);
        self.hooks.common_fields["transcript_path"] = json!(self.client_files.as_ref().map(|files| &files.transcript));
        self.screen.history.clear();
        if source == "resume" {
            self.screen.history.push(HistoryBlock::Prompt(RESUMED_PROMPT.into()));
        }
        self.conversation = conversation;
        self.log_launch(None);
        self.hooks.fire_event("SessionStart", json!({"source": source}));
        self.set_status(FakeStatus::Idle);
    }

    /// Interrupts the turn. If it has produced no output yet, the prompt returns to the input box.
    fn interrupt_turn(&mut self) {
        match self.screen.history.pop_if(|block| matches!(block, HistoryBlock::Prompt(_))) {
            Some(HistoryBlock::Prompt(prompt)) => self.screen.draft = prompt,
            _ => self.update_client_files(|client_files| client_files.append_prompt("[Request interrupted by user]")),
        }
        self.set_status(FakeStatus::Idle);
        log_event(&self.directory, &FakeEvent::Interrupted);
    }

    /// Returns `Break` if the client must exit.
    pub fn execute_command(&mut self, command: FakeCommand) -> ControlFlow<()> {
        match command {
            FakeCommand::RunTurn(prompt, answer) => self.run_turn(prompt, answer),
            FakeCommand::FinishTurn(answer) => self.finish_turn(answer),
            FakeCommand::SetAnswer(answer) => self.config.answer = answer,
            FakeCommand::ShowDialog => self.set_status(FakeStatus::Dialog),
            FakeCommand::ShowRows(rows) => {
                self.screen.fixed_rows = rows;
                self.draw_screen();
            }
            FakeCommand::ShowSurvey => {
                self.screen.history.push(HistoryBlock::Survey);
                self.draw_screen();
            }
            FakeCommand::ShowMenu(rows) => {
                self.screen.menu = rows;
                self.screen.selected_index = 0;
                self.draw_screen();
            }
            FakeCommand::IgnoreEnter(is_ignored) => self.enters_to_drop = if is_ignored { u32::MAX } else { 0 },
            FakeCommand::DropEnter => self.enters_to_drop = 1,
            FakeCommand::SetClearBehavior(behavior) => self.clear_behavior = behavior,
            FakeCommand::BusyAtPaste => self.is_busy_at_paste = true,
            FakeCommand::DialogAtEscape => self.has_dialog_at_escape = true,
            FakeCommand::InterruptTurn => self.interrupt_turn(),
            FakeCommand::IgnoreEscape => self.ignores_escape = true,
            FakeCommand::ShowTeammate(name) => {
                self.screen.teammate = Some(name);
                self.set_status(self.screen.status);
            }
            FakeCommand::SpawnChild => self.runtime.spawn_child(),
            FakeCommand::ReportBackgroundShell => {
                self.update_client_files(|client_files| client_files.write_background_shell_status())
            }
            FakeCommand::CallTool => self.call_tool(),
            FakeCommand::CallTools(count) => {
                for _ in 0..count {
                    self.call_tool();
                }
            }
            FakeCommand::FireHook(event, fields) => {
                self.hooks.fire_event(&event, fields);
            }
            FakeCommand::RunStatusLine(fields) => self.hooks.run_status_line(fields),
            FakeCommand::SetTitle(title) => self.runtime.set_title(&title),
            FakeCommand::Exit => return ControlFlow::Break(()),
        }

        ControlFlow::Continue(())
    }

    fn run_turn(&mut self, prompt: String, answer: FakeAnswer) {
        self.set_status(FakeStatus::Busy);
        self.hooks.fire_event("UserPromptSubmit", json!({"prompt": prompt}));
        self.update_client_files(|client_files| client_files.append_prompt(&prompt));
        self.screen.history.push(HistoryBlock::Prompt(prompt));
        self.finish_turn(answer);
    }

    fn call_tool(&mut self) {
        let id = client_files::generate_id();
        self.update_client_files(|client_files| client_files.append_tool_call(&id));
        self.screen.history.push(HistoryBlock::Tool);
        if self.hooks.fire_event("PostToolUse", json!({"tool_name": "Bash", "tool_use_id": id})) {
            self.set_status(FakeStatus::Idle);
        }
    }

    fn finish_turn(&mut self, answer: FakeAnswer) {
        let block = match answer {
            FakeAnswer::Busy => return self.draw_screen(),
            FakeAnswer::Done => return self.finish_turn(FakeAnswer::Reply("Done.".into())),
            FakeAnswer::Reply(text) => {
                self.update_client_files(|client_files| client_files.append_reply(&text));
                HistoryBlock::Reply(text)
            }
            FakeAnswer::FailAfterReply(failure) => {
                self.update_client_files(|client_files| client_files.append_reply("I see that"));
                return self.finish_turn(FakeAnswer::Fail(failure));
            }
            FakeAnswer::Fail(failure) => {
                self.update_client_files(|client_files| client_files.append_failure(&failure));
                HistoryBlock::Failure(failure.text)
            }
        };
        self.hooks
            .fire_event(if matches!(block, HistoryBlock::Failure(_)) { "StopFailure" } else { "Stop" }, json!({}));
        self.screen.history.push(block);
        match std::mem::take(&mut self.is_clear_queued) {
            true => self.switch_conversation(client_files::generate_id(), "clear"),
            false => self.set_status(FakeStatus::Idle),
        }
    }

    fn set_status(&mut self, status: FakeStatus) {
        self.screen.status = status;
        let reported_status = if self.screen.teammate.is_some() { FakeStatus::Busy } else { status };
        self.update_client_files(|client_files| client_files.write_status(reported_status));
        self.draw_screen();
    }

    fn update_client_files(&mut self, write: impl FnOnce(&mut ClientFileWriter)) {
        if let Some(client_files) = &mut self.client_files {
            write(client_files);
        }
    }
}
