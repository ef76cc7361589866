//! Parses an agent's command line, and determines whether it starts an interactive session.

use crate::rules::agent::{ClientDaemonConfig, CommandLineSyntax};
use crate::rules::{AgentConfig, Rules};

/// Whether a process named `comm` may be an agent, so that its command line must be read.
pub fn may_be_agent(rules: &Rules, comm: &str) -> bool {
    rules.agents.values().any(|agent| matches_process_name(agent, comm))
}

/// Returns the id of the agent of which the process is an interactive session.
pub fn identify_session<'r>(rules: &'r Rules, comm: &str, argv: &[String]) -> Option<&'r str> {
    identify_process(rules, comm, argv).and_then(|(id, is_session)| is_session.then_some(id))
}

/// Returns the id of the agent whose program the process runs, and whether it runs as an interactive session.
pub fn identify_process<'r>(rules: &'r Rules, comm: &str, argv: &[String]) -> Option<(&'r str, bool)> {
    rules.agents.iter().find_map(|(id, agent)| {
        let named_length = count_program_args(agent, argv).filter(|_| matches_process_name(agent, comm));
        let program_length =
            named_length.or_else(|| contains_string(&agent.process, comm).then_some(argv.len().min(1)))?;
        Some((id.as_str(), ParsedArguments::parse(&agent.command, &argv[program_length..]).is_session(&agent.command)))
    })
}

/// Like `identify_process`, for a command that has not been started.
pub fn identify_command<'r>(rules: &'r Rules, argv: &[String]) -> Option<(&'r str, bool)> {
    identify_process(rules, get_file_name(argv.first()?), argv)
}

/// Returns the working directory that a flag in `argv` selects. It may be relative.
pub fn find_working_directory(agent: &AgentConfig, argv: &[String]) -> Option<String> {
    let arguments = ParsedArguments::from_argv(agent, argv);
    agent.command.folder_flags.iter().find_map(|flag| arguments.get_value(flag)).map(String::from)
}

/// Returns the initial prompt that a flag in `argv` gives.
pub fn find_prompt_flag_value(agent: &AgentConfig, argv: &[String]) -> Option<String> {
    let arguments = ParsedArguments::from_argv(agent, argv);
    agent.command.before_prompt.iter().find_map(|flag| arguments.get_value(flag)).map(String::from)
}

/// Returns the prompt on the command line, from a flag or an operand. `None` if the command line is ambiguous.
pub fn find_launch_prompt(agent: &AgentConfig, argv: &[String]) -> Option<String> {
    let arguments = ParsedArguments::from_argv(agent, argv);
    // A subcommand takes a conversation id before the prompt.
    let operand = arguments.operands.get(if arguments.subcommand.is_some() { 2 } else { 0 });
    find_prompt_flag_value(agent, argv)
        .or_else(|| operand.filter(|_| arguments.ambiguity.is_none()).map(ToString::to_string))
}

/// Whether the command line may reopen an earlier conversation.
pub fn is_resuming(agent: &AgentConfig, argv: &[String]) -> bool {
    let arguments = ParsedArguments::from_argv(agent, argv);
    arguments.subcommand.is_some() || arguments.flags.iter().any(|flag| contains_string(&agent.command.drop, flag.name))
}

/// Whether `argv` starts with the agent's own program.
pub fn is_program(agent: &AgentConfig, argv: &[String]) -> bool {
    count_program_args(agent, argv).is_some()
}

/// Whether the process is a client's daemon, which other sessions share. `get_argv` is called only if `comm` matches a
/// client.
pub fn is_daemon(rules: &Rules, comm: &str, get_argv: impl Fn() -> Vec<String>) -> bool {
    rules.agents.values().filter(|agent| matches_process_name(agent, comm)).any(|agent| {
        let runs_daemon = |daemon: &ClientDaemonConfig| {
            let argv = get_argv();
            (contains_string(&agent.process, comm) || count_program_args(agent, &argv).is_some())
                && ParsedArguments::from_argv(agent, &argv).operands.first() == Some(&&*daemon.subcommand)
        };
        agent.command.daemon.as_ref().is_some_and(runs_daemon)
    })
}

fn matches_process_name(agent: &AgentConfig, comm: &str) -> bool {
    // Installers name the binary after its version, and macOS reports that name instead of the symlink's.
    let is_version = comm.contains('.') && strip_version(comm).is_empty();
    contains_string(&agent.process, comm) || contains_string(&agent.interpreters, strip_version(comm)) || is_version
}

/// Returns the number of leading arguments that name the agent: its binary, or an interpreter up to its script.
pub(super) fn count_program_args(agent: &AgentConfig, argv: &[String]) -> Option<usize> {
    let first = get_file_name(argv.first()?);
    let directory = argv[0].strip_suffix(first).unwrap_or_default().trim_end_matches('/');
    if contains_string(&agent.process, first) || agent.installed_in.iter().any(|suffix| directory.ends_with(suffix)) {
        return Some(1);
    }
    // If `interpreters` is empty, the process is named after its script, so any interpreter is accepted.
    if !agent.interpreters.is_empty() && !contains_string(&agent.interpreters, strip_version(first)) {
        return None;
    }
    let script_index = 1 + argv[1..].iter().position(|argument| !is_flag(argument))?;
    // The argument after `sh -c` is a command, and the agent is a child of that shell.
    let is_inline_command = argv[1..script_index].iter().any(|flag| !flag.starts_with("--") && flag.contains('c'));
    let path = &argv[script_index];
    let names_agent = contains_string(&agent.process, get_file_name(path))
        || agent.scripts.iter().any(|suffix| path.ends_with(suffix));
    (names_agent && !is_inline_command).then_some(script_index + 1)
}

/// Returns the index after the agent's name, if that name starts at `index` in a wrapper's `argv`.
pub(super) fn find_program_end(agent: &AgentConfig, argv: &[String], index: usize) -> Option<usize> {
    let is_package = |package: &String| {
        argv[index].strip_prefix(package).is_some_and(|version| version.is_empty() || version.starts_with('@'))
    };
    Some(index + count_program_args(agent, &argv[index..]).or(agent.packages.iter().any(is_package).then_some(1))?)
}

fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn strip_version(name: &str) -> &str {
    name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.')
}

pub(super) fn is_flag(argument: &str) -> bool {
    argument.len() > 1 && argument.starts_with('-')
}

pub(super) fn contains_string(list: &[String], value: &str) -> bool {
    list.iter().any(|item| item == value)
}

/// Returns `argv` without the flag `name`, and the value of that flag.
pub fn take_flag(agent: &AgentConfig, argv: &[String], name: &str) -> (Vec<String>, Option<String>) {
    let arguments = ParsedArguments::from_argv(agent, argv);
    let removed: Vec<&str> =
        arguments.flags.iter().filter(|flag| flag.name == name).flat_map(|flag| flag.args.clone()).collect();
    // Arguments are compared by address, because a prompt may equal the flag's value.
    let kept = argv
        .iter()
        .filter(|argument| !removed.iter().any(|removed_argument| std::ptr::eq(*removed_argument, argument.as_str())));
    (kept.cloned().collect(), arguments.get_value(name).map(Into::into))
}

/// Returns `argv` with `flags` directly after the program or its subcommand, where they cannot be parsed as a prompt.
pub fn insert_flags(agent: &AgentConfig, argv: &[String], flags: Vec<String>) -> Vec<String> {
    let subcommand = ParsedArguments::from_argv(agent, argv).subcommand;
    let subcommand_index =
        subcommand.and_then(|name| argv.iter().position(|argument| std::ptr::eq(name, argument.as_str())));
    let start = subcommand_index.map(|index| index + 1).or_else(|| count_program_args(agent, argv)).unwrap_or(1);
    let (program, rest) = argv.split_at(start.min(argv.len()));
    [program, &flags, rest].concat()
}

pub(super) struct CommandFlag<'a> {
    pub name: &'a str,
    /// The flag and its values, as they appear on the command line.
    pub args: Vec<&'a str>,
}

#[derive(Default)]
pub(super) struct ParsedArguments<'a> {
    pub flags: Vec<CommandFlag<'a>>,
    /// A subcommand that opens a session, and takes a conversation id before the prompt.
    subcommand: Option<&'a str>,
    pub operands: Vec<&'a str>,
    /// The reason why the command line is ambiguous, if it is.
    pub ambiguity: Option<String>,
    /// The flags that `[agent.NAME.command]` does not list, each with the argument that follows it.
    pub unknown_flags: Vec<(&'a str, &'a str)>,
}

impl<'a> ParsedArguments<'a> {
    pub fn from_argv(agent: &AgentConfig, argv: &'a [String]) -> Self {
        ParsedArguments::parse(
            &agent.command,
            argv.get(count_program_args(agent, argv).unwrap_or(1)..).unwrap_or_default(),
        )
    }

    pub fn parse(table: &CommandLineSyntax, args: &'a [String]) -> Self {
        let mut parsed = ParsedArguments::default();
        let mut args = args.iter().map(String::as_str).peekable();
        while let Some(argument) = args.next() {
            if argument == "--" {
                parsed.operands.extend(args.by_ref());
            } else if !is_flag(argument) {
                parsed.operands.push(argument);
            } else if let Some((name, _)) = argument.split_once('=').filter(|_| argument.starts_with("--")) {
                parsed.flags.push(CommandFlag { name, args: vec![argument] });
            } else {
                let mut flag = CommandFlag { name: argument, args: vec![argument] };
                if contains_string(&table.one_value, argument) || contains_string(&table.before_prompt, argument) {
                    flag.args.extend(args.next());
                } else if contains_string(&table.optional_value, argument) {
                    flag.args.extend(args.next_if(|next| !is_flag(next)));
                } else if contains_string(&table.many_values, argument) {
                    flag.args.extend(args.next());
                    flag.args.extend(std::iter::from_fn(|| args.next_if(|next| !is_flag(next))));
                } else if contains_string(&table.switches, argument) {
                    // A switch takes no value.
                } else if !argument.starts_with("--") && argument.len() > 2 {
                    // The remaining letters may be a value, which must not reach the audit log.
                    flag.name = argument.get(..2).unwrap_or("-");
                    parsed.ambiguity = Some(format!("`{}` is joined to other letters", flag.name));
                } else if let Some(next) = args.next_if(|next| !is_flag(next)) {
                    parsed.unknown_flags.push((argument, next));
                    parsed.ambiguity =
                        Some(format!("the argument after the unknown flag `{argument}` may be its value or a prompt"));
                }
                parsed.flags.push(flag);
            }
        }
        // A process that sets its title leaves empty arguments.
        parsed.operands.retain(|operand| !operand.is_empty());
        parsed.subcommand =
            parsed.operands.first().copied().filter(|operand| contains_string(&table.session_subcommands, operand));
        if parsed.operands.len() > if parsed.subcommand.is_some() { 3 } else { 1 } {
            parsed.ambiguity.get_or_insert_with(|| "more than one argument could be the prompt".into());
        }
        parsed
    }

    pub fn is_session(&self, table: &CommandLineSyntax) -> bool {
        !self.flags.iter().any(|flag| contains_string(&table.no_session, flag.name))
            && !self.operands.first().is_some_and(|operand| contains_string(&table.subcommands, operand))
    }

    pub fn find_flag(&self, name: &str) -> Option<&CommandFlag<'a>> {
        self.flags.iter().rfind(|flag| flag.name == name)
    }

    pub fn get_value(&self, name: &str) -> Option<&'a str> {
        let args = &self.find_flag(name)?.args;
        args.get(1).copied().or_else(|| Some(args[0].split_once('=')?.1))
    }
}
