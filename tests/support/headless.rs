//! Builds `genesis run` commands for clients that are shell scripts.

use std::process::Command;

use super::TestContext;

/// Installs a shell script as `client`, and returns `genesis run ARGS` in the project directory.
pub fn build_fake_run(context: &TestContext, client: &str, script: &str, args: &[&str]) -> Command {
    let client_path = context.get_path(&format!("bin/{client}"));
    if client_path.is_symlink() {
        std::fs::remove_file(client_path).unwrap();
    }
    context.write_script(&format!("bin/{client}"), script);
    let mut command = context.build_command(&[&["run"], args].concat());
    command.current_dir(context.get_path("project"));
    command
}

/// Waits until `project/FILE_NAME` has `count` lines, and returns them as process ids.
pub fn wait_for_pids(context: &TestContext, file_name: &str, count: usize) -> Vec<u32> {
    let read_pids = || {
        let text = std::fs::read_to_string(context.get_path("project").join(file_name)).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect::<Vec<u32>>()
    };
    context.wait_until(&format!("{file_name} has {count} pids"), || read_pids().len() >= count);
    read_pids()
}

pub const OPT_OUT_FLAG: &str = "--until-unsandboxed";
