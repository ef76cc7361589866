//! Tests of proxy variables, and of files that a channel cannot read.

use crate::support::{CommandOutput, TestContext};

#[test]
fn doctor_names_a_malformed_proxy_variable_without_its_value() {
    let context = TestContext::new();
    context.write_rules("notify", "[notify.remote]\nkind = 'json'\nurl = 'http://alerts.invalid'\n");
    let mut doctor = context.build_command(&["doctor", "--json"]);

    let output =
        CommandOutput::from_command(doctor.env("ALL_PROXY", "gopher://user:made-up-secret@127.0.0.1:1")).stdout;

    assert!(output.contains("remote cannot send: ALL_PROXY") && !output.contains("made-up-secret"), "{output}");
}
