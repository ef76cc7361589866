//! `count()` in passes, and in the decisions that observe one session or none.

use super::*;
use crate::expr::EVALUATION_COUNT;

const TWO_ERRORS: &str = "count(error.class == \"other\") >= 2";

impl EngineFixture {
    /// Performs the oldest request, and then observes only its session, as a worker does.
    fn perform_step_in_worker(&mut self) -> String {
        let own_key = self.requests[0].target.key.clone();
        self.unobserved = self.agents.keys().filter(|key| **key != own_key).cloned().collect();
        let trace = self.perform_next_step();
        self.unobserved.clear();
        trace
    }

    fn list_request_targets(&self) -> Vec<&str> {
        self.requests.iter().map(|request| request.target.key.as_str()).collect()
    }
}

#[test]
fn unknown_session_blocks_a_rule_only_if_it_could_change_the_result() {
    for (comparison, expected) in [(">= 1", STARTED), ("<= 2", STARTED), (">= 2", ""), ("== 1", ""), ("< 2", "")] {
        for is_observed in [true, false] {
            let when = format!("when = 'session.shells > 0 and count(error.class == \"other\") {comparison}'");
            let mut fixture = EngineFixture::new(&when);
            fixture.run_pass();
            if is_observed {
                fixture.set_fact("b", Fact::ErrorClass, FactValue::Unknown);
            } else {
                fixture.unobserved.insert("b".into());
            }
            assert_eq!(fixture.set_fact("a", Fact::Shells, 1).run_pass(), expected, "{comparison}");
        }
    }
}

#[test]
fn closed_session_is_not_counted() {
    let mut fixture = EngineFixture::new("when = 'session.shells > 0 and count(true) == 1'\ndo = ['escalate']");
    assert_eq!(fixture.set_fact("a", Fact::Shells, 1).run_pass(), "");
    assert_eq!(fixture.close_session("b", false).run_pass(), "detected confirmed escalated");
    assert_eq!(fixture.get_last_detail(AuditKind::Confirmed), "session.shells = 1, count(true) = 1 (a)");
}

#[test]
fn worker_uses_the_stored_results_of_other_sessions_until_they_expire() {
    let when = format!("when = 'session.shells > 0 and {TWO_ERRORS}'\n[settings]\ncount_max_age = '90s'");
    for (step_seconds, expected) in [(90, ">perform"), (91, "parked"), (-1, "parked")] {
        let mut fixture = EngineFixture::new(&when);
        assert_eq!(fixture.set_error("b").set_fact("a", Fact::Shells, 1).run_pass(), STARTED);
        assert_eq!(fixture.advance_clock(step_seconds).perform_step_in_worker(), expected, "{step_seconds}");
    }
}

#[test]
fn worker_counts_its_own_session_by_its_new_observation() {
    let mut fixture = EngineFixture::new(&format!("when = 'session.shells > 0 and {TWO_ERRORS}'"));
    fixture.set_error("b").set_fact("a", Fact::Shells, 1).run_pass();
    assert_eq!(fixture.clear_error("a").perform_step_in_worker(), "withdrawn");
}

#[test]
fn stored_result_expires_when_time_or_a_hook_may_have_changed_it() {
    let start_respawn = || {
        let mut fixture = EngineFixture::new(
            "[veto.few]\nwhen = 'count(session.name == \"b\" and session.state_for >= 20s) > 0'\nblocks = ['respawn']",
        );
        assert_eq!(fixture.run_pass(), STARTED);
        fixture
    };
    assert_eq!(start_respawn().advance_clock(19).perform_step_in_worker(), ">perform");
    assert_eq!(start_respawn().advance_clock(20).perform_step_in_worker(), "parked");
    let mut fixture = start_respawn();
    fixture.run_hook_call("b", HookEvent::Prompt);
    assert_eq!(fixture.perform_step_in_worker(), "parked");
}

#[test]
fn hook_rule_uses_the_counts_of_the_latest_pass() {
    let mut fixture = EngineFixture::new(&format!("on = ['tool']\nwhen = '{TWO_ERRORS}'\ndo = ['escalate']"));
    fixture.run_hook_call("a", HookEvent::Prompt);
    fixture.run_pass();
    assert_eq!(fixture.run_hook_call("a", HookEvent::Tool), "");
    fixture.set_error("b").run_pass();
    assert_eq!(fixture.advance_clock(MINUTE).run_hook_call("a", HookEvent::Tool), "escalated");
    assert_eq!(fixture.advance_clock(MINUTE).run_hook_call("a", HookEvent::Tool), "");

    let triggers = crate::rules::HookTriggers::new(fixture.rules.rules.values(), &fixture.rules.settings);
    assert!(triggers.can_fire(HookEvent::Tool, &Default::default()), "the fast path has no counts");
}

#[test]
fn veto_on_a_count_limits_the_interventions_of_one_pass() {
    let mut fixture = EngineFixture::new(
        "do = ['nudge']\n[veto.two-at-a-time]\nwhen = 'count(session.state == \"busy\") >= 2'\nblocks = ['nudge']",
    );
    for key in ["b", "c", "d"] {
        fixture.add_session(key).set_error(key);
    }
    fixture.run_pass();
    assert_eq!(fixture.list_request_targets(), ["a", "b"]);
    assert_eq!(fixture.advance_clock(1).run_pass(), "", "the nudges are still in progress");

    for key in ["a", "b"] {
        fixture.clear_error(key).set_fact(key, Fact::State, AgentState::Busy).perform_step_in_worker();
    }
    assert_eq!(fixture.run_pass(), "");
    fixture.add_reply("a").set_fact("a", Fact::State, AgentState::Idle).run_pass();
    assert_eq!(fixture.list_request_targets(), ["c"]);
}

#[test]
fn deadline_is_the_time_at_which_a_count_changes() {
    let mut fixture = EngineFixture::with_healthy_sessions(
        "when = 'session.name == \"a\" and count(session.state_for >= 10m) >= 2'\ndo = ['escalate']",
    );
    fixture.run_pass();
    fixture.advance_clock(MINUTE).set_fact("b", Fact::State, AgentState::Busy);
    assert_eq!(fixture.follow_deadlines(20), ["600 detected confirmed escalated"]);
}

#[test]
fn busy_agents_are_captured_if_a_count_reads_their_screens() {
    for (condition, expected_count) in [("session.shells > 0", 0), ("session.attended", 1)] {
        let mut fixture = EngineFixture::with_healthy_sessions(&format!("when = 'count({condition}) > 0'"));
        fixture.set_fact("a", Fact::State, AgentState::Busy).run_pass();
        assert_eq!(fixture.state.find_undisturbed_sessions(&fixture.rules, fixture.now).len(), expected_count);
    }
}

#[test]
fn number_of_evaluations_in_a_pass_is_linear_in_the_number_of_sessions() {
    let rules_text = format!(
        "when = 'is_crowded and {TWO_ERRORS}'\n\
         [rule.page]\nscope = 'fleet'\nwhen = 'is_crowded and {TWO_ERRORS}'\ndo = ['escalate']\n\
         [let]\nis_crowded = 'count(session.state_for < 10m) > 5'"
    );
    let count_evaluations = |session_count: usize| {
        let mut fixture = EngineFixture::with_healthy_sessions(&rules_text);
        assert_eq!(fixture.rules.counts.len(), 2, "equal terms share one count");
        for index in 2..session_count {
            fixture.add_session(&index.to_string());
        }
        EVALUATION_COUNT.set(0);
        fixture.run_pass();
        EVALUATION_COUNT.get()
    };
    let [small, medium, large] = [10, 20, 110].map(count_evaluations);
    assert!(medium > small);
    assert_eq!(large - small, (medium - small) * 10);
}
