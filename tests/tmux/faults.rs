//! Failures of the database, the disk and the tmux server, and injection through observed text.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::process::Command;

use crate::support::database::{
    DAMAGE_MESSAGE, DATABASE_PATH, assert_damage_escalated_once, assert_recovery_waits_for_repair, execute_sql,
    open_checkpointed_database, open_database, start_wedged_agent,
};
use crate::support::namespace::rerun_test_under;
use crate::support::process::{self, Signal};
use crate::support::rules::NOTIFY_UNKNOWN_ERROR_RULES;
use crate::support::{
    CommandOutput, FakeAnswer, FakeClient, IMMEDIATE_RULES, LIVE_RULES, PaneLauncher, RESTART_RULES, TestContext,
    prerequisites,
};

fn overwrite_table(context: &TestContext, table: &str) {
    let query = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = ?";
    let offset: u32 = open_database(context).query_row(query, [table], |row| row.get(0)).unwrap();
    open_checkpointed_database(context).write_all_at(&[0xAA; 512], offset.into()).unwrap();
}

#[test]
fn damaged_database_is_moved_aside_only_by_a_pass_and_escalated_once() {
    let corruptions: [fn(&TestContext); 5] = [
        |context| open_checkpointed_database(context).write_all_at(&[b'x'; 9000], 0).unwrap(),
        |context| open_checkpointed_database(context).set_len(6000).unwrap(),
        |context| overwrite_table(context, "sessions"),
        |context| execute_sql(context, "UPDATE sessions SET value = '{\"na'"),
        |context| execute_sql(context, "UPDATE singletons SET value = '7'"),
    ];
    for corrupt in corruptions {
        let context = TestContext::with_tmux();
        let agent = start_wedged_agent(&context);
        corrupt(&context);
        let damaged_bytes = fs::read(context.get_path(DATABASE_PATH)).unwrap();

        let status = context.run_genesis(&["status"]).assert_exit_code(2);
        assert!(status.stderr.contains("the database is damaged"), "{status:?}");
        context.run_genesis_with_stdin(&["hook"], r#"{"hook_event_name":"Stop","session_id":"a"}"#).assert_success();
        context.run_genesis(&["pause", "api"]).assert_success();
        assert!(!context.get_path("state/damaged").exists());

        for tick in [(); 3].map(|()| context.spawn_genesis(&["tick"])) {
            tick.wait_with_output().assert_success();
        }

        assert_damage_escalated_once(&context);
        assert!(fs::read(context.get_path("state/damaged/genesis.db")).unwrap() == damaged_bytes);
        agent.assert_untouched();
        context.run_genesis(&["resume"]).assert_success();
        context.tick_until_audited("api", "recovered");
        assert_eq!(
            context.read_file("state/events.jsonl"),
            context.run_genesis(&["log", "--json"]).assert_success().stdout
        );
    }
}

#[test]
fn watch_replaces_a_damaged_database_or_reopens_one_that_was_replaced() {
    let context = TestContext::with_tmux();
    context.write_rules("live", IMMEDIATE_RULES);
    let agent = context.build_fake_client("api").start();
    let watch = context.spawn_genesis(&["watch", "--json", "--interval", "100ms"]);
    context.wait_until("watch has completed a pass", || watch.read_stdout().contains("api"));

    execute_sql(&context, "UPDATE sessions SET value = ''");
    context
        .wait_until("the damage is in the audit log", || context.run_genesis(&["log"]).stdout.contains(DAMAGE_MESSAGE));
    execute_sql(&context, "REPLACE INTO rule_stats VALUES ('unused', '')");
    context.run_genesis(&["tick", "--report"]).assert_success();
    assert!(context.get_path("state/damaged.1").exists());

    agent.inject_wedge();
    context.wait_for_row("wedge", "recovered", 1);
    agent.wait_for_successor(1);
}

#[test]
fn recovery_waits_while_the_database_is_locked() {
    let context = TestContext::with_tmux();
    let agent = start_wedged_agent(&context);
    let lock = open_database(&context);
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_recovery_waits_for_repair(&context, &agent, "database is locked", || drop(lock));
}

/// Reruns the calling test in a mount namespace, and calls `test` there with the state directory on a 2 MiB tmpfs.
fn run_on_small_disk(test: impl FnOnce(&TestContext)) {
    const NAMESPACE_MARKER: &str = "GENESIS_TEST_HAS_OWN_MOUNTS";
    if std::env::var_os(NAMESPACE_MARKER).is_none() {
        let build_unshare_command = || {
            let mut command = Command::new("unshare");
            command.arg("--mount").args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
            command
        };
        prerequisites::require(prerequisites::run_setup_command(build_unshare_command().arg("true")));
        rerun_test_under(build_unshare_command(), NAMESPACE_MARKER);
        return;
    }
    let context = TestContext::with_tmux();
    CommandOutput::from_command(
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=2m", "tmpfs"]).arg(context.create_directory("state")),
    )
    .assert_success();
    test(&context);
    CommandOutput::from_command(Command::new("umount").arg("--lazy").arg(context.get_path("state"))).assert_success();
}

/// Fills the disk of the state directory, and returns a closure that frees the space.
fn fill_disk(context: &TestContext) -> impl FnOnce() {
    let filler_path = context.get_path("state/filler");
    assert_eq!(fs::write(&filler_path, vec![1; 2 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    move || fs::remove_file(filler_path).unwrap()
}

#[test]
fn recovery_waits_while_the_disk_is_full() {
    run_on_small_disk(|context| {
        let agent = start_wedged_agent(context);
        assert_recovery_waits_for_repair(context, &agent, "disk is full", fill_disk(context));
    });
}

#[test]
fn restart_completes_after_the_disk_fills_between_kill_and_launch() {
    run_on_small_disk(|context| {
        context.write_rules("live", &format!("{IMMEDIATE_RULES}{RESTART_RULES}"));
        // `launch_timeout` must expire only while the disk is full.
        let short_timeout = context.write_rules("timeout", "[settings]\nlaunch_timeout = '5s'");
        let agent = context.build_fake_client("api").ignoring_term().start();
        agent.inject_wedge();
        let tick = context.spawn_genesis(&["tick"]);
        context.wait_until("the agent has received SIGTERM", || !agent.list_signals().is_empty());

        let free_disk = fill_disk(context);
        agent.terminate_with(Signal::KILL);
        tick.wait_with_output().assert_exit_code(2);
        free_disk();
        fs::remove_file(short_timeout).unwrap();

        context.tick_until_audited("api", "recovered");
        agent.wait_for_successor(1);
    });
}

#[test]
fn status_reports_a_stopped_schedule_and_an_undecidable_veto() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().start();
    context.run_tick();
    let get_status = || context.run_genesis(&["status"]).assert_success().stdout;
    assert!(!get_status().contains("stopped") && !get_status().contains("The veto"));

    context.write_rules("odd", "[settings]\npass_overdue = '1ms'\n[veto.person]\nwhen = 'session.cost > 5'\n");
    context.run_tick();

    assert!(get_status().contains("its schedule seems to have stopped"), "{}", get_status());
    assert!(get_status().contains("The veto person holds on every session, since session.cost"), "{}", get_status());
    context.wait_until("the status line reports the overdue pass", || {
        agent.report_context_usage(10).contains("no pass for")
    });
}

/// Starts a wedged agent without a transcript, so its episode stays in the confirmation window.
fn start_unconfirmed_wedge(context: &TestContext) -> FakeClient<'_> {
    context.write_rules("live", LIVE_RULES);
    let agent = context.build_fake_client("api").screen_only().start();
    agent.inject_wedge();
    context.tick_until_audited("api", "detected");
    agent
}

#[test]
fn suspended_tmux_server_does_not_close_episodes() {
    let context = TestContext::with_tmux();
    let agent = start_unconfirmed_wedge(&context);
    let server_pid = context.tmux().expand_format(&agent.pane, "#{pid}").parse().unwrap();
    context.write_rules("quick", "[settings]\ntmux_timeout = '300ms'\n");

    process::send_signal(server_pid, Signal::STOP);
    let ticks = [(); 2].map(|()| context.run_genesis(&["tick"]));
    process::send_signal(server_pid, Signal::CONT);

    assert_eq!(ticks.map(|tick| tick.exit_code), [Some(0); 2]);
    assert_eq!(context.read_audit().list_kinds(), ["detected", "fault"]);
    agent.assert_untouched();
    context.write_rules("quick", "[rule.wedge]\nconfirm = '0s'\n");
    context.tick_until_audited("api", "recovered");
}

#[test]
fn pane_id_reused_after_a_tmux_restart_inherits_no_state() {
    let context = TestContext::with_tmux();
    context.write_rules("live", IMMEDIATE_RULES);
    let old = context.build_fake_client("api").start();
    old.inject_wedge();
    old.type_draft("wait");
    context.tick_until_audited("api", "parked");
    let server_pid = context.tmux().expand_format(&old.pane, "#{pid}").parse().unwrap();
    process::kill_tree(server_pid);
    context.wait_until("the tmux server and the agent have exited", || {
        !process::is_alive(server_pid) && !process::is_alive(old.get_pid())
    });

    let new = context.build_fake_client("api").start();
    assert_eq!(new.pane, old.pane);
    context.tick_until("the old session's job is withdrawn", || context.read_audit().has_kind("withdrawn"));
    context.run_tick();

    new.assert_untouched();
    assert!(!context.read_audit().has_kind("acted"));
    assert_eq!(context.read_facts("api")["session.generation"], 1);
}

#[test]
fn pane_closed_after_the_listing_does_not_affect_other_sessions() {
    let context = TestContext::with_tmux();
    context.write_rules("live", IMMEDIATE_RULES);
    let [closing, wedged, healthy] = ["a", "b", "c"].map(|name| context.build_fake_client(name).start());
    closing.inject_wedge();
    wedged.inject_wedge();
    let real_tmux = fs::read_link(context.get_path("bin/tmux")).unwrap();
    let socket = context.get_path_string("tmux.sock");
    fs::remove_file(context.get_path("bin/tmux")).unwrap();
    let kill_pane_command = format!("{real_tmux:?} -S {socket:?} kill-pane -t {} 2>/dev/null", closing.pane);
    let script =
        format!("#!/bin/sh\ncase \"$*\" in *capture-pane*) {kill_pane_command};; esac\nexec {real_tmux:?} \"$@\"\n");
    // A child process writes the script, because `exec` can fail with ETXTBSY on a file that any thread of this process
    // has had open for writing.
    CommandOutput::from_command(
        Command::new("cp").arg(context.write_file("script", script)).arg(context.get_path("bin/tmux")),
    )
    .assert_success();
    fs::set_permissions(context.get_path("bin/tmux"), fs::Permissions::from_mode(0o755)).unwrap();

    context.run_tick();

    wedged.wait_for_successor(1);
    context.wait_until("the pane's agent has ended", || !process::is_alive(closing.get_pid()));
    assert!(closing.list_launches().len() == 1 && !context.read_audit().filter_by_session("a").has_kind("acted"));
    healthy.assert_untouched();
}

#[test]
fn metacharacters_in_names_directories_and_screens_are_not_interpreted() {
    const INJECTED_COMMANDS: &str = "#(cd;touch ran) $(cd;touch ran) `cd;touch ran` '\"; #{pid} %s \\";
    let hostile_text = format!("{INJECTED_COMMANDS}\n\t\x1b]0;title\x07\x1b[2J é;");
    for launcher in [PaneLauncher::Pane, PaneLauncher::Shell] {
        let context = TestContext::with_tmux();
        let tmux = context.tmux();
        context.write_rules("live", &format!("{IMMEDIATE_RULES}[delivery]\ngather = '0s'\n"));
        // tmux expands formats in a directory or name argument, so the test uses a symlink and escapes `#`.
        let directory = context.create_directory(&hostile_text);
        symlink(&directory, context.get_path("link")).unwrap();
        let agent = context.build_fake_client("api").launcher(launcher).cwd(context.get_path("link")).start();
        let healthy = context.build_fake_client("other").start();
        tmux.run_command(&["rename-session", "-t", &agent.pane, &format!("{} x", hostile_text.replace('#', "##"))]);
        healthy.run_turn(INJECTED_COMMANDS, FakeAnswer::Reply(hostile_text.clone()));
        let viewer = tmux.attach_client("other");
        tmux.run_command(&["resize-window", "-t", &viewer, "-x", "400"]);
        context.wait_until("the client is attached", || tmux.capture_screen(&viewer).contains("[other]"));
        agent.run_turn(INJECTED_COMMANDS, FakeAnswer::Reply(hostile_text.clone()));
        agent.inject_wedge();

        context.tick_until("the session has recovered", || context.read_audit().has_kind("recovered"));

        assert_eq!(agent.wait_for_successor(1).cwd, directory);
        assert!(context.read_files("state/sessions").values().any(|handoff| handoff.contains(INJECTED_COMMANDS)));
        context.write_rules("unknown", NOTIFY_UNKNOWN_ERROR_RULES);
        agent.run_turn("More", FakeAnswer::new_unknown_error(&hostile_text));
        context.tick_until("the message is on the status line", || {
            tmux.capture_screen(&viewer).contains("genesis: #(cd;touch ran) ")
        });
        for command in ["status", "log", "history", "check"] {
            let output = context.run_genesis(&[command]).assert_success().stdout;
            assert!(output.contains("#(cd;touch") && !output.contains(['\x1b', '\x07']), "{command}: {output:?}");
        }
        healthy.assert_untouched();
        assert!(!context.get_path("home/ran").exists());
    }
}
