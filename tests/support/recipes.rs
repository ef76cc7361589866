//! Reads recipes from the cookbook.

use std::path::PathBuf;

use super::{CommandOutput, TestContext, extract_code_blocks};

/// Returns the first code block in `language` below the cookbook's `heading`.
fn read_recipe(heading: &str, language: &str) -> &'static str {
    let (_, section) = include_str!("../../docs/cookbook.md").split_once(&format!("\n## {heading}\n")).unwrap();
    let recipe = extract_code_blocks(section, language)[0];
    assert!(recipe.lines().count() < 15, "the recipe `{heading}` has 15 lines or more");
    recipe
}

pub fn read_quiet_hours_recipe() -> &'static str {
    read_recipe("Set quiet hours and a budget for each project", "toml")
}

pub fn read_stuck_agents_recipe() -> &'static str {
    read_recipe("Get one page when two agents are stuck", "toml")
}

pub fn read_outside_src_recipe() -> &'static str {
    read_recipe("Stop an agent that edits outside `src/`", "toml")
}

pub fn read_checkpoint_recipe() -> &'static str {
    read_recipe("A git checkpoint before each respawn", "toml")
}

/// Runs the task list recipe in `project`, with `tasks` on its stdin and `variables` (`NAME=VALUE`) in its environment.
/// Also returns the directory of its results.
pub fn run_task_list(context: &TestContext, variables: &[String], tasks: &str) -> (CommandOutput, PathBuf) {
    std::os::unix::fs::symlink(super::hooks::GENESIS, context.get_path("bin/genesis")).unwrap();
    let script = context.write_file("night.sh", read_recipe("Work off a list of tasks overnight", "bash"));
    let mut bash = context.build_program_command("bash");
    bash.arg(script).current_dir(context.get_path("project"));
    bash.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
    let output = super::ChildProcess::spawn(&mut bash, tasks).wait_with_output();
    let mut entries = std::fs::read_dir(context.get_path("")).unwrap().map(Result::unwrap);
    let directory = entries.find(|entry| entry.file_name().to_string_lossy().starts_with("project-night-"));
    (output, directory.expect("the script has created its directory").path())
}
