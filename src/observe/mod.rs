//! Derives facts from the hosts, the process table and the client files. It modifies nothing but its own caches.

mod agent_process;
mod cache;
mod caller;
mod client_files;
mod context;
mod failure;
mod interrupt;
mod observer;
mod permissions;
mod probe;
mod prompts;
#[cfg(test)]
mod tests;
mod tool_call;
mod turn;

pub use cache::{ObservedSession, ObserverCache};
pub use caller::{HookCaller, get_provisional_name};
pub use failure::FailureWatcher;
pub use observer::{ObservationHints, Observer, ObserverCaches, build_panic_fault};
pub use permissions::PresetSource;
pub use probe::{ProbeMode, ProbeRunner, SessionNames};
pub use tool_call::{format_tool_command, normalize_tool_path, resolve_tool_paths};
pub use turn::TurnClientFiles;
