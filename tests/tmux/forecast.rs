//! The forecast of `check` equals the steps that `tick` then runs.
//!
//! `FORECAST_SEED` selects the first seed, and `FORECAST_CASES` the number of seeds.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::Value;

use crate::support::process::Signal;
use crate::support::{FakeAnswer, FakeClient, FakeCommand, PaneLauncher, RESTART_RULES, TestContext};

const SESSION_COUNT: usize = 4;
const CUSTOM_ACTIONS: &str = r#"
[settings]
stay_for = "0s"
[action.anew]
kind = "respawn"
restart = true
[action.note]
kind = "run"
command = ["true"]
[action.missing]
kind = "run"
command = ["no-such-program"]
[action.with-a-hole]
kind = "run"
command = ["echo", "{error.resets_at}"]
[action.shell-escape]
kind = "nudge"
text = "!ls"
[action.buy]
kind = "choose"
labels = ["Buy more"]
"#;
const ACTIONS: [&str; 19] = [
    "flush",
    "heartbeat",
    "backup",
    "escalate",
    "context-notice",
    "end-turn",
    "interrupt",
    "nudge",
    "shell-escape",
    "compact",
    "wait-for-reset",
    "buy",
    "respawn-fresh",
    "respawn-resume",
    "respawn-hung",
    "anew",
    "reap",
    "note",
    "missing",
];

/// Starts a fake client with a random launch method and state, and returns it with a description of both. Its model
/// never replies to genesis, as a forecast assumes.
fn start_random_agent<'a>(
    random: &mut Rng,
    name: &str,
    context: &'a TestContext,
    other_server: &'a TestContext,
) -> (FakeClient<'a>, String) {
    let launch_method =
        random.choice(["pane", "pane", "shell", "script", "screen only", "hooked", "odd flag", "outside"]).unwrap();
    let builder = context.build_fake_client(name);
    let agent = match launch_method {
        "shell" => builder.launcher(PaneLauncher::Shell),
        "script" => builder.launcher(PaneLauncher::Script),
        "screen only" => builder.screen_only(),
        "odd flag" => builder.args(&["--hidden", "word"]),
        "outside" => {
            other_server.build_fake_client(name).cwd(other_server.create_directory(name)).with_hooks_only_for(context)
        }
        "hooked" => builder.with_hooks(),
        _ => builder,
    }
    .start();
    let state = random.choice(["new", "idle", "idle", "wedged", "busy", "draft", "dialog", "menu", "crashed"]).unwrap();
    match state {
        "new" => {}
        "wedged" => agent.inject_wedge(),
        "busy" | "crashed" => {
            agent.run_turn("Work", FakeAnswer::Busy);
            agent.run_command(FakeCommand::CallTool);
        }
        _ => agent.run_turn("Work", FakeAnswer::Done),
    }
    agent.set_successor_answer(FakeAnswer::Busy);
    agent.run_command(FakeCommand::SetAnswer(FakeAnswer::Busy));
    match state {
        "draft" if launch_method != "outside" => agent.type_draft("half a thought"),
        "dialog" => agent.run_command(FakeCommand::ShowDialog),
        "menu" => agent.run_command(FakeCommand::ShowMenu(vec![
            "Upgrade your plan".into(),
            "Stop and wait for limit to reset".into(),
        ])),
        "crashed" if launch_method != "outside" => {
            context.tmux().run_command(&["set-option", "-pt", &agent.pane, "remain-on-exit", "on"]);
            context.run_tick();
            agent.terminate_with(Signal::KILL);
            context.wait_until("the session's state is `exited`", || {
                context.read_facts(name)["session.state"] == "exited"
            });
        }
        _ => {}
    }
    (agent, format!("{launch_method}, {state}"))
}

/// Returns the audit kind and action of each step in `rows`. Rows that close an episode are omitted, because a later
/// pass writes them.
fn list_steps(rows: &[Value]) -> Vec<String> {
    let is_step = |row: &&Value| {
        row["rule"].as_str().is_some_and(|rule_id| rule_id.starts_with("case")) && !row["action"].is_null()
    };
    rows.iter().filter(is_step).map(|row| format!("{} {}", row["kind"], row["action"]).replace('"', "")).collect()
}

/// Asserts that the forecast matches the tick for `seed`, and returns the audit kinds that occurred.
fn check_seed(seed: u64) -> Vec<String> {
    let context = TestContext::with_tmux();
    let other_server = TestContext::with_tmux();
    let mut random = Rng::with_seed(seed);
    // For half of the seeds, this rule makes genesis save the launches before any crash.
    let launch_saving_rule = "[rule.saver]\nwhen = 'session.name == \"nobody\"'\ndo = ['anew']\nstage = 'live'\n";
    context.write_rules("actions", &format!("{}{CUSTOM_ACTIONS}", if random.bool() { launch_saving_rule } else { "" }));
    let names: Vec<String> = (0..SESSION_COUNT).map(|number| format!("agent-{number}")).collect();
    let agents: Vec<_> =
        names.iter().map(|name| start_random_agent(&mut random, name, &context, &other_server)).collect();
    context.wait_until("no background pass is running", || context.list_background_passes().is_empty());

    let generate_rule = |name: &String| {
        let mut choose_action = || if random.u8(..20) == 0 { "with-a-hole" } else { random.choice(ACTIONS).unwrap() };
        let first = [choose_action(), choose_action()];
        let later = choose_action();
        let first = &first[..random.usize(1..=2)];
        let stage = random.choice(["live", "live", "live", "dry-run"]).unwrap();
        format!(
            "[rule.case-{name}]\nwhen = 'session.name == \"{name}\"'\ndo = {first:?}\nthen = [{{ after = '1h', do = [{later:?}] }}]\nstage = '{stage}'\n"
        )
    };
    let rules: Vec<String> = names.iter().map(generate_rule).collect();
    context.write_rules("cases", &rules.concat());

    let forecast = context.run_genesis(&["check", "--json"]).assert_success().parse_json();
    context.run_tick();

    let mut audit_kinds = Vec::new();
    for ((name, (_, description)), rule) in names.iter().zip(&agents).zip(&rules) {
        let session_forecast =
            forecast["sessions"].as_array().unwrap().iter().find(|session| session["name"] == **name).unwrap();
        let forecast_rows = session_forecast["would"].as_array().unwrap();
        let actual_rows = context.read_audit().filter_by_session(name).0;
        assert_eq!(
            list_steps(forecast_rows),
            list_steps(&actual_rows),
            "seed {seed}: {description}\n{rule}\n{forecast_rows:#?}\n{actual_rows:#?}"
        );
        audit_kinds.extend(list_steps(&actual_rows).iter().filter_map(|step| Some(step.split_once(' ')?.0.to_owned())));
    }
    audit_kinds
}

#[test]
fn check_forecast_matches_tick() {
    let read_env_number = |name, default| std::env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let first_seed = read_env_number("FORECAST_SEED", 1);
    let case_count = read_env_number("FORECAST_CASES", 16);
    let audit_kinds: BTreeSet<String> = (first_seed..first_seed + case_count).flat_map(check_seed).collect();
    assert!(
        ["acted", "failed", "parked", "withdrawn", "dry-run"].iter().all(|kind| audit_kinds.contains(*kind)),
        "{audit_kinds:?}"
    );
}

#[test]
fn check_tolerates_an_episode_of_a_removed_rule() {
    let context = TestContext::with_rules(&format!("{RESTART_RULES}[settings]\nterm_grace = '1h'"));
    let rule_file = context.write_rules("own", "[rule.own]\nwhen = 'true'\nconfirm = '1h'\ndo = []");
    let agent = context.build_fake_client("api").ignoring_term().start();
    context.tick_until_audited("api", "detected");
    // A session's episodes are not updated while its respawn is running.
    let _respawn = context.spawn_genesis(&["do", "respawn-fresh", "api"]);
    context.wait_until("the agent has received SIGTERM", || !agent.list_signals().is_empty());

    std::fs::remove_file(rule_file).unwrap();

    assert!(context.run_genesis(&["check"]).assert_success().stdout.contains("running respawn-fresh"));
}
