//! Generates, from a seed, the clients and the events that each one encounters at each step.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NightClient {
    Claude,
    Codex,
    Gemini,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NightHost {
    /// Started by `genesis up`, on a separate tmux server.
    Tmux,
    Run,
    Headless,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray)]
pub enum StallKind {
    #[strum(to_string = "the context fills up")]
    Filling,
    #[strum(to_string = "the same, and the agent ignores the notice")]
    FillingIgnoresNotice,
    #[strum(to_string = "the context is full")]
    Full,
    #[strum(to_string = "the same, and compacting fails")]
    PermanentlyFull,
    #[strum(to_string = "the API rejects one tool result")]
    BadResult,
    #[strum(to_string = "the API rejects the whole history")]
    BadHistory,
    #[strum(to_string = "an overload of 2 s")]
    Overload,
    #[strum(to_string = "a dropped connection")]
    Dropped,
    #[strum(to_string = "a usage limit of 4 s")]
    UsageLimit,
    #[strum(to_string = "a request hangs")]
    Hang,
    #[strum(to_string = "every request of the process hangs")]
    HungProcess,
    #[strum(to_string = "a crash")]
    Crash,
    #[strum(to_string = "a reboot")]
    Reboot,
    #[strum(to_string = "a memory leak")]
    Leak,
    #[strum(to_string = "a loop")]
    Loop,
    #[strum(to_string = "the same, and the agent ignores the notice")]
    LoopIgnoresNotice,
    #[strum(to_string = "the agent stops early")]
    Stop,
    #[strum(to_string = "a tool call is printed as text")]
    PrintedCall,
    #[strum(to_string = "the budget is spent, until the user raises it")]
    Budget,
    #[strum(to_string = "no credit or a bad key, until the user fixes it")]
    Account,
}

impl StallKind {
    fn can_affect(self, client: NightClient, host: NightHost) -> bool {
        match self {
            StallKind::Reboot => host == NightHost::Tmux,
            // A headless run correctly ends at an account error, and cannot leak because each turn is a new process.
            StallKind::Account | StallKind::Leak => host != NightHost::Headless,
            StallKind::Budget => host != NightHost::Headless && client == NightClient::Claude,
            _ => true,
        }
    }

    /// Returns the rule that must notify the user of this stall.
    pub fn get_alert_rule(self) -> Option<&'static str> {
        match self {
            StallKind::Budget => Some("cost-cap"),
            StallKind::Account => Some("needs-person"),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NightEvent {
    /// A stall, with the optional delay after which genesis is also killed.
    Stall(StallKind, Option<Duration>),
    /// The user types this while the agent works.
    Instruction(&'static str),
}

#[derive(Debug)]
pub struct AgentSchedule {
    pub client: NightClient,
    pub host: NightHost,
    /// Whether `genesis init` has been run for the client. Claude Code always gets hooks from `run` and `up`.
    pub has_hooks: bool,
    /// Each event occurs after its step, and after the previous event has ended.
    pub events: VecDeque<(u32, NightEvent)>,
}

const LATER_INSTRUCTIONS: [&str; 2] = ["Indent the Makefile with tabs", "Leave the changelog to me"];

/// Generates one schedule for each host, and assigns each of `stalls` to one of them.
pub fn generate_schedules(
    rng: &mut Rng,
    clients: &[NightClient],
    stalls: &[StallKind],
    step_count: u32,
) -> [AgentSchedule; 3] {
    let mut schedules = [NightHost::Tmux, NightHost::Run, NightHost::Headless].map(|host| {
        let candidates = Vec::from_iter(
            clients.iter().filter(|client| host != NightHost::Headless || **client != NightClient::Gemini),
        );
        AgentSchedule { client: *rng.choice(candidates).unwrap(), host, has_hooks: rng.bool(), events: VecDeque::new() }
    });
    for &stall in stalls {
        let candidates =
            Vec::from_iter(schedules.iter_mut().filter(|schedule| stall.can_affect(schedule.client, schedule.host)));
        let kill_delay = (rng.u8(..3) == 0).then(|| Duration::from_millis(rng.u64(..2500)));
        let event = (rng.u32(1..step_count * 3 / 4), NightEvent::Stall(stall, kill_delay));
        if let Some(schedule) = rng.choice(candidates) {
            schedule.events.push_back(event);
        }
    }
    for schedule in &mut schedules {
        let instructions = LATER_INSTRUCTIONS.iter().filter(|_| schedule.host != NightHost::Headless);
        schedule.events.extend(Vec::from_iter(
            instructions.map(|instruction| (rng.u32(1..step_count / 2), NightEvent::Instruction(instruction))),
        ));
        schedule.events.make_contiguous().sort_by_key(|(step, _)| *step);
    }
    schedules
}
