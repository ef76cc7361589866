//! Stops with no error: what the last reply causes, and who gets to read it.

use genesis::audit::AuditKind;
use genesis::rules::{Rules, ValidationLevel};
use genesis::sim::scenario::Scenario;
use serde_json::json;

use super::{AUTONOMY_RULES, start_agent, watch_for};
use crate::support::notify::MockWebhook;
use crate::support::{FakeAnswer, FakeCommand, TestContext, get_fixture_path};

const QUESTION: &str = "Postgres or SQLite, with the key sk-ant-api03-Zq8XvB2nLm5TcR7yWd4KpH9sJf6GaE3uNo1iMb0xQw?";
const MASKED_QUESTION: &str = "Postgres or SQLite, with the key [masked]?";

#[test]
fn each_labelled_reply_causes_a_nudge_a_notification_or_nothing() {
    let rules = Rules::load(&[], ValidationLevel::Full).unwrap();
    let table = std::fs::read_to_string(get_fixture_path("replies.tsv")).unwrap();
    let examples = Vec::from_iter(table.lines().skip(1).map(|line| line.split_once('\t').unwrap()));
    let border = "─".repeat(40);
    let build_session = |(index, (_, reply)): (usize, &(&str, &str)), is_autonomous: bool| {
        let output = format!("❯ Go on\n\n● {}\n\n✻ Brewed for 4s", reply.replace("\\n", "\n  "));
        let screen = format!("{output}\n\n{border}\n❯\u{a0}\n{border}\n  ? for shortcuts\n");
        json!({"name": index.to_string(), "like": "healthy", "screen": screen, "facts": {"session.autonomous": is_autonomous}})
    };
    for is_autonomous in [true, false] {
        let sessions = Vec::from_iter(examples.iter().enumerate().map(|example| build_session(example, is_autonomous)));
        let snapshot = json!({"until": "30s", "every": "30s", "sessions": sessions});
        let scenario: Scenario = serde_json::from_value(snapshot).unwrap();
        let rows = scenario.collect_audit_rows(&rules).unwrap();

        for (index, (label, reply)) in examples.iter().enumerate() {
            let has_row = |kind, rule: Option<&str>| {
                let mut own_rows = rows.iter().filter(|row| row.session == Some(index.to_string()));
                own_rows.any(|row| row.kind == kind && rule.is_none_or(|rule| row.rule.as_deref() == Some(rule)))
            };
            let is_early_stop = ["next-step", "continue", "outage"].contains(label);
            assert_eq!(has_row(AuditKind::Acted, None), is_autonomous && is_early_stop, "{reply}");
            if is_autonomous {
                assert_eq!(has_row(AuditKind::Escalated, Some("question")), *label == "question", "{reply}");
            }
        }
    }
}

#[test]
fn a_question_is_never_answered_and_leaves_the_machine_only_with_details() {
    let [plain, detailed] = [MockWebhook::start(), MockWebhook::start()];
    let channels =
        plain.format_channel_config("plain") + &detailed.format_channel_config("detailed") + "details = true";
    let context = TestContext::with_fake_system(&format!("{AUTONOMY_RULES}{channels}"));
    let agent = start_agent(&context, "auto");
    agent.run_turn("Go on", FakeAnswer::Reply(format!("{}\n\n{QUESTION}", "The schema is ready. ".repeat(40))));

    context.tick_until("both channels have a message", || {
        [&plain, &detailed].iter().all(|webhook| !webhook.get_requests().is_empty())
    });
    watch_for(&context, 30);

    agent.assert_untouched();
    let message = "auto has stopped, and asks for an answer.";
    assert_eq!(plain.list_message_texts(), [message]);
    assert_eq!(detailed.list_message_texts(), [format!("{message} “{MASKED_QUESTION}”")]);
    let digest = context.run_genesis(&["status", "--since", "1h"]).stdout;
    assert!(Vec::from_iter(digest.split_whitespace()).join(" ").contains(MASKED_QUESTION), "{digest}");
}

#[test]
fn an_early_stop_is_nudged_for_as_long_as_it_makes_progress() {
    let context = TestContext::with_fake_system(AUTONOMY_RULES);
    let agent = start_agent(&context, "auto");
    agent.run_command(FakeCommand::SetAnswer(FakeAnswer::Busy));
    agent.run_turn("Go on", FakeAnswer::Busy);
    for turn in 1..=10 {
        context.write_file(&format!("project/part-{turn}"), "");
        agent.run_command(FakeCommand::CallTool);
        agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Reply("Next I will write another part.".into())));
        context.tick_until("the agent is nudged", || agent.list_submitted_prompts().len() == turn);
        context.fake_system().advance_clock(std::time::Duration::from_secs(1));
    }
    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Reply("All done.".into())));

    watch_for(&context, 15);

    assert_eq!(agent.list_submitted_prompts().len(), 10);
    assert_eq!(context.read_audit().list_notifications(), ["auto is done: nothing is open any more."]);
}
