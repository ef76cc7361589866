//! Job priorities, failures, takeover after the runner dies, and history entries.

use super::*;

fn format_competing_rule(keys: &str) -> String {
    format!("[rule.rival]\nwhen = 'session.shells > 0'\n{keys}")
}

/// Returns a fixture in which the `Perform` phase of the respawn of `a` has been requested.
fn start_respawn(overrides: &str) -> EngineFixture {
    let mut fixture = EngineFixture::new(overrides);
    fixture.run_pass();
    assert_eq!(fixture.perform_next_step(), ">perform");
    fixture
}

#[test]
fn the_highest_priority_goes_first_and_the_other_waits() {
    let mut fixture = EngineFixture::new(&format_competing_rule("do = ['force']\nstage = 'live'\npriority = 1"));
    assert_eq!(fixture.set_fact("a", Fact::Shells, 1).run_minutes(3), format!("detected confirmed {STARTED}"));
    assert_eq!(fixture.requests[0].action, "force");
}

#[test]
fn only_a_runnable_live_job_of_higher_priority_displaces_a_blocked_one() {
    for (actions, stage, priority, expected) in [
        ("'force'", "live", 1, " withdrawn >prepare"),
        ("'force'", "live", 0, ""),
        ("'force'", "dry-run", 1, ""),
        ("'reap'", "live", 1, ""),
        ("'flush', 'reap'", "live", 1, " >perform"),
        ("'escalate', 'force'", "live", 0, " escalated"),
    ] {
        let keys = format!("do = [{actions}]\nstage = '{stage}'\npriority = {priority}");
        let trace =
            EngineFixture::with_blocked_job(&format_competing_rule(&keys)).set_fact("a", Fact::Shells, 1).run_pass();
        assert_eq!(trace, format!("detected confirmed{expected}"), "{keys}");
    }
}

#[test]
fn blocked_dry_run_does_not_block_a_live_job() {
    let mut fixture = EngineFixture::with_blocked_job(&format!(
        "stage = 'dry-run'\npriority = 9\n{}",
        format_competing_rule("do = ['force']\nstage = 'live'")
    ));
    assert_eq!(fixture.set_fact("a", Fact::Shells, 1).run_pass(), STARTED);
}

#[test]
fn pending_episode_vetoes_the_reaper_and_then_displaces_it() {
    let reaper = format_competing_rule("do = ['reap']\nstage = 'live'\npriority = 1");
    let veto = "[veto.recovering]\nwhen = 'session.recovering'\nblocks = ['reap']";
    let mut fixture = EngineFixture::new(&format!("confirm = '45s'\n{reaper}\n{veto}"));
    assert_eq!(fixture.set_fact("a", Fact::Shells, 1).run_pass(), "detected confirmed detected parked");
    assert_eq!(fixture.run_minutes(1), "confirmed withdrawn >prepare");
    assert_eq!(fixture.requests[0].action, "respawn-fresh");
}

#[test]
fn failed_prepare_prevents_the_respawn_and_each_code_is_reported_once() {
    let mut fixture = EngineFixture::new("repeat = '1m'");
    for (code, cause, expected) in [
        (FailureCode::AgentExited, "process 1 has exited", "failed escalated"),
        (FailureCode::AgentExited, "process 2 has exited", ""),
        (FailureCode::IoError, "disk full", "failed escalated"),
    ] {
        fixture.run_minutes(1);
        assert_eq!(fixture.complete_request(StepOutcome::Failed(StepFailure::new(code, cause))), expected);
        let entry = fixture.entries.values().last().unwrap();
        assert_eq!((entry.error.as_deref(), entry.already_reported), (Some(cause), expected.is_empty()));
    }
}

#[test]
fn failure_stored_as_text_is_not_reported_again() {
    let mut fixture = EngineFixture::new("repeat = '1m'");
    fixture.run_minutes(1);
    let failures = &mut fixture.state.sessions.get_mut("a").unwrap().failures;
    failures.insert("fix".into(), "The step respawn-fresh failed: the agent outlived KILL.".into());
    for (code, expected) in [
        (FailureCode::ProcessSurvivedKill, ""),
        (FailureCode::ProcessSurvivedKill, ""),
        (FailureCode::IoError, "failed escalated"),
    ] {
        assert_eq!(fixture.complete_request(StepOutcome::Failed(StepFailure::new(code, "new text"))), expected);
        fixture.run_minutes(1);
    }
}

#[test]
fn failure_message_is_masked_in_the_audit_and_the_history() {
    let mut fixture = EngineFixture::new("");
    fixture.run_minutes(1);
    let token = format!("ghp_{}", "a1".repeat(18));
    assert_eq!(fixture.complete_request(build_failure(&format!("bad token {token}"))), "failed escalated");
    let recorded = format!("{:?} {:?}", fixture.rows, fixture.entries);
    assert!(recorded.contains("bad token") && !recorded.contains(&token), "{recorded}");
}

#[test]
fn suspended_respawn_fails_if_its_action_is_removed_from_the_rules() {
    let mut fixture = start_respawn("");
    fixture.complete_request(StepOutcome::Waiting("the new agent".into()));
    fixture.rules.actions.shift_remove("respawn-fresh");
    assert_eq!(fixture.run_minutes(1), "failed escalated");
    assert_eq!(fixture.get_last_detail(AuditKind::Failed), "the action `respawn-fresh` is no longer in the rules");
    // The observation during a respawn is outdated, so the next pass removes the job.
    fixture.run_minutes(1);
    assert_eq!(fixture.state.sessions["a"].jobs, []);
}

#[test]
fn unstarted_step_uses_no_slot_and_is_escalated_if_it_never_starts() {
    let mut fixture = start_respawn("limit = '1/1d'");
    for minute in 0..60 {
        assert_eq!(fixture.complete_request(StepOutcome::NotStarted), if minute == 30 { "escalated" } else { "" });
        assert_eq!(fixture.run_minutes(1), ">prepare");
        assert_eq!(fixture.perform_next_step(), ">perform");
    }
}

#[test]
fn cancelling_a_step_keeps_the_slot_of_the_previous_step() {
    let mut fixture = EngineFixture::new("do = ['escalate', 'flush']\nlimit = '1/1h'");
    fixture.run_pass();
    fixture.kill_runner().run_pass();
    fixture.perform_all_steps();
    fixture.clear_error("a").run_pass();
    assert_eq!(fixture.set_error("a").run_pass(), "detected confirmed rate-limited");
}

#[test]
fn after_a_kill_file_steps_run_again_and_commands_never() {
    for (action, expected) in [("flush", ">perform"), ("respawn-fresh", ">prepare"), ("note", "failed escalated")] {
        let mut fixture = EngineFixture::new(&format!("do = ['{action}']\nlimit = '1/1h'"));
        fixture.run_pass();
        assert_eq!(fixture.kill_runner().run_minutes(5), expected);
    }
}

#[test]
fn after_a_kill_a_respawn_rolls_forward_even_while_paused() {
    let mut fixture = start_respawn("");
    fixture.kill_runner().set_fact("a", Fact::State, AgentState::Exited).pause_session("a");
    assert_eq!(fixture.run_minutes(3), ">finish");
    assert_eq!(fixture.perform_all_steps(), "acted");
}

#[test]
fn after_a_kill_an_agent_that_has_resumed_work_is_not_respawned() {
    let mut fixture = start_respawn("");
    assert_eq!(
        fixture.kill_runner().add_reply("a").run_pass(),
        ">finish",
        "only the plan file records the progress of the respawn"
    );
    fixture.complete_request(StepOutcome::NotStarted);
    assert_eq!(fixture.run_minutes(3), "withdrawn resolved");
}

#[test]
fn an_unfinished_launch_is_tried_on_each_pass_and_reported_once() {
    let mut fixture = start_respawn("");
    for expected in ["failed escalated", "", ""] {
        assert_eq!(
            fixture.complete_request(StepOutcome::Unfinished(StepFailure::new(FailureCode::IoError, "disk full"))),
            expected
        );
        assert_eq!(fixture.run_minutes(1), ">finish");
    }
    assert_eq!(fixture.perform_all_steps(), "acted");
    assert_eq!(fixture.add_reply("a").run_pass(), "recovered");
}

#[test]
fn a_job_that_is_withdrawn_after_its_respawn_does_not_respawn_again() {
    let mut fixture = start_respawn("do = ['respawn-fresh', 'note']");
    assert_eq!(fixture.set_fact("a", Fact::Paused, true).perform_next_step(), "acted withdrawn escalated");
    assert_eq!(fixture.set_fact("a", Fact::Paused, false).set_error("a").run_pass(), "");
}

#[test]
fn a_reap_resolves_when_the_pane_closes() {
    let mut fixture = start_respawn("do = ['reap']");
    assert_eq!(fixture.close_session("a", true).perform_next_step(), "acted");
    assert_eq!(fixture.run_pass(), "resolved");
}

#[test]
fn blocked_job_completes_its_history_entry_in_the_original_pass() {
    let mut fixture = EngineFixture::with_blocked_job("");
    let started_at = fixture.now;
    let entry = &fixture.entries[&JobId(1)];
    assert_eq!((entry.pass, entry.left_pass_at, entry.finished_at), (1, Some(started_at), None));
    assert_eq!(entry.held_by, ["hands-off"]);
    fixture.run_minutes(1);
    assert!(fixture.last_decision.history_entries.is_empty());

    fixture.set_fact("a", Fact::Attended, false).run_minutes(1);
    assert_eq!(fixture.last_decision.pass_id, None);
    fixture.perform_all_steps();
    let entry = &fixture.entries[&JobId(1)];
    assert_eq!((entry.pass, entry.left_pass_at, entry.finished_at), (1, Some(started_at), Some(fixture.now)));
    assert_eq!(entry.steps.iter().map(|step| step.outcome).collect::<Vec<_>>(), [AuditKind::Acted]);
}

#[test]
fn manual_pass_is_recorded_and_can_be_scoped_to_one_session() {
    let mut fixture = EngineFixture::new("");
    assert_eq!(
        fixture
            .run_decision(DecisionTrigger::Tick { is_manual: true, scope: crate::engine::PassScope::One("b".into()) }),
        ""
    );
    assert_eq!(fixture.last_decision.pass_id, Some(1));
}

#[test]
fn unconfirmed_respawn_continues_or_is_escalated() {
    let complete_after = |change: fn(&mut EngineFixture)| {
        let mut fixture = EngineFixture::new("");
        fixture.run_pass();
        assert_eq!(fixture.perform_next_step(), ">perform");
        change(fixture.clear_error("a"));
        fixture.complete_request(StepOutcome::Unconfirmed("`/new` began no new conversation".into()))
    };
    assert_eq!(complete_after(|_| {}), ">prepare");
    assert_eq!(
        complete_after(|fixture| {
            fixture.set_fact("a", Fact::Attended, true);
        }),
        "withdrawn escalated"
    );
    assert_eq!(
        complete_after(|fixture| {
            fixture.start_conversation("a");
        }),
        "withdrawn escalated"
    );
    assert_eq!(
        complete_after(|fixture| {
            fixture.pause_session("a");
        }),
        "withdrawn escalated"
    );
    assert_eq!(
        complete_after(|fixture| {
            fixture.close_session("a", false);
        }),
        "withdrawn escalated"
    );
}
