//! Benchmarks of the binary, each compared with a baseline from the same run. `docs/performance.md` has the command.

#[path = "../common/mod.rs"]
pub mod common;
#[path = "../../tests/support/mod.rs"]
pub mod support;

mod commands;
mod fleet;
mod hooks;
mod passes;
mod reports;
mod run;
mod storms;
mod transcripts;

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

fn main() -> ExitCode {
    let benchmarks: &[_] = name_functions![
        commands::measure_commands_by_session_count,
        commands::measure_check_work,
        commands::measure_rewind,
        hooks::measure_hook_latency,
        passes::measure_tick_against_tmux,
        passes::measure_tick_with_unrelated_panes,
        passes::measure_watch_resource_usage,
        reports::measure_report_commands,
        run::measure_key_echo_latency,
        run::measure_output_throughput,
        run::measure_idle_resource_usage,
        storms::measure_recovery_from_wedge,
        storms::measure_recovery_from_crash,
        storms::measure_recovery_after_usage_limit_reset,
        storms::measure_attempt_rate_when_recovery_fails,
        storms::measure_hook_throughput_of_64_agents,
        transcripts::measure_replay_against_line_count,
        transcripts::measure_large_transcript_against_line_count
    ];
    common::run_benchmarks(benchmarks, &[])
}

/// Returns the wall time of one run of `command`, which must succeed.
fn time_command(command: &mut Command, stdin: &str) -> Duration {
    let started_at = Instant::now();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // The write may fail, because the baseline process exits without reading its input.
    if let Err(error) = child.stdin.take().unwrap().write_all(stdin.as_bytes()) {
        assert_eq!(error.kind(), std::io::ErrorKind::BrokenPipe, "cannot write to {command:?}");
    }
    assert!(child.wait_with_output().unwrap().status.success(), "{command:?}");
    started_at.elapsed()
}

/// Reads `field` of `/proc/PID/status` in megabytes. Returns `None` once the process has exited.
fn read_memory_megabytes(pid: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once(field)?.1.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

/// Returns the peak memory of one run of `command` in megabytes, as last sampled before it exits.
fn measure_peak_memory(command: &mut Command) -> f64 {
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let peak = std::iter::from_fn(|| read_memory_megabytes(child.id(), "VmHWM")).last();
    assert!(child.wait().unwrap().success());
    peak.unwrap_or_default()
}
