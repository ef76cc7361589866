//! The built-in rules for stalls, over hours of virtual time.

use std::assert_matches;

use super::*;

/// Returns a fixture with the built-in rules, all live, and `lets` appended to `[let]`.
fn load_builtin_fixture(lets: &str) -> EngineFixture {
    let mut fixture = EngineFixture::with_healthy_sessions("");
    let files = [RuleFile::new("test", &format!("[let]\ncanary = true\n{lets}"))];
    fixture.rules = Rules::load(&files, ValidationLevel::Quick).unwrap();
    for key in ["a", "b"] {
        fixture.set_fact(key, Fact::Name, key).set_fact(key, Fact::Background, 0).set_fact(key, Fact::WaitingFor, "");
        for fact in [Fact::PaneLocked, Fact::ToolRunning, Fact::Crashed] {
            fixture.set_fact(key, fact, false);
        }
    }
    fixture
}

impl EngineFixture {
    fn record_error(&mut self, key: &str, class: ErrorClass) -> &mut EngineFixture {
        let now = self.now;
        self.set_fact(key, Fact::ErrorClass, class).set_fact(key, Fact::ErrorAt, now).set_fact(
            key,
            Fact::ErrorVerified,
            true,
        )
    }

    /// Runs a pass every 10 seconds, and answers each prompt with the same error. Returns the session and minute of
    /// each step.
    fn run_failing_passes(&mut self, minutes: i64) -> Vec<(SessionKey, i64)> {
        let started_at = self.now;
        let mut steps = Vec::new();
        for _ in 0..minutes * 6 {
            self.advance_clock(10).run_pass();
            while let Some(StepRequest { target, facts, .. }) = self.requests.first().cloned() {
                self.complete_request(StepOutcome::from_effect(StepEffect::Prompted, ""));
                self.record_error(&target.key, facts[Fact::ErrorClass].parse_variant().unwrap());
                steps.push((target.key, (self.now - started_at).as_mins()));
            }
        }
        steps
    }

    fn collect_step_minutes(&mut self, minutes: i64) -> Vec<i64> {
        self.run_failing_passes(minutes).into_iter().map(|(_, minute)| minute).collect()
    }

    fn list_notifications(&self) -> Vec<&str> {
        self.rows.iter().filter(|row| row.kind == AuditKind::Escalated).map(|row| row.detail.as_str()).collect()
    }
}

#[test]
fn outage_is_nudged_with_backoff_and_escalated_once() {
    let mut fixture = load_builtin_fixture("");
    assert_eq!(fixture.record_error("a", ErrorClass::Transient).collect_step_minutes(80), [0, 1, 3, 7, 12, 43, 73]);
    assert_eq!(fixture.list_notifications().len(), 1, "{:?}", fixture.list_notifications());
    assert_eq!(fixture.add_reply("a").run_pass(), "recovered");
}

#[test]
fn usage_limit_is_retried_after_the_reset_and_grace_period() {
    let mut fixture = load_builtin_fixture("");
    let reset = fixture.now + SignedDuration::from_hours(2);
    fixture.record_error("a", ErrorClass::UsageLimit).set_fact("a", Fact::ResetsAt, reset);
    assert_eq!(fixture.collect_step_minutes(125), [123]);
    assert_eq!(fixture.list_notifications(), [""; 0]);
}

#[test]
fn an_account_with_no_reset_time_is_probed_by_one_session_at_a_time() {
    let mut fixture = load_builtin_fixture("");
    fixture.record_error("a", ErrorClass::UsageLimit).record_error("b", ErrorClass::UsageLimit);
    let probes = fixture.collect_step_minutes(100);
    assert_eq!(probes[..2], [15, 45]);
    assert!(probes.windows(2).all(|pair| pair[1] - pair[0] >= 30), "{probes:?}");
    assert_eq!(
        fixture.list_notifications().len(),
        2,
        "each session is escalated once: {:?}",
        fixture.list_notifications()
    );

    fixture.add_reply("a");
    assert_eq!(fixture.run_failing_passes(2), [("b".into(), 0)], "a reply shows that the limit is over");
}

#[test]
fn hang_is_detected_after_a_long_busy_period_without_progress() {
    let minutes_to_interrupt = |fact, value: FactValue, progresses: bool| {
        let mut fixture = load_builtin_fixture("");
        fixture.set_fact("a", Fact::State, AgentState::Busy).set_fact("a", fact, value).run_pass();
        (1..200).find(|minute| {
            fixture.get_agent_mut("a").progress_hash = progresses.then_some(minute / 20);
            fixture.run_minutes(1).contains(">perform")
        })
    };
    assert_eq!(minutes_to_interrupt(Fact::ToolRunning, false.into(), false), Some(31));
    assert_eq!(minutes_to_interrupt(Fact::ToolRunning, true.into(), false), Some(121));
    assert_eq!(minutes_to_interrupt(Fact::ToolRunning, FactValue::Unknown, false), Some(121));
    assert_eq!(minutes_to_interrupt(Fact::Background, 1.into(), false), Some(121));
    assert_eq!(minutes_to_interrupt(Fact::ToolRunning, false.into(), true), None);
    assert_eq!(minutes_to_interrupt(Fact::State, AgentState::Idle.into(), false), None);
    assert_eq!(minutes_to_interrupt(Fact::State, AgentState::Waiting.into(), false), None);
    assert_eq!(minutes_to_interrupt(Fact::Attended, true.into(), false), None);
}

#[test]
fn problem_that_needs_the_user_is_escalated_once_and_never_retried() {
    for (class, expected_text) in
        [(ErrorClass::Auth, "cannot sign in"), (ErrorClass::Billing, "billing"), (ErrorClass::Policy, "usage policy")]
    {
        let mut fixture = load_builtin_fixture("");
        assert_eq!(fixture.record_error("a", class).run_failing_passes(60), []);
        assert_matches!(fixture.list_notifications()[..], [notification] if notification.contains(expected_text));
    }
    for (state, expected_text) in
        [(Some(AgentState::Waiting), "your answer"), (Some(AgentState::Starting), "start"), (None, "read")]
    {
        let mut fixture = load_builtin_fixture("");
        assert_eq!(fixture.set_fact("a", Fact::State, state).run_minutes(10), "detected");
        fixture.run_minutes(60);
        assert_matches!(fixture.list_notifications()[..], [notification] if notification.contains(expected_text));
    }
}

#[test]
fn session_over_its_budget_is_escalated_once_and_gets_no_intervention() {
    for (lets, is_capped) in [("budget = 5", true), ("budget = 8", false), ("", false)] {
        let mut fixture = load_builtin_fixture(&format!("{lets}\n[rule.cost-cap]\ndo = ['escalate']\nthen = []"));
        fixture.set_fact("a", Fact::Cost, 7.5).record_error("a", ErrorClass::Transient);
        assert_eq!(fixture.run_failing_passes(10).is_empty(), is_capped, "{lets}");
        assert_eq!(fixture.list_notifications().len(), usize::from(is_capped), "{:?}", fixture.list_notifications());
    }
}

#[test]
fn own_draft_is_retained_after_a_step_that_does_not_clear_the_input_box() {
    let interrupted = StepEffect::Interrupted { returned_prompt_hash: None, ends_level: false };
    for (action, state, outcome) in [
        ("compact", AgentState::Idle, StepOutcome::NotStarted),
        ("wait-for-reset", AgentState::Waiting, StepOutcome::from_effect(StepEffect::None, "")),
        ("interrupt", AgentState::Busy, StepOutcome::from_effect(interrupted, "")),
    ] {
        let mut fixture = load_builtin_fixture("");
        fixture.run_manual_action("a", "nudge", false);
        let draft_hash = crate::facts::hash_without_whitespace(
            &crate::step::render_typed_text(
                &fixture.rules,
                &fixture.rules.actions["nudge"],
                &fixture.requests[0].facts,
            )
            .unwrap(),
        );
        fixture.complete_request(build_failure("Enter was lost"));
        fixture
            .set_fact("a", Fact::State, state)
            .set_fact("a", Fact::Input, InputBox::Draft)
            .get_agent_mut("a")
            .draft_hash = Some(draft_hash);
        fixture.set_fact("a", Fact::CanInterrupt, true);
        assert_eq!(fixture.run_manual_action("a", action, false), ">perform", "{action}");
        fixture.complete_request(outcome);
        fixture.run_pass();
        assert_eq!(fixture.get_derived_fact("a", Fact::OwnDraft), true.into(), "{action}");
    }
}

#[test]
fn only_the_limit_menu_is_closed_during_an_outage() {
    for (dialog, expected_step_count) in [("limit", 1), ("permission", 0)] {
        let mut fixture = load_builtin_fixture("");
        fixture.record_error("a", ErrorClass::Transient).set_fact("a", Fact::State, AgentState::Waiting).set_fact(
            "a",
            Fact::WaitingFor,
            dialog,
        );
        assert_eq!(fixture.run_failing_passes(2).len(), expected_step_count, "{dialog}");
    }
}

#[test]
fn after_a_kill_only_text_that_a_step_may_have_typed_is_an_own_draft() {
    for (before, key_after, is_own) in
        [(InputBox::Empty, -1, true), (InputBox::Empty, 1, false), (InputBox::Draft, -1, false)]
    {
        let mut fixture = load_builtin_fixture("[veto.person]\nenabled = false");
        fixture.set_fact("a", Fact::State, AgentState::Busy).set_fact("a", Fact::Input, before).set_fact(
            "a",
            Fact::CanInterrupt,
            true,
        );
        assert_eq!(fixture.run_manual_action("a", "interrupt", false), ">perform");
        let key_at = Some(fixture.now.as_second() + key_after);
        fixture
            .kill_runner()
            .set_fact("a", Fact::State, AgentState::Idle)
            .set_fact("a", Fact::Input, InputBox::Draft)
            .get_agent_mut("a")
            .draft_hash = Some(7);
        fixture.get_agent_mut("a").terminal = Some(crate::facts::TerminalState { key_at, ..Default::default() });
        assert_eq!(
            (fixture.advance_clock(5).run_pass(), fixture.get_derived_fact("a", Fact::OwnDraft)),
            ("acted".into(), is_own.into())
        );
    }
}

#[test]
fn turn_ended_by_a_killed_interrupt_is_not_attributed_to_the_user() {
    use crate::facts::{EndedBy, TranscriptActivity};
    let mut fixture =
        load_builtin_fixture("[rule.own]\nwhen = 'session.name == \"a\"'\ndo = ['interrupt', 'nudge']\nstage = 'live'");
    fixture.get_agent_mut("a").activity = Some(TranscriptActivity::default());
    fixture.set_fact("a", Fact::State, AgentState::Busy).run_pass();
    fixture.kill_runner().set_fact("a", Fact::State, AgentState::Idle).set_fact("a", Fact::EndedBy, EndedBy::Person);
    assert_eq!(
        (fixture.advance_clock(1).run_pass(), fixture.get_derived_fact("a", Fact::EndedBy)),
        ("acted >perform".into(), EndedBy::Genesis.into())
    );
}

#[test]
fn startup_of_a_resumed_client_is_not_a_turn() {
    use crate::facts::{EndedBy, TranscriptActivity};
    let mut fixture = load_builtin_fixture("");
    fixture.get_agent_mut("a").activity =
        Some(TranscriptActivity { turn_progressed_at: Some(fixture.now), ..TranscriptActivity::default() });
    fixture.set_fact("a", Fact::EndedBy, EndedBy::Agent).run_pass();
    fixture.set_fact("a", Fact::EndedBy, FactValue::Unknown).set_fact("a", Fact::State, AgentState::Busy).run_pass();
    assert_eq!(fixture.get_derived_fact("a", Fact::EndedBy), EndedBy::Nobody.into());
    fixture.set_fact("a", Fact::State, AgentState::Idle).run_pass();
    assert_eq!(fixture.get_derived_fact("a", Fact::EndedBy), EndedBy::Agent.into());
}

#[test]
fn step_of_an_unrelated_rule_does_not_reset_the_repeat_count() {
    let mut fixture = load_builtin_fixture("");
    fixture.get_agent_mut("a").activity =
        Some(crate::facts::TranscriptActivity { call_cycle: (1, 5), ..Default::default() });
    fixture.record_error("a", ErrorClass::Transient);
    assert!(!fixture.run_failing_passes(1).is_empty());
    assert_eq!(fixture.get_derived_fact("a", Fact::RepeatsSinceStep), 5.into());
}
