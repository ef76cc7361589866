//! Discarding a conversation is transactional, and never starts while the user may be reading a reply.

use crate::screen_only::start_screen_only_client;
use crate::support::hooks::{self, GENESIS};
use crate::support::outcomes::get_last_escalation;
use crate::support::{
    FakeAnswer, FakeClient, FakeCommand, IMMEDIATE_FRESH_RULES, INITIAL_PROMPT, LIVE_RULES, PaneLauncher, TestContext,
};

const QUESTION: &str = "Which one do you want, A or B?";
const CLEAR_SCREEN: &str = r"printf '\033[H\033[2J'";

/// Adds a command for a new conversation, and a signature of a poisoned history, to the client's table.
const HANDOVER_RULES: &str = r#"
[agent.pal.handover]
new = ["/new"]

[signature.pal-history]
agents = ["pal"]
class = "poisoned"
pattern = '^Error: invalid history'
examples = ["Error: invalid history"]
"#;

/// Starts a screen-only client that runs the shell commands `on_new` for `/new`, and sends it `INITIAL_PROMPT`.
fn start_fake_client(context: &TestContext, launcher: PaneLauncher, on_new: &str) -> String {
    context.write_rules("pal-handover", HANDOVER_RULES);
    let case_arms = format!("/new) {on_new} ;; fail) echo 'Error: invalid history' ;; *) echo 'Done.' ;;");
    let pane = start_screen_only_client(context, launcher, &case_arms, &[]);
    send_line(context, &pane, INITIAL_PROMPT, "Done.");
    pane
}

fn send_line(context: &TestContext, pane: &str, line: &str, expected_output: &str) {
    context.tmux().submit_line(pane, line);
    context.wait_until("the output is shown", || context.tmux().capture_screen(pane).contains(expected_output));
}

fn wait_for_handoff(context: &TestContext) {
    let has_handoff = || context.read_file("work/input").contains("[genesis]");
    context.tick_until("the job has ended", || has_handoff() || context.read_audit().has_kind("withdrawn"));
    assert!(!context.read_audit().has_kind("withdrawn"), "{:#?}", context.read_audit());
    let input = context.read_file("work/input");
    assert!(input.lines().any(|line| line.starts_with("[genesis]") && line.contains(INITIAL_PROMPT)), "{input}");
    assert_eq!(input.matches("/new\n").count(), 1, "{input}");
}

#[test]
fn an_unknown_banner_does_not_prevent_the_handoff() {
    let context = TestContext::with_rules(IMMEDIATE_FRESH_RULES);
    let on_new = format!("{CLEAR_SCREEN}; echo '> a logo that looks like a prompt'; echo 'Version 2'");
    let pane = start_fake_client(&context, PaneLauncher::Shell, &on_new);
    send_line(&context, &pane, "fail", "invalid history");

    wait_for_handoff(&context);
}

#[test]
fn an_unconfirmed_command_that_hides_the_error_leads_to_a_restart_with_the_original_handoff() {
    let context = TestContext::with_rules(IMMEDIATE_FRESH_RULES);
    context.write_rules("timeout", "[settings]\nlaunch_timeout = '3s'");
    let on_new =
        format!("{CLEAR_SCREEN}; echo '> a logo'; echo 'Error: invalid history'; echo '> /new'; echo 'Forgotten.'");
    let pane = start_fake_client(&context, PaneLauncher::Pane, &on_new);
    send_line(&context, &pane, "fail", "invalid history");

    wait_for_handoff(&context);
}

#[test]
fn an_unconfirmed_command_is_escalated_if_a_restart_is_impossible() {
    let context = TestContext::with_rules(IMMEDIATE_FRESH_RULES);
    context.write_rules("timeout", "[settings]\nlaunch_timeout = '3s'");
    let pane = start_fake_client(&context, PaneLauncher::Shell, "echo 'Forgotten.'");
    send_line(&context, &pane, "fail", "invalid history");

    context.tick_until("the job has ended", || {
        context.read_audit().has_kind("escalated") || context.read_audit().has_kind("withdrawn")
    });

    let message = get_last_escalation(&context);
    assert!(message.contains("`/new`") && message.contains("session_1_handoff.md"), "{:#?}", context.read_audit());
}

#[test]
fn the_command_is_not_sent_if_the_conversation_is_not_recognised_on_the_screen() {
    let context = TestContext::with_tmux();
    // With this marker no output is a reply, as after a client has changed its layout.
    context.write_rules("z-layout", "[agent.pal.screen]\nreply = ['*']\n");
    let pane = start_fake_client(&context, PaneLauncher::Shell, CLEAR_SCREEN);
    // The terminal's echo of the input is the only recognised prompt, so overwriting the screen removes it.
    let terminal = context.tmux().expand_format(&pane, "#{pane_tty}");
    std::fs::write(terminal, format!("\x1b[H\x1b[2Juser: {INITIAL_PROMPT}\nagent: Done.\n> ")).unwrap();
    context.wait_until("the layout has changed", || context.tmux().capture_screen(&pane).starts_with("user:"));

    let output = context.run_genesis(&["do", "respawn-fresh", "api"]).stdout;

    assert_eq!(context.read_file("work/input"), format!("{INITIAL_PROMPT}\n"));
    assert!(output.contains("cannot confirm"), "{output}");
}

fn start_under_run(context: &TestContext) -> FakeClient<'_> {
    context.write_rules("live", &format!("{LIVE_RULES}[settings]\nattended_for = '0s'\n"));
    // The fake client takes its hooks as JSON, and not from the file that `run` would pass.
    let settings = hooks::build_hook_settings().to_string();
    let wrapper =
        context.write_script("wrapper", &format!("claude --settings {}", shlex::try_quote(&settings).unwrap()));
    let agent = context.build_fake_client("terminal").start_in_shell(&format!("{GENESIS} run --name api -- {wrapper}"));
    context.wait_until("the session is known", || context.read_facts("api")["session.state"] == "idle");
    agent
}

#[test]
fn a_reply_under_run_is_kept_and_the_next_turn_is_handed_over() {
    let context = TestContext::with_tmux();
    let agent = start_under_run(&context);
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Reply(QUESTION.into()));
    agent.report_context_usage(73);
    context.tick_until("the handoff is written", || {
        context.read_audit().filter_by_rule("context-flush").has_kind("acted")
    });
    context.run_tick();
    context.run_tick();
    assert!(
        agent.capture_screen().contains(QUESTION) && agent.list_launches().len() == 1,
        "{:#?}",
        context.read_audit()
    );

    agent.run_turn("Take A", FakeAnswer::Busy);
    context.tick_until("the respawn is blocked", || {
        context.read_audit().filter_by_rule("context-respawn").has_kind("parked")
    });
    agent.call_tool();
    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Reply("A note for my successor.".into())));

    assert!(agent.wait_for_first_prompt(1).contains("Take A"));
}

#[test]
fn no_rule_clears_a_reply_until_the_tmux_client_detaches() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Reply(QUESTION.into()));
    context.tmux().attach_client("api");
    context.wait_until("a client is attached", || context.read_facts("api")["session.attached"] == true);
    context.write_rules("live", &format!("{LIVE_RULES}bloat_above = 0\n[settings]\nattended_for = '0s'\n"));
    context.write_rules("own", &crate::support::build_session_rule("own", &["api"], &["respawn-fresh"]));

    agent.report_context_usage(85);
    context.tick_until("the handoff is written", || {
        context.read_audit().filter_by_rule("context-flush").has_kind("acted")
    });
    context.run_tick();
    agent.assert_untouched();
    assert!(context.read_audit().filter_by_rule("own").has_kind("parked"));

    context.tmux().run_command(&["detach-client", "-s", "api"]);
    context.tick_until("the conversation is replaced", || agent.list_launches().len() > 1);
}
