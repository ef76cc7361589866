//! The fact `session.scheduled`: whether the client has a scheduled task.

use serde_json::{Value, json};

use crate::support::PaneLauncher;
use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE, OLD_CLAUDE, RealClientFixture};

#[test]
fn scheduled_task_of_real_claude_survives_clear_until_deleted() {
    real::run_isolated(CLAUDE, assert_task_survives_clear_until_deleted);
}

#[test]
fn scheduled_task_of_old_claude_survives_clear_until_deleted() {
    real::run_isolated(OLD_CLAUDE, assert_task_survives_clear_until_deleted);
}

fn assert_task_survives_clear_until_deleted(fixture: &RealClientFixture) {
    let context = &fixture.context;
    let claude = fixture.start_claude("api", PaneLauncher::Pane, &[]);
    let wait_for_scheduled = |expected: Value| {
        context.tick_until(&format!("`session.scheduled` is {expected}"), || {
            context.read_facts("api")["session.scheduled"] == expected
        })
    };
    wait_for_scheduled(json!(false));
    claude.api.queue_responses([
        ApiResponse::Tool("CronCreate", json!({"cron": "7 3 * * *", "prompt": "Look"})),
        ApiResponse::from_text("Booked."),
    ]);
    claude.run_turn("Look every night", "Booked.");
    wait_for_scheduled(json!(true));
    let screen = context.tmux().capture_screen(&claude.pane);
    let id = screen.split_once("Scheduled ").unwrap().1.split(' ').next().unwrap();

    context.tmux().type_text(&claude.pane, "/clear");
    claude.wait_for_text("❯\u{a0}/clear");
    context.tmux().press_key(&claude.pane, "Enter");
    context.tick_until("a new conversation has begun", || context.read_facts("api")["session.generation"] == 2);
    context.write_rules("edit", "[let]\nyoung = '1h'");
    claude.api.queue_responses([
        ApiResponse::from_text("Hello."),
        ApiResponse::Tool("CronDelete", json!({"id": id})),
        ApiResponse::from_text("Deleted."),
    ]);
    claude.run_turn("Hi", "Hello.");
    context.tick_until("the reply is in the transcript", || {
        context.read_files("claude-api/projects").values().any(|contents| contents.contains("Hello."))
    });
    assert_eq!(context.read_facts("api")["session.scheduled"], true);

    claude.run_turn("Stop looking", "Deleted.");
    wait_for_scheduled(json!(false));

    std::fs::remove_dir_all(context.get_path("state")).unwrap();
    assert_eq!(
        context.read_facts("api")["session.scheduled"],
        Value::Null,
        "without state, tasks created before /clear must be unknown"
    );
}
