//! The options of `run` and `up` that let the work go on without the user.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;

use crate::act::{Autonomy, UntilCommand};
use crate::rules::Rules;

#[derive(clap::Args)]
pub struct AutonomyArgs {
    /// Let the work go on without you: nudge the agent when it stops early
    #[arg(long = "autonomous")]
    is_autonomous: bool,
    /// Keep the agent going until this shell command succeeds. It implies --autonomous
    #[arg(long = "until", id = "until", value_name = "COMMAND", value_parser = NonEmptyStringValueParser::new())]
    pub until: Option<String>,
    /// Run that command outside the agent's sandbox, although it may execute code that the agent wrote
    #[arg(long = "until-unsandboxed", requires = "until")]
    is_unsandboxed: bool,
}

impl AutonomyArgs {
    /// Returns the option that makes the session autonomous, if one was given.
    pub fn get_option_name(&self) -> Option<&'static str> {
        self.until.as_ref().map(|_| "--until").or(self.is_autonomous.then_some("--autonomous"))
    }

    /// Fails if the `--until` command would escape the sandbox of the agent that `agent_argv` starts.
    pub fn build_autonomy(&self, rules: &Rules, agent_argv: &[String]) -> Result<Autonomy> {
        let until = self.until.as_ref().map(|line| UntilCommand::new(rules, line, self.is_unsandboxed, agent_argv));
        Ok(Autonomy { is_autonomous: self.get_option_name().is_some(), until: until.transpose()? })
    }
}
