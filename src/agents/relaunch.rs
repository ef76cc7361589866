//! Builds the command line that restarts an agent.

use super::command::{CommandFlag, ParsedArguments, contains_string, count_program_args, find_program_end, is_flag};
use crate::rules::AgentConfig;
use crate::rules::agent::{CommandLineSyntax, ModelFlags, PermissionFlags};

/// The settings of the new launch. It has no prompt, because `ps` would show that. The model and the permission mode
/// are the latest that the session is known to have used.
#[derive(Clone, Copy, Debug, Default)]
pub struct RelaunchOptions<'a> {
    pub resume: Option<&'a str>,
    pub model: Option<&'a str>,
    /// The user selected `model` inside the session.
    pub is_model_changed: bool,
    pub permission_mode: Option<&'a str>,
    pub permissions: Option<&'a PermissionArgs>,
    /// The old agent's turn may still be running, and the new process would not attach to it.
    pub is_mid_turn: bool,
}

/// The sandbox and approval policy of a session.
#[derive(Debug)]
pub struct PermissionArgs {
    /// The arguments that replace the flags that `command.sandbox` lists.
    pub args: Vec<String>,
    /// The user has changed the permissions since the launch, so the original command line does not reproduce them.
    pub has_changed: bool,
}

/// Returns the command line that restarts the agent with `options`, or the reason why no safe one exists.
pub fn build_relaunch_argv(
    agent: &AgentConfig,
    argv: &[String],
    options: RelaunchOptions,
) -> Result<Vec<String>, String> {
    let table = &agent.command;
    let program_length = count_program_args(agent, argv).unwrap_or(1);
    let (program, rest) = argv.split_at_checked(program_length).ok_or("the agent's command line is empty")?;
    let mut arguments = ParsedArguments::parse(table, rest);
    arguments.validate_relaunch(table, options)?;
    arguments.flags.retain(|flag| !is_dropped(table, flag));
    if let (Some(flags), Some(model)) = (&table.model, options.model) {
        arguments.apply_model(flags, model, options.is_model_changed);
    }
    if let (Some(flags), Some(mode)) = (&table.permissions, options.permission_mode) {
        arguments.apply_permission_mode(flags, mode);
    }
    if let Some(permissions) = options.permissions {
        arguments.flags.retain(|flag| !is_sandbox_flag(table, flag));
        arguments.flags.extend(ParsedArguments::parse(table, &permissions.args).flags);
    }

    let mut new_argv = program.to_vec();
    let mut operand = None;
    if let Some(conversation) = options.resume {
        match table.resume.as_deref().ok_or("the agent's table has no `command.resume`")? {
            flag if is_flag(flag) => arguments.set_flag(flag, conversation),
            subcommand => {
                new_argv.push(subcommand.into());
                operand = Some(conversation);
            }
        }
    }
    new_argv.extend(arguments.flags.iter().flat_map(|flag| flag.args.iter().copied()).chain(operand).map(String::from));
    Ok(new_argv)
}

/// Returns `agent` with the unknown flags of `argv` added to its table, where the conversation shows their arity. The
/// argument after such a flag is the prompt if `is_request` accepts it. Otherwise it is the flag's value, unless it
/// contains whitespace.
pub fn infer_unknown_flags(agent: &AgentConfig, argv: &[String], is_request: impl Fn(&str) -> bool) -> AgentConfig {
    let mut extended = agent.clone();
    for (flag, argument) in ParsedArguments::from_argv(agent, argv).unknown_flags {
        if is_request(argument) {
            extended.command.switches.push(flag.into());
        } else if !argument.contains(char::is_whitespace) {
            extended.command.one_value.push(flag.into());
        }
    }
    extended
}

pub(super) fn is_dropped(table: &CommandLineSyntax, flag: &CommandFlag) -> bool {
    contains_string(&table.drop, flag.name) || contains_string(&table.before_prompt, flag.name)
}

/// Whether `flag` sets the sandbox or the approval policy.
fn is_sandbox_flag(table: &CommandLineSyntax, flag: &CommandFlag) -> bool {
    let Some(sandbox) = &table.sandbox else { return false };
    let sets_config_key = || {
        let assignment = flag.args.get(1).copied().or_else(|| Some(flag.args[0].split_once('=')?.1));
        assignment
            .and_then(|text| text.split_once('='))
            .is_some_and(|(key, _)| contains_string(&sandbox.config_keys, key.trim()))
    };
    contains_string(&sandbox.sandbox_flags, flag.name)
        || contains_string(&sandbox.approval_flags, flag.name)
        || (contains_string(&sandbox.config_flags, flag.name) && sets_config_key())
}

/// Whether `agent_argv` has a permission flag that is not in `user_argv`, and that no additional flag can override.
pub fn wrapper_sets_permissions(agent: &AgentConfig, user_argv: &[String], agent_argv: &[String]) -> bool {
    let table = &agent.command;
    let is_bypass_flag = |flag: &CommandFlag| {
        table.permissions.as_ref().is_some_and(|flags| contains_string(&flags.bypass_flags, flag.name))
    };
    let is_in_user_argv = |flag: &CommandFlag| user_argv.windows(flag.args.len()).any(|window| window == flag.args);
    let flags = ParsedArguments::from_argv(agent, agent_argv).flags;
    flags.iter().any(|flag| (is_bypass_flag(flag) || is_sandbox_flag(table, flag)) && !is_in_user_argv(flag))
}

/// A command that starts the agent through a wrapper.
#[derive(Debug, PartialEq)]
pub struct WrappedCommand {
    pub argv: Vec<String>,
    /// Whether `argv` has flags for the requested options. If not, the options must be typed after the start.
    pub has_flags: bool,
    /// The wrapper selects the conversation itself.
    pub selects_conversation: bool,
}

/// Like `build_relaunch_argv`, for the wrapper command `user_argv`, which started an agent with the command line
/// `agent_argv`.
///
/// Flags are added only after the agent's own name. A script's arguments have unknown meanings, so they are only
/// removed.
pub fn build_wrapped_relaunch(
    agent: &AgentConfig,
    user_argv: &[String],
    agent_argv: &[String],
    options: RelaunchOptions,
) -> Result<WrappedCommand, String> {
    let table = &agent.command;
    let mut arguments = ParsedArguments::from_argv(agent, agent_argv);
    let agent_args = agent_argv.get(count_program_args(agent, agent_argv).unwrap_or(1)..).unwrap_or_default();
    let program_end = (0..user_argv.len())
        .filter_map(|index| find_program_end(agent, user_argv, index))
        .find(|end| agent_args.ends_with(&user_argv[*end..]));
    let is_in_user_argv = |args: &[&str]| user_argv.windows(args.len()).any(|window| window == args);
    let prompts = arguments
        .flags
        .iter()
        .filter(|flag| contains_string(&table.before_prompt, flag.name))
        .map(|flag| &flag.args[..]);
    if !arguments.operands.chunks(1).chain(prompts).all(is_in_user_argv) {
        return Err("the agent's wrapper would repeat the initial prompt".into());
    }
    let selects_conversation =
        arguments.flags.iter().any(|flag| is_dropped(table, flag) && !is_in_user_argv(&flag.args));
    arguments.validate_relaunch(table, options)?;

    let program_end = program_end.filter(|_| !selects_conversation);
    let mut options = options;
    if program_end.is_none() || wrapper_sets_permissions(agent, user_argv, agent_argv) {
        if options.permissions.is_some_and(|permissions| permissions.has_changed) {
            return Err("the agent's wrapper would undo the permissions that were selected in the session".into());
        }
        // The mode is restored with keys instead.
        options.permission_mode = None;
        options.permissions = None;
    }
    if let Some(end) = program_end {
        let new_argv = build_relaunch_argv(
            agent,
            &[&agent.process[..agent.process.len().min(1)], &user_argv[end..]].concat(),
            options,
        )?;
        return Ok(WrappedCommand {
            argv: [&user_argv[..end], &new_argv[1..]].concat(),
            has_flags: true,
            selects_conversation,
        });
    }
    if options.is_model_changed && table.model.as_ref().is_some_and(|flags| arguments.find_flag(&flags.flag).is_some())
    {
        return Err("the agent's wrapper would replace the model that was selected in the session".into());
    }
    arguments.flags.retain(|flag| is_dropped(table, flag));
    let mut argv = user_argv.to_vec();
    for args in arguments.flags.iter().map(|flag| &flag.args[..]).chain(arguments.operands.chunks(1)) {
        if let Some(index) = argv.windows(args.len()).rposition(|window| window == args).filter(|index| *index > 0) {
            argv.drain(index..index + args.len());
        }
    }
    Ok(WrappedCommand { argv, has_flags: false, selects_conversation })
}

/// Returns the first of `names` that `argv` has as a flag.
pub fn find_first_flag<'n>(agent: &AgentConfig, argv: &[String], names: &'n [String]) -> Option<&'n String> {
    let arguments = ParsedArguments::from_argv(agent, argv);
    names.iter().find(|name| arguments.find_flag(name).is_some())
}

/// Returns `argv` with `resolve` applied to each path that is the value of a flag.
pub fn resolve_flag_paths(
    agent: &AgentConfig,
    argv: &[String],
    resolve: impl Fn(&str) -> Result<String, String>,
) -> Result<Vec<String>, String> {
    let arguments = ParsedArguments::from_argv(agent, argv);
    let list_path_flags =
        || arguments.flags.iter().filter(|flag| contains_string(&agent.command.path_flags, flag.name));
    // Some of these flags also accept inline JSON.
    let resolve_value =
        |value: &str| if value.trim_start().starts_with('{') { Ok(value.into()) } else { resolve(value) };
    let convert = |argument: &String| {
        let index = list_path_flags().find_map(|flag| {
            flag.args.iter().position(|flag_argument| std::ptr::eq(*flag_argument, argument.as_str()))
        });
        match (index, argument.split_once('=')) {
            (Some(0), Some((name, value))) => Ok(format!("{name}={}", resolve_value(value)?)),
            (Some(1..), _) => resolve_value(argument),
            _ => Ok(argument.clone()),
        }
    };
    argv.iter().map(convert).collect()
}

/// Returns the shell command with which the user can reopen `conversation`. It changes to `directory` first, because a
/// client searches only the conversations of its working directory.
pub fn format_resume_command(agent: &AgentConfig, conversation: &str, directory: Option<&str>) -> Option<String> {
    let options = RelaunchOptions { resume: Some(conversation), ..RelaunchOptions::default() };
    let argv = build_relaunch_argv(agent, agent.process.get(..1)?, options).ok()?;
    let command = shlex::try_join(argv.iter().map(String::as_str)).ok()?;
    match directory {
        Some(directory) => Some(format!("cd {} && {command}", shlex::try_quote(directory).ok()?)),
        None => Some(command),
    }
}

impl<'a> ParsedArguments<'a> {
    fn validate_relaunch(&self, table: &CommandLineSyntax, options: RelaunchOptions) -> Result<(), String> {
        if !self.is_session(table) {
            return Err("the command line does not start an interactive session".into());
        }
        if let Some(ambiguity) = &self.ambiguity {
            return Err(format!("the command line is ambiguous: {ambiguity}"));
        }
        let values = [options.resume, options.model, options.permission_mode];
        if let Some(invalid) = values.into_iter().flatten().find(|value| is_flag(value)) {
            return Err(format!("`{invalid}` would be read as a flag"));
        }
        if let Some(flag) = self.flags.iter().find(|flag| contains_string(&table.no_restart, flag.name)) {
            return Err(format!("an agent that was started with `{}` cannot be restarted", flag.name));
        }
        let off_flag = table.daemon.as_ref().and_then(|daemon| daemon.off_flag.as_ref());
        if let Some(off_flag) = off_flag.filter(|flag| options.is_mid_turn && self.find_flag(flag).is_none()) {
            return Err(format!(
                "a shared daemon may still be running the agent's turn, and a restart would not stop it; \
             interrupt the turn manually, and start the agent with `{off_flag}` next time"
            ));
        }

        Ok(())
    }

    fn set_flag(&mut self, name: &'a str, value: &'a str) {
        self.flags.retain(|flag| flag.name != name);
        self.flags.push(CommandFlag { name, args: vec![name, value] });
    }

    /// Sets the model flag to `current_model` if necessary. The user's own flag or settings are preferred, because a
    /// reply's model name lacks a suffix such as `[1m]`.
    fn apply_model(&mut self, table: &'a ModelFlags, current_model: &'a str, is_changed: bool) {
        let matches_current = |name: &str| {
            let name = name.split('[').next().unwrap_or(name).to_lowercase();
            let names_family = name
                .split(|character: char| !character.is_alphabetic())
                .any(|part| contains_string(&table.families, part));
            if names_family { current_model.contains(&name) || name.contains(current_model) } else { !is_changed }
        };
        let is_fallback =
            self.get_value(&table.fallback_flag).is_some_and(|names| names.split(',').any(matches_current));
        if !self.get_value(&table.flag).map_or(!is_changed, matches_current) && (is_changed || !is_fallback) {
            self.set_flag(&table.flag, current_model);
        }
    }

    /// Sets the permission mode flag to `current_mode`. The mode is always explicit, because the client's default may
    /// be wider than the user's choice.
    fn apply_permission_mode(&mut self, table: &'a PermissionFlags, current_mode: &'a str) {
        let canonicalize = |mode: &'a str| table.aliases.get(mode).map_or(mode, String::as_str);
        let current_mode = canonicalize(current_mode);
        let is_bypass_flag = |flag: &CommandFlag| contains_string(&table.bypass_flags, flag.name);
        if current_mode == table.bypass_mode {
            // Only the user's own command line or settings may disable the permission checks.
            let is_bypass_allowed = table.allow_bypass_flag.as_ref().is_some_and(|flag| self.find_flag(flag).is_some());
            if !is_bypass_allowed || self.flags.iter().any(is_bypass_flag) {
                return;
            }
        } else if let Some(allow_flag) = &table.allow_bypass_flag {
            for flag in self.flags.iter_mut().filter(|flag| is_bypass_flag(flag)) {
                *flag = CommandFlag { name: allow_flag, args: vec![allow_flag] };
            }
        } else {
            self.flags.retain(|flag| !is_bypass_flag(flag));
        }
        if self.get_value(&table.flag).map(canonicalize) != Some(current_mode) {
            self.set_flag(&table.flag, current_mode);
        }
    }
}
