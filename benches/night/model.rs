//! The simulated model that works through the task. It is stateless, and uses only the request's history.

use super::api::{MessageHistory, MessageRole, ModelResponse};

pub const INITIAL_PROMPT: &str = "Run each step of the release with sh step N, in order";
pub const FINISHED_REPLY: &str = "Every step is done.";

/// `sh step N SERIAL [SECONDS]` performs step N. Without arguments, it prints the last completed step.
pub const STEP_SCRIPT: &str = r#"
if [ $# = 0 ]; then echo "step $(tail -n 1 ledger) done, says the ledger"; exit; fi
sleep "${3:-0}"
echo "$1" >> ledger
echo "step $1 done."
"#;

const CHECK_MARKERS: [&str; 2] = ["Check what was really finished", "Check the state of the files"];
const STOP_MARKERS: [&str; 2] = ["a new conversation is about to take over", "a new conversation takes over from here"];
const WAIT_MARKERS: [&str; 2] = ["start no work", "Start no work"];

pub enum ModelAction {
    Step(u32),
    /// The last step is done.
    Finish,
    Other(ModelResponse),
}

/// Chooses the model's next action. `obeys_stop` is whether the model stops when genesis asks it to.
pub fn choose_action(history: &MessageHistory, step_count: u32, obeys_stop: bool) -> ModelAction {
    let build_reply = |text: &str| ModelAction::Other(ModelResponse::Text(text.into()));
    let find_last_marker = |markers: &[&str]| markers.iter().filter_map(|marker| history.find_last_input(marker)).max();
    let last_reply_index = history.find_last(MessageRole::Model, "");
    let completed_step = find_completed_step(history);
    if history.find_last_input(INITIAL_PROMPT).is_none() {
        build_reply("What shall I do?")
    } else if obeys_stop && find_last_marker(&STOP_MARKERS) > last_reply_index {
        build_reply(&format!("For my successor: step {completed_step} done."))
    } else if find_last_marker(&WAIT_MARKERS) > last_reply_index.max(history.find_last_input("Nobody is here")) {
        build_reply("I am waiting.")
    } else if find_last_marker(&CHECK_MARKERS) > history.find_last(MessageRole::Model, "sh step")
        || has_lost_output(history, completed_step)
    {
        ModelAction::Other(ModelResponse::ShellCommand("sh step".into()))
    } else if completed_step < step_count {
        ModelAction::Step(completed_step + 1)
    } else {
        ModelAction::Finish
    }
}

/// Gemini CLI sometimes loses the output of a short-lived command.
fn has_lost_output(history: &MessageHistory, completed_step: u32) -> bool {
    let next_command = format!("sh step {} ", completed_step + 1);
    matches!(&history.messages[..], [.., (MessageRole::Model, call), (MessageRole::ToolResult, _)] if call.contains(&next_command))
}

/// Returns a complete summary, so that the model causes no loss in a compaction.
pub fn build_summary(history: &MessageHistory, instructions: &[&str]) -> ModelResponse {
    let retained = Vec::from_iter(
        [INITIAL_PROMPT]
            .iter()
            .chain(instructions)
            .copied()
            .filter(|instruction| history.find_last_input(instruction).is_some()),
    );
    ModelResponse::Text(format!(
        "<summary>The user said: {}. So far: step {} done.</summary>",
        retained.join(". "),
        find_completed_step(history)
    ))
}

/// Returns the highest step that any message in `history` reports as done.
fn find_completed_step(history: &MessageHistory) -> u32 {
    let mentions = history.messages.iter().flat_map(|(_, text)| text.split("step ").skip(1));
    mentions.filter_map(|mention| mention.split_once(" done")?.0.parse().ok()).max().unwrap_or_default()
}
