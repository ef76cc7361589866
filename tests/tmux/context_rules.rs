//! The built-in context rules. The fake client's hooks and status line trigger the passes.

use std::assert_matches;

use serde_json::json;

use crate::support::{FakeAnswer, FakeClient, FakeCommand, INITIAL_PROMPT, LIVE_RULES, PaneLauncher, TestContext};

fn start_busy_agent<'a>(context: &'a TestContext, name: &str) -> FakeClient<'a> {
    let agent = context.build_fake_client(name).with_hooks().start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    agent
}

/// Sets the context usage to `percent`, and waits until the respawn of `rule` is blocked by the running turn. The
/// notice that precedes the respawn is queued by then.
fn fill_context_until_blocked(context: &TestContext, agent: &FakeClient, percent: u32, rule: &str) {
    agent.report_context_usage(percent);
    let is_blocked = || context.read_audit().filter_by_rule(rule).filter_by_action("respawn-fresh").has_kind("parked");
    context.wait_until(&format!("the respawn of {rule} is blocked"), is_blocked);
}

#[test]
fn each_threshold_is_audited_and_the_turn_ends_after_a_tool_call() {
    let context = TestContext::with_tmux();
    context.write_rules("live", LIVE_RULES);
    let agent = start_busy_agent(&context, "api");
    let get_severity = |rule| context.read_audit().filter_by_rule(rule).0[0]["severity"].clone();

    agent.report_context_usage(49);
    context.run_tick();
    assert_eq!(context.read_audit().list_kinds(), [""; 0]);
    agent.report_context_usage(50);
    context.wait_for_row("context-warning", "confirmed", 1);
    agent.report_context_usage(65);
    context.wait_for_row("context-flush", "acted", 1);
    assert!(context.read_file("state/sessions/api/session_1_handoff.md").contains(INITIAL_PROMPT));
    fill_context_until_blocked(&context, &agent, 70, "context-respawn");
    assert!(!agent.call_tool() && !agent.call_tool());
    assert_matches!(&agent.list_injected_contexts("PostToolUse")[..], [notice] if notice.contains("70% full"));
    assert!(agent.report_context_usage(71).contains("⚠ context-respawn"));
    fill_context_until_blocked(&context, &agent, 80, "context-critical");
    agent.assert_untouched();

    assert!(agent.call_tool());
    assert!(agent.wait_for_first_prompt(1).contains(INITIAL_PROMPT));
    context.wait_for_row("context-critical", "recovered", 1);
    assert!(
        matches!(&agent.list_injected_contexts("SessionStart")[..], [injected_text] if injected_text.contains("generation 2") && !injected_text.contains(INITIAL_PROMPT))
    );
    let rules = ["context-warning", "context-flush", "context-respawn", "context-critical"];
    assert_eq!(rules.map(get_severity), ["warning", "caution", "critical", "critical"]);
    let facts = context.read_facts("api");
    assert_eq!((&facts["context.used"], facts["context.previous"].as_f64()), (&json!(null), Some(80.0)));
}

#[test]
fn turn_is_ended_when_the_notice_grace_period_expires() {
    let context = TestContext::with_tmux();
    context.write_rules("live", &format!("{LIVE_RULES}notice_grace = '0s'"));
    let agent = start_busy_agent(&context, "api");
    fill_context_until_blocked(&context, &agent, 70, "context-respawn");
    context.run_tick();
    assert!(
        !context.read_audit().filter_by_rule("context-critical").has_kind("detected"),
        "`notice_grace` must start when the notice is delivered"
    );

    assert!(!agent.call_tool());
    context.wait_until("the turn is ended", || agent.call_tool());
    agent.wait_for_successor(1);
}

#[test]
fn no_agent_is_stopped_for_a_respawn_that_would_be_refused() {
    for (obstacle, rule, audit_kind, expected_detail) in [
        ("command line", "context-respawn", "failed", "ambiguous"),
        ("script", "context-respawn", "failed", "script"),
        ("pause", "context-flush", "acted", "handoff"),
        ("draft", "context-critical", "parked", "draft"),
        ("broken rules", "context-critical", "parked", "do not load"),
        ("dry run", "context-critical", "dry-run", "end-turn"),
    ] {
        let context = TestContext::with_tmux();
        context.write_rules("live", if obstacle == "dry run" { "" } else { LIVE_RULES });
        context.write_rules("restart", "[action.respawn-fresh]\nrestart = true");
        let builder = context.build_fake_client("api").with_hooks();
        let agent = match obstacle {
            "command line" => builder.args(&["-cr", "x"]).screen_only().start(),
            "script" => builder.launcher(PaneLauncher::Script).start(),
            _ => builder.start(),
        };
        agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
        context.run_tick();
        match obstacle {
            "pause" => {
                context.run_genesis(&["pause"]).assert_success();
            }
            "draft" => agent.type_draft("wait, one more thing"),
            "broken rules" => {
                context.write_rules("broken", "[rule");
            }
            _ => {}
        }
        agent.report_context_usage(85);
        context.wait_for_row(rule, audit_kind, 1);
        let detail = context.read_audit().filter_by_rule(rule).filter_by_kind(audit_kind).0[0]["detail"].to_string();
        assert!(detail.contains(expected_detail), "{obstacle}: {detail}");

        assert!(!agent.call_tool(), "{obstacle}");
        assert_eq!(agent.list_injected_contexts("PostToolUse"), [""; 0], "{obstacle}");
        agent.assert_untouched();
    }
}

#[test]
fn last_rate_limit_slot_goes_to_one_session_and_the_other_continues() {
    let context = TestContext::with_tmux();
    context.write_rules("live", &format!("{LIVE_RULES}[limit.respawn]\nper_fleet = '1/1h'\nrefund = false"));
    let [first, second] = ["first", "second"].map(|name| start_busy_agent(&context, name));
    fill_context_until_blocked(&context, &first, 85, "context-critical");
    second.report_context_usage(85);
    context.wait_for_row("context-critical", "rate-limited", 1);
    assert!(!second.call_tool());

    assert!(first.call_tool());
    first.wait_for_successor(1);
    context.run_tick();
    assert!(!second.call_tool());
    assert_eq!(second.list_injected_contexts("PostToolUse"), [""; 0]);
}

#[test]
fn end_turn_request_is_cancelled_by_a_draft_and_reissued_afterwards() {
    let context = TestContext::with_tmux();
    context.write_rules("live", LIVE_RULES);
    let agent = start_busy_agent(&context, "api");
    fill_context_until_blocked(&context, &agent, 85, "context-critical");
    agent.type_draft("wait");
    context.run_genesis(&["tick", "--report"]).assert_success();
    assert!(!agent.call_tool());

    context.tmux().press_key(&agent.pane, "C-u");
    context.wait_until("the turn is ended", || agent.call_tool());
    agent.wait_for_successor(1);
}

#[test]
fn the_successor_is_prompted_only_if_the_notice_stopped_the_work() {
    for gets_notice in [true, false] {
        let context = TestContext::with_tmux();
        context.write_rules("live", LIVE_RULES);
        let agent = start_busy_agent(&context, "api");
        fill_context_until_blocked(&context, &agent, 70, "context-respawn");
        if gets_notice {
            agent.call_tool();
            agent.fire_hook("UserPromptSubmit", json!({"prompt": "<task-notification>"}));
        }
        agent.send_command(&FakeCommand::FinishTurn(FakeAnswer::Done));

        context.wait_until("the handover is done", || {
            context.read_audit().filter_by_action("respawn-fresh").has_kind("acted")
        });
        assert_eq!(agent.get_first_input(1).is_some(), gets_notice);
        assert_eq!(
            agent.list_injected_contexts("SessionStart")[0].contains(INITIAL_PROMPT),
            !gets_notice,
            "the handoff must be delivered by either the hook or the prompt"
        );
    }
}

#[test]
fn successor_that_starts_above_the_threshold_is_escalated_and_not_respawned() {
    let context = TestContext::with_tmux();
    context.write_rules("live", LIVE_RULES);
    let agent = start_busy_agent(&context, "api");
    agent.report_context_usage(72);
    agent.send_command(&FakeCommand::FinishTurn(FakeAnswer::Done));
    agent.wait_for_successor(1);

    agent.report_context_usage(72);
    context.wait_for_row("context-floor", "escalated", 1);
    context.run_tick();
    assert_eq!(
        (agent.list_launches().len(), context.read_audit().filter_by_rule("context-respawn").count_kind("detected")),
        (2, 1)
    );
}

#[test]
fn compaction_resets_context_usage_and_a_stale_status_line_is_ignored() {
    let context = TestContext::with_tmux();
    let agent = start_busy_agent(&context, "api");
    agent.report_context_usage(82);
    agent.fire_hook("SessionStart", json!({"source": "compact"}));
    agent.report_context_usage(84);
    assert_eq!(context.read_facts("api")["context.used"], json!(null));

    agent.report_context_usage(13);
    assert_eq!(context.read_facts("api")["context.used"], 13);
    agent.call_tool();
    agent.report_context_usage(84);
    assert_eq!(context.read_facts("api")["context.used"], 84);
}

#[test]
fn context_usage_comes_from_the_transcript_when_the_status_line_is_delayed() {
    let context = TestContext::with_tmux();
    let agent = start_busy_agent(&context, "api");
    // Each reply of the fake client has 20,000 tokens.
    agent.run_status_line(json!({"context_window": {"context_window_size": 40_000, "used_percentage": null}}));
    context.wait_until("the context warning is confirmed", || {
        !agent.call_tool() && context.read_audit().filter_by_rule("context-warning").has_kind("confirmed")
    });
    assert_eq!(context.read_facts("api")["context.used"], 50);
}

#[test]
fn an_agent_outside_tmux_gets_the_notice_and_its_respawn_is_escalated() {
    let context = TestContext::with_tmux();
    context.write_rules("live", LIVE_RULES);
    // A second tmux server provides the terminal, and is absent from the agent's environment.
    let terminal = TestContext::with_tmux();
    let agent = terminal.build_fake_client("terminal").with_hooks_only_for(&context).start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);

    agent.report_context_usage(85);
    context.wait_until("a hook has delivered the notice", || {
        assert!(!agent.call_tool());
        !agent.list_injected_contexts("PostToolUse").is_empty()
    });
    agent.fire_hook("PreCompact", json!({"trigger": "auto"}));
    assert!(context.read_audit().filter_by_session("project").filter_by_rule("context-critical").has_kind("escalated"));
    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));

    context.wait_for_row("context-respawn", "escalated", 1);
    assert!(context.read_file("state/sessions/project/session_1_handoff.md").contains(INITIAL_PROMPT));
    assert_eq!(context.read_files("state/sessions/project/backups").len(), 1);
    agent.assert_untouched();
}
