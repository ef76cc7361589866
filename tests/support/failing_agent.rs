//! An agent with an injected failure, and the invariants of its recovery, for the tests that interrupt genesis.

use serde_json::Value;

use super::fake_system::FakePane;
use super::process::Signal;
use super::{FakeAnswer, FakeClient, IMMEDIATE_RULES, PaneLauncher, TestContext, parse_json_lines};

/// A live rule for each `RecoveryKind`, selected by the session's name, without rate limits.
const RECOVERY_RULES: &str = r#"
[rule.wedge]
when = 'error.class == "poisoned" and session.state == "idle" and session.name != "Rewind"'
do = ["respawn-fresh"]
limit = "9999/1h"
[rule.rewind]
when = 'error.class == "poisoned" and session.state == "idle" and session.name == "Rewind"'
do = ["respawn-rewind"]
stage = "live"
[rule.unknown-error]
enabled = false
[rule.restart]
when = 'error.class == "other" and session.name == "Resume"'
do = ["respawn-resume"]
limit = "9999/1h"
stage = "live"
[rule.fresh-restart]
when = 'error.class == "other" and session.name == "Restart"'
do = ["fresh-restart"]
limit = "9999/1h"
stage = "live"
[action.fresh-restart]
kind = "respawn"
restart = true
[rule.retry]
when = 'error.class == "other" and session.name == "Nudge"'
do = ["nudge"]
stage = "live"
[action.nudge]
text = "Carry on"
quote = "{error.text}"
[rule.crash]
confirm = "0s"
limit = "9999/1h"
[limit.respawn]
per_session = "9999/10m"
per_fleet = "9999/10m"
[limit.breaker]
per_session = "9999/12h"
[settings]
launch_settle = "30ms"
"#;

const UNKNOWN_ERROR: &str = "API Error: 418 I am a teapot";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecoveryKind {
    Nudge,
    /// A new conversation in the same process.
    InPlace,
    /// Like `InPlace`, but the `SessionStart` hook could also deliver the handoff.
    InPlaceHooked,
    Rewind,
    /// A new conversation in a new process.
    Restart,
    /// The same conversation in a new process.
    Resume,
    /// The agent crashes, and is resumed in its dead pane.
    CrashResume,
    /// The agent crashes under a shell, and is resumed in a new window.
    NewWindow,
}

impl RecoveryKind {
    fn keeps_process(self) -> bool {
        matches!(self, Self::Nudge | Self::InPlace | Self::InPlaceHooked | Self::Rewind)
    }

    fn keeps_conversation(self) -> bool {
        matches!(self, Self::Nudge | Self::Resume | Self::CrashResume | Self::NewWindow)
    }
}

impl TestContext {
    pub fn with_recovery_rules(self) -> Self {
        self.write_rules("1-live", IMMEDIATE_RULES);
        self.write_rules("2-recovery", RECOVERY_RULES);
        self
    }
}

/// An agent into which a test repeatedly injects the failure that leads to `recovery`.
pub struct FailingAgent<'a> {
    context: &'a TestContext,
    pub name: String,
    pub agent: FakeClient<'a>,
    recovery: RecoveryKind,
    pub failure_count: usize,
    /// The number of conversations that the agent will have opened once it has recovered.
    expected_launch_count: usize,
}

impl<'a> FailingAgent<'a> {
    pub fn start(context: &'a TestContext, recovery: RecoveryKind) -> Self {
        let builder = context.build_fake_client(&format!("{recovery:?}"));
        let agent = match recovery {
            RecoveryKind::InPlaceHooked => builder.with_hooks().start(),
            RecoveryKind::NewWindow if context.fake_system.is_none() => {
                builder.start_in_shell("again() { claude; }; again")
            }
            RecoveryKind::InPlace | RecoveryKind::NewWindow => builder.launcher(PaneLauncher::Shell).start(),
            _ => builder.start(),
        };
        if recovery == RecoveryKind::CrashResume {
            agent.keep_pane_open();
        }
        Self::from_client(context, agent, recovery)
    }

    /// The name of `agent`'s session must be that of `recovery`.
    pub fn from_client(context: &'a TestContext, agent: FakeClient<'a>, recovery: RecoveryKind) -> Self {
        FailingAgent {
            context,
            name: format!("{recovery:?}"),
            agent,
            recovery,
            failure_count: 0,
            expected_launch_count: 1,
        }
    }

    pub fn inject_failure(&mut self) {
        match self.recovery {
            RecoveryKind::InPlace | RecoveryKind::InPlaceHooked => self.agent.inject_wedge(),
            RecoveryKind::Rewind => {
                self.agent.run_successful_turn();
                self.agent.inject_wedge();
            }
            RecoveryKind::Nudge | RecoveryKind::Restart | RecoveryKind::Resume => {
                self.agent.run_turn("Go on", FakeAnswer::new_unknown_error(UNKNOWN_ERROR));
            }
            RecoveryKind::NewWindow if self.failure_count > 0 => {
                self.restart_under_shell();
                self.crash_during_turn();
            }
            RecoveryKind::CrashResume | RecoveryKind::NewWindow => self.crash_during_turn(),
        }
        self.failure_count += 1;
        self.expected_launch_count += usize::from(self.recovery != RecoveryKind::Nudge);
    }

    /// Closes the window of the previous recovery, and starts the agent in its original shell. This needs tmux.
    fn restart_under_shell(&mut self) {
        // The window is selected by position, because tmux may still name the first window after its agent.
        self.context.tmux().run_command(&["kill-window", "-t", "=NewWindow:{end}"]);
        self.context.tick_until("the closed window is forgotten", || self.context.read_facts(&self.name).is_null());
        self.expected_launch_count += 1;
        self.context.tmux().submit_line(&self.agent.pane, "again");
        self.agent.wait_for_successor(self.expected_launch_count - 1);
    }

    fn crash_during_turn(&self) {
        self.agent.run_turn("Go on", FakeAnswer::Busy);
        let pid = format!("\"pid\":{},", self.agent.get_pid());
        self.context.tick_until("the launch file is saved", || {
            let files = self.context.read_files("state");
            files.iter().any(|(path, content)| path.ends_with("launch.json") && content.contains(&pid))
        });
        self.agent.terminate_with(Signal::KILL);
    }

    /// Returns whether the conversation that follows the latest failure has received its first prompt.
    pub fn has_received_prompt(&self) -> bool {
        self.agent.get_first_input(self.expected_launch_count - 1).is_some()
    }

    /// Asserts that `prompt` contains each part of this recovery's prompt exactly once.
    pub fn assert_prompt_is_complete(&self, prompt: &str, label: &str) {
        if self.recovery == RecoveryKind::Nudge {
            return assert_eq!(prompt, format!("Carry on\n\n> {UNKNOWN_ERROR}"), "{label}");
        }
        let has_handoff = !self.recovery.keeps_conversation() && self.recovery != RecoveryKind::Rewind;
        let marker_counts =
            ["without waiting for the user", "End of the handoff"].map(|marker| prompt.matches(marker).count());
        assert_eq!(marker_counts, [1, usize::from(has_handoff)], "{label}: {prompt}");
    }

    /// Asserts that each failure has caused exactly one recovery and one prompt.
    fn assert_one_recovery_per_failure(&self, label: &str) {
        let FailingAgent { context, name, agent, recovery, failure_count, expected_launch_count } = self;
        let label = format!("{name}, {label}");
        let successor = agent.wait_for_successor(expected_launch_count - 1);
        let predecessor = agent.list_launches().remove(expected_launch_count.saturating_sub(2));
        assert_eq!(
            [predecessor.pid, successor.pid].map(|pid| context.is_alive(pid)),
            [recovery.keeps_process(), true],
            "{label}"
        );
        assert_eq!(predecessor.pid == successor.pid, recovery.keeps_process(), "{label}");
        assert_eq!(predecessor.conversation == successor.conversation, recovery.keeps_conversation(), "{label}");
        self.assert_prompt_is_complete(&agent.wait_for_first_prompt(expected_launch_count - 1), &label);
        assert_eq!(agent.list_submitted_prompts().len(), *failure_count, "{label}");
        let rows = context.read_audit().filter_by_session(name);
        assert_eq!([rows.count_kind("acted"), rows.count_kind("recovered")], [*failure_count; 2], "{label}");
        self.assert_host_is_clean(&label);
        self.assert_no_stray_input(&label);
    }

    /// Asserts that the recovery has left no pane option, buffer or extra window.
    pub fn assert_host_is_clean(&self, label: &str) {
        let expected_window_count = if self.recovery == RecoveryKind::NewWindow { 2 } else { 1 };
        let Some(system) = &self.context.fake_system else {
            let (tmux, pane) = (self.context.tmux(), &self.agent.pane);
            assert_eq!(tmux.run_command(&["show-options", "-pq", "-t", pane]), "", "{label}");
            assert_eq!(tmux.expand_format(pane, "#{session_windows}"), expected_window_count.to_string(), "{label}");
            return assert_eq!(tmux.run_command(&["list-buffers"]), "", "{label}");
        };
        let panes = system.list_panes();
        assert_eq!(panes.len(), expected_window_count, "{label}");
        for pane in &panes {
            assert!(!system.inspect_pane(pane, FakePane::has_claim_options), "{label}: pane {pane} is still claimed");
        }
    }

    /// Asserts that genesis has typed into no shell. Only the fake system records that.
    pub fn assert_no_stray_input(&self, label: &str) {
        let Some(system) = &self.context.fake_system else { return };
        for pane in system.list_panes() {
            assert_eq!(system.inspect_pane(&pane, |pane| pane.stray_input.clone()), "", "{label}");
        }
    }
}

/// Ticks until all `subjects` have recovered. Asserts that each failure caused exactly one recovery and one prompt, and
/// that the audit and its export record exactly that.
pub fn assert_recovered_once(context: &TestContext, subjects: &[FailingAgent], label: &str) {
    context.tick_until(&format!("all have recovered ({label})"), || {
        let audit = context.read_audit();
        let format_latest_rows = || Vec::from_iter(audit.0.iter().rev().take(40).map(Value::to_string)).join("\n");
        assert!(!audit.has_kind("failed") && !audit.has_kind("escalated"), "{label}:\n{}", format_latest_rows());
        subjects.iter().all(|subject| {
            audit.clone().filter_by_session(&subject.name).count_kind("recovered") >= subject.failure_count
        })
    });
    for subject in subjects {
        subject.assert_one_recovery_per_failure(label);
    }
    assert_eq!(parse_json_lines::<Value>(&context.read_file("state/events.jsonl")), context.read_audit().0, "{label}");
}
