//! Benchmarks in which every session of a fleet fails at the same time.

use std::time::{Duration, Instant};

use super::read_memory_megabytes;
use crate::support::fleet_failure::{FailingFleet, FleetFault, run_hook_load};
use crate::support::{ChildProcess, TestContext};

const MAX_OPEN_FILES: usize = 1024;
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(300);

fn get_fleet_size() -> usize {
    std::env::var("STORM_SIZE").map_or(500, |size| size.parse().unwrap())
}

/// Prints the time from `fault` to the last recovery under a running `watch`, and the peak memory of that process.
fn measure_recovery(fault: FleetFault) {
    let context = TestContext::with_built_in_timeouts();
    let storm = FailingFleet::start(&context, get_fleet_size(), fault);
    let watch = ChildProcess::spawn(&mut storm.build_limited_command(MAX_OPEN_FILES, "watch"), "");
    let started_at = Instant::now();
    storm.inject_fault(true);
    while storm.count_audit_rows("recovered") < get_fleet_size() {
        assert!(started_at.elapsed() < RECOVERY_TIMEOUT, "{} have recovered", storm.count_audit_rows("recovered"));
        std::thread::sleep(Duration::from_millis(250));
    }
    let elapsed_seconds = started_at.elapsed().as_secs_f64();
    let memory = read_memory_megabytes(watch.get_pid(), "VmHWM").unwrap();
    println!("| {fault:?}, {} sessions | {elapsed_seconds:.1} s | {memory:.0} MB |", get_fleet_size());
    assert_eq!(
        (storm.count_prompts(), storm.count_audit_rows("failed") + storm.count_audit_rows("escalated")),
        (vec![1; get_fleet_size()], 0)
    );
}

pub fn measure_recovery_from_wedge() {
    measure_recovery(FleetFault::Wedge);
}

pub fn measure_recovery_from_crash() {
    measure_recovery(FleetFault::Crash);
}

pub fn measure_recovery_after_usage_limit_reset() {
    measure_recovery(FleetFault::ExpiredUsageLimit);
}

pub fn measure_attempt_rate_when_recovery_fails() {
    for fault in [FleetFault::Wedge, FleetFault::Crash, FleetFault::ExpiredUsageLimit] {
        let context = TestContext::with_built_in_timeouts();
        let storm = FailingFleet::start(&context, get_fleet_size(), fault);
        let _watch = ChildProcess::spawn(&mut storm.build_limited_command(MAX_OPEN_FILES, "watch"), "");
        storm.inject_fault(false);
        std::thread::sleep(Duration::from_secs(60));
        println!("| {fault:?}, not recovered | {} tried in 60 s |", storm.count_prompts().iter().sum::<usize>());
    }
}

pub fn measure_hook_throughput_of_64_agents() {
    const CALLS_PER_AGENT: usize = 300;
    let context = TestContext::with_built_in_timeouts();
    let started_at = Instant::now();
    let counted: u64 = run_hook_load(&context, 64, CALLS_PER_AGENT).iter().sum();
    println!(
        "| {counted} of {} tool calls counted | {:.1} s |",
        64 * CALLS_PER_AGENT,
        started_at.elapsed().as_secs_f64()
    );
}
