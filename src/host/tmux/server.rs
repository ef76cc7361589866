//! Commands for one tmux server. No call starts a server, and every call has a timeout.

use std::env;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::Duration;

use crate::facts::TerminalId;
use crate::os::command::{self, RunningCommand};
use crate::os::process::{self, ProcessEnvironment, ProcessTable};

pub(super) static TMUX_PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let paths = env::var_os("PATH").into_iter().chain([command::STANDARD_PATH.into()]);
    paths.into_iter().find_map(|path| command::find_executable("tmux".as_ref(), &path, "/".as_ref()))
});

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TmuxError {
    #[error("tmux is not installed")]
    NotInstalled,
    #[error("no tmux server is running")]
    NoServer,
    #[error("tmux did not answer in time")]
    TimedOut,
    #[error("tmux: {0}")]
    Failed(String),
}

/// Parses the socket and the server pid from a `TMUX` variable, whose format is `SOCKET,PID,SESSION`.
fn parse_tmux_variable(variable: &OsStr) -> Option<(PathBuf, u32)> {
    let mut parts = variable.as_bytes().rsplitn(3, |&byte| byte == b',').skip(1);
    let pid = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
    Some((OsStr::from_bytes(parts.next()?).into(), pid))
}

/// Returns the pane that `TMUX` and `TMUX_PANE` in `environment` identify.
pub fn find_pane_in_environment(environment: &ProcessEnvironment, processes: &dyn ProcessTable) -> Option<TerminalId> {
    let (socket, server) = parse_tmux_variable(process::get_variable(environment, "TMUX")?)?;
    let is_id = |id: &&str| id.strip_prefix('%').is_some_and(|number| number.parse::<u32>().is_ok());
    let id = process::get_variable(environment, "TMUX_PANE")?.to_str().filter(is_id)?;
    Some(TerminalId { socket: canonicalize_socket(&socket), server: processes.read_stat(server)?.id, id: id.into() })
}

/// Returns the canonical path of `socket`, also after its server has removed it.
pub fn canonicalize_socket(socket: &Path) -> PathBuf {
    let absolute = std::path::absolute(socket).unwrap_or_else(|_| socket.into());
    let canonicalize = || Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?));
    canonicalize().unwrap_or(absolute)
}

/// Returns the socket that `tmux` uses without `-S` or `-L`.
pub fn get_default_socket() -> PathBuf {
    let get_variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    get_variable("TMUX").and_then(|variable| parse_tmux_variable(&variable)).map(|(socket, _)| socket).unwrap_or_else(
        || {
            let directory = PathBuf::from(get_variable("TMUX_TMPDIR").unwrap_or("/tmp".into()));
            directory.join(format!("tmux-{}/default", rustix::process::getuid().as_raw()))
        },
    )
}

/// Returns the version of the tmux executable, such as `3.3a`, without contacting a server.
pub fn read_version(timeout: Duration) -> Result<String, TmuxError> {
    let mut tmux = Command::new(TMUX_PATH.as_ref().ok_or(TmuxError::NotInstalled)?);
    let output = command::run_with_timeout(tmux.arg("-V"), b"", timeout)?;
    Ok(into_stdout(output)?.trim().trim_start_matches("tmux ").into())
}

#[derive(Clone, Copy, Debug)]
pub struct TmuxServer<'a> {
    pub socket: &'a Path,
    pub timeout: Duration,
}

impl<'a> TmuxServer<'a> {
    pub fn new(socket: &'a Path, timeout: jiff::SignedDuration) -> Self {
        TmuxServer { socket, timeout: crate::os::to_timeout(timeout) }
    }

    /// Runs one command and returns its stdout. Each of `args` reaches the command unchanged.
    pub fn run_command<Argument: AsRef<OsStr>>(&self, args: &[Argument]) -> Result<String, TmuxError> {
        into_stdout(self.run_script(&(quote_arguments(args) + "\n"))?)
    }

    /// Shows `text` on the status line of every attached client. Returns the number of clients that showed it.
    pub fn display_message(&self, text: &str) -> Result<usize, TmuxError> {
        // The client's panes are not redrawn meanwhile, so the message cannot stay until a key is pressed.
        const DISPLAY_DURATION_MS: &str = "5000";
        let clients = self.run_command(&["list-clients", "-F", "#{client_name}\t#{pane_id}"])?;
        let message = escape_message(text);
        let build_command = |client: &[&str]| {
            quote_arguments(&[&["display-message", "-d", DISPLAY_DURATION_MS], client, &["--", &message]].concat())
        };
        // tmux 3.2 has no `-c`, and selects a client of the pane that `TMUX_PANE` names.
        let display_by_pane = |pane| {
            let mut tmux = self.build_client_command()?;
            into_stdout(self.run_with_timeout(
                tmux.env("TMUX_PANE", pane).args(["source-file", "-"]),
                &(build_command(&[]) + "\n"),
            )?)
        };
        let is_shown = |(client, pane): &(&str, &str)| {
            self.run_script(&(build_command(&["-c", client]) + "\n"))
                .and_then(into_stdout)
                .or_else(|_| display_by_pane(pane.to_string()))
                .is_ok()
        };
        Ok(clients.lines().filter_map(|line| line.split_once('\t')).filter(is_shown).count())
    }

    /// Runs `script`. Unlike commands in arguments, a script has no size limit, and continues after a line that fails.
    pub(super) fn run_script(&self, script: &str) -> Result<Output, TmuxError> {
        self.run_client(&["source-file", "-"], script)
    }

    pub(super) fn run_client(&self, args: &[&str], stdin: &str) -> Result<Output, TmuxError> {
        Ok(self.spawn_client(args)?.wait_with_output(stdin.as_bytes(), self.timeout)?)
    }

    pub(super) fn spawn_client(&self, args: &[&str]) -> Result<RunningCommand, TmuxError> {
        if matches!(self.socket.try_exists(), Ok(false)) {
            return Err(TmuxError::NoServer);
        }
        tracing::trace!(words = ?args.first(), "tmux");
        Ok(RunningCommand::spawn(self.build_client_command()?.args(args))?)
    }

    pub(super) fn build_client_command(&self) -> Result<Command, TmuxError> {
        let mut tmux = Command::new(TMUX_PATH.as_ref().ok_or(TmuxError::NotInstalled)?);
        // Without `-u` and a locale, tmux prints tabs and accents as `_`.
        tmux.env_remove("TMUX").env_remove("TMUX_PANE").arg("-uS").arg(self.socket);
        Ok(tmux)
    }

    pub(super) fn run_with_timeout(&self, tmux: &mut Command, stdin: &str) -> Result<Output, TmuxError> {
        Ok(command::run_with_timeout(tmux, stdin.as_bytes(), self.timeout)?)
    }
}

impl From<io::Error> for TmuxError {
    fn from(error: io::Error) -> TmuxError {
        if error.kind() == ErrorKind::TimedOut { TmuxError::TimedOut } else { TmuxError::Failed(error.to_string()) }
    }
}

pub(super) fn into_stdout(output: Output) -> Result<String, TmuxError> {
    if output.status.success() {
        return Ok(String::from_utf8_lossy_owned(output.stdout));
    }
    match String::from_utf8_lossy(&output.stderr).trim() {
        stderr if stderr.starts_with("no server running") => Err(TmuxError::NoServer),
        "" => Err(TmuxError::Failed(output.status.to_string())),
        stderr => Err(TmuxError::Failed(stderr.into())),
    }
}

pub(super) fn quote_arguments<Argument: AsRef<OsStr>>(args: &[Argument]) -> String {
    args.iter().map(|argument| quote_argument(argument.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Quotes `argument` for a tmux script, so that the parser expands nothing in it.
fn quote_argument(argument: &OsStr) -> String {
    let escape = |&byte: &u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", argument.as_bytes().iter().map(escape).collect::<String>())
}

/// Escapes `text` for `display-message`, which applies `strftime`, format expansion and style rendering in that order.
/// The last two each halve a run of `#`, but expansion skips a run that precedes `[`.
pub(super) fn escape_message(text: &str) -> String {
    let escape = |(index, character): (usize, char)| match character {
        '%' => "%%".into(),
        '#' if text[index..].trim_start_matches('#').starts_with('[') => "##".into(),
        '#' => "####".into(),
        _ if character.is_control() => " ".into(),
        _ => character.to_string(),
    };
    text.char_indices().map(escape).collect()
}
