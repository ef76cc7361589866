//! A pane of the fake host, with the options that genesis and a user can set on a tmux pane.

use std::process::Output;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use genesis::facts::{JobId, TerminalState};
use genesis::host::TerminalInput;
use genesis::os::clock::{Clock, VirtualClock};
use jiff::Timestamp;

use crate::support::client_model::{ClientRuntime, FakeScreen, KeyDecoder};

const COLUMN_COUNT: usize = 100;
const ROW_COUNT: usize = 40;

/// Whether a pane stays open after its root process has exited.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RemainOnExit {
    #[default]
    Off,
    On,
    /// Only after a signal or a nonzero exit code.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ExitCause {
    Code(i32),
    Signal(i32),
}

pub struct FakePane {
    pub id: String,
    pub session_name: String,
    pub window_name: String,
    pub remain_on_exit: RemainOnExit,
    /// The pane is in copy mode, or its input is disabled or synchronized.
    pub is_locked: bool,
    /// The time of the latest keystroke of an attached user, in Unix seconds.
    pub user_key_at: Option<i64>,
    /// The genesis process and job that have claimed the pane or keep it open.
    pub owner: Option<String>,
    /// The input that was sent while no agent was in the foreground.
    pub stray_input: String,
    pub(super) window_index: usize,
    pub(super) root_pid: u32,
    /// Set once the root process has exited.
    pub(super) exit_cause: Option<ExitCause>,
    pub(super) foreground_group: u32,
    /// The value that `remain_on_exit` gets when the claim is released.
    pub(super) saved_remain_on_exit: Option<RemainOnExit>,
    /// The job and the position of the latest input that was sent under a claim.
    pub(super) last_input: Option<(JobId, u32)>,
    /// The writes that a stopped agent has not read yet.
    pub(super) pending_input: Vec<Vec<u8>>,
    pub(super) decoder: KeyDecoder,
    pub(super) runtime: Arc<PaneRuntime>,
}

impl FakePane {
    /// Creates a dead pane with a blank screen.
    pub(super) fn new(id: String, session_name: &str, window_index: usize, clock: &Arc<VirtualClock>) -> FakePane {
        let output = Mutex::new(PaneOutput { screen: String::new(), written_at: clock.now() });
        FakePane {
            id,
            session_name: session_name.into(),
            window_name: String::new(),
            remain_on_exit: RemainOnExit::Off,
            is_locked: false,
            user_key_at: None,
            owner: None,
            stray_input: String::new(),
            window_index,
            root_pid: 0,
            exit_cause: Some(ExitCause::Code(1)),
            foreground_group: 0,
            saved_remain_on_exit: None,
            last_input: None,
            pending_input: Vec::new(),
            decoder: KeyDecoder::default(),
            runtime: Arc::new(PaneRuntime { clock: Arc::clone(clock), output, requested_child_count: 0.into() }),
        }
    }

    pub fn is_dead(&self) -> bool {
        self.exit_cause.is_some()
    }

    /// Returns whether any option that genesis sets during a step is still set.
    pub fn has_claim_options(&self) -> bool {
        self.owner.is_some() || self.last_input.is_some() || self.saved_remain_on_exit.is_some()
    }

    pub(super) fn capture_styled_text(&self) -> String {
        self.runtime.output.lock().unwrap().screen.clone()
    }

    pub(super) fn capture_plain_text(&self) -> String {
        anstream::adapter::strip_str(&self.capture_styled_text()).to_string()
    }

    pub(super) fn to_terminal_state(&self) -> TerminalState {
        TerminalState {
            id: self.id.clone(),
            pid: self.root_pid,
            is_dead: self.is_dead(),
            has_succeeded: self.exit_cause == Some(ExitCause::Code(0)),
            killed_by: if let Some(ExitCause::Signal(signal)) = self.exit_cause { Some(signal) } else { None },
            is_locked: self.is_locked,
            is_focused: self.window_index == 0,
            session_name: self.session_name.clone(),
            location: format!("{}.0", self.window_index),
            size: format!("{COLUMN_COUNT}x{ROW_COUNT}"),
            output_at: self.runtime.output.lock().unwrap().written_at.as_second(),
            key_at: self.user_key_at,
            is_attached: self.user_key_at.is_some(),
            owner: self.owner.clone(),
            ..TerminalState::default()
        }
    }
}

struct PaneOutput {
    screen: String,
    written_at: Timestamp,
}

/// The side of a pane that the fake client sees.
pub(super) struct PaneRuntime {
    clock: Arc<VirtualClock>,
    output: Mutex<PaneOutput>,
    /// The number of child processes that the client has requested and `SystemState` has yet to start.
    pub requested_child_count: AtomicUsize,
}

impl PaneRuntime {
    pub fn replace_screen(&self, screen: String) {
        *self.output.lock().unwrap() = PaneOutput { screen, written_at: self.clock.now() };
    }
}

impl ClientRuntime for PaneRuntime {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn draw_screen(&self, screen: &FakeScreen) {
        self.replace_screen(screen.render_rows(COLUMN_COUNT, ROW_COUNT).join("\n") + "\n");
    }

    /// A title is output that leaves the screen unchanged.
    fn set_title(&self, _title: &str) {
        self.output.lock().unwrap().written_at = self.clock.now();
    }

    fn spawn_child(&self) {
        self.requested_child_count.fetch_add(1, Ordering::Relaxed);
    }

    fn run_hook_command(&self, command: &str, _payload: &str) -> Output {
        panic!("the hook `{command}` needs a real process, so this test needs `TestContext::with_tmux`");
    }
}

/// Encodes `input` as a terminal would, with one write for each key.
pub(super) fn encode_input(input: &TerminalInput) -> Vec<Vec<u8>> {
    match input {
        TerminalInput::Paste(text) => vec![format!("\x1b[200~{text}\x1b[201~").into()],
        TerminalInput::Keys(keys) => keys.iter().map(|key| encode_key(key)).collect(),
    }
}

/// Like tmux, treats a name that is not a key's as literal text.
fn encode_key(name: &str) -> Vec<u8> {
    match (name, name.as_bytes()) {
        ("Enter", _) => b"\r".into(),
        ("Escape", _) => b"\x1b".into(),
        ("Tab", _) => b"\t".into(),
        ("BTab", _) => b"\x1b[Z".into(),
        ("Up", _) => b"\x1b[A".into(),
        ("Down", _) => b"\x1b[B".into(),
        ("BSpace", _) => b"\x7f".into(),
        (_, [b'C', b'-', letter]) => vec![letter & 0x1f],
        (_, text) => text.into(),
    }
}
