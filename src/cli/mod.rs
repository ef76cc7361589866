//! The command-line interface, with one module per command.

mod attend;
mod autonomy;
mod check;
mod do_action;
mod doctor;
mod facts;
mod history;
mod hook;
mod in_process;
mod incident_log;
mod init;
mod log;
mod manual;
mod may_reap;
mod metrics;
mod output;
mod pause;
mod replay;
mod restore;
mod rollout;
mod rules;
mod run;
mod save;
mod schema;
mod session_table;
mod status;
mod test;
mod thresholds;
mod tick;
mod up;
mod watch;
mod watch_output;
mod width;

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use etcetera::BaseStrategy;

use crate::driver::Paths;
use crate::os::System;
pub use in_process::{CapturedOutput, InjectedServices, run_with_services};
use output::EXIT_ERROR;

/// Keeps unattended coding agents working, by rules that you can read, edit and dry-run.
#[derive(Parser)]
#[command(name = "genesis", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    /// Your rule files [default: ~/.config/genesis/rules]
    #[arg(long, global = true, env = "GENESIS_RULES", value_name = "DIR", help_heading = "Paths")]
    rules: Option<PathBuf>,
    /// The database, the audit log and the handoffs [default: ~/.local/state/genesis]
    #[arg(long, global = true, env = "GENESIS_STATE", value_name = "DIR", help_heading = "Paths")]
    state: Option<PathBuf>,
    /// The only tmux server to touch [default: tmux's own]
    #[arg(long, global = true, env = "GENESIS_TMUX_SOCKET", value_name = "PATH", help_heading = "Paths")]
    tmux_socket: Option<PathBuf>,
    #[arg(skip)]
    services: Option<InjectedServices>,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run an agent in this terminal, and supervise it
    Run(run::RunArgs),
    /// Start a managed agent in tmux, with status and log panes
    Up(up::UpArgs),
    /// Reopen the sessions that a reboot or a lost tmux server has cut off
    Restore(restore::RestoreArgs),
    /// Install the hooks, the status line and the schedule, after showing the change
    Init(init::InitArgs),
    /// Check the setup, and show how to fix each problem
    Doctor(doctor::DoctorArgs),
    /// Validate the rules and dry-run them, changing nothing
    Check(check::CheckArgs),
    /// Run scenarios against the rules, on a virtual clock
    Test(test::TestArgs),
    /// Run the rules over past transcripts, as a dry run
    Replay(replay::ReplayArgs),
    /// Run one pass, for cron: prints nothing unless there is an error
    Tick(tick::TickArgs),
    /// Run a pass every few seconds, with a live table
    Watch(watch::WatchArgs),
    /// Show the sessions and what genesis is doing about them
    Status(status::StatusArgs),
    /// Show what went wrong, and what genesis did about it
    Log(log::LogArgs),
    /// Show the latest passes that ran a job
    History(history::HistoryArgs),
    /// Print metrics for Prometheus
    Metrics(metrics::MetricsArgs),
    /// Run an action on a session manually
    Do(do_action::DoArgs),
    /// Stop intervening in a session, or in all of them
    Pause(pause::PauseArgs),
    /// End a pause, reset latched limits, and retry rules that gave up
    Resume(pause::ResumeArgs),
    /// Exit 0 if the session is safe to close, and 1 if it is not
    MayReap(may_reap::MayReapArgs),
    /// Show each rule's statistics, and promote or demote it
    Rollout(rollout::RolloutArgs),
    /// Show the merged rules, and where each value comes from
    Rules(rules::RulesArgs),
    /// List every threshold, with its value and meaning
    Thresholds(thresholds::ThresholdsArgs),
    /// List the facts that conditions and templates can use
    Facts(facts::FactsArgs),
    /// Print the JSON Schema of rule files, scenarios or a report
    Schema(schema::SchemaArgs),
    /// Print a shell's completions
    Completions(manual::CompletionsArgs),
    /// Print the man page
    Man(manual::ManArgs),
    /// Called by an agent, with a hook's JSON on stdin
    Hook,
    /// Called by an agent, to record its usage metrics and print its status line
    Statusline(hook::StatusLineArgs),
    /// Called by an agent after a failed turn, to wait for a nudge
    #[command(hide = true)]
    WakeHook,
    /// Execute the agent command that a respawn has prepared
    #[command(hide = true)]
    Launch { plan: PathBuf },
    /// For `run`: relay input and output between this terminal and the agent's
    #[command(hide = true)]
    Relay(run::RelayArgs),
    /// For `run`: act as the agent's parent process in its terminal
    #[command(hide = true)]
    Lead { command: Vec<OsString> },
    /// For `run`: execute the client for one headless turn
    #[command(hide = true)]
    Turn { command: Vec<OsString> },
    /// For `run`: run the passes of its session
    #[command(hide = true)]
    Attend { socket: PathBuf },
}

pub fn main() -> ExitCode {
    init_logging();
    let cli = Cli::parse_hook_command().unwrap_or_else(Cli::parse);
    ExitCode::from(cli.run_and_report_error())
}

/// Enables logging to stderr if `GENESIS_LOG` is set to a level (`debug`) or to levels by module
/// (`genesis::host=trace`).
fn init_logging() {
    use tracing_subscriber::prelude::*;
    let Some(directives) = env::var("GENESIS_LOG").ok().filter(|value| !value.is_empty()) else { return };
    match directives.parse::<tracing_subscriber::filter::Targets>() {
        Ok(filter) => tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().with_writer(io::stderr))
            .with(filter)
            .init(),
        Err(error) => output::print_error(&format!("GENESIS_LOG is ignored: {error}")),
    }
}

impl Cli {
    /// Parses the command line of `hook`, `wake-hook` or `statusline` without clap, and returns `None` for other
    /// commands. Building the clap parser takes a tenth of a hook's run time, and a usage error exits with 2, which
    /// blocks the agent's tool call.
    fn parse_hook_command() -> Option<Cli> {
        let read_variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let mut values = ["GENESIS_RULES", "GENESIS_STATE", "GENESIS_TMUX_SOCKET", ""].map(read_variable);
        let mut args = env::args_os().skip(1);
        let mut subcommand = None;
        while let Some(arg) = args.next() {
            let arg = arg.into_string().ok().filter(|arg| arg != "--")?;
            let (flag, value) =
                arg.split_once('=').map_or((arg.as_str(), None), |(flag, value)| (flag, Some(value.into())));
            match ["--rules", "--state", "--tmux-socket", "--wrap"].iter().position(|known_flag| *known_flag == flag) {
                Some(index) => values[index] = value.or_else(|| args.next()),
                None if matches!(flag, "-h" | "--help") => return None,
                None if flag.starts_with('-') => {}
                None => subcommand = subcommand.or(Some(arg)),
            }
        }
        let [rules, state, tmux_socket, wrap] = values;
        let command = match subcommand?.as_str() {
            "hook" => CliCommand::Hook,
            "wake-hook" => CliCommand::WakeHook,
            "statusline" => CliCommand::Statusline(hook::StatusLineArgs {
                wrap: wrap.and_then(|command_line| command_line.into_string().ok()),
            }),
            _ => return None,
        };
        Some(Cli {
            command,
            rules: rules.map(Into::into),
            state: state.map(Into::into),
            tmux_socket: tmux_socket.map(Into::into),
            services: None,
        })
    }

    /// Runs the command, prints its error if it fails, and returns the exit code.
    fn run_and_report_error(&self) -> u8 {
        match self.run() {
            Ok(code) => code,
            Err(error)
                if error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|io_error| io_error.kind() == ErrorKind::BrokenPipe) =>
            {
                0
            }
            Err(error) => {
                let error = match self.resolve_paths() {
                    Ok(paths) => crate::driver::repair::add_repair_hint(&paths, error),
                    Err(_) => error,
                };
                match self.command {
                    CliCommand::Check(_) => output::print_wrapped_error(&format!("{error:#}")),
                    _ => output::print_error(&format!("{error:#}")),
                }
                EXIT_ERROR
            }
        }
    }

    fn run(&self) -> Result<u8> {
        let paths = || self.resolve_paths();
        match &self.command {
            CliCommand::Run(args) => run::run(paths(), args),
            CliCommand::Relay(args) => run::run_relay(&paths()?, args),
            CliCommand::Lead { command } => Ok(crate::relay::run_session_leader(command)?),
            CliCommand::Turn { command } => Err(crate::headless::exec_client(command).into()),
            CliCommand::Attend { socket } => attend::run(&paths()?, socket),
            CliCommand::Up(args) => up::run(&paths()?, args),
            CliCommand::Restore(args) => restore::run(&paths()?, args),
            CliCommand::Init(args) => init::run(&paths()?, args),
            CliCommand::Doctor(args) => doctor::run(&paths()?, args),
            CliCommand::Check(args) => check::run(&paths()?, args),
            CliCommand::Test(args) => test::run(&paths()?, args),
            CliCommand::Replay(args) => replay::run(&paths()?, args),
            CliCommand::Tick(args) => tick::run(&paths()?, args),
            CliCommand::Status(args) => status::run(&paths()?, args),
            CliCommand::Log(args) => log::run(&paths()?, args),
            CliCommand::History(args) => history::run(&paths()?, args),
            CliCommand::Watch(args) => watch::run(&paths()?, args),
            CliCommand::Do(args) => do_action::run(&paths()?, args),
            CliCommand::Pause(args) => pause::run_pause(&paths()?, args),
            CliCommand::Resume(args) => pause::run_resume(&paths()?, args),
            CliCommand::MayReap(args) => may_reap::run(&paths()?, args),
            CliCommand::Rollout(args) => rollout::run(&paths()?, args),
            CliCommand::Rules(args) => rules::run(&paths()?, args),
            CliCommand::Thresholds(args) => thresholds::run(&paths()?, args),
            CliCommand::Facts(args) => facts::run(&paths()?, args),
            CliCommand::Schema(args) => schema::run(args),
            CliCommand::Metrics(args) => metrics::run(&paths()?, args),
            CliCommand::Completions(args) => manual::print_completions(args, Cli::command()),
            CliCommand::Man(args) => manual::write_man_pages(args, Cli::command()),
            CliCommand::Hook => Ok(hook::run_hook(paths())),
            CliCommand::WakeHook => Ok(hook::run_wake_hook(paths())),
            CliCommand::Statusline(args) => Ok(hook::run_status_line(paths(), args)),
            CliCommand::Launch { plan } => Err(crate::act::launch_plan(plan)),
        }
    }

    fn resolve_paths(&self) -> Result<Paths> {
        let home = || {
            etcetera::base_strategy::Xdg::new().context("cannot determine the home directory: use --rules and --state")
        };
        let rules = match &self.rules {
            Some(path) => path.clone(),
            None => home()?.config_dir().join("genesis/rules"),
        };
        let state = match &self.state {
            Some(path) => std::path::absolute(path)?,
            None => home()?.state_dir().context("cannot determine the state directory: use --state")?.join("genesis"),
        };
        let state = crate::database::host_directory::resolve_for_host(state);
        Ok(Paths {
            rules,
            is_rules_path_explicit: self.rules.is_some(),
            state_directory: state,
            socket: self.tmux_socket.clone(),
            system: self.services.as_ref().map_or_else(System::real, |services| services.system.clone()),
            injected_hosts: self.services.as_ref().map(|services| services.create_hosts.clone()),
            compile_rules: match &self.services {
                Some(services) => services.compile_rules,
                None => |files, validation_level| crate::rules::Rules::load(files, validation_level).map(Into::into),
            },
        })
    }
}
