//! A rule whose first step removes a task from a queue, and so makes its own `when` false.

use crate::support::TestContext;

const QUEUE_RULES: &str = r#"
[probe.queued]
exists = "queued.json"

[probe.current]
file = "current.json"
keys = { task = "text" }

[action.pop-task]
kind = "run"
command = ["mv", "queued.json", "current.json"]

[action.send-task]
kind = "nudge"
text = "Next task: {probe.current.task}"

[rule.queue]
when = 'probe.queued.exists and session.state == "idle"'
do = ["pop-task", "send-task"]
stage = "live"
message = "{session.name} is due for its next task."
"#;

fn create_queue_context() -> TestContext {
    let context = TestContext::with_fake_system(QUEUE_RULES);
    context.write_file("project/queued.json", r#"{"task": "write the parser"}"#);
    context
}

#[test]
fn last_task_of_the_queue_reaches_the_agent() {
    let context = create_queue_context();
    let agent = context.build_fake_client("api").start();

    context.run_tick();

    assert_eq!(agent.list_submitted_prompts(), ["Next task: write the parser"]);
    assert!(!context.read_audit().has_kind("escalated"));
}

#[test]
fn pause_after_the_first_step_stops_the_second_and_notifies() {
    let context = create_queue_context();
    let agent = context.build_fake_client("api").start();
    agent.type_draft("wait");
    context.tick_until_audited("api", "parked");
    context.run_tick();

    context.run_genesis(&["pause", "api"]).assert_success();

    let escalations = context.read_audit().filter_by_kind("escalated").0;
    assert_eq!(
        Vec::from_iter(escalations.iter().map(|row| &row["detail"])),
        ["api is due for its next task. genesis ran pop-task. It did not run send-task: the session is paused."]
    );
    agent.assert_untouched();
}
