//! Loop detection on the real clients. A control session does similar, legitimate work next to the looping session.

use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::other_clients::{self, OtherClientKind};
use crate::support::real::{self, CLAUDE, RealClaude, RealClientFixture};
use crate::support::{INITIAL_PROMPT, LIVE_RULES, PaneLauncher, hooks};

/// A failing command whose output has a duration that differs on each run.
const FAILING_COMMAND: &str = "echo error: no module named lexer, after 0.$RANDOM s; false";
const LOOP_NOTICE: &str = "you are in a loop";

fn start_claude<'a>(fixture: &'a RealClientFixture, name: &str, has_hooks: bool) -> RealClaude<'a> {
    let settings = if has_hooks { hooks::build_hook_settings() } else { json!({}) };
    fixture.start_claude_with_settings(settings, name, PaneLauncher::Pane, &["--model", "claude-opus-4-6"])
}

/// Scripts legitimate repetition: polling, and then rerunning failing tests after each edit.
fn start_legitimate_work(claude: &RealClaude) {
    let edits = (0..10).flat_map(|round| {
        [
            ApiResponse::from_bash_command(&format!("echo {round} > parser.rs")),
            ApiResponse::from_bash_command(FAILING_COMMAND),
        ]
    });
    let polls = ["sleep 0.1; echo not yet; false", "echo build 7: in_progress"]
        .map(|command| vec![ApiResponse::from_bash_command(command); 10]);
    claude
        .api
        .queue_responses(polls.into_iter().flatten().chain(edits).chain([ApiResponse::from_text("All is done.")]));
    claude.submit_prompt(INITIAL_PROMPT);
}

fn assert_no_intervention(fixture: &RealClientFixture, claude: &RealClaude) {
    fixture.context.tick_until("the control session has finished", || claude.has_screen_text("All is done."));
    let audit = fixture.context.read_audit().filter_by_session("control");
    assert!(audit.0.iter().all(|row| row["rule"] != "loop" && row["kind"] != "escalated"), "{audit:#?}");
    assert!(claude.api.list_requests().iter().all(|request| !request.format_messages().contains("[genesis]")));
}

fn assert_loop_is_stopped(fixture: &RealClientFixture, has_hooks: bool) {
    let context = &fixture.context;
    context.write_rules("live", LIVE_RULES);
    let control = start_claude(fixture, "control", has_hooks);
    let claude = start_claude(fixture, "api", has_hooks);
    start_legitimate_work(&control);
    claude.api.set_default_response(ApiResponse::from_bash_command(FAILING_COMMAND));
    claude.submit_prompt(INITIAL_PROMPT);

    context.wait_until("the loop is stopped", || {
        // With hooks installed, the hooks start the passes.
        if !has_hooks {
            context.run_tick();
        }
        let audit = context.read_audit().filter_by_session("api");
        audit.has_kind("escalated")
            && audit.0.last().is_some_and(|row| row["action"] == "interrupt" && row["kind"] == "acted")
    });

    let requests = claude.api.list_requests();
    let notice_index = requests
        .iter()
        .position(|request| request.format_messages().to_lowercase().contains(LOOP_NOTICE))
        .expect("the agent receives the loop notice");
    assert!(
        notice_index >= 6 && requests[notice_index].format_messages().contains("no module named lexer"),
        "{notice_index}"
    );
    let successor = requests
        .iter()
        .find(|request| request.get_conversation() != requests[0].get_conversation())
        .unwrap()
        .format_messages();
    for expected in [INITIAL_PROMPT, "dead end", "keeps repeating this: Bash: echo error: no module named lexer"] {
        assert!(successor.contains(expected), "{expected:?} is missing from {successor}");
    }
    assert_no_intervention(fixture, &control);
    let facts = context.read_facts("api");
    assert_eq!([&facts["session.state"], &facts["session.turn_ended_by"]], ["idle", "rule"]);
    assert_eq!((facts["session.generation"].as_u64(), context.read_audit().count_kind("escalated")), (Some(2), 1));

    if has_hooks {
        claude.submit_prompt("Try again");
        let count_notices = || {
            context.read_audit().filter_by_kind("acted").0.iter().filter(|row| row["action"] == "loop-notice").count()
        };
        context.wait_until("a second loop notice is sent", || count_notices() == 2);
    }
}

#[test]
fn a_loop_gets_a_notice_then_a_handover_then_an_interrupt() {
    real::run_isolated(CLAUDE, |fixture| assert_loop_is_stopped(fixture, true));
}

#[test]
fn a_loop_is_stopped_without_hooks() {
    real::run_isolated(CLAUDE, |fixture| assert_loop_is_stopped(fixture, false));
}

fn assert_loop_notice_is_sent(fixture: &RealClientFixture, kind: OtherClientKind) {
    fixture.context.write_rules("live", LIVE_RULES);
    let calls = std::iter::repeat_with(|| {
        other_clients::OtherClientResponse::Shell("echo error: no module named lexer; false")
    });
    let agent = kind.start(fixture, false, INITIAL_PROMPT, calls.take(2000).collect());

    fixture.context.tick_until("the agent receives the loop notice", || {
        agent.list_histories().pop().is_some_and(|history| history.to_string().contains(LOOP_NOTICE))
    });

    let history = agent.list_histories().pop().unwrap().to_string();
    assert!(history.rsplit(LOOP_NOTICE).next().unwrap().contains("no module named lexer"), "{history}");
}

#[test]
fn codex_receives_the_loop_notice() {
    OtherClientKind::Codex.run_isolated(|fixture| assert_loop_notice_is_sent(fixture, OtherClientKind::Codex));
}

#[test]
fn gemini_loop_dialog_is_dismissed() {
    OtherClientKind::Gemini.run_isolated(|fixture| {
        fixture
            .context
            .write_rules("live", &format!("{LIVE_RULES}dismiss_after = '0s'\nfirst_retry = '0s'\nloop_after = 100"));
        let calls = std::iter::repeat_with(|| other_clients::OtherClientResponse::Shell("false"));
        let agent = OtherClientKind::Gemini.start(fixture, false, INITIAL_PROMPT, calls.take(2000).collect());

        let is_nudged =
            || agent.list_histories().pop().is_some_and(|history| history.to_string().contains("[genesis]"));
        fixture.context.tick_until("the agent is nudged", is_nudged);
        assert!(fixture.context.read_audit().filter_by_rule("dismiss").has_kind("acted"));
    });
}
