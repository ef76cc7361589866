//! Appends rows in Claude Code's format to a transcript, for cases that the fake client cannot produce.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::TestContext;
use super::fake_system::FakeSystem;
use super::protocol::{append_row, read_rows};

pub struct TranscriptWriter {
    path: PathBuf,
    /// The source of timestamps, if the test runs on a virtual clock.
    fake_system: Option<FakeSystem>,
    /// The id of the row that the next row descends from. Set it to an earlier id to start a branch.
    pub parent_id: Option<String>,
    /// Added to the timestamp of each row.
    pub clock_offset: SignedDuration,
}

pub fn generate_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl TranscriptWriter {
    /// Continues after the last row of the file at `path`.
    pub fn open(context: &TestContext, path: &Path) -> Self {
        let rows: Vec<Value> = read_rows(path);
        let parent_id = rows.iter().rev().find_map(|row| row["uuid"].as_str()).map(String::from);
        Self {
            path: path.into(),
            fake_system: context.fake_system.clone(),
            parent_id,
            clock_offset: SignedDuration::ZERO,
        }
    }

    fn format_timestamp(&self) -> String {
        let now = match &self.fake_system {
            Some(system) => {
                // The client's screen lacks these rows, so genesis treats one as withdrawn unless it is later than that screen.
                system.advance_clock(Duration::from_millis(10));
                system.now()
            }
            None => Timestamp::now(),
        };
        format!("{:.3}", now + self.clock_offset)
    }

    /// Appends a row with `fields`, which may override `uuid` and `parentUuid`.
    pub fn append_row(&mut self, fields: Value) {
        let mut row =
            json!({"parentUuid": self.parent_id, "uuid": generate_id(), "timestamp": self.format_timestamp()});
        row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.parent_id = row["uuid"].as_str().map(String::from);
        append_row(&self.path, &row);
    }

    pub fn append_prompt(&mut self, content: impl Into<Value>) {
        let message = json!({"role": "user", "content": content.into()});
        self.append_row(json!({"type": "user", "message": message, "origin": {"kind": "human"}}));
    }

    /// Appends text that the client adds to the user's prompt.
    pub fn append_meta(&mut self, text: &str) {
        let message = json!({"role": "user", "content": [{"type": "text", "text": text}]});
        self.append_row(json!({"type": "user", "message": message, "isMeta": true}));
    }

    fn append_assistant_block(&mut self, block: Value, stop_reason: &str) {
        let message =
            json!({"id": generate_id(), "model": "claude-opus-5-6", "content": [block], "stop_reason": stop_reason});
        self.append_row(json!({"type": "assistant", "message": message}));
    }

    /// Appends a reply that ends the turn.
    pub fn append_reply(&mut self, text: &str) {
        self.append_assistant_block(json!({"type": "text", "text": text}), "end_turn");
        self.append_row(json!({"type": "system", "subtype": "turn_duration"}));
    }

    pub fn append_turn(&mut self, prompt: &str, reply: &str) {
        self.append_prompt(prompt);
        self.append_reply(reply);
    }

    /// Appends a tool call and its result. `details` is the client's own description of the result.
    pub fn append_tool_call(&mut self, tool: &str, input: Value, output: Result<&str, &str>, details: Value) {
        let id = generate_id();
        self.append_assistant_block(json!({"type": "tool_use", "id": id, "name": tool, "input": input}), "tool_use");
        let (Ok(content) | Err(content)) = output;
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": output.is_err()});
        self.append_row(json!({"type": "user", "message": {"content": [result]}, "toolUseResult": details}));
    }

    pub fn append_answer(&mut self, question: &str, answer: &str) {
        self.append_tool_call("AskUserQuestion", json!({}), Ok("Answered"), json!({"answers": {question: answer}}));
    }

    /// `typed_id` is `None` for a message that the user did not type.
    pub fn append_queue_operation(&mut self, operation: &str, text: Option<&str>, typed_id: Option<&str>) {
        let mut row = json!({"type": "queue-operation", "operation": operation, "timestamp": self.format_timestamp()});
        for (key, value) in [("content", text), ("typedUuid", typed_id)] {
            if let Some(value) = value {
                row[key] = json!(value);
            }
        }
        append_row(&self.path, &row);
    }

    /// Appends a message that reaches the model in the middle of a turn. `origin` is `human` or `peer`.
    pub fn append_queued_message(&mut self, text: &str, origin: &str) {
        let id = generate_id();
        let typed_id = (origin == "human").then_some(id.as_str());
        self.append_queue_operation("enqueue", Some(text), typed_id);
        self.append_queue_operation("remove", Some(text), typed_id);
        let attachment = json!({
            "type": "queued_command", "prompt": text, "source_uuid": id, "commandMode": "prompt",
            "origin": {"kind": origin}, "isMeta": origin != "human",
        });
        self.append_row(json!({"type": "attachment", "attachment": attachment}));
    }

    pub fn append_compaction(&mut self) {
        self.append_row(json!({
            "type": "system", "subtype": "compact_boundary", "parentUuid": null, "logicalParentUuid": self.parent_id,
        }));
        self.append_row(json!({"type": "user", "isCompactSummary": true, "message": {"content": "A summary."}}));
    }
}
