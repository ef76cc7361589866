//! Inputs and baselines for the benchmarks of a `RecordedFleet`.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::time_command;
use crate::support::recorded_fleet::RecordedFleet;

impl RecordedFleet {
    /// Adds `row_count` audit rows, with timestamps spread over the last year.
    pub fn insert_audit_rows(&self, row_count: u32) {
        let row = json!({"ts": "2027-01-02T07:03:50Z", "kind": "acted", "session": "agent-1", "rule": "wedge", "action": "respawn-fresh", "severity": "critical", "detail": "Started a new conversation with its handoff."});
        let start = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * 365)).as_millisecond();
        let step = 365 * 86_400_000 / i64::from(row_count);
        let db = rusqlite::Connection::open(self.context.get_path("state/genesis.db")).unwrap();
        let insert = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1)
            INSERT INTO events (seq, ts, kind, session, rule, data)
            SELECT (SELECT coalesce(max(seq), 0) FROM events) + i, ?2 + i * ?3, 'acted', 'agent-1', 'wedge', ?4 FROM n";
        db.execute(insert, rusqlite::params![row_count, start, step, row.to_string()]).unwrap();
        drop(db);
        self.context.write_rules("audit", &format!("[settings]\nkeep_audit_rows = {row_count}\n"));
        self.context.run_tick();
    }

    /// Measures the time that tmux alone needs for one listing and one batched capture of the panes.
    pub fn measure_baseline(&self) -> Duration {
        let captures: String =
            self.agents.iter().map(|agent| format!("capture-pane -p -e -t {}\n", agent.pane)).collect();
        self.measure_listing() + time_command(&mut self.build_tmux_command(&["source-file", "-"]), &captures)
    }

    pub fn measure_listing(&self) -> Duration {
        time_command(
            &mut self.build_tmux_command(&["list-panes", "-a", "-F", "#{pane_id} #{pane_pid} #{session_name}"]),
            "",
        )
    }

    fn build_tmux_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.context.get_path("bin/tmux"));
        command.env_clear().arg("-uS").arg(&self.context.tmux().socket).args(args);
        command
    }
}
