//! Benchmarks the commands that have no dedicated benchmark, each on a small and a large input.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use super::time_command;
use crate::common::compare_with_baseline;
use crate::support::recorded_fleet::RecordedFleet;
use crate::support::{FakeAnswer, TestContext};

fn compare_with_empty_process(context: &TestContext, args: &[&str], label: &str) {
    compare_with_baseline(&format!("`{}`, {label}", args.join(" ")), 10, || {
        (time_command(&mut Command::new("/bin/true"), ""), time_command(&mut context.build_command(args), ""))
    });
}

pub fn measure_commands_by_session_count() {
    for size in [1, 300] {
        let RecordedFleet { context, .. } = RecordedFleet::start(size, "long_running_tool", "busy");
        for args in [&["status"][..], &["status", "--since", "10h"], &["check"], &["thresholds"], &["test"]] {
            compare_with_empty_process(&context, args, &format!("{size} sessions"));
        }
        context.simulate_power_failure();
        context.run_tick();
        compare_with_empty_process(&context, &["restore", "--list"], &format!("{size} sessions"));
    }
}

pub fn measure_check_work() {
    for file_count in [10, 15_000] {
        let RecordedFleet { context, .. } = RecordedFleet::start(1, "idle_after_reply", "idle");
        for index in 0..file_count {
            context.write_file(&format!("project/{}/{index}.rs", index % 100), "fn main() {}\n".repeat(200));
        }
        compare_with_baseline(&format!("`do check-work`, {file_count} files, against `cat` of them"), 10, || {
            let mut cat = Command::new("sh");
            cat.args(["-c", "cat */* > /dev/null"]).current_dir(context.get_path("project"));
            (time_command(&mut cat, ""), time_command(&mut context.build_command(&["do", "check-work", "agent-0"]), ""))
        });
    }
}

pub fn measure_rewind() {
    for turn_count in [1, 50_000] {
        let context = TestContext::with_built_in_timeouts();
        let agent = context.build_fake_client("api").start();
        agent.run_turn("Port the parser", FakeAnswer::Reply("Half of it is ported. ".repeat(100)));
        let turn = std::fs::read(agent.find_transcript()).unwrap();
        File::options()
            .append(true)
            .open(agent.find_transcript())
            .unwrap()
            .write_all(&turn.repeat(turn_count))
            .unwrap();
        compare_with_baseline(
            &format!("`do respawn-rewind`, {} kB, against `cp`", turn.len() * turn_count / 1000),
            3,
            || {
                agent.run_successful_turn();
                agent.inject_wedge();
                let copy =
                    time_command(Command::new("cp").arg(agent.find_transcript()).arg(context.get_path("copy")), "");
                (copy, time_command(&mut context.build_command(&["do", "respawn-rewind", "api"]), ""))
            },
        );
        assert_eq!(
            context
                .read_audit()
                .filter_by_kind("acted")
                .0
                .iter()
                .filter(|row| row["detail"].to_string().contains("Rewound"))
                .count(),
            3
        );
    }
}
