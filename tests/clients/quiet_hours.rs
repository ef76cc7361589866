//! The cookbook's quiet hours and budget for each project, on the real Claude Code.

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::notify::{IMMEDIATE_DELIVERY, MockWebhook};
use crate::support::real::{self, CLAUDE, RealClaude};
use crate::support::recipes::read_quiet_hours_recipe;
use crate::support::{CommandOutput, INITIAL_PROMPT, PaneLauncher, TestContext, hooks};

const TOOL_CALL_COUNT: usize = 12;

/// Installs the recipe for the projects in `project`, and returns the server that receives its notifications.
fn install_recipe(context: &TestContext) -> MockWebhook {
    context.write_rules("recipe", &read_quiet_hours_recipe().replace("/srv", &context.get_path_string("project")));
    let phone = MockWebhook::start();
    context.write_rules("server", &format!("notify.phone.url = '{}'\n{IMMEDIATE_DELIVERY}", phone.url));
    context.write_file("home/.config/genesis/ntfy-topic", "made-up-topic");
    phone
}

/// Returns a value of `TZ` in which the current hour is `hour`.
fn build_time_zone(hour: i8) -> String {
    let utc_hour = Offset::UTC.to_datetime(Timestamp::now()).hour();
    format!("TEST{}", (utc_hour - hour + 12).rem_euclid(24) - 12)
}

/// Queues a task whose replies cost $0.40 each, and more than $5 in total.
fn queue_task(claude: &RealClaude, delay_seconds: f64) {
    let calls = (0..TOOL_CALL_COUNT)
        .map(|index| ApiResponse::from_bash_command(&format!("sleep {delay_seconds}; echo {index}")));
    claude.api.queue_responses([ApiResponse::SetTokenCount(80_000)]);
    claude.api.queue_responses(calls.chain([ApiResponse::from_text("All is done.")]));
}

fn list_messages(phone: &MockWebhook) -> Vec<String> {
    phone.get_requests().iter().map(|request| request.body["message"].as_str().unwrap().to_owned()).collect()
}

/// Runs passes at noon until `phone` has `count` messages.
fn tick_at_noon(context: &TestContext, phone: &MockWebhook, count: usize) {
    context.wait_until("the muted notification is delivered", || {
        CommandOutput::from_command(context.build_command(&["tick"]).env("TZ", build_time_zone(12))).assert_success();
        phone.get_requests().len() >= count
    });
}

#[test]
fn headless_runs_get_the_budget_and_the_quiet_hours_of_their_project() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let phone = install_recipe(context);
        let run_project = |name: &str| {
            let (claude, variables) = fixture.prepare_claude(json!({}), name);
            queue_task(&claude, 0.0);
            let mut run = context.build_command(&["run", "--until", "true", "claude", "-p", INITIAL_PROMPT]);
            run.args(["--model", "claude-opus-4-6"])
                .envs(variables.iter().filter_map(|variable| variable.split_once('=')))
                .env("TZ", build_time_zone(2))
                .current_dir(context.create_directory(&format!("project/{name}")));
            (CommandOutput::from_command(&mut run), claude.api.list_requests())
        };

        let (blog_run, blog_requests) = run_project("blog");
        let (shop_run, shop_requests) = run_project("shop");

        assert!(blog_run.assert_exit_code(1).stderr.contains("has passed its budget of 2 dollars"));
        shop_run.assert_success();
        assert_eq!((blog_requests.len(), shop_requests.len()), (5, TOOL_CALL_COUNT + 1));
        for (requests, expected_budget) in [(blog_requests, "/$2;"), (shop_requests, "/$50;")] {
            let messages = requests.last().unwrap().format_messages();
            assert!(messages.contains(expected_budget), "{messages}");
        }
        context.wait_until("the shop's notification is delivered", || !phone.get_requests().is_empty());
        assert_eq!(list_messages(&phone), ["shop is done: its `--until` command passes."]);

        tick_at_noon(context, &phone, 2);

        let messages = list_messages(&phone);
        assert!(
            messages.len() == 2 && messages[1].starts_with("blog has passed its budget of 2 dollars"),
            "{messages:?}"
        );
    });
}

#[test]
fn interactive_session_stops_at_the_budget_of_its_project_and_notifies_after_the_night() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let phone = install_recipe(context);
        let (mut claude, variables) = fixture.prepare_claude(hooks::build_hook_settings(), "blog");
        let time_zone = format!("TZ={}", build_time_zone(2));
        let mut argv = vec!["env", &time_zone, "GENESIS_MANAGED=1"];
        argv.extend(variables.iter().map(String::as_str).chain(["claude", "--model", "claude-opus-4-6"]));
        claude.pane =
            context.launch_session("blog", PaneLauncher::Pane, &context.create_directory("project/blog"), &argv);
        claude.wait_for_text("❯\u{a0}");
        claude.wait_until_idle();
        // The client runs its status line only between bursts of activity.
        queue_task(&claude, 0.5);

        claude.submit_prompt(INITIAL_PROMPT);

        context.wait_for_row("cost-cap", "muted", 1);
        claude.wait_for_text("has passed its budget of 2 dollars");
        claude.wait_until_idle();
        assert!(claude.api.list_requests().len() < TOOL_CALL_COUNT && phone.get_requests().is_empty());

        // A pass that a hook has woken still has the time zone of the night.
        context.wait_until("no pass runs", || context.list_background_passes().is_empty());
        tick_at_noon(context, &phone, 1);

        let messages = list_messages(&phone);
        assert!(
            messages.len() == 1 && messages[0].starts_with("blog has passed its budget of 2 dollars"),
            "{messages:?}"
        );
    });
}
