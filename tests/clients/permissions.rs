//! The permissions of the real Codex and Gemini CLI after a restart.

use crate::support::LIVE_RULES;
use crate::support::hooks::GENESIS;
use crate::support::other_clients::{OtherClient, OtherClientKind, OtherClientResponse};
use crate::support::process::{self, Signal};
use crate::support::real::RealClientFixture;

const PROMPT: &str = "Teach the parser to accept empty input";
const CODEX_YOLO: [&str; 3] = ["codex", "--no-daemon", "--yolo"];

/// Starts `command` under `genesis run`, and completes one turn.
fn start_client<'a>(fixture: &'a RealClientFixture, kind: OtherClientKind, command: &[&str]) -> OtherClient<'a> {
    let context = &fixture.context;
    context.write_rules("live", &format!("{LIVE_RULES}crash_backoff = '0s'\n[settings]\nattended_for = '0s'\n"));
    let mut agent = kind.prepare_client(fixture, false, vec![OtherClientResponse::Reply("Begun.")]);
    let variables = agent.list_variables();
    let mut argv: Vec<&str> = variables.iter().map(String::as_str).collect();
    argv.extend([GENESIS, "run", "--name", "api", "--"]);
    argv.extend(command);
    agent.pane = context.tmux().start_session("api", &context.get_path("project"), &argv);
    context.tmux().run_command(&["set-option", "-p", "-t", &agent.pane, "remain-on-exit", "on"]);
    agent.wait_until_idle_after(if kind == OtherClientKind::Codex { "Ask Codex" } else { "Type your message" });
    agent.submit_prompt(PROMPT);
    agent.wait_until_idle_after("Begun.");
    agent
}

fn select_codex_preset(agent: &OtherClient, key: &str, label: &str) {
    agent.submit_command("/permissions", "Update Model Permissions");
    // A menu that has only just opened ignores keys.
    let tmux = agent.context.tmux();
    assert!(
        tmux.press_key_until(&agent.pane, key, || !tmux
            .capture_screen(&agent.pane)
            .contains("Update Model Permissions"))
    );
    agent.wait_for_text(&format!("Permission selection requested: {label}"));
}

fn get_pid(agent: &OtherClient) -> Option<u64> {
    agent.context.read_facts("api")["session.pid"].as_u64()
}

fn crash_and_wait_for_restart(agent: &OtherClient) {
    let count_restarts = || agent.context.read_audit().filter_by_rule("crash").count_kind("acted");
    let restart_count = count_restarts();
    process::kill_tree(get_pid(agent).unwrap() as u32);
    agent.context.tick_until("the agent is restarted", || count_restarts() > restart_count);
    agent.context.tick_until("the agent is idle", || agent.context.read_facts("api")["session.state"] == "idle");
}

/// Sends `prompt`, and returns the latest permission instructions that the model gets with it.
fn request_permission_instructions(agent: &OtherClient, prompt: &str, reply: &'static str) -> String {
    agent.queue_responses([OtherClientResponse::Reply(reply)]);
    agent.submit_prompt(prompt);
    agent.wait_until_idle_after(reply);
    let history = agent.list_histories().pop().unwrap().to_string();
    let (_, instructions) = history.rsplit_once("<permissions instructions>").unwrap();
    instructions.split("</permissions instructions>").next().unwrap().to_owned()
}

#[test]
fn codex_keeps_the_selected_permissions_after_a_crash() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        // `--sandbox workspace-write` would apply this wider setting, which the preset does not have.
        let network = ["-c", "sandbox_workspace_write.network_access=true"];
        let agent = start_client(fixture, OtherClientKind::Codex, &[&CODEX_YOLO[..], &network].concat());
        select_codex_preset(&agent, "1", "Ask for approval");
        crash_and_wait_for_restart(&agent);
        let instructions = request_permission_instructions(&agent, "First check", "Checked once.");
        assert!(instructions.contains("`sandbox_mode` is `workspace-write`"), "{instructions}");
        assert!(instructions.contains("Network access is restricted"), "{instructions}");

        // A conversation has no rollout before its first prompt, so only the screen shows this selection.
        agent.submit_command("/clear", "⣿");
        select_codex_preset(&agent, "4", "Read Only");
        crash_and_wait_for_restart(&agent);
        let instructions = request_permission_instructions(&agent, "Second check", "Checked twice.");
        assert!(instructions.contains("`sandbox_mode` is `read-only`"), "{instructions}");
    });
}

#[test]
fn codex_is_not_restarted_by_a_script_that_would_undo_the_selection() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        let context = &fixture.context;
        let agent =
            start_client(fixture, OtherClientKind::Codex, &[&context.write_script("wrapper", &CODEX_YOLO.join(" "))]);
        let first_pid = get_pid(&agent);
        context.run_genesis(&["do", "respawn-resume", "api"]).assert_success();
        agent.wait_until_idle_after("Carrying on.");
        let second_pid = get_pid(&agent);
        assert_ne!(second_pid, first_pid, "a restart is possible while the permissions are unchanged");
        select_codex_preset(&agent, "4", "Read Only");

        let output = context.run_genesis(&["do", "respawn-resume", "api"]).stdout;

        assert!(output.contains("permissions") && context.read_audit().has_kind("escalated"), "{output}");
        assert_eq!(get_pid(&agent), second_pid);
    });
}

#[test]
fn gemini_keeps_its_mode_behind_a_script_that_adds_yolo() {
    OtherClientKind::Gemini.run_isolated(|fixture| {
        let context = &fixture.context;
        let script =
            context.write_script("gemini", &format!("{}/gemini --yolo \"$@\"", fixture.bin_directory.display()));
        let agent = start_client(fixture, OtherClientKind::Gemini, &[&script]);
        context.tmux().press_key(&agent.pane, "C-y");
        context
            .tick_until("the mode has changed", || context.read_facts("api")["session.permission_mode"] == "default");

        process::send_signal(get_pid(&agent).unwrap() as u32, Signal::KILL);
        let read_audit = || context.read_audit().filter_by_rule("crash");
        context
            .tick_until("the respawn has ended", || read_audit().has_kind("acted") || read_audit().has_kind("failed"));

        assert!(!read_audit().has_kind("failed"), "{:#?}", read_audit());
        assert_eq!(context.read_facts("api")["session.permission_mode"], "default");
    });
}
