//! No copy of a secret from the user's settings outlives the session that needed it.

use std::path::PathBuf;

use crate::support::secrets::{PASSWORD, build_settings, find_secret_copies};
use crate::support::{CommandOutput, FakeMachine, TestContext};

#[test]
fn init_stores_no_copy_of_the_files_that_it_edits() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    let originals = [
        ("home/.claude/settings.json", build_settings(PASSWORD)),
        ("home/.bashrc", format!("export API_TOKEN={PASSWORD}")),
        ("crontab", format!("API_TOKEN={PASSWORD}\n")),
    ];
    for (path, text) in &originals {
        context.write_file(path, text);
    }
    CommandOutput::from_command(machine.build_command(&["init", "--yes", "--alias"]).env("SHELL", "/bin/bash"))
        .assert_success();
    assert_eq!(find_secret_copies(&context, "home/.local/state"), [""; 0].map(PathBuf::from));

    machine.run_genesis(&["init", "--undo", "--yes"]).assert_success();
    for (path, text) in &originals {
        assert_eq!(&context.read_file(path), text);
    }
}
