//! Parses and builds the command lines of a headless run, such as `claude -p`.

use super::command::{CommandFlag, ParsedArguments, contains_string, find_program_end, is_flag};
use super::relaunch::is_dropped;
use crate::rules::agent::HeadlessConfig;
use crate::rules::{AgentConfig, Rules};

/// A command that runs one turn, in a conversation that can be resumed.
#[derive(Clone)]
pub struct HeadlessCommand<'r> {
    pub id: &'r str,
    pub agent: &'r AgentConfig,
    pub table: &'r HeadlessConfig,
    /// The arguments up to and including the agent's name, with any wrapper.
    program: Vec<String>,
    args: Vec<String>,
}

impl<'r> HeadlessCommand<'r> {
    pub fn find(rules: &'r Rules, argv: &[String]) -> Option<Self> {
        HeadlessCommand::parse(rules, argv).filter(HeadlessCommand::is_resumable)
    }

    /// Like `find`, and also accepts a command whose conversation cannot be resumed.
    pub fn parse(rules: &'r Rules, argv: &[String]) -> Option<Self> {
        let (id, agent, end) = find_agent(rules, argv)?;
        let table = agent.headless.as_ref()?;
        let (program, args) = argv.split_at(end);
        let command = HeadlessCommand { id, agent, table, program: program.into(), args: args.into() };

        let mut rest = command.parse_arguments();
        let selects_headless = |argument: &str| contains_string(&table.asked_by, argument);
        let argument_count = rest.flags.len() + rest.operands.len();
        rest.flags.retain(|flag| !selects_headless(flag.name));
        rest.operands.drain(..usize::from(command.find_subcommand().is_some()));
        let is_headless = rest.flags.len() + rest.operands.len() < argument_count && rest.is_session(&agent.command);
        is_headless.then_some(command)
    }

    fn is_resumable(&self) -> bool {
        !self.has_any_flag(&self.table.passed_on) && !self.has_any_flag(&self.agent.command.no_restart)
    }

    /// Returns the total size of the operands, of which the prompt is one.
    pub fn count_operand_bytes(&self) -> usize {
        self.parse_arguments().operands.iter().map(|operand| operand.len()).sum()
    }

    fn parse_arguments(&self) -> ParsedArguments<'_> {
        ParsedArguments::parse(&self.agent.command, &self.args)
    }

    fn find_subcommand(&self) -> Option<&str> {
        self.parse_arguments()
            .operands
            .first()
            .copied()
            .filter(|operand| contains_string(&self.table.asked_by, operand))
    }

    fn has_any_flag(&self, flags: &[String]) -> bool {
        let arguments = self.parse_arguments();
        flags.iter().any(|flag| match flag.split_once(' ') {
            Some((name, value)) => arguments.get_value(name) == Some(value),
            None => arguments.find_flag(flag).is_some(),
        })
    }

    pub fn is_stream(&self) -> bool {
        self.has_any_flag(&self.table.streams)
    }

    pub fn get_flag_value(&self, flag: &str) -> Option<&str> {
        self.parse_arguments().get_value(flag)
    }

    pub fn to_argv(&self) -> Vec<String> {
        [&self.program[..], &self.args].concat()
    }

    /// Sets `flag` to `value`. The two are joined by `=`, so that no following argument can be parsed as the value.
    pub fn set_flag(&mut self, flag: &str, value: &str) {
        let arguments = self.parse_arguments();
        let old_args: Vec<&str> = arguments
            .flags
            .iter()
            .filter(|existing| existing.name == flag)
            .flat_map(|existing| existing.args.clone())
            .collect();
        self.args = [format!("{flag}={value}")]
            .into_iter()
            .chain(self.filter_args(|argument| !contains_by_address(&old_args, argument)))
            .collect();
    }

    fn filter_args(&self, is_kept: impl Fn(&str) -> bool) -> Vec<String> {
        self.args.iter().filter(|argument| is_kept(argument)).cloned().collect()
    }

    /// Returns the command for a later turn, which reads its prompt from stdin. If `conversation` is `None`, it starts
    /// a new conversation.
    pub fn build_next_turn(&self, conversation: Option<&str>) -> Self {
        let table = &self.agent.command;
        let arguments = self.parse_arguments();
        let get_replacement = |flag: &CommandFlag| conversation.and(self.table.replaced_on_resume.get(flag.name));
        let is_kept = |flag: &&CommandFlag| !is_dropped(table, flag) && get_replacement(flag).is_none();
        let flags = arguments.flags.iter().filter(is_kept).flat_map(|flag| flag.args.clone());
        // The argument after an unknown flag is kept. At worst it repeats the initial prompt, whereas a flag without
        // its value would consume the next argument.
        let after_unknown = arguments.unknown_flags.iter().map(|(_, argument)| *argument);
        let kept: Vec<&str> = flags.chain(after_unknown).chain(self.find_subcommand()).collect();
        let mut args = self.filter_args(|argument| contains_by_address(&kept, argument));
        args.extend(arguments.flags.iter().filter_map(get_replacement).flatten().cloned());
        match table.resume.as_ref().zip(conversation) {
            Some((flag, id)) if is_flag(flag) => args.insert(0, format!("{flag}={id}")),
            Some((subcommand, id)) => args.extend([subcommand.clone(), id.into()]),
            None => {}
        }
        args.extend(self.table.from_stdin.clone());
        HeadlessCommand { args, ..self.clone() }
    }
}

/// Finds the first agent that `argv` names, also behind a wrapper. Returns its id, its table and the index after its
/// name.
pub(super) fn find_agent<'r>(rules: &'r Rules, argv: &[String]) -> Option<(&'r str, &'r AgentConfig, usize)> {
    (0..argv.len()).find_map(|index| {
        rules.agents.iter().find_map(|(id, agent)| Some((id.as_str(), agent, find_program_end(agent, argv, index)?)))
    })
}

/// Whether `argument` is an element of `args`. They are compared by address, because a prompt may equal a flag's value.
fn contains_by_address(args: &[&str], argument: &str) -> bool {
    args.iter().any(|element| std::ptr::eq(*element, argument))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_next_turn(line: &str, conversation: Option<&str>) -> Option<String> {
        let rules = Rules::load_built_in();
        Some(
            HeadlessCommand::find(&rules, &shlex::split(line).unwrap())?
                .build_next_turn(conversation)
                .to_argv()
                .join(" "),
        )
    }

    #[test]
    fn a_later_turn_keeps_the_flags_and_drops_the_prompt_and_the_old_conversation() {
        for (first, later) in [
            ("claude -p opus --model opus", "claude --resume=ID -p --model opus"),
            ("claude -c --add-dir a b --print -- -go", "claude --resume=ID --add-dir a b --print"),
            (
                "timeout 1h npx @anthropic-ai/claude-code@2 -p --new x",
                "timeout 1h npx @anthropic-ai/claude-code@2 --resume=ID -p --new x",
            ),
            (
                "codex -a never exec -i a.png -s read-only --json go",
                "codex -a never exec -s read-only --json resume ID -",
            ),
            (
                "codex exec --service-tier flex --no-read-memories --subagents go",
                "codex exec -c memories.use_memories=false resume ID -",
            ),
            ("codex e resume --last -p work exec", "codex e -p work resume ID -"),
        ] {
            assert_eq!(format_next_turn(first, Some("ID")).as_deref(), Some(later));
        }
        assert_eq!(format_next_turn("codex exec resume OLD go", None).unwrap(), "codex exec -");
        assert_eq!(format_next_turn("codex exec --subagents go", None).unwrap(), "codex exec --subagents -");
    }

    #[test]
    fn command_that_cannot_be_resumed_is_not_a_headless_run() {
        let lines = "claude go|claude -p --help|claude -p --no-session-persistence|claude -p --input-format=stream-json|\
            claude mcp list|codex -p work|codex exec review|codex exec --ephemeral|codex exec --worktree|gemini -p go";
        for line in lines.split('|') {
            assert_eq!(format_next_turn(line, None), None, "{line}");
        }
    }
}
