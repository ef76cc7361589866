//! Generates the random rules and events on which `invariants.rs` checks the engine.

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const HOOK_EVENTS: [HookEvent; 9] = {
    use HookEvent::*;
    [Start, Prompt, Prompt, BeforeTool, Tool, Tool, Tool, Batch, Stop]
};

/// Each rule matches while its fact is above 0.
pub(super) const TRIGGERS: [(&str, Fact); 3] =
    [("fix", Fact::Shells), ("second", Fact::TasksOpen), ("third", Fact::Background)];
/// Together these levels have every kind of step but `deny`, which the rule `guard` has.
const LEVELS: [&str; 15] = [
    "'respawn-fresh'",
    "'force'",
    "'respawn-resume', 'note'",
    "'flush', 'reap'",
    "'note', 'force'",
    "'note'",
    "'nudge'",
    "'interrupt', 'nudge'",
    "'compact', 'nudge'",
    "'wait-for-reset', 'nudge'",
    "'flush', 'context-notice', 'respawn-fresh'",
    "'end-turn', 'force'",
    "'backup', 'escalate'",
    "'context-notice'",
    "'check-work', 'nudge'",
];
/// Conditions for the rule `hooked`. The last three need more state than the hook's own session.
const HOOK_CONDITIONS: [&str; 5] =
    ["true", "session.tool_calls % 3 == 0", "fleet.sessions == 2", "session.recovering", "clock.minute < 30"];
pub(super) const WORKER_COUNT: usize = 2;

#[derive(Clone, Debug)]
pub(super) enum TestEvent {
    Tick(i64),
    Set(Fact, FactValue),
    /// Completes the oldest request with this outcome. `None` performs the step successfully.
    Complete(Option<StepOutcome>),
    /// These facts change for a session while its step is in progress.
    Race(Vec<Fact>, FactValue),
    Kill,
    Reply,
    Clear,
    Hide(bool),
    Pause,
    Resume,
    Do(&'static str),
    /// A hook call, and whether it is late because the database was busy.
    Hook(HookEvent, bool),
}

fn generate_rule_keys() -> impl Strategy<Value = String> {
    let select_level = || select(&LEVELS[..]);
    let stage = select(&["live", "live", "live", "canary", "canary", "dry-run", "detect", "off"][..]);
    let extras = ["confirm = '45s'", "limit = '1/10m'", "repeat = '3m'"].map(|key| select(vec!["", "", key]));
    (select_level(), prop::option::of(select_level()), stage, 0..3, extras).prop_map(
        |(first, second, stage, priority, extras)| {
            let then = second.map(|level| format!("{{ after = '1m', do = [{level}] }}")).unwrap_or_default();
            let extras = extras.join("\n");
            format!(
                "do = [{first}]\nthen = [{then}]\nstage = '{stage}'\npriority = {priority}\nmessage = 'Look.'\n{extras}"
            )
        },
    )
}

fn generate_outcome() -> impl Strategy<Value = Option<StepOutcome>> {
    select(vec![None, None, None, None, Some(StepOutcome::NotStarted), Some(build_failure("disk full"))])
}

fn generate_event() -> impl Strategy<Value = TestEvent> {
    let set = |facts: Vec<Fact>, mut values: Vec<FactValue>| {
        values.push(FactValue::Unknown);
        (select(facts), select(values)).prop_map(|(fact, value)| TestEvent::Set(fact, value))
    };
    prop_oneof![
        12 => select(&[1, 5, 5, 30, 60, 60, 200, 1000, -500][..]).prop_map(TestEvent::Tick),
        14 => generate_outcome().prop_map(TestEvent::Complete),
        8 => set(TRIGGERS.map(|(_, fact)| fact).into(), vec![0.into(), 1.into(), 1.into(), 1.into()]),
        3 => set(vec![Fact::Attended, Fact::Managed], vec![false.into(), false.into(), true.into()]),
        1 => Just(TestEvent::Race(TRIGGERS.map(|(_, fact)| fact).into(), 0.into())),
        1 => Just(TestEvent::Race(vec![Fact::Paused], true.into())),
        1 => set(vec![Fact::State], vec![AgentState::Idle.into(), AgentState::Busy.into()]),
        3 => select(vec![TestEvent::Kill, TestEvent::Reply, TestEvent::Reply, TestEvent::Clear, TestEvent::Hide(true), TestEvent::Hide(false)]),
        2 => select(vec![TestEvent::Pause, TestEvent::Set(Fact::Paused, true.into()), TestEvent::Resume, TestEvent::Resume]),
        9 => (select(HOOK_EVENTS.to_vec()), prop::bool::weighted(0.15)).prop_map(|(event, late)| TestEvent::Hook(event, late)),
        1 => set(vec![Fact::CanType, Fact::CanRestart, Fact::CanInterrupt], vec![false.into(), true.into()]),
        1 => select(&["force", "reap", "note"][..]).prop_map(TestEvent::Do),
    ]
}

#[derive(Debug)]
pub(super) struct TestCase {
    /// The overrides for `EngineFixture`.
    pub rules_text: String,
    /// The number of respawns that are allowed in 10 minutes.
    pub per_session: usize,
    pub per_fleet: usize,
    /// Each event, with the key of its session.
    pub events: Vec<(&'static str, TestEvent)>,
    /// The outcome of every step after the last event.
    pub final_outcome: Option<StepOutcome>,
}

pub(super) fn generate_case() -> impl Strategy<Value = TestCase> {
    let rule_keys = [generate_rule_keys(), generate_rule_keys(), generate_rule_keys()];
    let hooked = (select(&HOOK_CONDITIONS[..]), select(&LEVELS[..]));
    let events = prop::collection::vec((select(&["a", "b"][..]), generate_event()), 0..200);
    (rule_keys, hooked, any::<bool>(), events, generate_outcome(), 1..3usize, 1..5usize).prop_map(
        |(rule_keys, (when, level), ends_turn, events, final_outcome, per_session, per_fleet)| {
            let format_table = |((id, fact), keys): (&(&str, Fact), &String)| {
                format!("[rule.{id}]\nwhen = '{} > 0'\n{keys}\n", fact.name())
            };
            let tables: String = TRIGGERS.iter().zip(&rule_keys).map(format_table).collect();
            let rules_text = format!(
                "{}[rule.hooked]\non = ['tool', 'start']\nwhen = '{when}'\ndo = [{level}]\nstage = 'live'\n\
                 [rule.guard]\non = ['before_tool']\ndo = ['refuse', 'note']\nstage = 'live'\n\
                 [action.refuse]\nkind = 'deny'\ntext = 'No.'\nend_turn = {ends_turn}\n\
                 [limit.few]\nkinds = ['respawn']\nper_session = '{per_session}/10m'\nper_fleet = '{per_fleet}/10m'\n\
                 [veto.hands-off]\nblocks = ['respawn', 'reap', 'nudge', 'compact', 'choose', 'interrupt']\n\
                 [settings]\nworkers = {WORKER_COUNT}",
                tables.trim_start_matches("[rule.fix]")
            );
            TestCase { rules_text, per_session, per_fleet, events, final_outcome }
        },
    )
}
