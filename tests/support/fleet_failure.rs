//! A fleet of fake clients, under the built-in rules, that all fail in the same way at the same time.

use std::process::Command;

use jiff::{SignedDuration, Timestamp};

use super::hooks::GENESIS;
use super::process::{self, Signal};
use super::{FakeAnswer, FakeClient, FakeCommand, TestContext};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FleetFault {
    Wedge,
    Crash,
    /// A usage limit whose reset time has passed.
    ExpiredUsageLimit,
}

pub struct FailingFleet<'a> {
    context: &'a TestContext,
    pub agents: Vec<FakeClient<'a>>,
    fault: FleetFault,
}

impl<'a> FailingFleet<'a> {
    /// Starts `size` agents, and returns once genesis has observed all of them as busy.
    pub fn start(context: &'a TestContext, size: usize, fault: FleetFault) -> Self {
        let start_agent = |number| {
            context
                .build_fake_client(&format!("agent-{number}"))
                .with_slow_polling()
                .env("GENESIS_MANAGED", "1")
                .start()
        };
        let agents: Vec<FakeClient> = (0..size).map(start_agent).collect();
        context.tmux().run_command(&["set-option", "-g", "remain-on-exit", "on"]);
        for agent in &agents {
            agent.send_command(&FakeCommand::RunTurn("Port the parser".into(), FakeAnswer::Busy));
        }
        let fleet = FailingFleet { context, agents, fault };
        context.tick_until("every agent is busy", || fleet.count_sessions_with("session.state", "busy") == size);
        fleet
    }

    /// Injects the fault into every agent. Unless `is_recoverable` is set, the turn after the recovery action fails
    /// too.
    pub fn inject_fault(&self, is_recoverable: bool) {
        let answer = match self.fault {
            FleetFault::ExpiredUsageLimit => {
                FakeAnswer::new_usage_limit_error(Timestamp::now() - SignedDuration::from_mins(4))
            }
            FleetFault::Wedge | FleetFault::Crash => FakeAnswer::new_wedge_error(),
        };
        for agent in &self.agents {
            match self.fault {
                _ if is_recoverable => {}
                FleetFault::Wedge => agent.set_successor_answer(FakeAnswer::new_wedge_error()),
                FleetFault::Crash => {
                    agent.set_successor_answer(FakeAnswer::new_unknown_error("API Error: 418 I am a teapot"))
                }
                FleetFault::ExpiredUsageLimit => agent.send_command(&FakeCommand::SetAnswer(
                    FakeAnswer::new_usage_limit_error(Timestamp::now() + SignedDuration::from_hours(5)),
                )),
            }
            match self.fault {
                FleetFault::Crash => process::send_signal(agent.get_pid(), Signal::KILL),
                FleetFault::Wedge | FleetFault::ExpiredUsageLimit => {
                    agent.send_command(&FakeCommand::FinishTurn(answer.clone()))
                }
            }
        }
    }

    /// Counts the sessions in which `fact` has `value`.
    pub fn count_sessions_with(&self, fact: &str, value: &str) -> usize {
        let status = self.context.run_genesis(&["status", "--json"]).assert_success().parse_json();
        status["sessions"].as_array().unwrap().iter().filter(|session| session["facts"][fact] == value).count()
    }

    /// Returns the number of prompts that genesis has submitted to each agent.
    pub fn count_prompts(&self) -> Vec<usize> {
        self.agents.iter().map(|agent| agent.list_submitted_prompts().len()).collect()
    }

    /// Counts the audit rows of `kind`. It reads `events.jsonl`, which takes less CPU time from the fleet than `genesis
    /// log`.
    pub fn count_audit_rows(&self, kind: &str) -> usize {
        let export = std::fs::read_to_string(self.context.get_path("state/events.jsonl")).unwrap_or_default();
        export.matches(&format!(r#""kind":"{kind}""#)).count()
    }

    /// Builds a genesis command with a limit of `max_open_files` file descriptors.
    pub fn build_limited_command(&self, max_open_files: usize, command: &str) -> Command {
        let mut shell = self.context.build_program_command("/bin/sh");
        shell.args(["-c", &format!("ulimit -n {max_open_files} && exec \"$0\" {command}"), GENESIS]);
        shell
    }
}

/// Makes each of `size` agents run `call_count` tool calls as fast as its hook allows. Returns the count that genesis
/// has recorded for each agent.
pub fn run_hook_load(context: &TestContext, size: usize, call_count: usize) -> Vec<u64> {
    let start_agent =
        |number| context.build_fake_client(&format!("agent-{number}")).with_slow_polling().with_hooks().start();
    let agents: Vec<FakeClient> = (0..size).map(start_agent).collect();
    for agent in &agents {
        agent.send_command(&FakeCommand::RunTurn("Port the parser".into(), FakeAnswer::Busy));
    }
    // The agents share the cores, so they all finish at about the same time. Batching keeps each wait below the
    // timeout.
    const BATCH_SIZE: usize = 30;
    for completed_count in (0..call_count).step_by(BATCH_SIZE) {
        let batch_size = BATCH_SIZE.min(call_count - completed_count);
        for agent in &agents {
            agent.send_command(&FakeCommand::CallTools(batch_size));
        }
        for agent in &agents {
            context.wait_until("the agent has completed the batch", || {
                agent.list_hook_calls("PostToolUse").len() >= completed_count + batch_size
            });
        }
    }
    context.tick_until("no report is waiting", || {
        context.get_path("state/inbox").read_dir().map_or(0, Iterator::count) == 0
    });
    assert!(!context.get_path("state/hook.fault").exists(), "{}", context.read_file("state/hook.fault"));
    let status = context.run_genesis(&["status", "--json"]).assert_success().parse_json();
    let get_tool_call_count =
        |session: &serde_json::Value| session["facts"]["session.tool_calls"].as_u64().unwrap_or_default();
    status["sessions"].as_array().unwrap().iter().map(get_tool_call_count).collect()
}
