//! Transcripts with a skewed clock, rewritten transcripts, and the retention of their backups.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::support::protocol::CLOCK_VARIABLE;
use crate::support::{FakeAnswer, IMMEDIATE_RULES, TestContext};

#[test]
fn wedge_is_detected_despite_clock_skew() {
    let context = TestContext::with_fake_system(IMMEDIATE_RULES);
    let agent = context.build_fake_client("api").env(CLOCK_VARIABLE, "3").start();
    agent.inject_wedge();

    context.run_tick();

    agent.wait_for_successor(1);
}

#[test]
fn a_transcript_that_is_rewritten_in_place_is_read_again() {
    for padding in [0, 300] {
        let context = TestContext::with_fake_system("");
        let [agent, wedged_agent] = ["api", "model"].map(|name| context.build_fake_client(name).start());
        agent.run_turn(&"Work. ".repeat(200), FakeAnswer::Done);
        wedged_agent.inject_wedge();
        context.tick_until("the reply is in the transcript", || {
            context.read_facts("api")["session.replied_at"].is_string()
        });

        // The inode stays the same, the file does not shrink, and the error is not in the appended range.
        let length = fs::metadata(agent.find_transcript()).unwrap().len() as usize + padding;
        let rows = fs::read_to_string(wedged_agent.find_transcript()).unwrap();
        fs::write(agent.find_transcript(), format!("{rows}{}\n", " ".repeat(length - rows.len() - 1))).unwrap();

        assert_eq!(context.read_facts("api")["error.class"], "poisoned", "{padding}");
    }
}

#[test]
fn backups_are_bounded_in_bytes_and_in_age() {
    let context = TestContext::with_fake_system("[settings]\nkeep_backup_bytes = 25_000");
    let write_old_backup = |name: &str, age_days: u64| {
        let file = context.write_file(&format!("state/sessions/gone/backups/{name}.jsonl"), [b'x'; 10_000]);
        let modified_at = SystemTime::now() - Duration::from_secs(age_days * 86_400);
        fs::File::options().write(true).open(&file).unwrap().set_modified(modified_at).unwrap();
        file
    };
    let files = [write_old_backup("a", 15), write_old_backup("b", 2), write_old_backup("c", 1)];
    let agent = context.build_fake_client("api").start();
    agent.run_turn(&"Work. ".repeat(1_000), FakeAnswer::Done);

    context.run_tick();
    assert_eq!(files.each_ref().map(|path| path.exists()), [false, true, true]);

    context.run_genesis(&["do", "backup", "api"]).assert_success();
    assert_eq!(files.each_ref().map(|path| path.exists()), [false, false, true]);
    assert_eq!(context.read_files("state/sessions/api/backups").len(), 1);
}
