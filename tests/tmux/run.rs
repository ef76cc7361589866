//! `genesis run`. A tmux pane acts as the user's terminal, and `run` itself runs the passes.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::hooks::GENESIS;
use crate::support::process::{self, Signal};
use crate::support::{FakeAnswer, FakeClient, TestContext};

const NO_DELAY_RULES: &str = "[settings]\nattended_for = '0s'\n[let]\nfirst_retry = '0s'\nunfinished_after = '0s'\n";

/// Returns a shell line that runs `genesis run ARGUMENTS`, and prints the exit status only if the terminal settings
/// were restored.
fn build_run_line(arguments: &str) -> String {
    format!("was=$(stty -g); {GENESIS} run {arguments}; s=$?; [ $was = $(stty -g) ] && echo \"status $s.\"")
}

fn start_agent<'a>(context: &'a TestContext, options: &str) -> FakeClient<'a> {
    let agent = context
        .build_fake_client("terminal")
        .start_in_shell(&build_run_line(&format!("--name api {options} -- claude")));
    context.wait_until("a pass has saved the agent's launch", || {
        context.read_files("state/launch").values().any(|contents| contents.contains(r#""confinement":{"#))
    });
    agent
}

fn list_sessions(context: &TestContext) -> Vec<Value> {
    context.run_genesis(&["status", "--json"]).assert_success().parse_json()["sessions"].as_array().unwrap().clone()
}

fn find_relay_pid(context: &TestContext) -> u32 {
    let sockets = std::fs::read_dir(context.get_path("state/run")).unwrap().flatten();
    sockets.filter_map(|entry| entry.file_name().to_str()?.split('-').next()?.parse().ok()).next().unwrap()
}

#[track_caller]
fn wait_for_screen_text(context: &TestContext, pane: &str, text: &str) {
    context.wait_until(&format!("{text:?} is on the screen"), || context.tmux().capture_screen(pane).contains(text));
}

#[test]
fn relay_forwards_bytes_window_sizes_signals_and_the_exit_status() {
    let context = TestContext::with_tmux();
    let script = r#"trap 'stty size' WINCH; trap 'echo interrupted; stty raw -echo; printf "\033[?2004hraw "
        head -c 29 > keys; stty -raw; printf "\033[?2004l"; exit 7' INT
        printf '\033[38;2;1;2;3mready\033[m\n'; while :; do sleep 0.05; done"#;
    let tmux = context.tmux();
    let program = context.write_script("program", script);
    let pane = context.type_into_shell("terminal", &context.get_path("project"), &build_run_line(&program));
    context.wait_until("the program's coloured output is on the screen", || {
        tmux.run_command(&["capture-pane", "-ept", &pane]).contains("38;2;1;2;3mready")
    });

    tmux.run_command(&["resize-window", "-t", &pane, "-x", "91", "-y", "33"]);
    wait_for_screen_text(&context, &pane, "33 91");
    tmux.press_key(&pane, "C-c");
    wait_for_screen_text(&context, &pane, "raw");
    tmux.type_text(&pane, "\x1b[<0;4;9M\x1b[97;5u");
    tmux.run_command(&["set-buffer", "x", ";", "paste-buffer", "-p", "-t", &pane]);

    wait_for_screen_text(&context, &pane, "status 7.");
    assert_eq!(context.read_file("project/keys"), "\x1b[<0;4;9M\x1b[97;5u\x1b[200~x\x1b[201~");
}

#[test]
fn ctrl_z_suspends_the_run_until_fg() {
    let context = TestContext::with_tmux();
    let tmux = context.tmux();
    let line = format!("{GENESIS} run -- sed s/^/got-/");
    let pane = context.type_into_shell("terminal", &context.get_path("project"), &line);
    tmux.submit_line(&pane, "one");
    wait_for_screen_text(&context, &pane, "got-one");

    tmux.press_key(&pane, "C-z");
    wait_for_screen_text(&context, &pane, "Stopped");
    context.run_tick();
    tmux.submit_line(&pane, "fg; echo \"status $?.\"");
    context.wait_until("the relay is running again", || !process::is_stopped(find_relay_pid(&context)));
    tmux.submit_line(&pane, "two");
    wait_for_screen_text(&context, &pane, "got-two");
    tmux.press_key(&pane, "C-d");

    wait_for_screen_text(&context, &pane, "status 0.");
    assert!(!context.read_audit().has_kind("fault"));
}

#[test]
fn key_press_suspends_the_run_if_the_agent_was_stopped_externally() {
    let context = TestContext::with_tmux();
    let line = format!("{GENESIS} run -- sh -c 'echo $$ > pid; kill -STOP $$'");
    let pane = context.type_into_shell("terminal", &context.get_path("project"), &line);
    let read_pid = || std::fs::read_to_string(context.get_path("project/pid")).ok()?.trim().parse().ok();
    context.wait_until("the agent process is suspended", || read_pid().is_some_and(process::is_stopped));

    context.tmux().press_key(&pane, "x");

    wait_for_screen_text(&context, &pane, "Stopped");
}

#[test]
fn run_exits_with_a_message_when_another_process_cancels_the_restart() {
    let context = TestContext::with_rules("settings.run_interval = '1h'\nrule.crash.confirm = '1h'");
    let agent = start_agent(&context, "");
    agent.terminate_with(Signal::KILL);
    wait_for_screen_text(&context, &agent.pane, "Ctrl-C gives up");

    context.run_genesis(&["pause", "api"]).assert_success();

    wait_for_screen_text(&context, &agent.pane, "`genesis log` shows the reason.\nstatus 137.");
}

#[test]
fn terminal_modes_are_restored_after_the_program_or_genesis_is_killed() {
    let context = TestContext::with_tmux();
    let script = r"echo $$ > pid; printf '\033[?1049h\033[?1003h\033[?25lready'; exec sleep 600";
    let tmux = context.tmux();
    let program = context.write_script("program", script);
    for (is_genesis, signal, status) in [(false, Signal::KILL, 137), (true, Signal::TERM, 143)] {
        let pane =
            context.type_into_shell(&format!("t{status}"), &context.get_path("project"), &build_run_line(&program));
        let read_modes = || tmux.expand_format(&pane, "#{alternate_on}#{mouse_any_flag}#{cursor_flag}");
        context.wait_until("the program has set its terminal modes", || read_modes() == "110");
        let pid = context.read_file("project/pid").trim().parse().unwrap();

        process::send_signal(if is_genesis { find_relay_pid(&context) } else { pid }, signal);

        wait_for_screen_text(&context, &pane, &format!("status {status}."));
        assert_eq!(read_modes(), "001");
        assert!(!process::is_alive(pid));
    }
}

#[test]
fn run_recovers_its_session_without_a_schedule_and_cleans_up() {
    let context = TestContext::with_rules(NO_DELAY_RULES);
    let agent = start_agent(&context, "--until 'test -e done'");
    let socket_metadata =
        context.get_path("state/run").read_dir().unwrap().flatten().map(|entry| entry.metadata().unwrap());
    assert!(socket_metadata.map(|metadata| metadata.permissions().mode() & 0o777).eq([0o600]));
    assert_eq!(context.read_facts("api")["session.managed"], true);

    agent.run_turn("Port the parser", FakeAnswer::new_overloaded_error());
    context.wait_for_row("transient", "recovered", 1);
    context.wait_until("a nudge names the failing `--until` command", || {
        agent.list_submitted_prompts().iter().any(|prompt| prompt.contains("test -e done"))
    });
    context.write_file("project/done", "");
    agent.run_turn("Go on", FakeAnswer::Busy);
    let conversation = agent.list_launches()[0].conversation.clone();
    agent.terminate_with(Signal::KILL);
    context.wait_for_row("crash", "recovered", 1);

    assert_eq!(agent.wait_for_successor(1).conversation, conversation);
    assert_eq!(list_sessions(&context).len(), 1);
    assert!(!context.run_genesis(&["status"]).assert_success().stdout.contains("No pass has run"));
    agent.exit();
    wait_for_screen_text(&context, &agent.pane, "status 0.");
    context.wait_until("the session's end is audited and no pass is running", || {
        context.read_audit().has_kind("ended") && context.list_background_passes().is_empty()
    });
    assert_eq!((context.read_files("state/run").len(), context.read_files("state/launch").len()), (0, 0));
    let settings = context.read_files("state/settings").into_values().filter(|text| text.contains("statusLine"));
    assert_eq!(settings.count(), 1, "the command that the client prints for resuming names this file");
    assert!(list_sessions(&context).is_empty() && !context.read_audit().has_kind("fault"));
}

#[test]
fn run_accepts_manual_commands_and_exits_with_its_agent_when_paused() {
    let context = TestContext::with_rules(NO_DELAY_RULES);
    let agent = start_agent(&context, "");
    agent.run_turn("Port the parser", FakeAnswer::Done);
    assert!(context.run_genesis(&["check"]).assert_success().stdout.contains("api"));

    context.run_genesis(&["do", "respawn-resume", "api"]).assert_success();
    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
    context.wait_until("the session is in generation 2", || context.read_facts("api")["session.generation"] == 2);
    context.run_genesis(&["pause", "api"]).assert_success();
    agent.terminate_with(Signal::KILL);

    wait_for_screen_text(&context, &agent.pane, "status 137.");
}

#[test]
fn ctrl_c_cancels_a_pending_restart() {
    let context = TestContext::with_rules("[rule.crash]\nconfirm = '1h'");
    let agent = start_agent(&context, "");
    agent.run_turn("Port the parser", FakeAnswer::Busy);
    agent.terminate_with(Signal::KILL);
    wait_for_screen_text(&context, &agent.pane, "Ctrl-C gives up");

    context.tmux().press_key(&agent.pane, "C-c");

    wait_for_screen_text(&context, &agent.pane, "status 137.");
    assert_eq!(agent.list_launches().len(), 1);
}

#[test]
fn agent_starts_despite_invalid_rules_or_an_unusable_state_directory() {
    for (file, expected_warning) in [("rules/mine.toml", "your rules do not load"), ("state", "is not supervised")] {
        let context = TestContext::with_tmux();
        context.write_file(file, "[broken");
        let pane = context.type_into_shell("terminal", &context.get_path("project"), &build_run_line("sh -c 'exit 3'"));
        wait_for_screen_text(&context, &pane, "status 3.");
        wait_for_screen_text(&context, &pane, expected_warning);
    }
}

#[test]
fn failing_passes_affect_neither_the_agent_nor_its_exit_status() {
    let context = TestContext::with_tmux();
    context.create_directory("state/genesis.db");
    let pane = context.type_into_shell(
        "terminal",
        &context.get_path("project"),
        &build_run_line("sh -c 'read -r n; exit $n'"),
    );
    context.run_genesis(&["tick"]).assert_exit_code(2);
    context.tmux().submit_line(&pane, "5");
    wait_for_screen_text(&context, &pane, "status 5.");
}

#[test]
fn client_subcommand_bypasses_the_relay_and_a_missing_program_is_reported() {
    let context = TestContext::with_tmux();
    std::fs::remove_file(context.get_path("bin/claude")).unwrap();
    context.write_script("bin/claude", r#"echo "[$*] [$GENESIS_TERMINAL]"; exit 4"#);
    let pane = context.type_into_shell(
        "terminal",
        &context.get_path("project"),
        &build_run_line("-- claude mcp list --state x"),
    );
    wait_for_screen_text(&context, &pane, "[mcp list --state x] []\nstatus 4.");
    assert!(!context.get_path("state").exists());
    assert!(
        context.run_genesis(&["run", "--", "cluade"]).assert_exit_code(127).stderr.contains("`cluade` cannot be run")
    );
}
