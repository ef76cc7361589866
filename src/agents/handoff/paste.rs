//! Formats a handoff for pasting into an agent, and finds its closing line in a transcript.

use std::io::Read;
use std::path::Path;

use crate::os::file::open_regular;
use crate::rules::{AgentConfig, HandoffConfig};

/// Formats the handoff `text` for pasting into the agent process `pid`. It escapes what the client would expand, and
/// appends a closing line that `find_recipient_pid` can find in the transcript.
pub fn format_for_pasting(config: &HandoffConfig, agent: &AgentConfig, text: &str, pid: u32) -> String {
    let (escaped, notice) = escape_for_pasting(config, agent, text);
    format!("{escaped}\n\n{notice}{} {pid}.", config.closing)
}

/// Returns `text` with nothing in it that the client would expand, and the line that explains the escapes, if any.
pub fn escape_for_pasting(config: &HandoffConfig, agent: &AgentConfig, text: &str) -> (String, String) {
    let escaped = agent.typing.escape_text(text.trim_end());
    let notice = if escaped == text.trim_end() { String::new() } else { format!("{}\n", config.escape_notice) };
    (escaped, notice)
}

/// Returns the pid in the first closing line of a handoff in the transcript at `path`. A quoted closing line starts
/// with `>`, and does not match.
pub fn find_recipient_pid(config: &HandoffConfig, path: &Path) -> Option<u32> {
    const MAX_SEARCH_BYTES: u64 = 2 << 20;
    let mut transcript = Vec::new();
    open_regular(path).ok()?.take(MAX_SEARCH_BYTES).read_to_end(&mut transcript).ok()?;
    let prefix = format!("\\n{} ", config.closing);
    let rest = &transcript[memchr::memmem::find(&transcript, prefix.as_bytes())? + prefix.len()..];
    str::from_utf8(rest.split(|byte| *byte == b'.').next()?).ok()?.parse().ok()
}
