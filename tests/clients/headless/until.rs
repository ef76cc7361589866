//! The `--until` command of a headless run.

use serde_json::json;

use super::{get_last_request, start_run};
use crate::support::headless::wait_for_pids;
use crate::support::mock_api::ApiResponse;
use crate::support::process::{self, Signal};
use crate::support::real::{self, CLAUDE};
use crate::support::{CommandOutput, INITIAL_PROMPT};

#[test]
fn the_until_command_is_killed_with_the_run() {
    real::run_isolated(CLAUDE, |fixture| {
        let (_claude, run) =
            start_run(fixture, "", &["--until", "echo $$ > check; exec sleep 600", "claude", "-p"], vec![]);
        let read_check_pid =
            || std::fs::read_to_string(fixture.context.get_path("project/check")).ok()?.trim().parse::<u32>().ok();
        fixture.context.wait_until("the command runs", || read_check_pid().is_some());

        process::send_signal(run.get_pid(), Signal::TERM);

        run.wait_with_output().assert_exit_code(143);
        fixture.context.wait_until("the command has ended", || !process::is_alive(read_check_pid().unwrap()));
    });
}

#[test]
fn a_run_with_until_fails_if_a_hook_blocks_its_prompt() {
    real::run_isolated(CLAUDE, |fixture| {
        let hook = json!({"type": "command", "command": "! grep -q Summarize || exit 2"});
        let settings = json!({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}});
        let (claude, variables) = fixture.prepare_claude(settings, "api");

        for check in ["true", "false"] {
            let run = CommandOutput::from_command(
                &mut fixture.build_run_command(&variables, &["--until", check, "claude", "-p", "Summarize"]),
            );

            assert!(run.assert_exit_code(1).stderr.contains("without sending the prompt"));
        }
        assert_eq!(claude.api.list_requests().len(), 0);
    });
}

#[test]
fn the_output_of_the_run_is_not_progress() {
    real::run_isolated(CLAUDE, |fixture| {
        for (index, redirection) in ["2> run.log", "2>&1 | cat > run.log"].into_iter().enumerate() {
            fixture.context.write_rules("soon", "[let]\nunfinished_tries = 2");
            let (claude, variables) = fixture.prepare_claude(json!({}), &format!("api{index}"));
            let turns = (0..6).flat_map(|number| {
                [ApiResponse::from_bash_command(&format!("echo {number}")), ApiResponse::from_text("Working.")]
            });
            claude.api.queue_responses(turns);
            let mut bash = fixture.context.build_program_command("bash");
            bash.args([
                "-o",
                "pipefail",
                "-c",
                &format!(r#""$@" {redirection}"#),
                "bash",
                env!("CARGO_BIN_EXE_genesis"),
            ]);
            bash.args(["run", "--until", "false", "claude", "-p", "--debug-file", "debug.log", INITIAL_PROMPT]);
            bash.envs(variables.iter().filter_map(|variable| variable.split_once('=')));

            CommandOutput::from_command(bash.current_dir(fixture.context.get_path("project"))).assert_exit_code(1);

            assert!(fixture.context.read_file("project/run.log").contains("is stuck"));
            assert_eq!(get_last_request(&claude).matches("You have stopped").count(), 2, "{redirection}");
        }
    });
}

#[test]
fn no_process_of_until_outlives_its_check() {
    real::run_isolated(CLAUDE, |fixture| {
        let check = "for pid in $(cat pids); do grep -qs sleep /proc/$pid/cmdline && touch overlap; done
            sleep 600 & echo $! >> pids; setsid sleep 600 & echo $! >> pids
            test -e second || { touch second; echo $PPID > parent; wait; }";
        let (_claude, run) = start_run(fixture, "", &["--until", check, "claude", "-p"], vec![]);

        process::send_signal(wait_for_pids(&fixture.context, "parent", 1)[0], Signal::KILL);

        run.wait_with_output().assert_success();
        let alive_pids = Vec::from_iter(
            wait_for_pids(&fixture.context, "pids", 4).into_iter().filter(|pid| process::is_alive(*pid)),
        );
        for pid in &alive_pids {
            process::send_signal(*pid, Signal::KILL);
        }
        assert_eq!((alive_pids, fixture.context.get_path("project/overlap").exists()), (vec![], false));
    });
}
