//! Which instructions remain in effect, tested on transcripts that the real clients wrote.

use std::fs;

use super::*;
use crate::agents::handoff::{EmptyRecordStore, HandoffSummary, LiveEvidence, ScreenTail, SummaryBuilder};
use crate::facts::Time;
use crate::rules::{RuleFile, ValidationLevel};

fn read_fixture(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/transcripts/{name}.jsonl")))
        .unwrap()
}

fn read_summary(agent: &str, transcript: &str, evidence: &LiveEvidence) -> HandoffSummary {
    let mut reader = SummaryBuilder::new(&RULES, &EmptyRecordStore, HandoffSummary::default(), None);
    let client = find_client(&RULES.agents[agent]).unwrap();
    read_rows(&*client, ParseDetail::All, transcript.as_bytes(), |row| reader.add_row(row)).unwrap();
    reader.finish(evidence)
}

/// Returns `transcript` up to and including its first line with `text`.
fn truncate_after<'a>(transcript: &'a str, text: &str) -> &'a str {
    let offset = transcript.find(text).unwrap();
    &transcript[..=offset + transcript[offset..].find('\n').unwrap()]
}

/// The user rewound "Delete the backups", pressed Esc on "Esc me", and took "Queued withdrawn" out of the queue.
#[test]
fn claude_withdraws_by_rewind_by_escape_and_from_the_queue() {
    for name in ["claude-2.1.361-withdrawals", "claude-2.1.148-withdrawals"] {
        let transcript = read_fixture(name);
        let expected = ["First", "Second", "Work", "Queued A", "Queued B"];

        let complete = read_summary("claude", &transcript, &LiveEvidence::default());
        let crashed = read_summary("claude", truncate_after(&transcript, "Queued B"), &LiveEvidence::default());

        assert_eq!([list_texts(&complete), list_texts(&crashed)], [expected; 2], "{name}");
        let count_undelivered = |summary: &HandoffSummary| {
            summary.instructions.iter().filter(|instruction| instruction.is_undelivered).count()
        };
        assert_eq!([&complete, &crashed].map(count_undelivered), [0, 2], "{name}");
    }
}

/// The user chose "Summarize from here" and "Summarize up to here". A subagent then sent a message.
#[test]
fn a_partial_summary_withdraws_nothing() {
    let summary = read_summary("claude", &read_fixture("claude-2.1.361-summaries"), &LiveEvidence::default());

    assert_eq!(list_texts(&summary), ["First", "/audit the parser", "[Image #1] like this", "Next", "Next2", "Spawn"]);
}

#[test]
fn a_fork_of_a_compacted_conversation_continues_its_original() {
    let directory = tempfile::tempdir().unwrap();
    let [original, fork] = ["claude-2.1.361-summaries", "claude-2.1.361-fork"].map(|name| {
        let path = directory.path().join(format!("{name}.jsonl"));
        fs::write(&path, read_fixture(name)).unwrap();
        path
    });

    let summary = crate::act::flush::read_masked_summary(&RULES, "claude", Some(&fork), None).unwrap();

    let original_summary = crate::act::flush::read_masked_summary(&RULES, "claude", Some(&original), None).unwrap();
    assert_eq!(list_texts(&summary), [list_texts(&original_summary), vec!["Forked"]].concat());
}

/// The user rewound "Delete the backups" and pressed Esc on "Esc me". "Bad" got an API error. `/compress` then recorded
/// "ok" again.
#[test]
fn gemini_withdraws_by_rewind_and_by_escape_but_not_by_an_error_or_a_compression() {
    let transcript = read_fixture("gemini-0.72.0-withdrawals");

    let summary = read_summary("gemini", &transcript, &LiveEvidence::default());

    let expected = ["First", "/audit the parser", "look at @logo.png now", "Bad", "ok", "After", "Resumed"];
    assert_eq!(list_texts(&summary), expected);
    assert!(summary.instructions[1].attachments.concat().contains("Review the parser and never touch vendor/."));
}

#[test]
fn prompt_that_genesis_interrupted_is_not_withdrawn() {
    let transcript = read_fixture("gemini-0.72.0-withdrawals");
    let interrupted = &transcript[..transcript[..transcript.find("\"Bad\"").unwrap()].rfind('\n').unwrap() + 1];
    let by_genesis = LiveEvidence { is_interrupted_by_genesis: true, ..LiveEvidence::default() };
    let resent = json!({"id": "resent", "type": "user", "content": "Esc me [genesis] Carry on."});

    let summaries = [
        read_summary("gemini", interrupted, &by_genesis),
        read_summary("gemini", &format!("{interrupted}{resent}\n"), &LiveEvidence::default()),
    ];

    for summary in summaries {
        assert_eq!(list_texts(&summary)[2..], ["look at @logo.png now", "Esc me"]);
    }
}

/// `cat` failed, a patch was applied, two commands went to the background, and the user rolled back the second prompt.
#[test]
fn an_older_codex_records_a_rollback_a_failure_and_a_patch() {
    let summary = read_summary("codex", &read_fixture("codex-0.142.5-rollback"), &LiveEvidence::default());

    assert_eq!(list_texts(&summary), ["First"]);
    assert_eq!([&summary.files, &summary.closing_replies], [&["/home/dev/project/new.txt"], &["one"]]);
    assert_eq!(summary.failures[0].output, "cat: nofile: No such file or directory");
}

#[test]
fn a_codex_prompt_that_only_the_log_has_counts_only_within_an_open_turn() {
    let transcript = read_fixture("codex-0.142.5-rollback");
    let open_turn = truncate_after(&transcript, "sleep 200");
    let started_at = read_summary("codex", open_turn, &LiveEvidence::default()).started_at.unwrap().as_second();
    let logged = [("Of an earlier turn", started_at - 60), ("First", started_at), ("But keep it", started_at + 5)];
    let logged = logged.map(|(text, unix_seconds)| LoggedPrompt { unix_seconds, text: text.into() });
    let evidence = LiveEvidence { logged_prompts: &logged, ..LiveEvidence::default() };

    assert_eq!(list_texts(&read_summary("codex", open_turn, &evidence)), ["First", "But keep it"]);
    assert_eq!(list_texts(&read_summary("codex", &transcript, &evidence)), ["First"]);
}

#[test]
fn the_screen_withdraws_a_prompt_only_if_it_ends_in_an_earlier_turn() {
    let long_reply = "The **lexer** keeps the position of each token that it reads, and so does the parser.";
    let transcript = [
        build_prompt_row("Port the parser"),
        build_reply_row(long_reply),
        build_prompt_row("Delete the backups"),
        build_reply_row("Done."),
    ];
    let drawn_reply = "  keeps the position of each token that it reads, and so does the\n  parser.";
    for (tail, expected_count) in [
        ("❯ Port the parser\n● The lexer".to_owned(), 1),
        ("❯ Port the parser\n● The lexer\n✻ Worked for 1s\n❯ /compact".into(), 1),
        (format!("● The lexer\n{drawn_reply}"), 1),
        (" ▐▛███▛█   Claude Code v2.1.361".into(), 0),
        ("❯ Port the parser\n● The lexer\n❯ Delete the\n  backups\n● Done.".into(), 2),
        ("❯ Port the parser\n● The lexer\n❯ [Pasted text #1]\n● Done.".into(), 2),
        (format!("● The lexer\n{drawn_reply}\n∷ API Error: 500"), 2),
        ("  the end of a long tool output".into(), 2),
        (String::new(), 2),
    ] {
        let screen = ScreenTail { agent: get_claude_agent(), tail: tail.clone(), period: Time::MIN..=Time::MAX };
        let evidence = LiveEvidence { screen: Some(screen), ..LiveEvidence::default() };

        assert_eq!(
            read_summary("claude", &transcript.concat(), &evidence).instructions.len(),
            expected_count,
            "{tail}"
        );
    }
}

#[test]
fn rows_that_are_written_before_their_parents_withdraw_nothing() {
    let linked = |kind: &str, text: &str, id: &str, parent: Option<&str>| {
        build_row(kind, json!({"content": text}), json!({"uuid": id, "parentUuid": parent}))
    };
    let rows = [
        linked("user", "First", "1", None),
        linked("assistant", "one", "2", Some("1")),
        linked("assistant", "two", "4", Some("3")),
        linked("user", "Second", "3", Some("2")),
        linked("user", "Third", "5", Some("4")),
        linked("user", "After a missing row", "7", Some("6")),
    ];

    let summary = read_summary("claude", &rows.concat(), &LiveEvidence::default());

    assert_eq!(list_texts(&summary), ["First", "Second", "Third", "After a missing row"]);
}

#[test]
fn a_launch_prompt_is_added_only_if_the_process_has_recorded_no_prompt() {
    let (earlier, later) = ("2027-01-02T06:00:00Z".parse().ok(), "2027-01-02T08:00:00Z".parse().ok());
    for (resumed_at, expected_count) in [(None, 1), (earlier, 1), (later, 2)] {
        let evidence = LiveEvidence { launch_prompt: Some("Use tabs"), resumed_at, ..LiveEvidence::default() };

        let summary = read_summary("claude", &build_prompt_row("[Image #1] Use tabs"), &evidence);

        assert_eq!(summary.instructions.len(), expected_count, "{resumed_at:?}");
    }
}

#[test]
fn a_typed_prompt_may_start_like_a_notice_of_the_client() {
    let texts =
        ["[Request interrupted by user] is in my logs", "<system-reminder>x</system-reminder> is a tag to strip"];
    let fields = json!({"origin": {"kind": "human"}, "promptSource": "typed"});
    let rows =
        texts.map(|text| build_row("user", json!({"content": text}), fields.clone()) + &build_reply_row("Done."));

    assert_eq!(list_texts(&read_summary("claude", &rows.concat(), &LiveEvidence::default())), texts);
}

#[test]
fn a_queued_custom_command_survives_a_crash_and_a_built_in_one_does_not() {
    let enqueue = |text| format!("{}\n", json!({"type": "queue-operation", "operation": "enqueue", "content": text}));
    let transcript = build_prompt_row("Port it") + &enqueue("/audit the parser") + &enqueue("/compact");

    assert_eq!(
        list_texts(&read_summary("claude", &transcript, &LiveEvidence::default())),
        ["Port it", "/audit the parser"]
    );
}

#[test]
fn sender_tags_and_commands_come_from_the_table_or_from_the_first_one_of_its_format() {
    let format_table = |id: &str| {
        format!(
            "[agent.{id}]\nprocess = ['{id}']\n[agent.{id}.records]\n\
             folder_in_home = '.{id}'\ntail_rows = [64]\ntail_bytes = 4096\nwhole_below_bytes = 4096\n"
        )
    };
    let text = format_table("fork") + &format_table("custom") + "sender_tags = ['<bot>']\nother_commands = ['/theme']";
    let rules = Rules::load(&[RuleFile::new("agents.toml", &text)], ValidationLevel::Quick).unwrap();
    let enqueue = |text| format!("{}\n", json!({"type": "queue-operation", "operation": "enqueue", "content": text}));
    let transcript = ["<tick>", "<bot>", "/model opus", "/theme", "/resume c1"].map(enqueue).concat();
    for (id, expected) in [
        ("claude", &["<bot>", "/theme"][..]),
        ("fork", &["<bot>", "/theme", "/resume c1"]),
        ("custom", &["<tick>", "/model opus", "/resume c1"]),
    ] {
        let client = find_client(&rules.agents[id]).unwrap();
        let summary = HandoffSummary::default().extend(&rules, &*client, transcript.as_bytes()).unwrap();
        assert_eq!(list_texts(&summary), expected, "{id}");
    }
}
