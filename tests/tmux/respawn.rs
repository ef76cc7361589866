//! In-place respawns under each kind of parent process.

use crate::support::process;
use crate::support::{FakeAnswer, IMMEDIATE_FRESH_RULES, INITIAL_PROMPT, PaneLauncher, TestContext};

#[test]
fn in_place_respawn_preserves_the_process_children_and_mode_for_any_launcher() {
    let context = TestContext::with_rules(IMMEDIATE_FRESH_RULES);
    context.write_rules("many", "[limit.respawn]\nper_fleet = '9/10m'");
    let agents = [
        context.build_fake_client("hidden-flag").args(&["--hidden", "x"]).start(),
        context.build_fake_client("script").launcher(PaneLauncher::Script).start(),
        context.build_fake_client("list").start_in_shell("claude; touch deployed"),
        context.build_fake_client("loop").start_in_shell("for task in one two; do claude; touch $task; done"),
        context.build_fake_client("hooked").with_hooks().start(),
        context.build_fake_client("no-records").screen_only().start(),
    ];
    for agent in &agents {
        let pid = agent.get_pid();
        let child = agent.spawn_child();
        context.tmux().press_key(&agent.pane, "BTab");
        agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);

        assert_eq!(agent.inject_wedge_and_await_recovery().pid, pid);

        let (prompt, mode) = agent.get_first_input(1).unwrap();
        assert_eq!((prompt.matches(INITIAL_PROMPT).count(), mode.as_str()), (1, "acceptEdits"), "{prompt}");
        assert!(process::is_alive(child) && agent.list_signals().is_empty());
    }
    assert!(
        context.read_files("project").is_empty() && !context.read_audit().has_kind("escalated"),
        "{:#?}",
        context.read_audit()
    );
    assert_eq!(context.read_facts("list")["session.generation"], 2);
    assert_eq!(context.tmux().run_command(&["list-buffers"]), "");
}
