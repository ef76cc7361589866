//! Builds and parses the command line with which a client or a scheduler calls genesis.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::driver::Paths;
use crate::os::command;

const PROGRAM_NAME: &str = "genesis";

/// The genesis executable and its global options, as absolute paths.
#[derive(Clone, Debug, PartialEq)]
pub struct GenesisInvocation {
    pub program: String,
    pub rules: Option<String>,
    pub state: Option<String>,
    pub socket: Option<String>,
}

/// A call of genesis that was parsed from a settings file or a scheduler entry.
#[derive(Clone, Debug, PartialEq)]
pub struct GenesisCall {
    pub genesis: GenesisInvocation,
    pub command: String,
    pub wrapped: Option<String>,
}

impl GenesisInvocation {
    /// Returns the invocation of the running executable. A missing default rules directory is omitted, because
    /// `--rules` requires an existing path.
    pub fn from_paths(paths: &Paths) -> Result<GenesisInvocation> {
        let has_rules_flag = paths.is_rules_path_explicit || paths.rules.exists();
        Ok(GenesisInvocation {
            program: format_absolute_path(&find_executable()?)?,
            rules: has_rules_flag.then(|| format_absolute_path(&paths.rules)).transpose()?,
            state: Some(format_absolute_path(crate::database::host_directory::get_shared_path(
                &paths.state_directory,
            ))?),
            socket: paths.socket.as_deref().map(format_absolute_path).transpose()?,
        })
    }

    pub fn build_argv<'a>(&'a self, arguments: &[&'a str]) -> Vec<&'a str> {
        let paths = [("--rules", &self.rules), ("--state", &self.state), ("--tmux-socket", &self.socket)];
        let flags = paths.into_iter().filter_map(|(flag, value)| Some([flag, value.as_deref()?])).flatten();
        [self.program.as_str()].into_iter().chain(flags).chain(arguments.iter().copied()).collect()
    }

    /// Returns the quoted command line with `arguments`, for `sh -c`.
    pub fn format_command_line(&self, arguments: &[&str]) -> String {
        self.build_argv(arguments).into_iter().map(quote_argument).collect::<Vec<_>>().join(" ")
    }

    /// Parses a `line` that only calls genesis, whatever directory its executable is in.
    pub fn parse_call(&self, line: &str) -> Option<GenesisCall> {
        self.parse_argv(shlex::split(line)?)
    }

    pub(super) fn parse_argv(&self, argv: Vec<String>) -> Option<GenesisCall> {
        let mut arguments = argv.into_iter();
        let program = arguments.next()?;
        let name = Path::new(&program).file_name()?;
        if name != PROGRAM_NAME
            && Some(name) != Path::new(&self.program).file_name()
            && !is_versioned_name(name.to_str()?)
        {
            return None;
        }
        let mut rules = None;
        let mut state = None;
        let mut socket = None;
        let mut wrapped = None;
        let mut command = None;
        while let Some(argument) = arguments.next() {
            let (flag, inline_value) =
                argument.split_once('=').map_or((argument.as_str(), None), |(flag, value)| (flag, Some(value)));
            let destination = match flag {
                "--rules" => &mut rules,
                "--state" => &mut state,
                "--tmux-socket" => &mut socket,
                "--wrap" => &mut wrapped,
                _ if command.is_none() => {
                    command = Some(argument);
                    continue;
                }
                _ => return None,
            };
            *destination = Some(inline_value.map(str::to_owned).or_else(|| arguments.next())?);
        }
        Some(GenesisCall { genesis: GenesisInvocation { program, rules, state, socket }, command: command?, wrapped })
    }
}

/// Returns whether `name` is the file name of a downloaded release, such as `genesis-1.0`.
fn is_versioned_name(name: &str) -> bool {
    name.strip_prefix(PROGRAM_NAME).is_some_and(|rest| rest.starts_with('-'))
}

/// Returns the path of this executable. A package manager's symlink on `PATH` is preferred, because it outlives the
/// versioned file.
fn find_executable() -> Result<PathBuf> {
    let file = crate::os::process::get_executable_path()?;
    let link =
        command::find_executable(PROGRAM_NAME.as_ref(), &env::var_os("PATH").unwrap_or_default(), Path::new("/"));
    Ok(link.filter(|link| link.canonicalize().ok() == file.canonicalize().ok()).unwrap_or(file))
}

/// Returns `path` as an absolute path that fits on one line of a settings file or a crontab.
pub(super) fn format_absolute_path(path: &Path) -> Result<String> {
    let path = path::absolute(path)?;
    let text = path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))?;
    ensure!(!text.contains(char::is_control), "the path {text:?} contains a control character");
    Ok(text.to_owned())
}

fn quote_argument(argument: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(argument).map_or_else(|_| String::new(), Into::into)
}
