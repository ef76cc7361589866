//! `genesis run`, and the hidden commands that implement it.

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::autonomy::AutonomyArgs;
use super::output;
use crate::agents::{self, HeadlessCommand};
use crate::database::Database;
use crate::driver::{LoadedRules, Paths, repair};
use crate::facts::TerminalId;
use crate::host::run;
use crate::os::process::OS_PROCESSES;
use crate::os::{file, process, to_timeout};
use crate::rules::Rules;
use crate::setup::managed::{self, ManagedCommand};
use crate::setup::up::previous_handoff;
use crate::{act, headless};

const EXIT_NOT_FOUND: u8 = 127;
const USAGE_EXAMPLE: &str = "genesis run --name api -- claude";

#[derive(clap::Args)]
pub struct RunArgs {
    /// The session's name [default: the directory's name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    autonomy: AutonomyArgs,
    /// The agent and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "AGENT")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct RelayArgs {
    name: String,
    interval: humantime::Duration,
    scrollback: usize,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Runs the agent under supervision. If that fails, it runs the agent unsupervised, unless `--autonomous` or
/// `--until` would then be ignored.
pub fn run(paths: Result<Paths>, args: &RunArgs) -> Result<u8> {
    let name = match managed::resolve_session_name(args.name.as_deref(), USAGE_EXAMPLE) {
        Err(_) if args.name.is_none() => "agent".into(),
        name => name?,
    };
    let program = args.command.first().context("the command is empty")?;
    let mut command = args.command.clone();
    if crate::os::command::find_executable(program, &std::env::var_os("PATH").unwrap_or_default(), ".".as_ref())
        .is_some()
    {
        match paths.and_then(|paths| supervise_agent(&paths, args, &name, &mut command)) {
            Ok(Some(status)) => return Ok(status),
            Ok(None) => {}
            Err(cause) if let Some(option) = args.autonomy.get_option_name() => {
                return Err(cause.context(format!("`{option}` cannot be enforced")));
            }
            Err(cause) => output::print_error(&format!("this agent is not supervised: {cause:#}")),
        }
    }
    let error = Command::new(program).args(&command[1..]).exec();
    output::print_error(&format!("`{}` cannot be run: {error}", program.display()));
    Ok(EXIT_NOT_FOUND)
}

/// Returns the exit status of a headless run, or `None` if the command does not start a session. After `None` or an
/// error the caller executes `unsupervised_command`, to which the budget has been added if the client can enforce it.
fn supervise_agent(
    paths: &Paths,
    args: &RunArgs,
    name: &str,
    unsupervised_command: &mut Vec<OsString>,
) -> Result<Option<u8>> {
    let utf8_args: Option<Vec<String>> = args.command.iter().map(|arg| arg.to_str().map(Into::into)).collect();
    let command = utf8_args.context("its command line is not UTF-8")?;
    let loaded = LoadedRules::load(
        paths,
        &Database::open_read_only(&paths.state_directory).or_else(|_| Database::open_in_memory())?,
    )?;
    let rules = &loaded.rules;
    if let Some(mut headless_command) = HeadlessCommand::parse(rules, &command) {
        if paths.is_rules_path_explicit && !loaded.diagnostics.is_empty() {
            output::print_rule_errors(&loaded.diagnostics);
            output::print_error(&format!(
                "the agent was not started, because the rules in {} do not load",
                paths.rules.display()
            ));
            return Ok(Some(output::EXIT_ERROR));
        }
        headless::RunLimits::new(rules, &headless_command, name, &std::env::current_dir()?)
            .apply_to(&mut headless_command)?;
        *unsupervised_command = headless_command.to_argv().into_iter().map(OsString::from).collect();
    }
    let is_session = agents::identify_command(rules, &command).is_none_or(|(_, is_session)| is_session);
    let is_headless = HeadlessCommand::find(rules, &command).is_some();
    if !(is_headless || (is_session && io::stdin().is_terminal() && io::stdout().is_terminal())) {
        ensure!(
            args.autonomy.get_option_name().is_none(),
            "the command starts neither a session in a terminal nor a headless run that can be resumed"
        );
        return Ok(None);
    }
    if args.autonomy.get_option_name().is_some() {
        repair::run_with_repair(paths, || Database::open(&paths.state_directory).map(drop))?;
    }
    if !loaded.diagnostics.is_empty() {
        output::print_error("your rules do not load, so genesis uses the last valid ones: see `genesis check`");
    }

    delete_stale_sockets(paths);
    let mut plan = ManagedCommand::new(paths, rules, &command)?;
    if is_headless {
        return run_headless(paths, rules, name, &plan, &args.autonomy).map(Some);
    }
    plan.autonomy = args.autonomy.build_autonomy(rules, &plan.argv)?;
    let launch = plan.write_launch_plan(name, None)?;
    let interval = humantime::format_duration(to_timeout(rules.settings.run_interval)).to_string();
    // Scrollback uses megabytes, so it is kept only for a client that needs it, and for a wrapper, which may start any
    // client.
    let scrolls_off = plan.agent.is_none_or(|id| rules.agents[id].screen.scrolls_off);
    let scrollback = if scrolls_off { crate::host::MAX_SCROLLBACK_ROWS } else { 0 }.to_string();
    let relay_args = [run::RELAY_SUBCOMMAND, name, &interval, &scrollback, "--"]
        .map(OsString::from)
        .into_iter()
        .chain(launch.build_argv()?);
    exec_genesis(paths, relay_args).map(|never| match never {})
}

/// Deletes the sockets of relays that are no longer running.
fn delete_stale_sockets(paths: &Paths) {
    for path in file::list_directory(&run::get_socket_directory(&paths.state_directory)) {
        let is_stale = run::parse_relay_process(&path).is_some_and(|relay| !OS_PROCESSES.is_alive(relay));
        if is_stale && let Err(error) = fs::remove_file(&path) {
            // Another `genesis run` may have deleted it first.
            tracing::debug!("cannot delete the stale socket {}: {error}", path.display());
        }
    }
}

fn run_headless(
    paths: &Paths,
    rules: &Rules,
    name: &str,
    plan: &ManagedCommand,
    autonomy: &AutonomyArgs,
) -> Result<u8> {
    let state_directory = std::path::absolute(&paths.state_directory)?;
    let terminal = run::build_terminal_id(&state_directory, OS_PROCESSES.get_current_id(), TerminalId::HEADLESS);
    let key = terminal.to_session_key();
    let start_run = || {
        let mut argv = plan.argv.clone();
        let environment = plan.build_environment(name)?;
        act::save_piped_arguments(&state_directory, &key, &mut argv)?;
        let command = HeadlessCommand::find(rules, &argv).context("its command cannot be resumed")?;
        let launch_directory = act::PrivateDirectory::for_launch(&state_directory, &key)?;
        autonomy.build_autonomy(rules, &argv)?.save(&launch_directory, &environment)?;
        // A client behind a wrapper keeps the user's settings, with no hook added.
        let [first_command, command] = match plan.agent {
            Some(_) => managed::build_headless_commands(paths, rules, &key, &command)?,
            None => [command.clone(), command],
        };
        headless::HeadlessRunner::start(headless::HeadlessLaunch {
            system: &paths.system,
            rules,
            rules_path: std::path::absolute(&paths.rules)?,
            state_directory: &state_directory,
            terminal,
            session_name: name,
            command,
            first_command,
            environment,
            pass_environment: managed::build_base_environment(paths)?,
            has_until: autonomy.until.is_some(),
            print_progress: output::print_error,
        })
    };
    let status = start_run().map(headless::HeadlessRunner::run_to_completion);
    act::delete_launch(&state_directory, &key);
    status
}

/// Replaces this process with `genesis ARGS`, which releases the memory of the loaded rules.
fn exec_genesis(paths: &Paths, args: impl Iterator<Item = OsString>) -> Result<!> {
    let mut command = Command::new(process::get_executable_path()?);
    command.args(args).env_clear().envs(managed::build_base_environment(paths)?);
    Err(command.env("GENESIS_STATE", &paths.state_directory).exec().into())
}

pub fn run_relay(paths: &Paths, args: &RelayArgs) -> Result<u8> {
    let terminal =
        run::build_terminal_id(&paths.state_directory, OS_PROCESSES.get_current_id(), run::RELAY_TERMINAL_ID);
    let status = crate::relay::run_relay(
        paths.system.clock.clone(),
        terminal,
        &args.name,
        *args.interval,
        args.scrollback,
        &args.command,
    );
    act::delete_own_settings(&paths.state_directory);
    if matches!(status, Ok(0))
        && let Err(error) = previous_handoff::mark_dismissed(&paths.state_directory, &args.name)
    {
        tracing::warn!("cannot dismiss the handoff of session {}: {error:#}", args.name);
    }
    status
}
