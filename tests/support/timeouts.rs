//! The built-in timeouts that a loaded machine could exceed. A test that needs one to expire sets it itself.

/// The timeouts of child processes and HTTP requests, which run in real time on the fake system too.
pub const REAL_TIME_TIMEOUTS: &[&[&str]] = &[COMMAND_KEYS];
/// Every timeout except those that a recovery may wait out.
pub const IO_TIMEOUTS: &[&[&str]] = &[COMMAND_KEYS, TMUX_KEYS];
pub const ALL_TIMEOUTS: &[&[&str]] = &[COMMAND_KEYS, TMUX_KEYS, RECOVERY_KEYS];

const COMMAND_KEYS: &[&str] = &["settings.probe_timeout", "handoff.git_timeout", "delivery.timeout"];
const TMUX_KEYS: &[&str] = &["settings.tmux_timeout"];
const RECOVERY_KEYS: &[&str] = &["settings.term_grace", "settings.launch_timeout", "settings.typing_timeout"];

/// Returns a rule file that sets each key in `key_groups` to a minute.
pub fn format_long_timeouts(key_groups: &[&[&str]]) -> String {
    key_groups.concat().iter().map(|key| format!("{key} = '1m'\n")).collect()
}

/// Calls `attempt` with increasing timeouts until it returns `Some`, for a test whose timeout must expire, but only
/// after another process has done something.
#[track_caller]
pub fn retry_with_longer_timeouts<T>(attempt: impl FnMut(&'static str) -> Option<T>) -> T {
    ["1s", "10s", "1m"].into_iter().find_map(attempt).expect("a timeout of a minute expired too early")
}
