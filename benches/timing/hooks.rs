use std::process::Command;

use serde_json::json;

use super::time_command;
use crate::common::compare_with_baseline;
use crate::support::recorded_fleet::RecordedFleet;

const ROUND_COUNT: usize = 1000;

pub fn measure_hook_latency() {
    for (size, audit_rows, label) in [(1, 1, "one session"), (500, 1_000_000, "500 sessions, a million audit rows")] {
        let fleet = RecordedFleet::start(size, "long_running_tool", "busy");
        fleet.insert_audit_rows(audit_rows);
        let context = &fleet.context;
        let agent = &fleet.agents[0];
        let server = context.tmux().expand_format(&agent.pane, "#{socket_path},#{pid},0");
        let variables = [("TMUX", server), ("TMUX_PANE", agent.pane.clone()), ("CLAUDE_PID", agent.pid.to_string())];
        let mut payload = json!({
            "session_id": agent.conversation, "transcript_path": agent.transcript, "cwd": context.get_path("project"),
            "hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_response": {"stdout": "ok\n".repeat(500)},
            "context_window": {"context_window_size": 200_000, "total_input_tokens": 40_000, "used_percentage": 20},
        });
        for command in ["hook", "statusline"] {
            let mut round = 0;
            compare_with_baseline(&format!("`{command}`, {label}"), ROUND_COUNT, || {
                // Vary the payload, so that each call writes to the database.
                round += 1;
                payload["tool_use_id"] = json!(format!("toolu_{round}"));
                payload["cost"] = json!({"total_cost_usd": f64::from(round) / 100.0});
                let input = payload.to_string();
                let baseline = time_command(Command::new("/bin/true").env_clear(), &input);
                (baseline, time_command(context.build_command(&[command]).envs(variables.clone()), &input))
            });
        }
        let facts = context.read_facts("agent-0");
        assert_eq!((&facts["session.tool_calls"], &facts["session.cost"]), (&json!(ROUND_COUNT), &json!(10)));
    }
}
