//! A job that has had an effect finishes, or notifies the user.

use super::*;
use crate::rules::Severity;

const PENDING_FACT: &str = "probe.queue.pending";
const QUEUE_TABLES: &str = "
[probe.queue]
file = 'queue.json'
keys = { pending = 'number' }
[veto.hands-off]
blocks = ['nudge', 'respawn']
";

/// Returns a fixture in which the command `note` is running on `a`, and has removed the last task from the queue.
fn start_queue_job(keys: &str, tables: &str) -> EngineFixture {
    let when = format!("when = '{PENDING_FACT} > 0 and session.state == \"idle\"'");
    let mut fixture = EngineFixture::with_healthy_sessions(&format!("{when}\n{keys}\n{QUEUE_TABLES}\n{tables}"));
    assert_eq!(fixture.set_pending_count(1).run_pass(), "detected confirmed >perform");
    fixture.set_pending_count(0);
    fixture
}

/// Returns a fixture in which `note` has completed, and a veto blocks the nudge that follows it.
fn block_queue_job(keys: &str, tables: &str) -> EngineFixture {
    let mut fixture = start_queue_job(&format!("do = ['note', 'nudge']\n{keys}"), tables);
    assert_eq!(fixture.set_fact("a", Fact::Attended, true).perform_next_step(), "acted parked");
    fixture
}

/// Returns a fixture in which `end-turn` is queued for the busy session `a`, and its respawn waits for the turn to end.
fn request_end_of_turn() -> EngineFixture {
    let mut fixture = EngineFixture::new(
        "when = 'error.class == \"other\" and session.state == \"busy\"'\ndo = ['end-turn', 'respawn-fresh']\n\
         [veto.turn]\nwhen = 'session.state == \"busy\"'",
    );
    fixture.set_fact("a", Fact::State, AgentState::Busy).run_pass();
    assert_eq!(fixture.perform_all_steps(), ">perform parked");
    fixture
}

impl EngineFixture {
    fn set_pending_count(&mut self, count: u32) -> &mut EngineFixture {
        self.get_agent_mut("a").facts.set_probe_value(PENDING_FACT, count.into());
        self
    }

    fn get_last_escalation(&self) -> (&str, Option<Severity>) {
        let row = self.rows.iter().rfind(|row| row.kind == AuditKind::Escalated).unwrap();
        (&row.detail, row.severity)
    }
}

#[test]
fn job_finishes_after_its_command_has_made_its_condition_false() {
    let until = format!("until = '{PENDING_FACT} == 0'");
    for keys in ["", &until] {
        let mut fixture = start_queue_job(&format!("do = ['note', 'nudge']\n{keys}"), "");
        assert_eq!(fixture.perform_all_steps(), "acted >perform acted", "{keys}");

        let mut fixture = block_queue_job(keys, "");
        assert_eq!(fixture.run_minutes(5), "", "{keys}");
        assert_eq!(fixture.set_fact("a", Fact::Attended, false).run_pass(), ">perform", "{keys}");
        assert_eq!(fixture.requests[0].action, "nudge");
    }
}

#[test]
fn job_finishes_after_its_handoff_has_made_its_condition_false() {
    for actions in ["'flush', 'nudge'", "'respawn-fresh'"] {
        let mut fixture = EngineFixture::new(&format!(
            "when = 'error.class == \"other\" and not known(handoff.path)'\ndo = [{actions}]"
        ));
        fixture.run_pass();
        assert!(fixture.perform_all_steps().ends_with(">perform acted"), "{actions}");
    }
}

#[test]
fn job_finishes_after_its_end_turn_has_made_its_condition_false() {
    let mut fixture = request_end_of_turn();
    assert_eq!(fixture.run_hook_call("a", HookEvent::Tool), "acted");
    assert_eq!(fixture.set_fact("a", Fact::State, AgentState::Idle).run_pass(), ">prepare");
    assert_eq!(fixture.perform_all_steps(), ">perform acted");
}

#[test]
fn job_without_an_effect_is_withdrawn_without_a_notification() {
    let mut fixture = request_end_of_turn();
    assert_eq!(fixture.set_fact("a", Fact::State, AgentState::Idle).run_pass(), "withdrawn resolved");

    let mut fixture = start_queue_job("do = ['flush', 'nudge']", "");
    assert_eq!(fixture.perform_all_steps(), "acted withdrawn");
}

#[test]
fn each_withdrawal_after_a_command_stops_the_job_and_names_both_steps() {
    let rival = "[rule.rival]\nwhen = 'session.shells > 0'\ndo = ['force']\nstage = 'live'\npriority = 1";
    type Withdraw = fn(&mut EngineFixture) -> String;
    let cases: [(Withdraw, &str); 8] = [
        (|fixture| fixture.set_fact("a", Fact::State, AgentState::Busy).run_pass(), "it is no longer needed"),
        (|fixture| fixture.start_conversation("a").run_pass(), "the agent or its conversation has changed"),
        (|fixture| fixture.pause_session("a"), "the session is paused"),
        (|fixture| fixture.close_session("a", false).run_pass(), "the session is gone"),
        (|fixture| fixture.run_manual_action("a", "force", false), "the user started a manual job"),
        (|fixture| fixture.set_fact("a", Fact::Shells, 1).run_pass(), "rival takes precedence"),
        (
            |fixture| {
                fixture.rules.rules.shift_remove("fix");
                fixture.run_pass()
            },
            "the rule was removed",
        ),
        (
            |fixture| {
                fixture.rules.rules["fix"].fingerprint += 1;
                fixture.run_pass()
            },
            "the rule was edited, or its stage changed",
        ),
    ];
    for (withdraw, cause) in cases {
        let mut fixture = block_queue_job("message = 'A task is due.'", rival);

        assert!(withdraw(&mut fixture).contains("withdrawn escalated"), "{cause}");

        let expected = format!("A task is due. genesis ran note. It did not run nudge: {cause}.");
        assert_eq!(fixture.get_last_escalation(), (&*expected, Some(Severity::Warning)));
        fixture.set_fact("a", Fact::Attended, false).run_pass();
        assert!(fixture.requests.iter().all(|request| request.action == "force"), "{cause}");
    }
}

#[test]
fn withdrawn_job_does_not_repeat_its_command() {
    let mut fixture = block_queue_job("until = 'session.shells > 0'", "");
    assert_eq!(fixture.set_fact("a", Fact::State, AgentState::Busy).run_pass(), "withdrawn escalated");
    assert_eq!(fixture.set_fact("a", Fact::State, AgentState::Idle).set_pending_count(1).run_minutes(5), "");
}

#[test]
fn long_block_and_each_failure_after_a_command_name_that_command() {
    let mut fixture = block_queue_job("", "");
    assert_eq!(fixture.run_minutes(60), "escalated");
    assert!(fixture.get_last_escalation().0.contains("genesis ran note."));

    let mut fixture = EngineFixture::new("do = ['note', 'nudge']\nrepeat = '1m'");
    for expected in ["failed escalated", "escalated"] {
        fixture.run_minutes(1);
        fixture.perform_next_step();
        assert_eq!(fixture.complete_request(build_failure("disk full")), expected);
        assert!(fixture.get_last_escalation().0.contains("genesis ran note."));
    }
}

#[test]
fn interrupt_that_ends_the_level_notifies_only_after_an_earlier_effect() {
    for (first_action, expected) in [("note", "acted escalated"), ("flush", "acted")] {
        let mut fixture = EngineFixture::new(&format!("do = ['{first_action}', 'interrupt', 'nudge']"));
        fixture.run_pass();
        fixture.perform_next_step();
        let effect = StepEffect::Interrupted { returned_prompt_hash: None, ends_level: true };
        assert_eq!(fixture.complete_request(StepOutcome::from_effect(effect, "")), expected);
    }
}

#[test]
fn severity_is_info_only_if_the_stopped_agent_has_continued() {
    for (has_replied, expected) in [(true, Severity::Info), (false, Severity::Critical)] {
        let mut fixture =
            EngineFixture::new(&format!("do = ['interrupt', 'nudge']\nseverity = 'critical'\n{QUEUE_TABLES}"));
        fixture.run_pass();
        assert_eq!(fixture.set_fact("a", Fact::Attended, true).perform_next_step(), "acted parked");
        let trace = if has_replied { fixture.add_reply("a").run_pass() } else { fixture.pause_session("a") };
        assert!(trace.starts_with("withdrawn escalated"), "{trace}");
        assert_eq!(fixture.get_last_escalation().1, Some(expected));
    }
}

#[test]
fn job_that_takes_over_the_remaining_steps_inherits_the_notification() {
    let mut fixture = request_end_of_turn();
    fixture.run_hook_call("a", HookEvent::Tool);
    assert_eq!(fixture.run_manual_action("a", "force", true), "withdrawn parked");

    assert_eq!(fixture.pause_session("a"), "withdrawn escalated paused");
    assert!(fixture.get_last_escalation().0.contains("genesis ran end-turn. It did not run force"));
}
