//! `genesis hook` and `genesis statusline`. Both record any error and exit with 0, so that they never block the agent.

use std::io::{self, IsTerminal, Read, Write};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::output::{self, DIM, ERROR, PLAIN, WARNING, apply_style};
use crate::agents::HookPayload;
use crate::decide::find_most_severe_episode;
use crate::driver::Paths;
use crate::driver::hook::{self, HookResult, ReportChannel, faults};
use crate::facts::Fact;
use crate::facts::format_approximate_duration;
use crate::os::command;
use crate::os::panic::{catch_panic, silence_panics};
use crate::rules::Severity;

const MAX_INPUT_BYTES: u64 = 64 << 20;
const WRAPPED_COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct StatusLineArgs {
    /// Your own status line: a shell command that gets the same input, and whose output comes first
    #[arg(long, value_name = "COMMAND")]
    pub wrap: Option<String>,
}

pub fn run_hook(paths: Result<Paths>) -> u8 {
    if let Some(response) = process_input(paths, ReportChannel::Hook, &read_input()).and_then(|result| result.output) {
        print_response(&response);
    }
    0
}

/// Waits for a nudge and prints it. Errors are only recorded, because the exit status of an error would also wake the
/// agent.
pub fn run_wake_hook(paths: Result<Paths>) -> u8 {
    const EXIT_WAKE_AGENT: u8 = 2;
    let Ok(paths) = paths else { return 0 };
    let nudge = read_input()
        .and_then(|input| hook::wait_for_nudge(&paths, &HookPayload::parse(&input).map_err(anyhow::Error::msg)?));
    match nudge {
        Ok(Some(text)) => match writeln!(io::stderr(), "{text}") {
            Ok(()) => return EXIT_WAKE_AGENT,
            Err(error) => tracing::warn!("cannot write the nudge to stderr: {error}"),
        },
        Ok(None) => {}
        Err(error) => faults::record_fault(&paths.state_directory, &error),
    }
    0
}

pub fn run_status_line(paths: Result<Paths>, args: &StatusLineArgs) -> u8 {
    let input = read_input();
    let result = process_input(paths, ReportChannel::StatusLine, &input);
    let bytes = input.unwrap_or_default();
    let wrapped_text =
        args.wrap.as_deref().map(|command_line| run_wrapped_command(command_line, &bytes)).unwrap_or_default();

    let fault = result.is_none().then(|| apply_style(ERROR, "genesis: see `genesis doctor`"));
    let mut result = result.unwrap_or_default();
    if let (None, Ok(payload)) = (&result.session, HookPayload::parse(&bytes)) {
        result.facts = hook::parse_usage_metrics(&payload);
    }
    // The client draws the line, so it is coloured even though stdout is a pipe.
    let status_text = format_segments(&result).chain(fault).collect::<Vec<_>>().join(" · ");
    let status_text = if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        output::strip_styles(&status_text)
    } else {
        status_text
    };
    let separator = if wrapped_text.is_empty() { "" } else { " · " };
    print_response(&format!("{wrapped_text}{separator}{status_text}"));
    0
}

/// Returns the output of the user's status line command, or an empty string if it cannot be run or times out.
fn run_wrapped_command(command_line: &str, input: &[u8]) -> String {
    match command::run_with_timeout(Command::new("sh").args(["-c", command_line]), input, WRAPPED_COMMAND_TIMEOUT) {
        Ok(output) => String::from_utf8_lossy(&output.stdout).trim_end().to_owned(),
        Err(error) => {
            tracing::warn!("the `--wrap` command failed: {error}");
            String::new()
        }
    }
}

/// Prints `line` for the client. A write error is only logged, because the client may have stopped reading.
fn print_response(line: &str) {
    if let Err(error) = output::print_raw(&format!("{line}\n")) {
        tracing::warn!("cannot write the response to stdout: {error:#}");
    }
}

fn read_input() -> Result<Vec<u8>> {
    ensure!(!io::stdin().is_terminal(), "stdin is a terminal: this command expects JSON from an agent");
    let mut bytes = Vec::with_capacity(8 << 10);
    io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Parses `input` and passes it to the driver. Records an error or a panic and returns `None`, or an empty result if
/// the database is busy.
fn process_input(paths: Result<Paths>, channel: ReportChannel, input: &Result<Vec<u8>>) -> Option<HookResult> {
    let paths = paths.ok()?;
    let parse_and_process = || {
        let bytes = input.as_ref().map_err(|error| anyhow!("{error}"))?;
        hook::handle_report(&paths, channel, &HookPayload::parse(bytes).map_err(anyhow::Error::msg)?)
    };
    // The default panic hook would print to stderr, which the client shows to the agent.
    silence_panics();
    match catch_panic(parse_and_process).unwrap_or_else(|panic| Err(panic.into())) {
        Ok(result) => Some(result),
        Err(error) => {
            faults::record_fault(&paths.state_directory, &error);
            crate::database::is_busy(&error).then(HookResult::default)
        }
    }
}

fn format_segments(
    HookResult { facts, session, overdue_pass_age, has_broken_rules, .. }: &HookResult,
) -> impl Iterator<Item = String> {
    let most_severe = session.as_ref().and_then(find_most_severe_episode);
    let style =
        most_severe.map_or(PLAIN, |(_, episode)| if episode.severity == Severity::Critical { ERROR } else { WARNING });
    let context_segment = facts[Fact::ContextUsed]
        .as_number()
        .map_or(apply_style(DIM, "context –"), |used| apply_style(style, format!("context {used:.0}%")));
    [
        Some(context_segment),
        facts[Fact::ContextFree].as_number().map(|free| format!("{free}% free")),
        facts[Fact::Cost].as_number().map(|cost| format!("${cost:.2}")),
        facts[Fact::Generation]
            .as_number()
            .filter(|generation| *generation > 1.0)
            .map(|generation| apply_style(DIM, format!("generation {generation}"))),
        most_severe.map(|(rule, _)| apply_style(style, format!("⚠ {rule}"))),
        facts.has_value(Fact::Paused, true).then(|| apply_style(WARNING, "genesis is paused")),
        has_broken_rules.then(|| apply_style(ERROR, "genesis: the rules do not load")),
        overdue_pass_age
            .map(|age| apply_style(ERROR, format!("genesis: no pass for {}", format_approximate_duration(age)))),
    ]
    .into_iter()
    .flatten()
}
