//! The `run` action: runs a user-defined command with the facts on its stdin.

use std::env;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};

use crate::agents::handoff::{sanitize_text, strip_controls, truncate_middle};
use crate::facts::{Fact, Facts, format_duration};
use crate::os::{self, command};
use crate::rules::{Rules, RunAction};
use crate::step::{CommandRecord, FailureCode, StepEffect, StepFailure, StepOutcome, step_failure};

/// Maximum size of the end of the output in an audit row.
const MAX_OUTPUT_BYTES: usize = 1000;
/// Maximum size of an argument in an audit row's `command`.
const MAX_ARGUMENT_BYTES: usize = 2000;
/// Maximum size of an argument in an audit row's `detail`.
const MAX_DETAIL_ARGUMENT_BYTES: usize = 200;
/// A shorter value of a variable in `env` is not masked, because it would also match unrelated text.
const MIN_MASKED_VALUE_BYTES: usize = 8;

/// Builds the command to run in the session's working directory or, if that is unknown, in `fallback_directory`.
pub fn build_command(action: &RunAction, facts: &Facts, fallback_directory: &Path) -> Result<Command> {
    let argv: Vec<String> = action.command.iter().map(|template| template.render(facts)).collect();
    let program = argv.first().with_context(|| step_failure!(CommandNotStarted, "the command is empty"))?;
    let directory = facts[Fact::Cwd].as_text().map_or(fallback_directory, Path::new);
    ensure!(
        directory.is_dir(),
        step_failure!(
            DirectoryMissing,
            "`{program}` was not run: the directory {} does not exist",
            directory.display()
        )
    );
    let program_exists = command::find_executable(program.as_ref(), &command::build_user_path(), directory).is_some();
    ensure!(
        program_exists,
        step_failure!(ProgramMissing, "`{program}` could not be started: there is no such program")
    );
    Ok(command::build_user_command(&argv, directory, &action.env))
}

pub fn run_command(rules: &Rules, action: &RunAction, facts: &Facts, fallback_directory: &Path) -> Result<StepOutcome> {
    let mut process = build_command(action, facts, fallback_directory)?;
    let stdin = serde_json::to_string(facts)? + "\n";
    let (status, output) =
        command::run_with_merged_output(&mut process, stdin.as_bytes(), os::to_timeout(action.timeout));
    let record = build_record(rules, action, &process, status.as_ref().ok(), &output);
    let (failure_code, result) = match status {
        Ok(status) if status.success() => (None, "exited with code 0".to_owned()),
        Ok(status) => match status.code() {
            Some(code) => (Some(FailureCode::CommandFailed), format!("exited with code {code}")),
            None => (Some(FailureCode::CommandFailed), format!("was killed ({status})")),
        },
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            (Some(FailureCode::CommandTimedOut), format!("timed out after {}", format_duration(action.timeout)))
        }
        Err(error) => (Some(FailureCode::CommandNotStarted), format!("could not be started ({error})")),
    };
    let separator = if record.output.is_empty() { "" } else { ": " };
    let detail = format!("`{}` {result}{separator}{}", format_command_line(rules, &record.argv), record.output);
    Ok(match failure_code {
        Some(code) => StepOutcome::Failed(StepFailure { code, message: detail, command: Some(record.into()) }),
        None => StepOutcome::from_effect(StepEffect::Ran(record.into()), detail),
    })
}

/// Masks and truncates the arguments of `process` and its `output`. The values of the variables in `action.env` are
/// masked too, because they are usually credentials.
fn build_record(
    rules: &Rules,
    action: &RunAction,
    process: &Command,
    status: Option<&ExitStatus>,
    output: &[u8],
) -> CommandRecord {
    let argv = [process.get_program()].into_iter().chain(process.get_args());
    let argv = Vec::from_iter(argv.map(|argument| strip_controls(&argument.to_string_lossy())));
    let truncate_argument = |argument: &String| truncate_middle(&rules.handoff, argument, MAX_ARGUMENT_BYTES);
    let values = action.env.iter().filter_map(|name| env::var(name).ok());
    let output = values
        .filter(|value| value.len() >= MIN_MASKED_VALUE_BYTES)
        .fold(String::from_utf8_lossy(output).into_owned(), |text, value| text.replace(&value, &rules.handoff.mask));
    let output = sanitize_text(&rules.secrets, &output);
    CommandRecord {
        argv: rules.secrets.mask_arguments(&argv).iter().map(truncate_argument).collect(),
        exit_code: status.and_then(ExitStatus::code),
        signal: status.and_then(ExitStatus::signal),
        output: output[output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES))..].to_owned(),
    }
}

/// Joins `argv` as one line. An argument with whitespace is quoted, for a reader and not for a shell.
fn format_command_line(rules: &Rules, argv: &[String]) -> String {
    let format_argument = |argument: &String| {
        let text = truncate_middle(&rules.handoff, argument, MAX_DETAIL_ARGUMENT_BYTES).replace('\n', " ");
        if text.is_empty() || text.contains(char::is_whitespace) { format!("'{text}'") } else { text }
    };
    Vec::from_iter(argv.iter().map(format_argument)).join(" ")
}
