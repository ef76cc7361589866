//! The command of `--until` has no more permissions than a sandboxed agent.

use serde_json::json;

use crate::support::CommandOutput;
use crate::support::headless::OPT_OUT_FLAG;
use crate::support::other_clients::{OtherClient, OtherClientKind, OtherClientResponse};
use crate::support::real::{self, CLAUDE, RealClientFixture};

#[test]
fn sandbox_inside_a_wrapper_script_is_detected_before_the_command_runs() {
    real::run_isolated(CLAUDE, |fixture| {
        let (_claude, variables) = fixture.prepare_claude(json!({}), "api");
        let wrapper = fixture.context.write_script("confine", r#"exec unshare --mount "$@""#);

        let run = CommandOutput::from_command(
            &mut fixture.build_run_command(&variables, &["--until", "touch checked", &wrapper, "claude", "-p", "go"]),
        );

        assert!(run.assert_exit_code(1).stderr.contains("sandboxed by a wrapper"));
        assert!(!fixture.context.get_path("project/checked").exists());
    });
}

/// Returns a Codex whose configuration file selects `workspace-write`. Its agent writes `check.sh`, which creates one file
/// inside the workspace and one outside.
fn prepare_sandboxed_codex(fixture: &RealClientFixture) -> OtherClient<'_> {
    let write_script = OtherClientResponse::Shell("echo 'touch ../outside; touch inside' > check.sh");
    let codex = OtherClientKind::Codex.prepare_client(fixture, false, vec![write_script]);
    let config = fixture.context.read_file("home/.codex/config.toml");
    let workspace = "[sandbox_workspace_write]\nexclude_slash_tmp = true";
    fixture
        .context
        .write_file("home/.codex/config.toml", format!("sandbox_mode = 'workspace-write'\n{config}{workspace}"));
    codex
}

/// Removes the files of `check.sh`, and returns whether the one inside and the one outside the workspace existed.
fn take_created_files(fixture: &RealClientFixture) -> [bool; 2] {
    ["project/inside", "outside"].map(|path| std::fs::remove_file(fixture.context.get_path(path)).is_ok())
}

#[test]
fn codex_exec_runs_the_command_with_the_policy_of_its_thread() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        for (run_flags, codex_flags, may_write_outside) in
            [(&[][..], &[][..], false), (&[], &["--yolo"], true), (&[OPT_OUT_FLAG], &[], true)]
        {
            let codex = prepare_sandboxed_codex(fixture);
            let exec = ["--until", "sh check.sh", "codex", "exec", "--skip-git-repo-check", "go"];

            CommandOutput::from_command(
                &mut fixture.build_run_command(&codex.list_variables(), &[run_flags, &exec, codex_flags].concat()),
            )
            .assert_success();

            assert_eq!(take_created_files(fixture), [true, may_write_outside], "{run_flags:?} {codex_flags:?}");
        }
    });
}

#[test]
fn the_command_does_not_see_a_variable_that_codex_hides_from_its_agent() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        let policy = "shell_environment_policy.inherit='core'";
        for (flags, expected_value) in [(&[][..], "visible"), (&["-c", policy], ""), (&["--profile", "strict"], "")] {
            let codex = prepare_sandboxed_codex(fixture);
            fixture.context.write_file("home/.codex/strict.config.toml", policy);
            let check = r#"sh check.sh; printf %s "$DEPLOY_TARGET" > value"#;
            let exec = ["--until", check, "codex", "exec", "--skip-git-repo-check", "go"];

            CommandOutput::from_command(
                fixture
                    .build_run_command(&codex.list_variables(), &[&exec, flags].concat())
                    .env("DEPLOY_TARGET", "visible"),
            )
            .assert_success();

            assert_eq!(fixture.context.read_file("project/value"), expected_value, "{flags:?}");
            assert_eq!(take_created_files(fixture), [true, false], "{flags:?}");
        }
    });
}

#[test]
fn codex_under_up_runs_the_command_with_the_policy_of_its_thread() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        fixture.context.write_rules("soon", "[let]\nunfinished_after = '0s'");
        let variables = prepare_sandboxed_codex(fixture).list_variables();
        let mut up = fixture.context.build_command(&["up", "api", "--until", "sh check.sh", "--", "codex", "go"]);
        up.envs(variables.iter().filter_map(|variable| variable.split_once('=')));

        CommandOutput::from_command(up.current_dir(fixture.context.get_path("project"))).assert_success();

        fixture.context.tick_until("the command has passed", || {
            fixture.context.read_audit().filter_by_rule("finished").has_kind("escalated")
        });
        assert_eq!(take_created_files(fixture), [true, false]);
    });
}
