//! Schedules `tick` with one line in the user's crontab.

use anyhow::{Context, Result, ensure};

use super::{MARKER, TickCommand};
use crate::setup::{capture_tool_output, ensure_success, run_tool};

const EVERY_MINUTE: &str = "* * * * *";
const TIME_FIELD_COUNT: usize = 5;
/// Vixie cron and its derivatives reject or truncate a longer command.
const MAX_COMMAND_BYTES: usize = 990;

/// Returns the crontab, or `None` if the user has none. Any other failure is an error, because a write would then erase
/// the user's jobs.
pub fn read_crontab() -> Result<Option<String>> {
    let argv = ["crontab", "-l"];
    let output = capture_tool_output(&argv, "")?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let is_missing_on_busybox = stderr.contains("can't open") && stderr.contains("No such file");
    if !output.status.success() && (stderr.contains("no crontab") || is_missing_on_busybox) {
        return Ok(None);
    }
    ensure_success(&argv, &output)?;
    String::from_utf8(output.stdout).map(Some).context("your crontab is not UTF-8")
}

pub fn write_crontab(text: Option<&str>) -> Result<()> {
    run_tool(&["crontab", if text.is_some() { "-" } else { "-r" }], text.unwrap_or_default())
}

pub(in crate::setup) fn format_entry(tick: &TickCommand) -> Result<String> {
    let variables = tick.environment.iter().map(|(name, value)| format!("{name}={}", quote_argument(value)));
    let arguments: Vec<String> = variables.chain(tick.argv.iter().map(|argument| quote_argument(argument))).collect();
    let command = format!("{} # {MARKER}", arguments.join(" "));
    ensure!(
        command.len() <= MAX_COMMAND_BYTES,
        "cron takes {MAX_COMMAND_BYTES} bytes, and these paths need {}: shorten them, or choose another --schedule",
        command.len()
    );
    Ok(format!("{EVERY_MINUTE} {command}\n"))
}

/// Quotes `argument` for a crontab. Cron implementations differ in whether they unescape `\%` and `\\` before the shell
/// does, and this quoting works with both.
fn quote_argument(argument: &str) -> String {
    if argument.chars().all(|character| character.is_ascii_alphanumeric() || "/._-:+".contains(character)) {
        return argument.to_owned();
    }
    format!("'{}'", argument.replace('\'', r#"'"'"'"#).replace('\\', r"\''").replace('%', r"'\%'"))
}

fn is_genesis_line(line: &str) -> bool {
    line.trim_end().ends_with(MARKER)
}

/// Returns the crontab `text` with genesis's entry replaced by `line`, or removed if `line` is `None`.
pub fn replace_entry(text: &str, mut line: Option<&str>) -> String {
    let mut edited: String = text
        .split_inclusive('\n')
        .filter_map(|old_line| if is_genesis_line(old_line) { line.take() } else { Some(old_line) })
        .collect();
    if let Some(line) = line {
        let separator = if edited.is_empty() || edited.ends_with('\n') { "" } else { "\n" };
        edited.extend([separator, line]);
    }
    edited
}

/// Returns the variables that the user's assignments, such as `TOKEN=x`, set for genesis's entry.
pub(super) fn parse_variables(text: &str) -> Vec<(String, String)> {
    let assignments = text.lines().take_while(|line| !is_genesis_line(line)).filter_map(|line| line.split_once('='));
    assignments.map(|(name, value)| (name.trim().into(), value.trim().trim_matches(['"', '\'']).into())).collect()
}

pub(super) fn parse_argv(text: &str) -> Option<Vec<String>> {
    let tokens = shlex::split(text.lines().find(|line| is_genesis_line(line) && !line.trim_start().starts_with('#'))?)?;
    Some(tokens.into_iter().skip(TIME_FIELD_COUNT).skip_while(|token| !token.starts_with('/')).collect())
}
