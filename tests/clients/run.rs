//! The real Claude Code outside tmux. A pane serves only as the user's terminal, and is hidden from genesis and the
//! client.

use std::os::unix::fs::symlink;

use crate::support::hooks::GENESIS;
use crate::support::mock_api::ApiResponse;
use crate::support::process::{self, Signal};
use crate::support::real::{self, CLAUDE, RealClaude, RealClientFixture};
use crate::support::{CommandOutput, INITIAL_PROMPT, prerequisites};

const SHORT_DELAYS: &str = "[settings]\nattended_for = '0s'\n[let]\nfirst_retry = '1s'\n";

/// Types `command` into a shell that `wrapper` starts, with no tmux on its `PATH`. `prepare` first receives the shell's
/// variables.
fn start_in_shell<'a>(
    fixture: &'a RealClientFixture,
    wrapper: &[&str],
    command: &str,
    prepare: impl FnOnce(&[&str]),
) -> RealClaude<'a> {
    let context = &fixture.context;
    let tools = fixture.context.create_directory("tools");
    for tool in std::fs::read_dir("/usr/bin").unwrap().flatten().filter(|entry| entry.file_name() != "tmux") {
        symlink(tool.path(), tools.join(tool.file_name())).unwrap();
    }
    context.write_rules("soon", SHORT_DELAYS);
    let extra_variables = [
        format!("PATH={}:{}", fixture.bin_directory.display(), tools.display()),
        format!("GENESIS_TMUX_SOCKET={}", context.get_path_string("none.sock")),
        format!("SCREENDIR={}", context.get_path_string("screens")),
    ];
    fixture.start_claude_with("api", |variables| {
        let variables = [variables, &extra_variables.each_ref().map(String::as_str)].concat();
        prepare(&variables);
        let shell = [&["-u", "TMUX", "-u", "TMUX_PANE"][..], &variables, wrapper, &["bash", "--noprofile", "--norc"]];
        let pane = context.tmux().start_session("terminal", &context.get_path("project"), &shell.concat());
        context.wait_until("the shell prompts", || context.tmux().capture_screen(&pane).contains("bash-"));
        context.tmux().submit_line(&pane, &format!("{command} --model claude-opus-4-6; echo \"status $?.\""));
        pane
    })
}

fn get_last_request(claude: &RealClaude) -> String {
    claude.api.list_requests().pop().unwrap().format_messages()
}

fn assert_survives_wedge_crash_and_handover(fixture: &RealClientFixture, wrapper: &[&str]) {
    let context = &fixture.context;
    let claude = start_in_shell(fixture, wrapper, &format!("{GENESIS} run -- claude"), |_| {});
    claude.api.queue_responses([
        ApiResponse::from_text("The parser is half done."),
        ApiResponse::Wedge,
        ApiResponse::from_text("Past the wedge."),
    ]);
    claude.run_turn(INITIAL_PROMPT, "The parser is half done.");
    claude.submit_prompt("How is this looking?");
    claude.wait_for_text("Past the wedge.");
    context.wait_for_row("wedge", "recovered", 1);

    claude.api.queue_responses([ApiResponse::Hang, ApiResponse::from_text("Past the crash.")]);
    claude.submit_prompt("Now the lexer");
    claude.wait_until_recorded("Now the lexer");
    let crashed_pid = claude.read_session_file()["pid"].as_u64().unwrap() as u32;
    process::send_signal(crashed_pid, Signal::KILL);
    claude.wait_for_text("Past the crash.");
    context.wait_for_row("crash", "recovered", 1);
    assert!(get_last_request(&claude).contains(INITIAL_PROMPT));

    let before = claude.api.list_requests().pop().unwrap();
    claude.api.queue_responses([
        ApiResponse::SetTokenCount(144_000),
        ApiResponse::from_bash_command("until [ -e released ]; do sleep 0.1; done"),
    ]);
    claude.api.set_default_response(ApiResponse::from_text("The step is done."));
    claude.submit_prompt("Then the tests");
    // No handover follows a turn that ends before the handover request reaches the agent.
    context.wait_for_row("context-respawn", "parked", 1);
    context.write_file("project/released", "");
    context.wait_until("a new conversation is ready", || {
        context
            .read_audit()
            .filter_by_rule("context-respawn")
            .0
            .iter()
            .any(|row| row["kind"] == "acted" && row["action"] == "respawn-fresh")
    });
    claude.wait_until_idle();
    claude.run_turn("What is left?", "The step is done.");
    let after = claude.api.list_requests().pop().unwrap();
    assert_ne!(after.get_conversation(), before.get_conversation());
    assert!(
        [INITIAL_PROMPT, "Now the lexer", "Then the tests"]
            .iter()
            .all(|prompt| after.format_messages().contains(prompt)),
        "{}",
        after.format_messages()
    );

    claude.submit_line("/exit");
    claude.wait_for_text("status 0.");
}

#[test]
fn claude_under_run_survives_a_wedge_a_crash_and_a_handover() {
    real::run_isolated(CLAUDE, |fixture| assert_survives_wedge_crash_and_handover(fixture, &[]));
}

#[test]
fn claude_in_gnu_screen_survives_a_wedge_a_crash_and_a_handover() {
    let screen = prerequisites::require(prerequisites::find_or_install_program("screen", "screen", "screen"));
    let wrapper = [screen.to_str().unwrap(), "-U", "-c", "/dev/null"];
    real::run_isolated(CLAUDE, |fixture| assert_survives_wedge_crash_and_handover(fixture, &wrapper));
}

#[test]
fn the_wake_hook_recovers_an_unmanaged_agent_from_an_overload() {
    real::run_isolated(CLAUDE, |fixture| {
        let run_init = |variables: &[&str]| {
            let mut init = fixture.context.build_command(&["init", "--yes", "--schedule", "none"]);
            let is_needed =
                |variable: &(&str, &str)| ["CLAUDE_CONFIG_DIR", "GENESIS_TMUX_SOCKET"].contains(&variable.0);
            CommandOutput::from_command(
                init.envs(variables.iter().filter_map(|variable| variable.split_once('=')).filter(is_needed)),
            )
            .assert_success();
        };
        let claude = start_in_shell(fixture, &[], "CLAUDE_CODE_MAX_RETRIES=0 claude", run_init);
        let overload = ApiResponse::Error { status: 529, kind: "overloaded_error", message: "Overloaded".into() };
        claude.api.queue_responses([overload.clone(), overload, ApiResponse::from_text("Past the overload.")]);
        claude.submit_prompt(INITIAL_PROMPT);
        claude.wait_for_text("Past the overload.");
        fixture.context.wait_for_row("transient", "recovered", 1);
        assert_eq!(get_last_request(&claude).matches("[genesis] Your last turn was cut short").count(), 2);
        fixture.context.run_genesis(&["do", "flush", "project"]).assert_success();
        let handoff = String::from_iter(fixture.context.read_files("state/sessions/project").into_values());
        assert!(
            handoff.contains(INITIAL_PROMPT) && !handoff.contains("Your last turn"),
            "a nudge is not the user's: {handoff}"
        );
    });
}
