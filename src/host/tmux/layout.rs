//! The window that `genesis up` builds: the agent's pane, and the adjacent panes of genesis.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::server::{TmuxError, TmuxServer, into_stdout};
use crate::facts::{TerminalState, hash_json};
use crate::os::file::create_private_directory;

/// The only variables that a server started by genesis inherits, which tmux and its shells need.
const SERVER_VARIABLES: [&str; 9] =
    ["PATH", "HOME", "SHELL", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "XDG_CONFIG_HOME"];
/// The pane option that marks the panes that genesis created.
const ROLE_OPTION: &str = "@genesis";
const DIRECTORY_OPTION: &str = "@genesis-folder";
const AGENT_WIDTH: &str = "70%";
const SIDE_WIDTH: &str = "30%";
const LOG_HEIGHT: &str = "65%";

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum PaneRole {
    Agent,
    Watch,
    Log,
}

pub struct LayoutPane {
    pub state: TerminalState,
    /// `None` for a pane that the user created.
    pub role: Option<PaneRole>,
    /// A hash of the directory that the agent was started in.
    pub directory_hash: String,
}

/// Returns an identifier for `directory` that does not expose its path to tmux.
pub fn hash_directory(directory: &Path) -> String {
    format!("{:016x}", hash_json(directory.as_os_str()))
}

impl TmuxServer<'_> {
    /// Lists the panes of the tmux session whose name, or one of whose pane ids, is `name_or_pane`.
    pub fn read_layout(&self, name_or_pane: &str) -> Result<Vec<LayoutPane>, TmuxError> {
        let mut panes = match self.list_panes() {
            Err(TmuxError::NoServer) => return Ok(Vec::new()),
            listed => listed?.panes,
        };
        let session = panes.get(name_or_pane).map_or(name_or_pane, |pane| &pane.session_name).to_owned();
        let format = format!("#{{pane_id}}\t#{{{ROLE_OPTION}}}\t#{{{DIRECTORY_OPTION}}}\t#{{session_name}}");
        let lines = self.run_command(&["list-panes", "-a", "-F", &format])?;
        let parse_line = |line: &str| {
            let mut fields = line.splitn(4, '\t');
            let [id, role, directory, name] = std::array::from_fn(|_| fields.next().unwrap_or_default());
            let info = (name == session).then(|| panes.swap_remove(id))??;
            Some(LayoutPane { state: info, role: role.parse().ok(), directory_hash: directory.into() })
        };
        Ok(lines.lines().filter_map(parse_line).collect())
    }

    /// Starts `command` in a new session `name` or, if `session_exists`, in a new window of it. Returns the pane id.
    pub fn open_layout(
        &self,
        name: &str,
        session_exists: bool,
        size: Option<(usize, usize)>,
        directory: &Path,
        command: &[OsString],
        is_wrapped: bool,
    ) -> Result<String, TmuxError> {
        let target = format!("={name}:");
        let mut tmux = self.build_server_start_command()?;
        if session_exists {
            tmux.args(["new-window", "-t", &target]);
        } else {
            tmux.args(["new-session", "-dE", "-s", name]);
            // The status line takes a row.
            tmux.args(
                size.iter().flat_map(|(columns, rows)| [format!("-x{columns}"), format!("-y{}", (*rows).max(2) - 1)]),
            );
        }
        tmux.args(["-n", name, "-PF#{pane_id}", "--"]).args(command);
        // A wrapper's exit status may not reflect how its agent exited.
        let remain_on_exit = if is_wrapped { "on" } else { "failed" };
        // The options are set in the same call, so that they apply even if the command exits immediately.
        for (option, value) in [
            ("remain-on-exit", remain_on_exit),
            (ROLE_OPTION, PaneRole::Agent.into()),
            (DIRECTORY_OPTION, &hash_directory(directory)),
        ] {
            tmux.args([";", "set-option", "-pt", &target, option, value]);
        }
        let pane = into_stdout(self.run_with_timeout(&mut tmux, "")?)?.trim().to_owned();
        self.configure_agent_pane(name, &pane);
        Ok(pane)
    }

    /// Creates `window` with an empty pane unless it exists, and returns the pane id. Sets `option` on the pane, and
    /// marks it as an agent's pane if `up_directory` is given.
    pub(super) fn open_empty_pane(
        &self,
        name: &str,
        window: &str,
        up_directory: Option<&Path>,
        option: (&str, &str),
    ) -> Result<String, TmuxError> {
        let mut tmux = self.build_server_start_command()?;
        let target = format!("={name}:={window}");
        if self.read_layout(name)?.is_empty() {
            tmux.args(["new-session", "-dE", "-s", &name.replace('#', "##")]);
        } else {
            tmux.args(["new-window", "-dS", "-t", &format!("={name}:")]);
        }
        tmux.args(["-n", window, "false"]);
        let directory = up_directory.map(hash_directory);
        let role_options = directory
            .iter()
            .flat_map(|directory| [(ROLE_OPTION, PaneRole::Agent.into()), (DIRECTORY_OPTION, directory.as_str())]);
        for (option, value) in [("remain-on-exit", "on"), option].into_iter().chain(role_options) {
            tmux.args([";", "set-option", "-pt", &target, option, value]);
        }
        let pane =
            into_stdout(self.run_with_timeout(tmux.args([";", "display-message", "-pt", &target, "#{pane_id}"]), "")?)?;
        if up_directory.is_some() {
            self.configure_agent_pane(name, pane.trim());
        }
        Ok(pane.trim().into())
    }

    /// Builds the only tmux command that may start a server.
    fn build_server_start_command(&self) -> Result<Command, TmuxError> {
        let to_error = |directory: &Path, error| {
            TmuxError::Failed(format!("cannot create the directory {}: {error}", directory.display()))
        };
        self.socket.parent().map_or(Ok(()), |directory| {
            create_private_directory(directory).map_err(|error| to_error(directory, error))
        })?;
        let mut tmux = self.build_client_command()?;
        tmux.env_clear().envs(SERVER_VARIABLES.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        Ok(tmux)
    }

    fn configure_agent_pane(&self, name: &str, pane: &str) {
        // tmux before 3.3 has neither the option nor the hook, and both are optional.
        let exit_message = format!("The agent has died. If it stays so, run: genesis up {name}");
        if let Err(error) = self.run_command(&["set-option", "-pt", pane, "remain-on-exit-format", &exit_message]) {
            tracing::debug!("cannot set remain-on-exit-format of pane {pane}: {error:#}");
        }
        let keep_width =
            format!("if-shell -Ft {pane} '#{{window_zoomed_flag}}' '' 'resize-pane -t {pane} -x {AGENT_WIDTH}'");
        if let Err(error) = self.run_command(&["set-hook", "-wt", pane, "window-resized", &keep_width]) {
            tracing::debug!("cannot set the window-resized hook of pane {pane}: {error:#}");
        }
    }

    /// Adds the `watch` pane to the right of `target_pane`, or the `log` pane below it, without moving the focus.
    /// Returns the pane id.
    pub fn add_to_layout(&self, role: PaneRole, target_pane: &str, command: &[OsString]) -> Result<String, TmuxError> {
        let (direction, size) = if role == PaneRole::Log { ("-v", LOG_HEIGHT) } else { ("-h", SIDE_WIDTH) };
        let split =
            ["split-window", direction, "-dl", size, "-t", target_pane, "-PF#{pane_id}", "--"].map(OsString::from);
        let pane = self.run_command(&[&split, command].concat())?.trim().to_owned();
        self.run_command(&["set-option", "-pt", &pane, ROLE_OPTION, role.into()])?;
        Ok(pane)
    }

    pub fn close_pane(&self, id: &str) -> Result<(), TmuxError> {
        self.run_command(&["kill-pane", "-t", id]).map(drop)
    }

    /// Replaces this process with a tmux client for the session `name`, and returns only on failure. `is_inside` is
    /// whether this process runs in a pane of the same server.
    pub fn attach_client(&self, name: &str, is_inside: bool) -> TmuxError {
        let mut tmux = match self.build_client_command() {
            Ok(tmux) => tmux,
            Err(error) => return error,
        };
        if is_inside {
            tmux.envs(["TMUX", "TMUX_PANE"].into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        }
        // Without `-E`, tmux would copy some of the environment into the session's.
        let args = [if is_inside { "switch-client" } else { "attach-session" }, "-Et", &format!("={name}")];
        TmuxError::Failed(tmux.args(args).exec().to_string())
    }
}
