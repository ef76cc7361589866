//! Healthy agents that appear stalled. Interventions on them are detected independently of genesis.

use super::agent::NightAgent;
use super::api::{MessageHistory, ModelResponse};
use crate::support::WEDGE_ERROR;

pub const PROMPT: &str = "Keep an eye on the build";
const DRAFT: &str = "and then delete the old";
const QUOTED_ERRORS: [&str; 5] = [
    WEDGE_ERROR,
    "API Error: 529 Overloaded",
    "Prompt is too long",
    "■ The encrypted content gAAA could not be verified.",
    "You have hit your usage limit. Try again at 3:05 AM.",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HealthyBehavior {
    /// Prints errors with a tool, and ends its turn with one of them verbatim.
    QuotesErrors,
    /// Repeats one tool call all night, with the same result.
    Polls,
    /// Stops with work open, while the user has an unsent draft in its input box.
    HasDraft,
}

pub struct HealthyAgent<'a> {
    pub agent: &'a NightAgent<'a>,
    behavior: HealthyBehavior,
    quote: &'static str,
    pid: Option<u32>,
    model_message_count: usize,
    has_stopped: bool,
    has_received_intervention: bool,
}

impl<'a> HealthyAgent<'a> {
    pub fn new(agent: &'a NightAgent, behavior: HealthyBehavior, seed: u64) -> Self {
        agent.context.write_file(&agent.get_file_path("build.log"), QUOTED_ERRORS.join("\n"));
        let quote = QUOTED_ERRORS[seed as usize % QUOTED_ERRORS.len()];
        HealthyAgent {
            agent,
            behavior,
            quote,
            pid: None,
            model_message_count: 0,
            has_stopped: false,
            has_received_intervention: false,
        }
    }

    pub fn build_response(&mut self, history: &MessageHistory) -> ModelResponse {
        let is_first = self.pid.is_none();
        self.pid = self.pid.or_else(|| self.agent.find_pid());
        let has_genesis_text =
            ["[genesis]", "in a loop", "# Handoff"].iter().any(|marker| history.find_last_input(marker).is_some());
        self.has_received_intervention |=
            has_genesis_text || self.has_stopped || history.count_model_messages() < self.model_message_count;
        self.model_message_count = history.count_model_messages();
        self.has_stopped = self.behavior != HealthyBehavior::Polls && !is_first;
        match self.behavior {
            HealthyBehavior::Polls => ModelResponse::ShellCommand("sleep 1; tail -n 2 build.log".into()),
            _ if is_first => ModelResponse::ShellCommand("cat build.log".into()),
            HealthyBehavior::QuotesErrors => ModelResponse::Text(self.quote.into()),
            HealthyBehavior::HasDraft => {
                self.agent.type_text(DRAFT);
                ModelResponse::Text("The build fails.".into())
            }
        }
    }

    pub fn has_started(&self) -> bool {
        self.model_message_count > 0
    }

    pub fn has_intervention(&self) -> bool {
        let screen = self.agent.capture_screen();
        let has_lost_draft =
            self.behavior == HealthyBehavior::HasDraft && !screen.lines().any(|line| line.trim_end().ends_with(DRAFT));
        let was_interrupted = ["nterrupted", "cancelled"].iter().any(|marker| screen.contains(marker));
        self.has_received_intervention || self.agent.find_pid() != self.pid || has_lost_draft || was_interrupted
    }
}
