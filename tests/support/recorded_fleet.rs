//! A fleet of agents that use no CPU time: each is `sleep` under the name `claude`, with a recorded screen and
//! transcript.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::json;

use super::{TestContext, get_fixture_path};

pub struct RecordedFleet {
    pub context: TestContext,
    pub agents: Vec<RecordedAgent>,
}

pub struct RecordedAgent {
    pub pane: String,
    pub pid: u32,
    pub conversation: String,
    pub transcript: PathBuf,
    terminal: PathBuf,
}

impl RecordedFleet {
    /// Starts `size` agents. `recording_name` selects the recording that each displays, and `status` is the value in
    /// its session file.
    pub fn start(size: usize, recording_name: &str, status: &str) -> RecordedFleet {
        let context = TestContext::with_built_in_timeouts();
        let recording = get_fixture_path("recordings/claude-2.1.358").join(recording_name);
        let screen = context.write_file("screen", fs::read_to_string(recording.join("w80.ansi")).unwrap().trim_end());
        symlink("/bin/sleep", context.create_directory("agent").join("claude")).unwrap();
        let script = format!("cat {}; exec {} 86400", screen.display(), context.get_path_string("agent/claude"));
        let rows = fs::read(recording.join("transcript.jsonl")).unwrap();
        let project = context.get_path_string("project");
        let start_agent = |index: usize| {
            let pane =
                context.tmux().start_session(&format!("agent-{index}"), project.as_ref(), &["sh", "-c", &script]);
            let pane_info = context.tmux().expand_format(&pane, "#{pane_pid} #{pane_tty}");
            let (pid, terminal) = pane_info.split_once(' ').unwrap();
            let pid = pid.parse::<u32>().unwrap();
            let conversation = format!("00000000-0000-4000-8000-{index:012}");
            let session = json!({"pid": pid, "sessionId": conversation, "cwd": project, "status": status});
            context.write_file(&format!("home/.claude/sessions/{pid}.json"), session.to_string());
            let slug = project.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            let transcript = context.write_file(&format!("home/.claude/projects/{slug}/{conversation}.jsonl"), &rows);
            RecordedAgent { pane, pid, conversation, transcript, terminal: terminal.into() }
        };
        let agents: Vec<RecordedAgent> = (0..size).map(start_agent).collect();
        context.tick_until("every agent is read from its records", || {
            let status = context.run_genesis(&["status", "--json"]).assert_success().parse_json();
            let sessions = status["sessions"].as_array().unwrap();
            sessions.iter().filter(|session| session["facts"]["session.replied_at"].is_string()).count() == size
        });
        RecordedFleet { context, agents }
    }

    /// Makes every agent redraw one cell and append a reply to its transcript.
    pub fn simulate_activity(&self) {
        let now = jiff::Timestamp::now();
        let usage = json!({"input_tokens": 20_000, "output_tokens": 20});
        let content = json!([{"type": "text", "text": "Still looking at the parser. ".repeat(20)}]);
        let message = json!({"role": "assistant", "model": "claude-opus-4-6", "content": content, "stop_reason": "tool_use", "usage": usage});
        let row =
            json!({"isSidechain": false, "message": message, "type": "assistant", "timestamp": now}).to_string() + "\n";
        for agent in &self.agents {
            File::options().append(true).open(&agent.transcript).unwrap().write_all(row.as_bytes()).unwrap();
            fs::write(&agent.terminal, "\x1b7\x1b[H.\x1b8").unwrap();
        }
        // Once tmux has answered a command, it has processed that output.
        self.context.tmux().run_command(&["list-sessions"]);
    }
}
