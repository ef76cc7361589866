//! Determines whether a shell started a process, and what that shell will do when the process exits.

use serde::{Deserialize, Serialize};

use super::process::{ProcessStat, ProcessTable};
use crate::facts::ProcessId;

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "ash", "zsh", "fish", "ksh", "mksh"];

pub fn is_shell(process: &ProcessStat) -> bool {
    SHELLS.contains(&process.name.as_str())
}

/// Like `is_shell`, but also for a script started through `#!/bin/sh`, whose process has the script's name.
pub fn is_shell_or_script(process: &ProcessStat, processes: &dyn ProcessTable) -> bool {
    let is_shell_path = |path: &String| SHELLS.contains(&path.rsplit('/').next().unwrap_or(path));
    is_shell(process) || processes.read_argv_lossy(process.id.pid).first().is_some_and(is_shell_path)
}

/// Returns whether `process` is an interactive shell.
pub fn is_interactive(process: &ProcessStat, processes: &dyn ProcessTable) -> bool {
    is_shell(process) && parse_shell_mode(&processes.read_argv_lossy(process.id.pid)) == ShellMode::Interactive
}

/// The kind of parent that started a process in a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessOrigin {
    /// The host started the process, and the terminal closes when it exits.
    Pane,
    /// The process is a job of this interactive shell.
    Shell(ProcessId),
    /// A script or another program started the process, and may run more commands when it exits.
    Script,
}

impl ProcessOrigin {
    pub fn from_process(child: &ProcessStat, server: ProcessId, processes: &dyn ProcessTable) -> ProcessOrigin {
        // A server may start its terminals' processes through a helper process with the same name.
        let is_server_helper = |process: &ProcessStat| {
            process.parent_pid == server.pid
                && processes.find_process(server).is_some_and(|server_stat| server_stat.name == process.name)
        };
        let parent = processes.read_stat(child.parent_pid);
        if child.parent_pid == server.pid || parent.as_ref().is_some_and(is_server_helper) {
            return ProcessOrigin::Pane;
        }
        let Some(shell) = parent.filter(is_shell) else {
            return ProcessOrigin::Script;
        };
        match parse_shell_mode(&processes.read_argv_lossy(shell.id.pid)) {
            ShellMode::SimpleCommand => ProcessOrigin::from_process(&shell, server, processes),
            // A subshell has the same command line as its shell, but does not give its children their own process
            // groups.
            ShellMode::Interactive if child.group_id == child.id.pid => ProcessOrigin::Shell(shell.id),
            _ => ProcessOrigin::Script,
        }
    }
}

#[derive(Debug, PartialEq)]
enum ShellMode {
    Interactive,
    /// `sh -c` with a simple command, for which the shell only waits.
    SimpleCommand,
    Script,
}

fn parse_shell_mode(argv: &[String]) -> ShellMode {
    let mut args = argv.iter().skip(1);
    let mut has_command = false;
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--rcfile" | "--init-file" | "-o" | "+o" | "-O" | "+O" => {
                args.next();
            }
            long if long.starts_with("--") => has_command |= long.starts_with("--command"),
            short if short.starts_with(['-', '+']) => has_command |= short.contains('c'),
            command if has_command && is_simple_command(command) => return ShellMode::SimpleCommand,
            _ => return ShellMode::Script,
        }
    }
    if has_command || argv.is_empty() { ShellMode::Script } else { ShellMode::Interactive }
}

/// Returns whether `command` has no list, pipeline, subshell or redirection, which would be lost if the program were
/// started without the shell.
fn is_simple_command(command: &str) -> bool {
    let mut characters = command.trim().chars();
    let mut quote = None;
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => {
                characters.next();
            }
            (None, '\'' | '"') => quote = Some(character),
            (None, ';' | '&' | '|' | '(' | ')' | '<' | '>' | '\n') => return false,
            _ => {}
        }
    }
    !matches!(command.split_whitespace().next(), Some("." | "source" | "eval"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shell_mode_is_parsed_from_the_command_line() {
        for (argv, expected) in [
            (&["-bash"][..], ShellMode::Interactive),
            (&["bash", "--norc", "--rcfile", "my.rc", "-i"], ShellMode::Interactive),
            (&["sh", "-c", "KEY=1 claude 'fix a; then b' \"it's \\\" | that\""], ShellMode::SimpleCommand),
            (&["bash", "-lc", "claude"], ShellMode::SimpleCommand),
            (&["sh", "-c", "while :; do claude; done"], ShellMode::Script),
            (&["bash", "-ic", "claude && deploy"], ShellMode::Script),
            (&["sh", "-c", "claude 2>log"], ShellMode::Script),
            (&["sh", "-c", ". ./loop.sh"], ShellMode::Script),
            (&["bash", "-e", "loop.sh"], ShellMode::Script),
            (&[], ShellMode::Script),
        ] {
            assert_eq!(
                parse_shell_mode(&argv.iter().map(|arg| arg.to_string()).collect::<Vec<_>>()),
                expected,
                "{argv:?}"
            );
        }
    }
}
