//! The behaviour of the fake Claude Code: its flags, keys, screen, session file and transcript. The `fake-client`
//! executable runs this model in a terminal, and the in-process tests run it on a virtual clock.

mod agent;
mod client_files;
mod flags;
mod hooks;
mod keys;
pub mod protocol;
mod screen;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Output;

pub use agent::FakeAgent;
pub use flags::ClientFlags;
use jiff::Timestamp;
pub use keys::{KeyDecoder, KeyEvent};
pub use screen::FakeScreen;

/// The process in which the model runs.
pub struct ClientProcess {
    pub pid: u32,
    /// The start time as the process table reports it, where the real client would record that.
    pub start_time: Option<u64>,
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub cwd: PathBuf,
}

/// The services that differ between a real process and a simulated one.
pub trait ClientRuntime: Send + Sync {
    fn now(&self) -> Timestamp;

    fn draw_screen(&self, screen: &FakeScreen);

    fn set_title(&self, title: &str);

    /// Starts a tool process that has its own process session and ignores SIGTERM, and logs `ChildStarted`.
    fn spawn_child(&self);

    /// Runs the shell `command` of a hook, with `payload` on its stdin.
    fn run_hook_command(&self, command: &str, payload: &str) -> Output;
}
