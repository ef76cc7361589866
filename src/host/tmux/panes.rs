//! Lists a server's panes, and captures their screens in one call.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::process::ExitStatusExt;

use indexmap::IndexMap;

use super::server::{TmuxError, TmuxServer, into_stdout};
use crate::facts::{ProcessId, TerminalState};
use crate::os::command::RunningCommand;
use crate::os::process::{self, OS_PROCESSES};

/// The format of one pane's line. Each variable costs tmux time for every pane, so the list is minimal. Free text comes
/// last.
const PANE_FORMAT: &str = "#{pid}\t#{pane_id}\t#{pane_pid}\t#{?pane_dead,1\t#{pane_dead_status}\t#{pane_dead_signal},0\t\t}\t\
    #{pane_in_mode}#{pane_synchronized}#{pane_input_off}\t#{window_active}#{pane_active}\t\
    #{window_index}.#{pane_index}\t#{pane_width}x#{pane_height}\t#{window_activity}\t\
    #{session_attached}/#{session_last_attached}\t#{session_activity}\t#{session_id}\t#{@genesis}/#{@genesis-owner}\t#{session_name}";

/// A pane option that names the process and the job of a respawn.
pub(super) const OWNER_OPTION: &str = "@genesis-owner";

#[derive(Debug)]
pub struct PaneList {
    pub server: ProcessId,
    /// The panes by `%id`, without duplicates.
    pub panes: IndexMap<String, TerminalState>,
    /// The ids of the panes whose line cannot be parsed. Their state is unknown.
    pub unparsable: BTreeSet<String>,
    /// Whether some line has no pane id, and so may belong to any pane.
    pub has_unattributed_line: bool,
}

impl PaneList {
    pub fn is_listed(&self, id: &str) -> bool {
        self.panes.contains_key(id) || self.unparsable.contains(id)
    }
}

fn parse_pane_id(line: &str) -> Option<&str> {
    line.split('\t').nth(1).filter(|id| id.strip_prefix('%').is_some_and(|number| number.parse::<u32>().is_ok()))
}

/// Parses one `line` in `PANE_FORMAT`. Returns the pane's state and the number of its tmux session.
fn parse_pane_line(tmux: &TmuxServer, line: &str) -> Option<(TerminalState, u32)> {
    let mut fields = line.splitn(16, '\t');
    let [
        _,
        _,
        pid,
        dead,
        status,
        signal,
        locks,
        focus,
        location,
        size,
        output_at,
        attachment,
        key_at,
        session_id,
        options,
        session_name,
    ] = std::array::from_fn(|_| fields.next().unwrap_or_default());
    let id = parse_pane_id(line)?;
    let is_dead = dead == "1";
    // tmux 3.8 prints no pid once the pane's terminal is closed, which can be before the pane is dead.
    let is_closed = pid.is_empty();
    let pid = if is_closed { 0 } else { u32::try_from(pid.parse::<i32>().ok()?).unwrap_or(0) };
    // tmux can miss the SIGCHLD of a pane's process, and then never reports its exit status.
    let is_status_missing = is_dead && status.is_empty() && signal.is_empty();
    let zombie_status = is_status_missing.then(|| process::read_zombie_status(pid)).flatten();
    let read_signal_from_screen =
        || (is_status_missing && zombie_status.is_none()).then(|| tmux.read_signal_from_screen(id))?;
    let signal = parse_signal(signal).or_else(|| zombie_status?.signal()).or_else(read_signal_from_screen);
    let status = status.parse().ok().or_else(|| zombie_status?.code());
    let ((role, owner), (client_count, last_attached)) = options.split_once('/').zip(attachment.split_once('/'))?;
    let state = TerminalState {
        id: id.into(),
        pid,
        is_dead,
        has_succeeded: status == Some(0),
        killed_by: signal.or(status.map(|status| status - 128).filter(|signal| (1..32).contains(signal))),
        is_locked: (is_closed && !is_dead) || locks.bytes().any(|flag| flag != b'0'),
        is_focused: focus == "11",
        location: location.into(),
        size: size.into(),
        output_at: output_at.parse().ok()?,
        // Creating a session counts as its first activity.
        key_at: key_at.parse().ok().filter(|_| !matches!(last_attached, "" | "0")),
        reports_all_keys: false,
        is_attached: client_count != "0",
        session_name: session_name.into(),
        is_managed: role == "agent",

        owner: (!owner.is_empty()).then(|| owner.into()),
    };
    Some((state, session_id.strip_prefix('$')?.parse().ok()?))
}

/// Parses the output of `list-panes`. Grouped sessions and linked windows list a pane repeatedly: its name comes from
/// the oldest session, and user activity from any.
fn parse_pane_list(tmux: &TmuxServer, text: &str) -> Result<PaneList, TmuxError> {
    let find_server = |line: &str| OS_PROCESSES.read_stat(line.split('\t').next()?.parse().ok()?);
    let server = text.lines().find_map(find_server).ok_or(TmuxError::NoServer)?.id;
    let mut listed = Vec::new();
    let mut unparsable = BTreeSet::new();
    let mut has_unattributed_line = false;
    for line in text.lines() {
        match (parse_pane_line(tmux, line), parse_pane_id(line)) {
            (Some(pane), _) => listed.push(pane),
            (None, Some(id)) => {
                unparsable.insert(id.to_owned());
            }
            (None, None) => has_unattributed_line = true,
        }
    }
    listed.sort_by_key(|(_, session)| *session);
    let mut panes = IndexMap::<String, TerminalState>::new();
    for (pane, _) in listed {
        let TerminalState { is_focused, key_at, is_attached, .. } = pane;
        let first = panes.entry(pane.id.clone()).or_insert(pane);
        if (is_focused, key_at) > (first.is_focused, first.key_at) {
            first.is_focused = is_focused;
            first.key_at = key_at;
        }
        first.is_attached |= is_attached;
    }
    Ok(PaneList { server, panes, unparsable, has_unattributed_line })
}

/// Parses a signal number or name. tmux prints the name if the C library has a table of names.
fn parse_signal(text: &str) -> Option<i32> {
    const NAMES: [&str; 15] = [
        "hup", "int", "quit", "ill", "trap", "abrt", "emt", "fpe", "kill", "bus", "segv", "sys", "pipe", "alrm", "term",
    ];
    text.parse().ok().or_else(|| Some(NAMES.iter().zip(1..).find(|(name, _)| name.eq_ignore_ascii_case(text))?.1))
}

impl TmuxServer<'_> {
    pub fn list_panes(&self) -> Result<PaneList, TmuxError> {
        self.finish_listing(self.start_listing()?)
    }

    pub(super) fn start_listing(&self) -> Result<RunningCommand, TmuxError> {
        self.spawn_client(&["list-panes", "-a", "-F", PANE_FORMAT])
    }

    pub(super) fn finish_listing(&self, list: RunningCommand) -> Result<PaneList, TmuxError> {
        parse_pane_list(self, &into_stdout(list.wait_with_output(b"", self.timeout)?)?)
    }

    /// Reads the fatal signal from the last row of the dead pane `id`, which is the only place where tmux 3.2 reports
    /// it.
    fn read_signal_from_screen(&self, id: &str) -> Option<i32> {
        let screen = self.run_command(&["capture-pane", "-pJt", id]).ok()?;
        parse_signal(screen.rsplit_once("Pane is dead (signal ")?.1.split(',').next()?)
    }

    /// Returns a listing that contains the pane `id` if it exists, and its screen.
    pub fn inspect_pane(&self, id: &str) -> Result<(PaneList, Option<String>), TmuxError> {
        let format = format!("#{{window_linked}}#{{session_grouped}}{PANE_FORMAT}");
        // Querying the times of a closed pane crashes the tmux 3.2 server, so `has-session` makes the line fail first.
        let (text, _) = self.run_in_shared_batch(format!(
            "has-session -t '{id}' ; display-message -pt '{id}' '{format}' ; {}",
            build_capture_command(id)
        ))?;
        let (line, screen) = text.split_once('\n').filter(|(_, screen)| !screen.is_empty()).unzip();
        // Only the full listing shows that a pane has closed, or that the user is active in another session that
        // contains it.
        let panes = line
            .and_then(|line| line.strip_prefix("00"))
            .map_or_else(|| self.list_panes(), |line| parse_pane_list(self, line))?;
        Ok((panes, screen.map(String::from)))
    }

    /// Captures the screens of the panes `ids`, with colour codes, by `%id`. A pane that has closed is omitted.
    pub fn capture_panes(&self, ids: &[&str]) -> Result<HashMap<String, String>, TmuxError> {
        let (screens, _) = self.run_batch(ids.iter().map(|id| build_capture_command(id)).collect())?;
        Ok(ids.iter().map(|id| id.to_string()).zip(screens).filter(|(_, screen)| !screen.is_empty()).collect())
    }
}

fn build_capture_command(id: &str) -> String {
    format!("capture-pane -pet '{id}'")
}
