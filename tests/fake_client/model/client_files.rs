//! Writes the session file and the transcript, in Claude Code's formats and locations.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::protocol::{CLOCK_VARIABLE, FakeApiError, TMUX_VARIABLE, append_row, read_rows};
use super::screen::FakeStatus;
use super::{ClientProcess, ClientRuntime};

pub const VERSION: &str = "2.1.358";

pub struct ClientFileWriter {
    session_file: PathBuf,
    pub transcript: PathBuf,
    session: Value,
    model: String,
    last_row_id: Option<String>,
    runtime: Arc<dyn ClientRuntime>,
    /// The amount by which the written timestamps lag the clock, which simulates a clock that has since jumped forward.
    clock_lag: SignedDuration,
}

impl ClientFileWriter {
    pub fn new(conversation: &str, model: &str, process: &ClientProcess, runtime: &Arc<dyn ClientRuntime>) -> Self {
        let ClientProcess { pid, start_time, environment, cwd, .. } = process;
        let get_default_config = || Path::new(&environment["HOME"]).join(".claude");
        let config = cwd.join(environment.get("CLAUDE_CONFIG_DIR").map_or_else(get_default_config, PathBuf::from));
        let clock_lag =
            SignedDuration::from_hours(environment.get(CLOCK_VARIABLE).map_or(0, |hours| hours.parse().unwrap()));
        let slug = cwd.to_string_lossy().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");

        let transcript = config.join(format!("projects/{slug}/{conversation}.jsonl"));
        let rows: Vec<Value> = read_rows(&transcript);
        let writer = Self {
            session_file: config.join(format!("sessions/{pid}.json")),
            transcript,
            session: json!({
                "pid": pid, "sessionId": conversation, "cwd": cwd, "startedAt": (runtime.now() - clock_lag).as_millisecond(),
                "procStart": start_time.map(|time| time.to_string()),
                "version": VERSION, "kind": "interactive", "entrypoint": "cli",
                "tmux": environment.get(TMUX_VARIABLE),
            }),
            model: model.to_owned(),
            runtime: Arc::clone(runtime),
            clock_lag,
            last_row_id: rows.iter().rev().find_map(|row| row["uuid"].as_str()).map(String::from),
        };
        for file in [&writer.session_file, &writer.transcript] {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
        }
        writer
    }

    pub fn has_transcript(&self) -> bool {
        self.transcript.exists()
    }

    pub fn write_status(&self, status: FakeStatus) {
        self.write_session(match status {
            FakeStatus::Idle => json!({"status": "idle"}),
            FakeStatus::Busy => json!({"status": "busy"}),
            FakeStatus::Dialog => json!({"status": "waiting", "waitingFor": "permission prompt"}),
        });
    }

    pub fn write_background_shell_status(&self) {
        self.write_session(json!({"status": "shell"}));
    }

    fn write_session(&self, state: Value) {
        let now = self.get_skewed_time().as_millisecond();
        let session = merge_objects([self.session.clone(), state, json!({"updatedAt": now, "statusUpdatedAt": now})]);
        let temporary_path = self.session_file.with_extension("tmp");
        fs::write(&temporary_path, session.to_string()).unwrap();
        self.set_modified_time(&temporary_path);
        fs::rename(temporary_path, &self.session_file).unwrap();
    }

    pub fn append_prompt(&mut self, text: &str) {
        self.append_transcript_row(json!({
            "type": "user", "message": {"role": "user", "content": text},
            "permissionMode": "default", "origin": {"kind": "human"}, "promptSource": "typed",
        }));
    }

    pub fn append_reply(&mut self, text: &str) {
        self.append_transcript_row(build_assistant_row(&self.model, text, "end_turn", 20_000));
        self.append_transcript_row(json!({"type": "system", "subtype": "turn_duration", "durationMs": 1}));
    }

    pub fn append_tool_call(&mut self, id: &str) {
        let mut call = build_assistant_row(&self.model, "", "tool_use", 20_000);
        call["message"]["content"] =
            json!([{"type": "tool_use", "id": id, "name": "Bash", "input": {"command": "make"}}]);
        self.append_transcript_row(call);
        let result = json!([{"type": "tool_result", "tool_use_id": id, "content": "ok"}]);
        self.append_transcript_row(json!({"type": "user", "message": {"role": "user", "content": result}}));
    }

    pub fn append_failure(&mut self, failure: &FakeApiError) {
        let row = build_assistant_row("<synthetic>", &failure.text, "stop_sequence", 0);
        self.append_transcript_row(merge_objects([row, json!({"isApiErrorMessage": true}), failure.fields.clone()]));
    }

    pub fn remove_session_file(&self) {
        // The test may have removed the file, or its whole directory.
        if let Err(error) = fs::remove_file(&self.session_file)
            && error.kind() != std::io::ErrorKind::NotFound
        {
            eprintln!("cannot remove {}: {error}", self.session_file.display());
        }
    }

    fn append_transcript_row(&mut self, fields: Value) {
        let id = generate_id();
        let common = json!({
            "parentUuid": self.last_row_id.replace(id.clone()), "isSidechain": false, "uuid": id,
            "timestamp": format!("{:.3}", self.get_skewed_time()), "userType": "external",
            "cwd": self.session["cwd"], "sessionId": self.session["sessionId"], "version": VERSION,
        });
        append_row(&self.transcript, &merge_objects([common, fields]));
        self.set_modified_time(&self.transcript);
    }

    fn get_skewed_time(&self) -> Timestamp {
        self.runtime.now() - self.clock_lag
    }

    /// The kernel stamps a file with the real time, which differs from the runtime's if its clock is virtual.
    fn set_modified_time(&self, path: &Path) {
        fs::File::open(path).unwrap().set_modified(self.runtime.now().try_into().unwrap()).unwrap();
    }
}

/// Generates a random id in the format of a UUID.
pub fn generate_id() -> String {
    format!("{:08x}-{:04x}-4000-8000-{:012x}", fastrand::u32(..), fastrand::u16(..), fastrand::u64(..1 << 48))
}

fn build_assistant_row(model: &str, text: &str, stop_reason: &str, tokens: u32) -> Value {
    json!({"type": "assistant", "message": {
        "id": generate_id(), "type": "message", "role": "assistant", "model": model,
        "content": [{"type": "text", "text": text}], "stop_reason": stop_reason,
        "usage": {"input_tokens": tokens, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 0},
    }})
}

pub fn merge_objects<const N: usize>(objects: [Value; N]) -> Value {
    objects.iter().flat_map(|object| object.as_object().unwrap().clone()).collect()
}
