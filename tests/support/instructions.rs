//! Extracts the user's instructions from a handoff.

use super::{FakeClient, TestContext};

pub const FIRST_PROMPT: &str = "Port the parser to the new token stream";

/// Starts a new conversation in the session `name`, and returns the first prompt of that conversation.
pub fn hand_over(context: &TestContext, name: &str, agent: &FakeClient) -> String {
    let launch_count = agent.list_launches().len();
    context.run_genesis(&["do", "respawn-fresh", name]).assert_success();
    agent.wait_for_first_prompt(launch_count)
}

/// Returns the quoted lines of the sections whose title contains one of `titles`.
pub fn list_quoted_lines<'a>(handoff: &'a str, titles: &[&str]) -> Vec<&'a str> {
    let has_title = |section: &&str| titles.iter().any(|title| section.lines().next().unwrap().contains(title));
    let sections = handoff.split("\n## ").filter(has_title);
    sections.flat_map(str::lines).filter_map(|line| line.strip_prefix("> ")).collect()
}

pub fn list_instruction_lines(handoff: &str) -> Vec<&str> {
    list_quoted_lines(handoff, &["The user's first request", "All that the user has said since"])
}

/// Returns the instruction lines of `handoff` without the bracketed lines, which give the context of the user's text.
pub fn list_typed_lines(handoff: &str) -> Vec<&str> {
    list_instruction_lines(handoff).into_iter().filter(|line| !line.starts_with('[')).collect()
}
