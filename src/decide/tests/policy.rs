//! The rule keys that set precedence, fallbacks and loop counting.

use super::*;
use crate::facts::TranscriptActivity;

/// Returns the actions of the job that the rule `fix` starts on `a`, when the session has `facts`.
fn list_job_actions(overrides: &str, facts: &[(Fact, FactValue)]) -> Vec<String> {
    let mut fixture = EngineFixture::new(overrides);
    for (fact, value) in facts {
        fixture.set_fact("a", *fact, value.clone());
    }
    fixture.run_pass();
    fixture.state.sessions["a"].jobs[0].actions.clone()
}

#[test]
fn preemptible_kinds_decide_whether_a_job_of_lower_priority_replaces_a_blocked_one() {
    let default_kinds = "";
    let no_kinds = "[settings]\npreemptible_kinds = []";
    let both_kinds = "[settings]\npreemptible_kinds = ['reap', 'respawn']";
    for (settings, expected) in [(default_kinds, " withdrawn >prepare"), (no_kinds, ""), (both_kinds, "")] {
        let other_rule = "[rule.other]\nwhen = 'session.shells > 0'\ndo = ['force']\nstage = 'live'";
        let mut fixture =
            EngineFixture::with_blocked_job(&format!("do = ['reap']\npriority = 1\n{other_rule}\n{settings}"));

        let trace = fixture.set_fact("a", Fact::Shells, 1).run_pass();

        assert_eq!(trace, format!("detected confirmed{expected}"), "{settings}");
    }
}

#[test]
fn inject_falls_back_by_default_for_an_agent_without_hooks() {
    let overrides = "do = ['notice']\n[action.notice]\nkind = 'inject'\ntext = 'Stop.'\nfallback = ['note']";
    for (is_hooked, expected) in [(true, "notice"), (false, "note")] {
        assert_eq!(list_job_actions(overrides, &[(Fact::Hooked, is_hooked.into())]), [expected]);
    }
}

#[test]
fn default_rewind_condition_is_true_exactly_when_a_step_can_rewind() {
    let rules = Rules::load_built_in();
    let condition = &rules.get_fallback("respawn-rewind").unwrap().unless;
    for can_rewind in [Some(true), Some(false), None] {
        for conversation in [Some("c1"), None] {
            for replied_at in [Some(Time::UNIX_EPOCH), None] {
                let mut facts = crate::facts::Facts::default();
                facts.set(Fact::CanRewind, can_rewind);
                facts.set(Fact::Conversation, conversation);
                facts.set(Fact::RepliedAt, replied_at);

                let is_true = condition.evaluate_condition(&facts) == Some(true);

                assert_eq!(is_true, crate::step::can_rewind(&facts), "{can_rewind:?} {conversation:?} {replied_at:?}");
            }
        }
    }
}

#[test]
fn fallback_runs_when_fallback_unless_is_false_or_unknown() {
    for table in ["[action.respawn-rewind]\nfallback_unless", "[defaults]\nrewind_fallback_unless"] {
        let overrides = format!("do = ['respawn-rewind']\n{table} = 'session.shells == 0'");
        for (shell_count, expected) in
            [(Some(0), "respawn-rewind"), (Some(1), "respawn-fresh"), (None, "respawn-fresh")]
        {
            assert_eq!(list_job_actions(&overrides, &[(Fact::Shells, shell_count.into())]), [expected], "{table}");
        }
    }
}

#[test]
fn reset_by_facts_selects_the_rules_whose_steps_reset_the_loop_counts() {
    for (condition, repeats_table, expected_count) in [
        ("loop.repeats > 0", "", 0),
        ("loop.repeats > 0", "[repeats]\nreset_by_facts = []", 5),
        ("session.shells > 0", "", 5),
        ("session.shells > 0", "[repeats]\nreset_by_facts = ['session.shells']", 0),
    ] {
        let mut fixture = EngineFixture::new(&format!("when = '{condition}'\ndo = ['nudge']\n{repeats_table}"));
        fixture.get_agent_mut("a").activity = Some(TranscriptActivity { call_cycle: (1, 5), ..Default::default() });
        fixture.set_fact("a", Fact::Shells, 1).run_pass();

        assert_eq!(fixture.perform_all_steps(), "acted");

        let count = fixture.get_derived_fact("a", Fact::RepeatsSinceStep);
        assert_eq!(count, expected_count.into(), "{condition} {repeats_table}");
    }
}

#[test]
fn default_reset_by_facts_lists_every_loop_fact() {
    let loop_facts = Vec::from_iter(Fact::ALL.iter().copied().filter(|fact| fact.name().starts_with("loop.")));
    assert_eq!(Rules::load_built_in().repeats.reset_by_facts, loop_facts);
}

#[test]
fn invalid_policy_keys_are_reported() {
    for (text, expected) in [
        ("[repeats]\nreset_by_facts = ['loop.repeat']", "there is no fact `loop.repeat`"),
        ("[action.loop-notice]\nfallback_unless = 'session.hookd'", "session.hookd"),
        ("[settings]\npreemptible_kinds = ['reep']", "reep"),
    ] {
        let diagnostics = Rules::load(&[RuleFile::new("test", text)], ValidationLevel::Quick).unwrap_err();
        assert!(diagnostics[0].format_summary().contains(expected), "{diagnostics:?}");
    }
}

#[test]
fn new_conversation_keeps_the_repeat_count_until_it_exceeds_forget_after_calls() {
    for (repeats_table, new_call_count, expected_count) in
        [("", 10, 7), ("", 11, 2), ("[repeats]\nforget_after_calls = 11", 11, 7)]
    {
        let mut fixture = EngineFixture::new(repeats_table);
        fixture.get_agent_mut("a").activity = Some(TranscriptActivity { call_cycle: (1, 5), ..Default::default() });
        fixture.run_pass();
        fixture.perform_next_step();
        fixture.get_agent_mut("a").activity = Some(TranscriptActivity { call_cycle: (1, 2), ..Default::default() });
        fixture.set_fact("a", Fact::NewCalls, new_call_count);

        assert_eq!(fixture.perform_next_step(), "acted");

        assert_eq!(fixture.get_derived_fact("a", Fact::Repeats), expected_count.into(), "{new_call_count} calls");
    }
}
