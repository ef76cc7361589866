//! Wedge recovery, resume and handover on the real Codex and Gemini CLI.

use crate::support::other_clients::{OtherClient, OtherClientKind, OtherClientResponse, POISON_REPLY, has_model_text};
use crate::support::real::RealClientFixture;
use crate::support::{INITIAL_PROMPT, LIVE_RULES};

const FIXED_REPLY: &str = "The parser is fixed.";

#[test]
fn codex_recovers_from_a_poisoned_history() {
    OtherClientKind::Codex.run_isolated(|fixture| assert_recovers_from_wedge(fixture, OtherClientKind::Codex, false));
}

#[test]
fn gemini_recovers_from_a_poisoned_history() {
    OtherClientKind::Gemini.run_isolated(|fixture| assert_recovers_from_wedge(fixture, OtherClientKind::Gemini, false));
}

#[test]
fn codex_recovers_with_its_hooks() {
    OtherClientKind::Codex.run_isolated(|fixture| assert_recovers_from_wedge(fixture, OtherClientKind::Codex, true));
}

#[test]
fn gemini_recovers_with_its_hooks() {
    OtherClientKind::Gemini.run_isolated(|fixture| assert_recovers_from_wedge(fixture, OtherClientKind::Gemini, true));
}

fn assert_recovers_from_wedge(fixture: &RealClientFixture, kind: OtherClientKind, has_hooks: bool) {
    let context = &fixture.context;
    context.write_rules("live", LIVE_RULES);
    let work = vec![
        OtherClientResponse::CreateFile("parser.rs"),
        OtherClientResponse::Shell("echo 12 tests pass"),
        OtherClientResponse::Reply(POISON_REPLY),
    ];
    let agent = kind.start(fixture, has_hooks, INITIAL_PROMPT, work);
    agent.wait_until_idle_after(POISON_REPLY);
    assert_eq!(context.read_facts("api")["session.hooked"], has_hooks);
    assert_eq!(context.read_facts("api")["session.tool_calls"].as_f64(), has_hooks.then_some(2.0));
    agent.submit_prompt("How is this looking");

    context.tick_until_audited("api", "recovered");

    let first_history =
        agent.list_histories().into_iter().skip(3).find(|history| !has_model_text(history, POISON_REPLY)).unwrap();
    assert!(!has_model_text(&first_history, ""), "the new conversation contains an old turn: {first_history}");
    let handoff = first_history.to_string();
    for quoted in [INITIAL_PROMPT, "Files changed", "How is this looking", POISON_REPLY, "echo 12 tests pass"] {
        assert!(handoff.contains(&format!(" {quoted}")), "{quoted:?} is missing from {handoff}");
    }
    assert_eq!(
        context.read_audit().filter_by_session("api").filter_by_rule("wedge").list_kinds_except_parked(),
        ["detected", "confirmed", "acted", "recovered"]
    );
    assert_eq!(context.read_facts("api")["session.generation"], 2);
}

#[test]
fn codex_resumes_its_conversation() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        assert_resumes_conversation(&OtherClientKind::Codex.start(
            fixture,
            false,
            INITIAL_PROMPT,
            vec![OtherClientResponse::Reply(FIXED_REPLY)],
        ))
    });
}

#[test]
fn gemini_resumes_its_conversation() {
    OtherClientKind::Gemini.run_isolated(|fixture| {
        assert_resumes_conversation(&OtherClientKind::Gemini.start(
            fixture,
            false,
            INITIAL_PROMPT,
            vec![OtherClientResponse::Reply(FIXED_REPLY)],
        ))
    });
}

fn assert_resumes_conversation(agent: &OtherClient) {
    let context = agent.context;
    agent.wait_until_idle_after(FIXED_REPLY);
    let old = context.read_facts("api");
    assert!(old["session.conversation"].is_string());

    context.run_genesis(&["do", "respawn-resume", "api"]).assert_success();
    context.tick_until("a new process runs", || context.read_facts("api")["session.pid"] != old["session.pid"]);
    agent.wait_until_idle_after(FIXED_REPLY);
    agent.submit_prompt("What is left");
    agent.wait_until_idle_after("Carrying on.");

    assert!(has_model_text(&agent.list_histories().pop().unwrap(), FIXED_REPLY));
    let new = context.read_facts("api");
    assert_eq!(new["session.conversation"], old["session.conversation"]);
    assert_eq!(new["context.tokens"], 20_000, "the transcript is found after the restart");
}

#[test]
fn gemini_agents_started_together_in_one_directory_get_no_transcript() {
    OtherClientKind::Gemini.run_isolated(|fixture| {
        let context = &fixture.context;
        let steps = vec![OtherClientResponse::Reply(FIXED_REPLY), OtherClientResponse::Reply(FIXED_REPLY)];
        let agent = OtherClientKind::Gemini.start(fixture, false, INITIAL_PROMPT, steps);
        let second_pane = agent.start_second_instance("twin");
        context.wait_until("both agents have replied", || {
            [&agent.pane, &second_pane].iter().all(|pane| context.tmux().capture_screen(pane).contains(FIXED_REPLY))
        });
        agent.wait_until_idle_after(FIXED_REPLY);

        for name in ["api", "twin"] {
            let facts = context.read_facts(name);
            assert!(facts["session.agent"] == "gemini" && facts["session.conversation"].is_null(), "{facts}");
        }
    });
}

#[test]
fn codex_hands_a_full_context_over_with_no_hooks() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        fixture.context.write_rules("live", LIVE_RULES);
        let agent =
            OtherClientKind::Codex.start(fixture, false, INITIAL_PROMPT, vec![OtherClientResponse::Reply(FIXED_REPLY)]);
        agent.wait_until_idle_after(FIXED_REPLY);
        assert_eq!(fixture.context.read_facts("api")["context.used"], 8);
        agent.set_token_count(190_000);
        agent.submit_prompt("Now the lexer");

        fixture.context.tick_until("a new conversation sends a request", || agent.list_histories().len() > 2);

        let first = &agent.list_histories()[2];
        assert!(!has_model_text(first, "") && first.to_string().contains(INITIAL_PROMPT), "{first}");
    });
}
