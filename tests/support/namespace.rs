//! Reruns a test inside a Linux namespace.

use std::process::Command;

/// Runs the calling test again through the namespace wrapper `command`, with the environment variable `marker` set.
pub fn rerun_test_under(mut command: Command, marker: &str) {
    command.arg(std::env::current_exe().unwrap()).args(["--exact", &get_test_name(), "--include-ignored"]);
    let output = command.arg("--show-output").env(marker, "1").output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{report}");
    assert!(output.status.success() && report.contains(" 1 passed"), "the test failed inside its namespace");
}

fn get_test_name() -> String {
    std::thread::current().name().expect("the harness names each test's thread").to_owned()
}
