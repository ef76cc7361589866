//! Requests an immediate pass from inside the agent's process tree, where no pass may run.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};

use super::paths::Paths;
use crate::facts::{ProcessId, SessionIdentity, hash_json};
use crate::host;
use crate::os::file::{self, FileLock};
use crate::os::process::{ProcessTable, Signal};

const DIRECTORY_NAME: &str = "listening";
/// A process that holds the lock for longer than this is already starting a pass.
const LOCK_TIMEOUT: Duration = Duration::from_millis(50);
const WATCH_ROLE: &str = "watch";
const WOKEN_PASS_ROLE: &str = "tick";
/// The only variables that a pass inherits from the agent's environment, which contains its API key.
const INHERITED_VARIABLES: [&str; 10] = [
    "PATH",
    "HOME",
    "LANG",
    "TZ",
    "TMUX_TMPDIR",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "WAYLAND_DISPLAY",
];

/// Signals the process that is registered for the tmux server of `session`. If there is none, starts a pass outside the
/// agent's process tree.
pub fn request_pass(paths: &Paths, session: &SessionIdentity) -> Result<()> {
    let processes = &*paths.system.processes;
    let pane = session.terminal.as_ref().filter(|terminal| host::tmux::is_pane(terminal));
    let socket = paths.socket.as_deref().or(pane.map(|pane| pane.socket.as_path()));
    let [watch_path, pass_path] = [WATCH_ROLE, WOKEN_PASS_ROLE].map(|role| get_registration_path(paths, socket, role));
    let signal_listener = |path: &Path| {
        find_listener(path, processes).is_some_and(|process| processes.send_signal(process, Signal::USR1))
    };
    if signal_listener(&watch_path) {
        return Ok(());
    }
    let Some(_lock) = lock_registrations(&pass_path)?.filter(|_| !signal_listener(&pass_path)) else { return Ok(()) };
    // The shell exits at once, which reparents the pass out of the agent's process tree while this process is still in
    // it. The pass ignores USR1 until it installs its handler, which is before its first observation.
    let mut tick = Command::new("/bin/sh");
    tick.args(["-c", r#"trap '' USR1; "$0" "$@" > /dev/null & echo $!"#]).arg(processes.get_current_executable()?);
    tick.args(["tick", "--woken", "--state"]).arg(&paths.state_directory);
    if paths.is_rules_path_explicit {
        tick.arg("--rules").arg(std::path::absolute(&paths.rules)?);
    }
    if let Some(socket) = socket {
        tick.arg("--tmux-socket").arg(std::path::absolute(socket)?);
    }
    tick.env_clear().envs(INHERITED_VARIABLES.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
    let output = tick.current_dir("/").process_group(0).stdin(Stdio::null()).stderr(Stdio::null()).output();
    let pid =
        String::from_utf8_lossy(&output.context("cannot spawn `genesis tick --woken`")?.stdout).trim().parse().ok();
    pid.and_then(|pid| processes.read_stat(pid))
        .map_or(Ok(()), |started| register_listener(&pass_path, started.id, processes))
}

/// Returns whether a `watch` process is registered for the tmux server of `paths`.
pub fn is_watched(paths: &Paths) -> bool {
    let processes = &*paths.system.processes;
    find_listener(&get_registration_path(paths, paths.socket.as_deref(), WATCH_ROLE), processes).is_some()
}

fn get_registration_path(paths: &Paths, socket: Option<&Path>, role: &str) -> PathBuf {
    paths
        .state_directory
        .join(DIRECTORY_NAME)
        .join(format!("{:016x}.{role}", hash_json(host::resolve_tmux_socket(socket).as_os_str())))
}

/// Returns the process that is registered at `path`, unless it has exited or is suspended and so cannot handle a
/// signal.
fn find_listener(path: &Path, processes: &dyn ProcessTable) -> Option<ProcessId> {
    processes.find_process(file::read_json(path).ok()?).filter(|stat| !stat.is_stopped).map(|stat| stat.id)
}

fn lock_registrations(path: &Path) -> Result<Option<FileLock>> {
    file::create_private_directory(&path.with_file_name(""))?;
    Ok(FileLock::acquire(&path.with_file_name("lock"), LOCK_TIMEOUT)?)
}

fn register_listener(path: &Path, process: ProcessId, processes: &dyn ProcessTable) -> Result<()> {
    let stale_paths = file::list_directory(&path.with_file_name(""))
        .filter(|entry| entry.extension().is_some() && find_listener(entry, processes).is_none());
    for stale_path in stale_paths {
        remove_registration(&stale_path);
    }
    Ok(file::replace_atomically(path, |file| file.write_all(&serde_json::to_vec(&process)?))?)
}

fn remove_registration(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::debug!("cannot remove the registration {}: {error}", path.display());
    }
}

/// Registers this process as the receiver of wake-up signals, until dropped. The USR1 handler must be installed first.
pub(super) struct WakeRegistration {
    path: PathBuf,
    processes: Arc<dyn ProcessTable>,
}

impl WakeRegistration {
    pub fn register_watch(paths: &Paths) -> Option<WakeRegistration> {
        WakeRegistration::register_at(get_registration_path(paths, paths.socket.as_deref(), WATCH_ROLE), paths)
    }

    pub fn register_woken_pass(paths: &Paths) -> Option<WakeRegistration> {
        WakeRegistration::register_at(get_registration_path(paths, paths.socket.as_deref(), WOKEN_PASS_ROLE), paths)
    }

    /// Returns `None` if another process is registered at `path`.
    fn register_at(path: PathBuf, paths: &Paths) -> Option<WakeRegistration> {
        let _lock = lock_registrations(&path).ok()?;
        let processes = &*paths.system.processes;
        let is_free = find_listener(&path, processes).is_none_or(|listener| listener == processes.get_current_id());
        (is_free && register_listener(&path, processes.get_current_id(), processes).is_ok())
            .then(|| WakeRegistration { path, processes: Arc::clone(&paths.system.processes) })
    }

    /// Returns whether this process is still registered. Another may have replaced it while it was suspended.
    pub fn is_current(&self) -> bool {
        find_listener(&self.path, &*self.processes) == Some(self.processes.get_current_id())
    }
}

impl Drop for WakeRegistration {
    fn drop(&mut self) {
        if self.is_current() {
            let _lock = lock_registrations(&self.path);
            remove_registration(&self.path);
        }
    }
}
