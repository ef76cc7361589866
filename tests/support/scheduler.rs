//! A machine whose paths test the quoting of scheduler entries.

use super::{FakeMachine, TestContext};

pub const METACHARACTERS: &str = r#"it's 100% "odd" \%\\ $HOME & <é>"#;

pub fn create_machine_with_metacharacter_paths(context: &TestContext) -> FakeMachine<'_> {
    let mut machine = FakeMachine::new(context);
    machine.install_genesis_in(&format!("opt {METACHARACTERS}"));
    machine.home = context.create_directory(&format!("home {METACHARACTERS}"));
    machine
}
