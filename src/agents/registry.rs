//! The clients whose files genesis can read. To add one, add a directory beside this file and a match arm here.

use super::client::Client;
use super::{claude, codex, gemini, pi};
use crate::rules::agent::ClientFileFormat;
use crate::rules::{AgentConfig, Rules};

/// Returns the `Client` of `agent`, or `None` for an agent that is read only from its screen.
pub fn find_client(agent: &AgentConfig) -> Option<Box<dyn Client + '_>> {
    Some(build_client(agent, agent.records.as_ref()?.format))
}

/// Returns the `Client` that reads a transcript of the agent `agent_id`. If the agent has no table with `records`, as
/// when only a hook has reported the transcript, the default format applies. Returns `None` if there is no table at
/// all.
pub fn find_client_or_default<'r>(rules: &'r Rules, agent_id: &str) -> Option<Box<dyn Client + 'r>> {
    rules.agents.get(agent_id).and_then(find_client).or_else(|| {
        let format = ClientFileFormat::default();
        let has_format = |agent: &&AgentConfig| agent.records.as_ref().is_some_and(|config| config.format == format);
        let agent = rules.agents.values().find(has_format).or(rules.agents.values().next())?;
        Some(build_client(agent, format))
    })
}

fn build_client(agent: &AgentConfig, format: ClientFileFormat) -> Box<dyn Client + '_> {
    match format {
        ClientFileFormat::Claude => Box::new(claude::ClaudeClient { agent }),
        ClientFileFormat::Codex => Box::new(codex::CodexClient),
        ClientFileFormat::Gemini => Box::new(gemini::GeminiClient),
        ClientFileFormat::Pi => Box::new(pi::PiClient),
    }
}
