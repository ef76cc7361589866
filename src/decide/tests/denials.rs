//! Vetoes and the `deny` action.

use super::*;

/// Returns a fixture in which `a` is busy and attended, and the rule `fix` denies each tool call and ends the turn.
fn create_fixture(veto_keys: &str) -> EngineFixture {
    let mut fixture = EngineFixture::with_healthy_sessions(&format!(
        "on = ['before_tool']\nwhen = true\ndo = ['refuse', 'escalate']\n\
         [action.refuse]\nkind = 'deny'\ntext = 'No.'\nend_turn = true\n[veto.mine]\n{veto_keys}"
    ));
    fixture.set_fact("a", Fact::State, AgentState::Busy).set_fact("a", Fact::CanType, true);
    fixture.set_fact("a", Fact::Attended, true).run_pass();
    fixture
}

#[test]
fn only_a_true_veto_lets_the_call_through_and_then_no_other_action_runs() {
    for (condition, expected_trace, expected_count) in
        [("session.attended", "acted escalated", 1), ("clock.hour < 7", "withdrawn", 0)]
    {
        let mut fixture = create_fixture(&format!("when = '{condition}'\nblocks = ['deny']"));

        assert_eq!(fixture.run_hook_call("a", HookEvent::BeforeTool), expected_trace);

        assert_eq!(fixture.last_decision.denials.len(), expected_count);
    }
}

#[test]
fn turn_that_continues_after_a_denial_is_interrupted_despite_a_veto_on_end_turn() {
    let mut fixture = create_fixture("when = 'session.attended'\nblocks = ['end-turn']");
    fixture.run_hook_call("a", HookEvent::BeforeTool);
    assert_eq!(fixture.run_pass(), "");

    assert_eq!(fixture.advance_clock(1).run_pass(), ">perform");

    assert!(matches!(fixture.requests[0].operation, StepOperation::EndTurnByKey));
}
