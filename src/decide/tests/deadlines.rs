//! Tests `Decision::deadline`.

use super::*;

const MILLISECOND: SignedDuration = SignedDuration::from_millis(1);

impl EngineFixture {
    /// Asserts that a pass before the latest decision's deadline has no effect. The fixture is left unchanged.
    pub(super) fn assert_no_change_before_deadline(&mut self) {
        let decided_at = self.now;
        // A longer gap between passes restarts the timers.
        let horizon = decided_at + self.rules.settings.max_gap;
        let last_safe_time =
            self.last_decision.deadline.map_or(horizon, |deadline| horizon.min(deadline - MILLISECOND));
        if last_safe_time <= decided_at {
            return;
        }
        let state = self.state.clone();
        let decision = std::mem::take(&mut self.last_decision);
        // The observer does not report a session that has been removed.
        let unobserved = self.unobserved.clone();
        self.unobserved.extend(decision.removed_sessions.iter().cloned());
        for time in [decided_at + MILLISECOND, last_safe_time] {
            self.now = time;
            assert_eq!(self.run_pass(), "", "at {time}, before the deadline {:?}", decision.deadline);
            assert!(self.last_decision.deliveries.is_empty(), "at {time}, before the deadline {:?}", decision.deadline);
            assert_eq!(describe_progress(&self.state), describe_progress(&state), "at {time}");
            self.state = state.clone();
        }
        self.now = decided_at;
        self.unobserved = unobserved;
        self.last_decision = decision;
    }

    /// Runs passes only at deadlines, and often enough to avoid a gap, until `minutes` have passed. Returns the trace of
    /// each pass that has an effect, after its time in seconds.
    pub(super) fn follow_deadlines(&mut self, minutes: i64) -> Vec<String> {
        let started_at = self.now;
        let mut traces = Vec::new();
        let mut pass_count = 0;
        while self.now <= started_at + SignedDuration::from_mins(minutes) {
            let trace = join_trace([self.run_pass(), self.perform_all_steps()].into_iter());
            if !trace.is_empty() {
                traces.push(format!("{} {trace}", (self.now - started_at).as_secs()));
            }
            self.assert_no_change_before_deadline();
            let horizon = self.now + self.rules.settings.max_gap;
            self.now = self.last_decision.deadline.map_or(horizon, |deadline| horizon.min(deadline + MILLISECOND));
            pass_count += 1;
            assert!(pass_count < 100, "the deadlines cause needless passes: {traces:?}");
        }
        traces
    }
}

/// Returns the sessions' episodes and jobs, without the timestamp that each pass updates.
fn describe_progress(state: &EngineState) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, session) in &state.sessions {
        let jobs_by_id = BTreeMap::from_iter(session.jobs.iter().map(|job| (job.id, job)));
        lines.push(format!("{key}: {jobs_by_id:?} {:?}", session.pending_replies));
        for (rule_id, episode) in &session.episodes {
            lines.push(format!("{rule_id}: {} {} {}", episode.state, episode.entered_at, episode.level_index));
        }
    }
    lines
}

#[test]
fn idle_fleet_has_no_deadline_until_a_rule_can_match() {
    let mut fixture = EngineFixture::with_healthy_sessions("when = 'session.attended and session.quiet_for >= 5m'");
    fixture.run_pass();
    assert_eq!(fixture.last_decision.deadline, None);

    fixture.set_fact("b", Fact::Attended, true).advance_clock(MINUTE).run_pass();
    assert_eq!(fixture.last_decision.deadline, Some(fixture.now + SignedDuration::from_mins(4)));
}

#[test]
fn deadlines_follow_the_confirm_window_each_level_and_the_result_timeout() {
    let levels = "confirm = '45s'\ndo = ['note']\nthen = [{ after = '2m', do = ['nudge'] }]";
    let traces = EngineFixture::new(levels).follow_deadlines(60);
    assert_eq!(traces, ["0 detected", "45 confirmed >perform acted", "165 >perform acted", "765 gave-up escalated"]);
}

#[test]
fn deadline_includes_confirm_unless_and_the_condition_of_a_level() {
    let levels = "confirm = '5m'\nconfirm_unless = 'error.age >= 20s'\ndo = ['note']\n\
                  then = [{ when = 'error.age > 2 * 45s', after = '1s', do = ['note'] }]";
    let traces = EngineFixture::new(levels).follow_deadlines(60);
    assert_eq!(traces, ["0 detected", "20 confirmed >perform acted", "90 >perform acted"]);
}

#[test]
fn blocked_job_has_a_deadline_when_its_veto_expires_or_it_must_be_escalated() {
    let veto = "do = ['force']\n[veto.young]\nblocks = ['respawn']\nwhen = 'error.age < 40m'";
    let traces = EngineFixture::new(veto).follow_deadlines(41);
    assert_eq!(traces, ["0 detected confirmed parked", "1800 escalated", "2400 >prepare >perform acted"]);
}

#[test]
fn rate_limited_job_has_a_deadline_when_a_slot_expires() {
    let mut fixture = EngineFixture::new("do = ['force']\n[limit.one]\nkinds = ['respawn']\nper_fleet = '1/7m'");
    fixture.run_pass();
    fixture.perform_all_steps();
    let traces = fixture.set_error("b").follow_deadlines(8);
    assert_eq!(traces.last().unwrap(), "420 >prepare >perform acted");
}

#[test]
fn deadline_includes_schedules_and_the_wall_clock_facts() {
    for (rule, expected_seconds) in [
        ("when = 'session.name == \"a\"'\nschedule = '20 1 * * *'", 4800),
        ("when = 'session.name == \"a\" and clock.hour == 1'", 3600),
        ("when = 'session.name == \"a\" and clock.minute >= 3 and clock.hour == 1'", 3780),
    ] {
        let mut fixture = EngineFixture::with_healthy_sessions(&format!("do = ['note']\n{rule}"));
        fixture.set_fact("a", Fact::Name, "a");
        let traces = fixture.follow_deadlines(if rule.contains("minute") { 64 } else { 90 });
        assert!(traces[0].starts_with(&format!("{expected_seconds} ")), "{rule}: {traces:?}");
    }
}

#[test]
fn deadline_includes_a_persistent_fault_and_the_removal_of_an_exited_session() {
    let mut fixture = EngineFixture::with_healthy_sessions("");
    fixture.input.snapshot.faults.push(String::from("tmux is slow").into());
    fixture.set_fact("a", Fact::State, AgentState::Exited).advance_clock(7);

    assert_eq!(fixture.follow_deadlines(59), ["0 fault", "1800 escalated"]);

    assert_eq!(fixture.last_decision.deadline, Some("2030-01-01T01:00:07Z".parse().unwrap()));
    fixture.run_pass();
    assert!(!fixture.state.sessions.contains_key("a"));
}

#[test]
fn built_in_rules_have_no_effect_before_their_deadlines() {
    let failures = [ErrorClass::Transient, ErrorClass::UsageLimit, ErrorClass::Poisoned, ErrorClass::Auth];
    let idle_cases = failures.map(|class| (AgentState::Idle, class));
    for (state, class) in idle_cases.into_iter().chain([(AgentState::Busy, ErrorClass::None)]) {
        let mut fixture = EngineFixture::with_healthy_sessions("");
        fixture.rules = Rules::load_built_in();
        fixture.set_fact("a", Fact::State, state).set_fact("a", Fact::ErrorClass, class);
        fixture.set_fact("a", Fact::ToolRunning, false).set_fact("a", Fact::Background, 0);

        let traces = fixture.follow_deadlines(90);

        assert!(traces.iter().any(|trace| trace.contains("confirmed")), "{class:?}: {traces:?}");
    }
}

#[test]
fn deadline_is_not_computed_when_the_input_skips_it() {
    let fixture = EngineFixture::new("confirm = '45s'");
    let snapshot = FleetSnapshot { observations: fixture.agents.into_values().collect(), ..FleetSnapshot::default() };
    let input = DecisionInput { snapshot, skips_deadline: true, ..DecisionInput::default() };

    let decision = decide(&fixture.rules, input, &mut EngineState::default(), &DecisionTrigger::TICK, fixture.now);

    assert!(decision.has_audit_row(AuditKind::Detected));
    assert_eq!(decision.deadline, None);
}
