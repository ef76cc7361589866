//! Controls the fake Claude Code (`tests/fake_client`), in a tmux pane or on the fake system.

mod answers;
mod builder;

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

pub use answers::WEDGE_ERROR;
use serde_json::{Value, json};

use super::fake_system::RemainOnExit;
use super::protocol::{self, FakeAnswer, FakeClientConfig, FakeCommand, FakeEvent, FakeLaunch, HookInvocation};
use super::{TestContext, process};

/// A handle to a fake client process and all its successors.
pub struct FakeClient<'a> {
    context: &'a TestContext,
    directory: PathBuf,
    config: FakeClientConfig,
    pub pane: String,
}

impl FakeClient<'_> {
    /// Sends `command` to the latest process, and returns once tmux shows the result.
    #[track_caller]
    pub fn run_command(&self, command: FakeCommand) {
        self.send_command(&command);
        self.wait_for_output();
    }

    /// Makes the agent exit as `/exit` does, and waits for that.
    pub fn exit(&self) {
        self.send_command(&FakeCommand::Exit);
        self.context.wait_until("the agent has exited", || !self.context.is_alive(self.get_pid()));
    }

    /// Sends `signal` to the latest process, and waits until it has exited.
    pub fn terminate_with(&self, signal: process::Signal) {
        let pid = self.get_pid();
        self.context.send_signal(pid, signal);
        self.context.wait_until("the agent has ended", || !self.context.is_alive(pid));
    }

    /// Returns the transcript path of the latest conversation, which must have had a prompt.
    pub fn find_transcript(&self) -> PathBuf {
        let name = format!("{}.jsonl", self.list_launches().last().expect("the agent has started").conversation);
        let mut files = walkdir::WalkDir::new(self.context.get_path("home/.claude/projects")).into_iter().flatten();
        files.find(|file| file.file_name() == name.as_str()).expect("the conversation has a transcript").into_path()
    }

    pub fn run_turn(&self, prompt: &str, answer: FakeAnswer) {
        self.run_command(FakeCommand::RunTurn(prompt.to_owned(), answer));
    }

    /// Makes this turn and every later turn of this conversation fail with a poisoned-history error.
    pub fn inject_wedge(&self) {
        self.run_command(FakeCommand::SetAnswer(FakeAnswer::new_wedge_error()));
        self.run_turn("How is this looking?", FakeAnswer::new_wedge_error());
    }

    /// Wedges the agent, ticks until it has recovered, and returns the launch of the next conversation.
    #[track_caller]
    pub fn inject_wedge_and_await_recovery(&self) -> FakeLaunch {
        let count_recoveries = || self.context.read_audit().count_kind("recovered");
        let recovery_count = count_recoveries();
        let launch_count = self.list_launches().len();
        self.inject_wedge();
        self.context.tick_until("the agent has recovered", || count_recoveries() > recovery_count);
        self.wait_for_successor(launch_count)
    }

    pub fn run_successful_turn(&self) {
        self.run_command(FakeCommand::SetAnswer(FakeAnswer::Done));
        self.run_turn("Try again", FakeAnswer::Done);
    }

    pub fn type_draft(&self, text: &str) {
        match &self.context.fake_system {
            Some(system) => system.type_text(&self.pane, text),
            None => self.context.tmux().type_text(&self.pane, text),
        }
        self.context.wait_until("the draft is on the screen", || self.capture_screen().contains(text));
    }

    /// Makes the agent start a child process, and returns its pid.
    pub fn spawn_child(&self) -> u32 {
        let list_children =
            || self.filter_map_events(|event| if let FakeEvent::ChildStarted(pid) = event { Some(pid) } else { None });
        let child_count = list_children().len();
        self.run_command(FakeCommand::SpawnChild);
        self.context.wait_until("the child has started", || list_children().len() > child_count);
        list_children()[child_count]
    }

    /// Sets the answer to all prompts of later conversations, including their initial prompts.
    pub fn set_successor_answer(&self, answer: FakeAnswer) {
        let config = FakeClientConfig { answer, ..self.config.clone() };
        std::fs::write(self.directory.join(protocol::CONFIG_FILE), serde_json::to_vec(&config).unwrap()).unwrap();
    }

    /// Fails this turn and the next `retry_count` requests with `answer`, in any conversation.
    pub fn start_outage(&self, answer: FakeAnswer, retry_count: u32) {
        protocol::FakeProvider { outage: Some((retry_count, answer.clone())), rejected_conversation: None }
            .save(&self.directory);
        self.run_turn("How is this looking?", answer);
    }

    pub fn end_outage(&self) {
        protocol::FakeProvider::default().save(&self.directory);
    }

    /// Fails this turn and every later request of this conversation with `answer`, also after it is reopened.
    pub fn reject_conversation(&self, answer: FakeAnswer) {
        let rejected_conversation = Some((self.get_conversation(), answer.clone()));
        protocol::FakeProvider { outage: None, rejected_conversation }.save(&self.directory);
        self.run_turn("How is this looking?", answer);
    }

    pub fn get_conversation(&self) -> String {
        self.list_launches().pop().expect("the agent has started").conversation
    }

    /// Lists the launches of all conversations, oldest first.
    pub fn list_launches(&self) -> Vec<FakeLaunch> {
        self.filter_map_events(|event| if let FakeEvent::Launched(launch) = event { Some(launch) } else { None })
    }

    /// Waits for the conversation with the zero-based `index`, and asserts that it is the last.
    #[track_caller]
    pub fn wait_for_successor(&self, index: usize) -> FakeLaunch {
        self.context.wait_until("a successor has started", || self.list_launches().len() > index);
        assert_eq!(self.list_launches().len(), index + 1, "the agent was launched too often");
        self.list_launches().remove(index)
    }

    /// Returns the first text that was submitted in the conversation with the zero-based `index`, and the permission
    /// mode at that time.
    pub fn get_first_input(&self, index: usize) -> Option<(String, String)> {
        let extract_submission =
            |event| if let FakeEvent::Submitted(text, mode) = event { Some((text, mode)) } else { None };
        self.list_conversation_events(index).into_iter().find_map(extract_submission)
    }

    fn list_conversation_events(&self, index: usize) -> Vec<FakeEvent> {
        let mut launch_count = 0;
        let is_in_conversation = |event: &FakeEvent| {
            launch_count += usize::from(matches!(event, FakeEvent::Launched(_)));
            launch_count == index + 1
        };
        self.filter_map_events(Some).into_iter().filter(is_in_conversation).collect()
    }

    /// Waits until the conversation with the zero-based `index` has answered its first prompt, and returns that prompt.
    #[track_caller]
    pub fn wait_for_first_prompt(&self, index: usize) -> String {
        self.context.wait_until("the successor has a prompt", || {
            self.list_conversation_events(index).iter().any(|event| matches!(event, FakeEvent::Answered))
        });
        self.get_first_input(index).unwrap().0
    }

    pub fn count_interruptions(&self) -> usize {
        self.filter_map_events(|event| matches!(event, FakeEvent::Interrupted).then_some(())).len()
    }

    /// Sets `pane` to the pane of the agent's latest launch.
    pub fn update_pane(&mut self) {
        self.pane.clone_from(&self.list_launches().pop().unwrap().environment["TMUX_PANE"]);
    }

    /// Returns the pid of the latest process.
    pub fn get_pid(&self) -> u32 {
        self.list_launches().last().expect("the agent has started").pid
    }

    /// Lists the signals that the agent has caught, which never include SIGKILL.
    pub fn list_signals(&self) -> Vec<i32> {
        self.filter_map_events(|event| if let FakeEvent::Signalled(signal) = event { Some(signal) } else { None })
    }

    /// Lists the prompts that were submitted from the input box.
    pub fn list_submitted_prompts(&self) -> Vec<String> {
        self.filter_map_events(|event| if let FakeEvent::Submitted(prompt, _) = event { Some(prompt) } else { None })
    }

    /// Lists the hook or status line calls for `event`. Asserts that no call of any event has failed or written to
    /// stderr.
    #[track_caller]
    pub fn list_hook_calls(&self, event: &str) -> Vec<HookInvocation> {
        let calls =
            self.filter_map_events(|event| if let FakeEvent::HookCalled(call) = event { Some(call) } else { None });
        assert!(calls.iter().all(|call| call.is_clean), "{calls:#?}");
        calls.into_iter().filter(|call| call.event == event).collect()
    }

    /// Returns the stdout of the latest successful hook call for `event`. Other calls may have failed, because an
    /// exiting wrapper sends SIGHUP to the `SessionEnd` hook.
    pub fn get_last_hook_output(&self, event: &str) -> String {
        let calls =
            self.filter_map_events(|event| if let FakeEvent::HookCalled(call) = event { Some(call) } else { None });
        calls.into_iter().rfind(|call| call.event == event && call.is_clean).expect("the hook has run").stdout
    }

    /// Lists the `additionalContext` texts that the hooks for `event` have returned to the model.
    pub fn list_injected_contexts(&self, event: &str) -> Vec<String> {
        let outputs =
            self.list_hook_calls(event).into_iter().filter_map(|call| serde_json::from_str::<Value>(&call.stdout).ok());
        outputs
            .filter_map(|output| Some(output["hookSpecificOutput"]["additionalContext"].as_str()?.to_owned()))
            .collect()
    }

    /// Reports `percent` of a 200,000-token context window as used, and returns the status line.
    pub fn report_context_usage(&self, percent: u32) -> String {
        let window = json!({"context_window_size": 200_000, "used_percentage": percent});
        self.run_status_line(json!({"context_window": window}))
    }

    pub fn run_status_line(&self, payload: Value) -> String {
        self.run_command(FakeCommand::RunStatusLine(payload));
        self.list_hook_calls(protocol::STATUS_LINE_EVENT).pop().expect("the agent has a status line").stdout
    }

    pub fn fire_hook(&self, event: &str, fields: Value) {
        self.run_command(FakeCommand::FireHook(event.to_owned(), fields));
    }

    /// Makes a tool call, and returns whether its hook has ended the turn.
    pub fn call_tool(&self) -> bool {
        let call_count = self.list_hook_calls("PostToolUse").len();
        self.send_command(&FakeCommand::CallTool);
        self.context.wait_until("the tool's hook has run", || self.list_hook_calls("PostToolUse").len() > call_count);
        self.list_hook_calls("PostToolUse").last().is_some_and(|call| call.stdout.contains(r#""continue":false"#))
    }

    pub fn count_answered_dialogs(&self) -> usize {
        self.filter_map_events(|event| matches!(event, FakeEvent::DialogAnswered).then_some(())).len()
    }

    pub fn capture_screen(&self) -> String {
        match &self.context.fake_system {
            Some(system) => system.capture_screen(&self.pane),
            None => self.context.tmux().capture_screen(&self.pane),
        }
    }

    /// Presses the key that tmux calls `key`, as a user would.
    pub fn press_key(&self, key: &str) {
        match &self.context.fake_system {
            Some(system) => system.press_key(&self.pane, key),
            None => self.context.tmux().press_key(&self.pane, key),
        }
    }

    /// Sets `remain-on-exit`, so that the pane stays open after its root process has exited.
    pub fn keep_pane_open(&self) {
        match &self.context.fake_system {
            Some(system) => system.update_pane(&self.pane, |pane| pane.remain_on_exit = RemainOnExit::On),
            None => {
                self.context.tmux().run_command(&["set-option", "-p", "-t", &self.pane, "remain-on-exit", "on"]);
            }
        }
    }

    pub fn close_pane(&self) {
        match &self.context.fake_system {
            Some(system) => system.close_pane(&self.pane),
            None => {
                self.context.tmux().run_command(&["kill-pane", "-t", &self.pane]);
            }
        }
    }

    /// Asserts that the first process is still running, and has received no signal and no input.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(self.list_launches().len(), 1, "the agent was launched again");
        assert!(self.context.is_alive(self.get_pid()), "the agent has ended");
        // Once the agent has executed a command, it has logged all earlier input.
        self.wait_for_output();
        assert_eq!(
            (
                self.list_signals(),
                self.list_submitted_prompts(),
                self.count_answered_dialogs() + self.count_interruptions()
            ),
            (vec![], vec![], 0)
        );
    }

    /// Waits until tmux has read all of the agent's output, by setting a pane title after it and polling for that
    /// title.
    fn wait_for_output(&self) {
        static TITLE_COUNTER: AtomicU32 = AtomicU32::new(0);
        if self.context.fake_system.is_some() {
            return;
        }
        let title = format!("✳ Task {}", TITLE_COUNTER.fetch_add(1, Ordering::Relaxed));
        self.send_command(&FakeCommand::SetTitle(title.clone()));
        let get_pane_title = || self.context.tmux().expand_format(&self.pane, "#{pane_title}");
        self.context.wait_until("tmux has read the agent's output", || get_pane_title() == title);
    }

    /// Sends `command` without waiting, which suits a command after which genesis may terminate the process.
    pub fn send_command(&self, command: &FakeCommand) {
        match &self.context.fake_system {
            Some(system) => system.send_command(self.get_pid(), command.clone()),
            None => protocol::append_row(&protocol::get_commands_path(&self.directory, self.get_pid()), command),
        }
    }

    fn lock_event_log(&self) -> File {
        let lock = protocol::open_event_log_lock(&self.directory).unwrap();
        self.context.wait_until("the agent has released the event log", || lock.try_lock().is_ok());
        lock
    }

    fn filter_map_events<T>(&self, extract: impl Fn(FakeEvent) -> Option<T>) -> Vec<T> {
        // On the fake system a client logs its events synchronously. A lock would be harmful there: a child that another
        // test has just forked shares it until `exec`, and a wait on the virtual clock would time out before that.
        let _lock = self.context.fake_system.is_none().then(|| self.lock_event_log());
        protocol::read_rows(&self.directory.join(protocol::EVENTS_FILE)).into_iter().filter_map(extract).collect()
    }
}
