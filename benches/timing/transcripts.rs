use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{measure_peak_memory, time_command};
use crate::common::{compare_with_baseline, compute_median_millis};
use crate::support::recorded_fleet::RecordedFleet;
use crate::support::{TestContext, get_fixture_path, parse_json_lines};

const GIGABYTE: usize = 1 << 30;

/// Writes a transcript of about `bytes` bytes: a recorded turn repeated with increasing timestamps, and one 30 MB row
/// near the end.
fn write_transcript(path: &Path, bytes: usize) {
    let recorded =
        fs::read_to_string(get_fixture_path("recordings/claude-2.1.358/rich_work_then_wedge/transcript.jsonl"))
            .unwrap();
    let (mut rows, mut error_rows): (Vec<Value>, Vec<Value>) =
        parse_json_lines(&recorded).into_iter().partition(|row: &Value| row["isApiErrorMessage"] != true);
    let mut writer = BufWriter::new(File::create(path).unwrap());
    let mut written = 0;
    let mut now = Timestamp::now() - SignedDuration::from_hours(24 * 20);
    let mut write_rows = |rows: &mut [Value]| -> usize {
        let write_row = |row: &mut Value| {
            if let Some(timestamp) = row.get_mut("timestamp") {
                now += SignedDuration::from_secs(2);
                *timestamp = json!(now);
            }
            let line = format!("{row}\n");
            writer.write_all(line.as_bytes()).unwrap();
            line.len()
        };
        rows.iter_mut().map(write_row).sum()
    };
    while written < bytes {
        written += write_rows(&mut rows);
    }
    let content =
        json!([{"type": "tool_result", "tool_use_id": "toolu_big", "content": "log line\n".repeat(3_000_000)}]);
    write_rows(&mut [json!({"type": "user", "timestamp": null, "message": {"role": "user", "content": content}})]);
    // The last rows get the current time, because they would otherwise predate the agent's process.
    for row in &mut error_rows {
        row["timestamp"] = json!(Timestamp::now());
    }
    for row in &error_rows {
        writeln!(writer, "{row}").unwrap();
    }
    writer.into_inner().unwrap().sync_all().unwrap();
}

fn time_line_count(path: &Path) -> std::time::Duration {
    time_command(Command::new("wc").arg("-l").arg(path), "")
}

pub fn measure_replay_against_line_count() {
    let context = TestContext::new();
    let path = context.get_path("big.jsonl");
    write_transcript(&path, GIGABYTE);
    let mut times = Vec::new();
    compare_with_baseline("`replay`, one 1 GB transcript", 5, || {
        times.push(time_command(&mut context.build_command(&["replay", "big.jsonl"]), ""));
        (time_line_count(&path), times[times.len() - 1])
    });
    println!(
        "| `replay` | {:.0} MB/s on one core |",
        fs::metadata(&path).unwrap().len() as f64 / 1e3 / compute_median_millis(times)
    );
}

pub fn measure_large_transcript_against_line_count() {
    let fleet = RecordedFleet::start(1, "idle_after_reply", "idle");
    let context = &fleet.context;
    let path = &fleet.agents[0].transcript;
    write_transcript(path, GIGABYTE);
    let check = ["check", "--transcript", path.to_str().unwrap()];
    for (label, args) in [
        ("`check --transcript`", &check[..]),
        ("a first `tick`", &["tick"]),
        ("`status --since`", &["status", "--since", "10h"]),
        ("`do flush`", &["do", "flush", "agent-0"]),
    ] {
        let delete_state = || fs::remove_dir_all(context.get_path("state")).unwrap_or_default();
        context.write_rules("quiet", "rule.wedge.enabled = false");
        delete_state();
        let memory = measure_peak_memory(&mut context.build_command(args));
        compare_with_baseline(&format!("{label}, 1 GB transcript ({memory:.0} MB)"), 5, || {
            delete_state();
            (time_line_count(path), time_command(&mut context.build_command(args), ""))
        });
    }
}
