//! Rule files that tests in several tiers use.

/// Thresholds under which memory is always low, and no agent is protected by its age.
pub const LOW_MEMORY_RULES: &str = "[let]\nmemory_tight = 101\nreap_when_tight = '0s'\nyoung = '0s'\n";
pub const LIVE_REAPER_RULES: &str = "[rule.reaper]\nstage = 'live'\n";

pub const IMMEDIATE_WORK_RULES: &str =
    "[let]\ncanary = true\nunfinished_after = '0s'\nfirst_retry = '0s'\ndismiss_after = '0s'\n";

/// Makes `needs-person` report an unknown error at once, instead of `unknown-error` retrying it.
pub const NOTIFY_UNKNOWN_ERROR_RULES: &str =
    "rule.unknown-error.enabled = false\nlet.has_hard_error = 'error.class in [\"auth\", \"other\"]'\n";
