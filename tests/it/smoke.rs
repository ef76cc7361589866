//! Smoke tests: one end-to-end case on a real tmux server for each main feature.

use std::path::PathBuf;

use serde_json::json;

use crate::support::hooks::GENESIS;
use crate::support::process::Signal;
use crate::support::secrets::{PASSWORD, build_settings, find_secret_copies};
use crate::support::{
    FakeAnswer, FakeCommand, IMMEDIATE_RULES, INITIAL_PROMPT, LIVE_RULES, TestContext, WEDGE_ERROR, build_session_rule,
};

#[test]
fn hooks_deliver_a_long_handoff_in_parts() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().start();
    let requests: Vec<String> = (0..30).map(|number| format!("Rule {number}: {}.", "é".repeat(600))).collect();
    agent.run_turn(&requests.join("\n"), FakeAnswer::Busy);

    agent.fire_hook("SessionStart", json!({"source": "compact"}));
    agent.run_command(FakeCommand::CallTools(8));

    let parts = [agent.list_injected_contexts("SessionStart"), agent.list_injected_contexts("PostToolUse")].concat();
    assert!(
        parts.len() == 4 && parts.iter().all(|part| part.len() <= 10_000),
        "{:?}",
        Vec::from_iter(parts.iter().map(String::len))
    );
    let delivered_text = parts.join("\n");
    for request in requests.iter() {
        assert_eq!(delivered_text.matches(&format!("\n> {request}\n")).count(), 1, "{request}");
    }
    assert_eq!(context.read_audit().count_kind("session-recovery"), 1);
}

#[test]
fn event_rule_defers_its_command_and_respawn_to_a_pass() {
    let context = TestContext::with_tmux();
    let rule =
        "on = ['tool']\nwhen = 'session.tool_calls == 2'\ndo = ['note', 'end-turn', 'respawn-fresh']\nstage = 'live'";
    let action = "kind = 'run'\ncommand = ['touch', '{event.tool}']";
    context.write_rules("own", &format!("[rule.own]\n{rule}\n[action.note]\n{action}"));
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn("Work", FakeAnswer::Busy);

    assert!(!agent.call_tool() && !agent.call_tool());
    context.wait_for_row("own", "parked", 1);
    assert!(context.get_path("project/Bash").exists());
    assert!(agent.call_tool());
    assert!(agent.wait_for_first_prompt(1).contains("carry on"));
}

#[test]
fn do_command_ignores_stages_and_pauses() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").start();
    context.run_genesis(&["pause"]).assert_success();

    let pass = context.run_genesis(&["do", "respawn-fresh", "api", "--json"]).assert_success().parse_json();

    agent.wait_for_successor(1);
    assert_eq!(pass["entries"][0]["steps"][0]["outcome"], "acted");
    assert!(context.run_genesis(&["resume", "api"]).assert_success().stdout.contains("still paused"));
}

#[test]
fn status_reports_each_state_with_and_without_a_transcript() {
    let context = TestContext::with_tmux();
    context.tmux().start_shell_session("no-agent", &context.get_path("project"));
    let agents = [context.build_fake_client("api").start(), context.build_fake_client("bare").screen_only().start()];
    let assert_facts = |state: &str, input: &str, class: &str| {
        for name in ["api", "bare"] {
            let facts = context.read_facts(name);
            let actual = ["session.state", "session.input", "error.class"].map(|fact| facts[fact].clone());
            assert_eq!(actual, [state, input, class], "{name}");
        }
    };
    context.run_tick();
    let status = context.run_genesis(&["status", "--json"]).assert_success().parse_json();
    assert_eq!(
        status["sessions"].as_array().unwrap().iter().map(|session| &session["name"]).collect::<Vec<_>>(),
        ["api", "bare"]
    );

    assert_facts("idle", "empty", "none");
    for agent in &agents {
        agent.run_turn("Fix the parser", FakeAnswer::Busy);
    }
    assert_facts("busy", "empty", "none");
    for agent in &agents {
        agent.run_command(FakeCommand::ShowDialog);
    }
    assert_facts("waiting", "none", "none");
    for agent in &agents {
        agent.run_command(FakeCommand::FinishTurn(FakeAnswer::new_wedge_error()));
    }
    assert_facts("idle", "empty", "poisoned");
    for agent in &agents {
        agent.type_draft("half a thought");
    }
    assert_facts("idle", "draft", "poisoned");
}

#[test]
fn check_predicts_a_respawn_and_changes_nothing() {
    let context = TestContext::with_tmux();
    context.write_rules("live", IMMEDIATE_RULES);
    let agent = context.build_fake_client("api").start();
    agent.inject_wedge();
    let home = context.read_files("home");
    let screen = agent.capture_screen();

    let report = context.run_genesis(&["check", "--json"]).assert_success().parse_json();
    let explanation = context.run_genesis(&["check", "--explain"]).assert_success().stdout;

    let wedge = report["sessions"][0]["rules"].as_array().unwrap().iter().find(|rule| rule["id"] == "wedge").unwrap();
    let predicted = json!([wedge["matched"], wedge["stage"], wedge["actions"]]);
    assert_eq!(predicted, json!([true, "live", ["respawn-rewind"]]));
    for expected in ["api", "wedge", "respawn-fresh", "poisoned"] {
        assert!(explanation.contains(expected), "{expected:?} is missing from {explanation}");
    }
    assert!(!context.get_path("state").exists());
    assert_eq!((context.read_files("home"), agent.capture_screen()), (home, screen));
    agent.assert_untouched();
}

#[test]
fn relative_path_argument_resolves_from_the_worktree_after_a_restart() {
    let context = TestContext::with_tmux();
    let worktree = context.create_directory("project/x");
    let config = context.write_file("project/m.json", "{}");
    // A shell sets `PWD` to the directory in which it starts the agent, but tmux 3.2a does not.
    let builder = context.build_fake_client("api").env("PWD", &context.get_path_string("project"));
    let agent = builder.args(&["-w", "x", "--mcp-config", "./m.json"]).start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);

    context.run_genesis(&["do", "respawn-resume", "api"]).assert_success();

    let new = agent.wait_for_successor(1);
    assert_eq!(new.cwd, worktree);
    assert!(new.argv.iter().any(|arg| worktree.join(arg).canonicalize().is_ok_and(|path| path == config)), "{new:?}");
}

#[test]
fn crash_is_recovered_behind_a_wrapper_that_hides_exit_status_and_variables() {
    let context = TestContext::with_rules("[settings]\nwatch_interval = '200ms'");
    let agent = context
        .build_fake_client("api")
        .start_with_up(&[&context.write_script("wrapper", "unset GENESIS_MANAGED; claude; true")]);
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);
    context.run_tick();

    agent.terminate_with(Signal::KILL);
    context.wait_for_row("crash", "acted", 1);

    assert_eq!(agent.wait_for_successor(2).conversation, agent.list_launches()[0].conversation);
    agent.exit();
    context.wait_until("a clean exit closes the panes", || !context.tmux().has_panes());
}

#[test]
fn overlapping_ticks_act_once() {
    let context = TestContext::with_tmux();
    context.write_rules("live", IMMEDIATE_RULES);
    let agent = context.build_fake_client("api").start();
    agent.inject_wedge();

    for tick in [(); 6].map(|()| context.spawn_genesis(&["tick"])) {
        tick.wait_with_output().assert_success();
    }

    context.tick_until_audited("api", "recovered");
    agent.wait_for_successor(1);
    assert_eq!(context.read_audit().list_kinds(), ["detected", "confirmed", "acted", "recovered"]);
}

#[test]
fn run_deletes_its_settings_when_the_agent_exits() {
    let context = TestContext::with_tmux();
    let line = format!("{GENESIS} run -- claude --settings '{}'; echo status=$?", build_settings(PASSWORD));
    let agent = context.build_fake_client("terminal").start_in_shell(&line);
    assert_eq!(find_secret_copies(&context, "state").len(), 1);
    agent.exit();
    context.wait_until("run has exited", || agent.capture_screen().contains("status=0"));
    assert_eq!(find_secret_copies(&context, "state"), [""; 0].map(PathBuf::from));
}

#[test]
fn draft_dialog_and_copy_mode_each_block_a_respawn_until_cleared() {
    let context = TestContext::with_tmux();
    let names = ["draft", "dialog", "copy"];
    let tmux = context.tmux();
    context.write_rules("restart", &build_session_rule("restart", &names, &["respawn-fresh"]));
    let [draft, dialog, copy] = names.map(|name| context.build_fake_client(name).start());
    draft.type_draft("half a thought");
    dialog.run_command(FakeCommand::ShowDialog);
    tmux.run_command(&["copy-mode", "-t", &copy.pane]);

    context.run_tick();

    for (name, agent) in names.iter().zip([&draft, &dialog, &copy]) {
        assert_eq!(context.read_history_entries(name)[0]["held_by"], json!(["person"]), "{name}");
        agent.assert_untouched();
    }
    tmux.press_key(&draft.pane, "C-u");
    tmux.press_key(&dialog.pane, "Enter");
    tmux.press_key(&copy.pane, "q");
    context.tick_until("all three agents are respawned", || {
        [&draft, &dialog, &copy].iter().all(|agent| agent.list_launches().len() == 2)
    });
}

#[test]
fn only_the_wedged_session_of_a_fleet_is_respawned() {
    let context = TestContext::with_tmux();
    context.write_rules("live", IMMEDIATE_RULES);
    let names = ["api", "api2", "asked", "healed", "retrying"];
    let [wedged, quoting, asked, recovered, retrying] = names.map(|name| context.build_fake_client(name).start());
    quoting.run_turn("What did the other session show?", FakeAnswer::Reply(WEDGE_ERROR.into()));
    asked.run_turn(WEDGE_ERROR, FakeAnswer::Done);
    recovered.inject_wedge();
    recovered.run_successful_turn();
    retrying.inject_wedge();
    retrying.run_turn("Try again", FakeAnswer::Busy);
    wedged.inject_wedge();

    context.tick_until_audited("api", "recovered");

    assert_eq!(
        context.read_audit().filter_by_rule("wedge").list_kinds(),
        ["detected", "confirmed", "acted", "recovered"]
    );
    assert_eq!(wedged.list_launches().len(), 2);
    for healthy in [quoting, asked, recovered, retrying] {
        healthy.assert_untouched();
    }
}

#[test]
fn renewed_login_recovers_other_sessions_of_the_account() {
    let context = TestContext::with_rules(LIVE_RULES);
    let expired = FakeAnswer::new_error("Login expired · Please run /login", json!({"error": "authentication_failed"}));
    let [renewed, waiting] = ["renewed", "waiting"].map(|name| context.build_fake_client(name).start());
    let other = context.build_fake_client("other").env("ANTHROPIC_API_KEY", "another-made-up-key").start();
    for agent in [&renewed, &waiting, &other] {
        agent.run_turn("Work", expired.clone());
    }
    context.tick_until("all three sessions are escalated", || context.read_audit().count_kind("escalated") == 3);
    assert!(waiting.list_submitted_prompts().is_empty());

    renewed.run_turn("I have logged in", FakeAnswer::Done);
    context.tick_until_audited("waiting", "recovered");

    assert_eq!(waiting.list_submitted_prompts().len(), 1);
    renewed.assert_untouched();
    other.assert_untouched();
}
