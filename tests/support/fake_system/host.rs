//! The fake system's panes, as a genesis process sees them. Claims and `remain-on-exit` follow `host::tmux`.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use genesis::facts::{JobId, ProcessId, SessionIdentity, SessionKey, TerminalId, TerminalState};
use genesis::host::{Host, HostError, HostListing, SessionLocation, Terminal, TerminalInput};

use super::genesis_process::GenesisProcess;
use super::pane::{FakePane, RemainOnExit};
use super::state::SystemState;

pub(super) struct FakeHost(pub Arc<GenesisProcess>);

/// Fails if the pane is closed, or if its server is not the one in `terminal`.
fn find_pane<'a>(state: &'a mut SystemState, terminal: &TerminalId) -> Result<&'a mut FakePane, HostError> {
    let is_same_server = state.server == Some(terminal.server);
    let pane = state.find_pane(&terminal.id).filter(|_| is_same_server);
    pane.ok_or_else(|| HostError(format!("cannot find pane {}", terminal.id)))
}

impl FakeHost {
    /// Lists every pane or, with `only_key`, that session's pane with its screen.
    fn build_listing(&self, known_sessions: &[&SessionIdentity], only_key: Option<&SessionKey>) -> HostListing {
        let listing = self.0.read_host(|state| {
            let mut listing = HostListing::default();
            for session in known_sessions {
                if session.terminal.as_ref().is_some_and(|terminal| find_pane(state, terminal).is_err()) {
                    listing.closed_keys.push(session.key.clone());
                }
            }
            for pane in &state.panes {
                let terminal = state.get_terminal_id(&pane.id);
                let key = terminal.to_session_key();
                if only_key.is_none_or(|only_key| *only_key == key) {
                    let screen = only_key.map(|_| pane.capture_styled_text());
                    listing.locations.push(SessionLocation {
                        key,
                        terminal: Some((terminal, pane.to_terminal_state())),
                        screen,
                    });
                }
            }
            Ok(listing)
        });
        listing.unwrap_or_else(|error| HostListing { faults: vec![format_fault(&error)], ..HostListing::default() })
    }
}

fn format_fault(error: &HostError) -> String {
    format!("The sessions of the fake host cannot be observed: {error}.")
}

impl Host for FakeHost {
    fn has_session(&self, session: &SessionIdentity) -> bool {
        session.terminal.is_some()
    }

    fn list_locations(&self, known_sessions: &[&SessionIdentity]) -> HostListing {
        self.build_listing(known_sessions, None)
    }

    fn capture_screens(&self, locations: Vec<&mut SessionLocation>) -> Vec<String> {
        if locations.is_empty() {
            return Vec::new();
        }
        let result = self.0.read_host(|state| {
            for location in locations {
                let pane = location.terminal.as_ref().and_then(|(terminal, _)| find_pane(state, terminal).ok());
                location.screen = pane.map(|pane| pane.capture_styled_text());
            }
            Ok(())
        });
        result.err().iter().map(format_fault).collect()
    }

    fn inspect_session(&self, session: &SessionIdentity) -> HostListing {
        self.build_listing(&[session], Some(&session.key))
    }

    fn get_terminal(&self, session: &SessionIdentity) -> Option<Box<dyn Terminal>> {
        Some(Box::new(FakeTerminal { process: Arc::clone(&self.0), id: session.terminal.clone()?, claimed_job: None }))
    }

    fn can_reopen(&self) -> bool {
        true
    }

    fn write_backup(&self, _known_sessions: &[&SessionIdentity], name: &str, text: &str) -> Result<(), HostError> {
        self.0.apply_effect(|state| {
            if state.server.is_some() {
                state.backups.insert(name.into(), text.into());
            }
        });
        Ok(())
    }

    fn read_backup(&self, _known_sessions: &[&SessionIdentity], name: &str) -> Option<String> {
        self.0.system.lock_state().backups.get(name).cloned()
    }
}

struct FakeTerminal {
    process: Arc<GenesisProcess>,
    id: TerminalId,
    claimed_job: Option<JobId>,
}

impl FakeTerminal {
    fn format_owner(&self, job: JobId) -> String {
        format!("{}-{job}", self.process.id.pid)
    }

    fn read_pane<T>(&self, read: impl FnOnce(&FakePane) -> T) -> Option<T> {
        self.process.read_host(|state| Ok(read(find_pane(state, &self.id)?))).ok()
    }

    fn update_pane<T>(&self, update: impl FnOnce(&mut FakePane) -> T) -> Result<T, HostError> {
        self.process.write_host(|state| Ok(update(find_pane(state, &self.id)?)))
    }
}

/// Returns the pane of the window for `job` in `session_name`, after creating it as a dead pane if it is missing.
fn open_job_window(state: &mut SystemState, session_name: &str, job: JobId) -> TerminalId {
    let window_name = format!("genesis-{job}");
    let existing = state.panes.iter().find(|pane| pane.session_name == session_name && pane.window_name == window_name);
    let id = existing.map(|pane| pane.id.clone()).unwrap_or_else(|| state.create_pane(session_name));
    let pane = state.get_pane(&id);
    pane.window_name = window_name;
    pane.remain_on_exit = RemainOnExit::On;
    pane.saved_remain_on_exit = Some(RemainOnExit::Failed);
    state.get_terminal_id(&id)
}

impl Terminal for FakeTerminal {
    fn id(&self) -> &TerminalId {
        &self.id
    }

    fn read_state(&self) -> Option<TerminalState> {
        self.read_pane(FakePane::to_terminal_state)
    }

    fn is_closed(&self) -> bool {
        self.process.read_host(|state| Ok(find_pane(state, &self.id).is_err())).unwrap_or(false)
    }

    fn capture_screen(&self) -> Option<String> {
        self.read_pane(FakePane::capture_styled_text)
    }

    /// The fake client uses the alternate screen, which has no scrollback.
    fn capture_scrollback(&self) -> Option<String> {
        self.capture_screen()
    }

    fn send_input(&self, input: TerminalInput, position: Option<u32>) -> Result<bool, HostError> {
        self.process.write_host(|state| {
            let pane = find_pane(state, &self.id)?;
            let has_lost_claim = self.claimed_job.is_some_and(|job| pane.owner != Some(self.format_owner(job)));
            if pane.is_dead() || pane.is_locked || has_lost_claim {
                return Ok(false);
            }
            pane.last_input = self.claimed_job.zip(position).or(pane.last_input);
            state.send_input(&self.id.id, &input);
            Ok(true)
        })
    }

    fn claim_input(&mut self, job: JobId) -> Result<u32, HostError> {
        let last_input = self.update_pane(|pane| {
            pane.owner = Some(self.format_owner(job));
            pane.last_input
        })?;
        self.claimed_job = Some(job);
        Ok(last_input.filter(|(last_job, _)| *last_job == job).map_or(0, |(_, position)| position))
    }

    fn keep_open(&self, job: JobId) -> Result<(), HostError> {
        self.update_pane(|pane| {
            pane.saved_remain_on_exit.get_or_insert(pane.remain_on_exit);
            pane.remain_on_exit = RemainOnExit::On;
            pane.owner = Some(self.format_owner(job));
        })
    }

    fn release_claim(&self, owner: Option<&str>) -> Result<(), HostError> {
        self.update_pane(|pane| {
            if owner.is_none() || owner == pane.owner.as_deref() {
                pane.remain_on_exit = pane.saved_remain_on_exit.take().unwrap_or(pane.remain_on_exit);
                pane.owner = None;
                pane.last_input = None;
            }
        })
    }

    fn restart_process(&self, command: &[OsString]) -> Result<(), HostError> {
        self.process.write_host(|state| {
            if !find_pane(state, &self.id)?.is_dead() {
                return Err(HostError(format!("pane {} is still active", self.id.id)));
            }
            state.start_launcher(&self.id.id, command.iter().map(|arg| arg.to_string_lossy().into()).collect());
            Ok(())
        })
    }

    fn open_adjacent(&self, job: JobId) -> Result<TerminalId, HostError> {
        self.process.write_host(|state| {
            let session_name = find_pane(state, &self.id)?.session_name.clone();
            Ok(open_job_window(state, &session_name, job))
        })
    }

    fn reopen(&self, job: JobId, session_name: &str, _up_directory: Option<&Path>) -> Result<TerminalId, HostError> {
        self.process.write_host(|state| Ok(open_job_window(state, session_name, job)))
    }

    fn get_launch_parent(&self) -> ProcessId {
        self.process.read_host(|state| Ok(state.server)).ok().flatten().unwrap_or(self.process.id)
    }

    fn set_title(&self, title: &str) -> Result<(), HostError> {
        self.update_pane(|pane| pane.window_name = title.into())
    }
}
