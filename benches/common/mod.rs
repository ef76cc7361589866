//! The runner and the statistics that the benchmarks share.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};

/// A function and its name.
pub type NamedFunction = (&'static str, fn());

/// Builds a slice of `NamedFunction` from the paths of functions.
#[macro_export]
macro_rules! name_functions {
    ($($function:path),* $(,)?) => {
        &[$((stringify!($function), $function as fn())),*]
    };
}

/// Runs the functions that the command line selects, one at a time: `benchmarks` under `cargo bench`, and `tests` under
/// `cargo test`. The others are reported as ignored.
pub fn run_benchmarks(benchmarks: &[NamedFunction], tests: &[NamedFunction]) -> ExitCode {
    let mut arguments = Arguments::from_args();
    // The benchmarks print their own tables, so the harness runs them as tests.
    let is_benchmark_run = std::mem::take(&mut arguments.bench);
    arguments.test_threads = Some(1);
    let benchmarks = benchmarks.iter().map(|&function| build_trial(function).with_ignored_flag(!is_benchmark_run));
    let tests = tests.iter().map(|&function| build_trial(function).with_ignored_flag(is_benchmark_run));
    libtest_mimic::run(&arguments, benchmarks.chain(tests).collect()).exit_code()
}

fn build_trial((name, function): NamedFunction) -> Trial {
    Trial::test(name, move || {
        // `rerun_test_under` takes the test's name from its thread.
        let thread = thread::Builder::new().name(name.into()).spawn(function)?;
        thread.join().map_err(|_| format!("{name} panicked").into())
    })
}

pub fn compute_median_millis(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

/// Calls `run_round`, which returns the baseline and the measured duration, `round_count` times. Prints both medians
/// and their ratio.
pub fn compare_with_baseline(label: &str, round_count: usize, mut run_round: impl FnMut() -> (Duration, Duration)) {
    let (baseline, measured): (Vec<_>, Vec<_>) = (0..round_count).map(|_| run_round()).unzip();
    let baseline = compute_median_millis(baseline);
    let measured = compute_median_millis(measured);
    println!("| {label} | {baseline:.2} ms | {measured:.2} ms | {:.2} |", measured / baseline);
}
