use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::time_command;
use crate::common::compare_with_baseline;
use crate::support::recorded_fleet::RecordedFleet;

const ROUND_COUNT: usize = 100;

pub fn measure_tick_against_tmux() {
    for size in [10, 100, 500] {
        for (state, status) in [("idle_after_reply", "idle"), ("long_running_tool", "busy")] {
            let fleet = RecordedFleet::start(size, state, status);
            compare_with_baseline(&format!("`tick`, {size} sessions, {status}"), ROUND_COUNT, || {
                if status == "busy" {
                    fleet.simulate_activity();
                }
                (fleet.measure_baseline(), time_command(&mut fleet.context.build_command(&["tick"]), ""))
            });
        }
    }
}

pub fn measure_tick_with_unrelated_panes() {
    let isolated = RecordedFleet::start(10, "idle_after_reply", "idle");
    let fleet_with_shells = RecordedFleet::start(10, "idle_after_reply", "idle");
    for index in 0..400 {
        let script = "sleep 86400 | sleep 86400 | sleep 86400 | sleep 86400";
        fleet_with_shells.context.tmux().start_session(
            &format!("other-{index}"),
            &fleet_with_shells.context.get_path("project"),
            &["sh", "-c", script],
        );
    }
    let time_tick = |fleet: &RecordedFleet| time_command(&mut fleet.context.build_command(&["tick"]), "");
    compare_with_baseline(
        "`tick`, 10 sessions among 400 other panes and 2,000 other processes, less tmux's listing of those",
        ROUND_COUNT,
        || {
            (
                time_tick(&isolated),
                (time_tick(&fleet_with_shells) + isolated.measure_listing())
                    .saturating_sub(fleet_with_shells.measure_listing()),
            )
        },
    );
    compare_with_baseline("the same, with the listing", ROUND_COUNT, || {
        (time_tick(&isolated), time_tick(&fleet_with_shells))
    });
}

/// Returns the CPU seconds of `pid`, including its terminated children, and its resident memory in megabytes.
fn read_resource_usage(pid: u32) -> (f64, f64) {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks: f64 =
        stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(4).map(|field| field.parse::<f64>().unwrap()).sum();
    (ticks / 100.0, super::read_memory_megabytes(pid, "VmRSS").unwrap())
}

/// Set `WATCH_PASSES=100000` for the long run.
pub fn measure_watch_resource_usage() {
    let pass_count: usize = std::env::var("WATCH_PASSES").map_or(5_000, |value| value.parse().unwrap());
    let fleet = RecordedFleet::start(100, "idle_after_reply", "idle");
    let mut watch = fleet.context.build_command(&["watch", "--interval", "0s"]);
    // This log level prints one line per pass.
    watch.env("GENESIS_LOG", "genesis::driver::cycle=debug");
    let mut watch = watch.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stderr.take().unwrap()).split(b'\n');
    let mut sample_after = |count: usize| {
        assert_eq!(lines.by_ref().take(count).count(), count);
        read_resource_usage(watch.id())
    };
    let (early_cpu, early_memory) = sample_after(pass_count / 10);
    let (cpu, memory) = sample_after(pass_count - pass_count / 10);
    let cpu_percent = 100.0 * (cpu - early_cpu) / (pass_count - pass_count / 10) as f64 / 5.0;
    println!(
        "| `watch`, 100 sessions, {pass_count} passes | {cpu_percent:.2}% of a core at one pass in 5 s | {early_memory:.1} MB, then {memory:.1} MB |"
    );
    watch.kill().and_then(|()| watch.wait()).unwrap();
}
