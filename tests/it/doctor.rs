//! `genesis doctor`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{CLAUDE_SETTINGS_PATH, ChildProcess, FakeAnswer, FakeMachine, PaneLauncher, TestContext};

/// Returns the machine-level problems that `doctor` reports, each as "subject: detail".
fn list_problems(machine: &FakeMachine) -> Vec<String> {
    let run = machine.run_genesis(&["doctor", "--json"]);
    let report = run.parse_json();
    assert_eq!(run.exit_code, Some((report["problems"] != 0).into()));
    let problems = report["checks"].as_array().unwrap().iter().filter(|check| check["level"] == "problem");
    let mut descriptions = Vec::new();
    for problem in problems {
        assert!(problem["cure"].is_string(), "the problem has no suggested fix: {problem}");
        descriptions.push(format!("{}: {}", problem["subject"].as_str().unwrap(), problem["detail"].as_str().unwrap()));
    }
    descriptions
}

#[track_caller]
fn assert_problems(machine: &FakeMachine, expected: &[&str]) {
    let problems = list_problems(machine);
    assert!(
        problems.len() == expected.len()
            && problems.iter().zip(expected).all(|(problem, expected)| problem.contains(expected)),
        "{problems:#?}"
    );
}

#[test]
fn doctor_reports_problems_that_init_repairs_and_changes_nothing() {
    let context = TestContext::with_tmux();
    let mut machine = FakeMachine::new(&context);
    assert_problems(&machine, &[]);
    assert!(machine.run_genesis(&["doctor"]).stdout.contains("For all agents, run `genesis init`."));
    assert!(machine.is_home_empty());

    machine.raise_timeouts();
    let original_program = machine.program.clone();
    machine.install_genesis_in("old");
    machine.run_genesis(&["init", "--yes"]).assert_success();
    assert_problems(&machine, &[]);

    fs::remove_file(std::mem::replace(&mut machine.program, original_program)).unwrap();
    assert_problems(&machine, &["old/genesis, which is not there", "schedule: cron calls"]);
    machine.run_genesis(&["init", "--yes"]).assert_success();
    assert!(machine.run_genesis(&["doctor"]).assert_success().stdout.ends_with("No problems found.\n"));
}

#[test]
fn doctor_reports_each_machine_problem() {
    let context = TestContext::with_tmux();
    let machine = FakeMachine::new(&context);
    machine.raise_timeouts();
    machine.run_genesis(&["init", "--yes"]).assert_success();
    let valid_settings = machine.read_claude_settings();
    for (key, value, expected) in [
        ("disableAllHooks", json!(true), "`disableAllHooks`"),
        ("statusLine", json!({"type": "command", "command": "date"}), "The status line"),
        ("hooks", json!({"Stop": valid_settings["hooks"]["Stop"]}), "no hook for SessionStart"),
    ] {
        let mut settings = valid_settings.clone();
        settings[key] = value;
        context.write_file(CLAUDE_SETTINGS_PATH, settings.to_string());
        assert_problems(&machine, &[expected]);
    }
    context.write_file(CLAUDE_SETTINGS_PATH, valid_settings.to_string());

    let rule_file = context.write_file("home/.config/genesis/rules/mine.toml", "[settings]\npass_overdue = '0s'");
    assert_problems(&machine, &["last pass: none yet"]);
    fs::write(rule_file, "[rule.wedge]\nstage = 'lvie'").unwrap();
    ChildProcess::spawn(&mut machine.build_command(&["hook"]), "garbage").wait_with_output().assert_success();
    context
        .write_file("home/.local/state/genesis/genesis.db", "This is no database, though it is long enough to be one.");
    context.write_file(CLAUDE_SETTINGS_PATH, "{");
    assert_problems(&machine, &["rules: They do not load", "store: ", "not valid JSON", "A hook failed"]);
}

#[test]
fn old_hook_failure_is_not_a_problem() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    ChildProcess::spawn(&mut machine.build_command(&["hook"]), "garbage").wait_with_output().assert_success();
    assert_problems(&machine, &["A hook failed"]);

    let fault_file =
        fs::File::options().write(true).open(context.get_path("home/.local/state/genesis/hook.fault")).unwrap();
    fault_file.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(600)).unwrap();

    assert!(machine.run_genesis(&["doctor"]).assert_success().stdout.contains("A hook failed 10m ago"));
}

#[test]
fn an_old_tmux_is_a_problem() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    machine.raise_timeouts();
    machine.run_genesis(&["init", "--yes"]).assert_success();
    for (version, expected) in [("2.9a", &["2.9a is too old"][..]), ("3.10", &[]), ("next-3.6", &[]), ("master", &[])] {
        machine.install_fake_program("tmux", &format!("echo tmux {version}"));
        assert_problems(&machine, expected);
    }
}

#[test]
fn a_running_watch_counts_as_a_schedule() {
    let context = TestContext::with_tmux();
    let machine = FakeMachine::new(&context);
    machine.raise_timeouts();
    machine.run_genesis(&["init", "--yes", "--schedule", "none"]).assert_success();
    assert_problems(&machine, &["schedule: Nothing runs"]);

    let _watch = ChildProcess::spawn(&mut machine.build_command(&["watch"]), "");

    context.wait_until("doctor detects the running watch", || {
        machine.run_genesis(&["doctor"]).stdout.contains("`genesis watch` is running")
    });
}

#[test]
fn sessions_are_grouped_by_the_cause_that_blocks_their_rules() {
    let context = TestContext::with_tmux();
    let machine = FakeMachine::new(&context);
    machine.raise_timeouts();
    let undecidable_veto =
        "[veto.costly]\nwhen = 'session.name == \"blind\" and session.cost > 5'\nblocks = ['respawn']";
    context.write_file(
        "home/.config/genesis/rules/mine.toml",
        format!("{undecidable_veto}\n[agent.claude.command]\none_value = []"),
    );
    for builder in [
        context.build_fake_client("api"),
        context.build_fake_client("blind"),
        context.build_fake_client("paused"),
        context.build_fake_client("managed").env("GENESIS_MANAGED", "1"),
        context.build_fake_client("looped").launcher(PaneLauncher::Script),
        context.build_fake_client("unclear").args(&["--model", "opus"]),
    ] {
        builder.start().run_turn("Make the tea", FakeAnswer::Done);
    }
    machine.run_genesis(&["pause", "paused"]).assert_success();
    machine.run_genesis(&["init", "--yes", "--act-on", "managed"]).assert_success();

    let report = machine.run_genesis(&["doctor", "--json"]).assert_exit_code(1).parse_json();

    let all_sessions = ["api", "blind", "looped", "managed", "paused", "unclear"];
    let expected = [
        (&all_sessions[..], "No hook has reached", "recover"),
        (&all_sessions, "no status line", "context-respawn"),
        (&["api", "blind", "looped", "paused", "unclear"], "`canary` does not hold", "wedge"),
        (&["blind"], "costly holds, since it cannot be decided without `session.cost`", "wedge"),
        (&["looped"], "a script runs", "wedge"),
        (&["paused"], "paused", "wedge"),
        (&["unclear"], "--model", "wedge"),
    ];
    let groups = report["sessions"].as_array().unwrap().iter();
    let findings: Vec<(&Value, &Value)> = groups
        .flat_map(|group| group["findings"].as_array().unwrap().iter().map(|finding| (&group["names"], finding)))
        .collect();
    for (names, detail, rule) in expected {
        let matching: Vec<_> =
            findings.iter().filter(|(_, finding)| finding["detail"].as_str().unwrap().contains(detail)).collect();
        let [(actual_names, finding)] = matching[..] else { panic!("{detail:?} is not once in {report:#}") };
        assert_eq!(**actual_names, json!(names), "{detail}");
        assert!(
            finding["rules"].as_array().unwrap().contains(&rule.into()) && finding["cure"].is_string(),
            "{finding}"
        );
    }
    let text = machine.run_genesis(&["doctor"]).stdout;
    assert!(text.contains(&all_sessions.join(", ")) && text.lines().all(|line| line.chars().count() <= 80), "{text}");
}
