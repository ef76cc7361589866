//! The commands `hook` and `statusline`: their output, the passes that they trigger, and their isolation of the agent
//! from failures.

use serde_json::{Value, json};

use crate::support::hooks::{self, GENESIS};
use crate::support::{FakeAnswer, LIVE_RULES, TestContext, get_fixture_path, process};

#[test]
fn status_line_shows_the_context_remaining_before_compaction() {
    let context = TestContext::with_tmux();
    for (name, expected) in [
        ("1m_300k", "context 75% · 16.8% free · $2.56"),
        ("1m_low", "context 5% · 86.8% free · $0.08"),
        ("200k_70pct", "context 70% · 13.5% free · $0.80"),
        ("200k_80pct", "context 80% · 3.5% free · $1.60"),
        ("200k_after_clear", "context – · $0.00"),
        ("200k_after_compact", "context 0% · 83.5% free · $2.40"),
        ("200k_before_first_reply", "context – · $0.00"),
        ("200k_first_reply_after_compact", "context 13% · 70.5% free · $2.53"),
        ("200k_low", "context 10% · 73.5% free · $0.10"),
    ] {
        let recorded = std::fs::read(get_fixture_path(&format!("payloads/statusline/{name}.json"))).unwrap();
        let recorded: Value = serde_json::from_slice(&recorded).unwrap();
        let agent = context.build_fake_client(name).with_hooks().env("NO_COLOR", "1").start();
        let line =
            agent.run_status_line(json!({"context_window": recorded["context_window"], "cost": recorded["cost"]}));
        assert_eq!(line.trim_end(), expected, "{name}");
    }
    let windows = ["1m_300k", "200k_70pct"].map(|name| context.read_facts(name)["context.window"].clone());
    assert_eq!(windows, [402_685, 200_000]);
}

#[test]
fn wrapped_status_line_receives_stdin_and_is_printed_first() {
    let context = TestContext::with_tmux();
    let command =
        shlex::try_join([GENESIS, "statusline", "--wrap", "grep -o 'used_percentage.:42'; echo no >&2; exit 3"]);
    let settings = json!({"statusLine": {"command": command.unwrap()}});
    let agent =
        context.build_fake_client("api").args(&["--settings", &settings.to_string()]).env("NO_COLOR", "1").start();

    assert_eq!(agent.report_context_usage(42), "used_percentage\":42 · context 42% · 41.5% free\n");
    assert_eq!(context.read_facts("api")["context.used"], 42);
}

#[test]
fn hook_wakes_a_running_watch_instead_of_starting_a_pass() {
    let context = TestContext::with_tmux();
    context.write_rules("slow", &format!("{LIVE_RULES}[settings]\nwatch_interval = '1h'"));
    let _watch = context.spawn_genesis(&["watch"]);
    context.wait_until("watch is registered for wake-ups", || context.count_listeners() == 1);
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn("Work", FakeAnswer::Busy);

    agent.report_context_usage(70);
    context.wait_for_row("context-respawn", "parked", 1);
    assert_eq!(context.list_background_passes(), [0; 0]);
}

#[test]
fn hook_triggered_pass_is_detached_and_inherits_no_secrets() {
    let context = TestContext::with_tmux();
    context.write_rules("live", LIVE_RULES);
    // The wrapped command lists the processes while the status line process is still running.
    let mut settings = hooks::build_hook_settings();
    let wrapped_command = format!("ps -eo pid=,ppid=,args= > '{}'; echo $PPID", context.get_path_string("processes"));
    settings["statusLine"]["command"] =
        shlex::try_join([GENESIS, "statusline", "--wrap", &wrapped_command]).unwrap().into();
    settings["hooks"] = json!({});
    let agent =
        context.build_fake_client("api").args(&["--settings", &settings.to_string()]).env("API_KEY", "hunter2").start();
    agent.run_turn("Work", FakeAnswer::Busy);

    let line = agent.report_context_usage(70);
    context.wait_for_row("context-respawn", "parked", 1);

    let [pass_pid] = context.list_background_passes()[..] else {
        panic!("expected exactly one background pass while the job is blocked")
    };
    let process_table = context.read_file("processes");
    let row = process_table
        .lines()
        .map(|row| row.split_whitespace().collect::<Vec<_>>())
        .find(|row| row[0] == pass_pid.to_string());
    assert_ne!(row.unwrap()[1], line.split(' ').next().unwrap(), "the pass is a child of the status line process");
    let environment = process::read_environment(pass_pid);
    assert!(environment.contains("HOME=") && !environment.contains("hunter2"), "{environment}");
}

#[test]
fn invalid_rules_and_an_unusable_database_do_not_affect_the_agent() {
    for fault in ["rules", "locked", "corrupt", "unwritable"] {
        let context = TestContext::with_tmux();
        let mut lock = None;
        match fault {
            "rules" => {
                context.write_rules("broken", "[rule");
            }
            "corrupt" => {
                context.write_file("state/genesis.db", "no database ".repeat(999));
            }
            "unwritable" => {
                context.write_file("state", "a file");
            }
            _ => {
                context.run_tick();
                let connection = lock.insert(rusqlite::Connection::open(context.get_path("state/genesis.db")).unwrap());
                connection.execute_batch("BEGIN IMMEDIATE").unwrap();
            }
        }
        let agent = context.build_fake_client("api").with_hooks().start();
        agent.run_turn("Work", FakeAnswer::Busy);

        assert!(!agent.call_tool());
        let line = agent.report_context_usage(42);
        assert!(line.contains("context 42%") && line.contains("genesis: ") == (fault != "locked"), "{fault}: {line}");
        assert!(fault != "locked" || !context.get_path("state/hook.fault").exists());
    }
}

#[test]
fn event_rule_has_the_same_facts_in_a_hook_and_in_a_scenario() {
    let condition = "fleet.sessions == 1 and clock.hour >= 0 and not session.recovering and known(host.can_type)";
    let context = TestContext::with_rules(&format!("[rule.own]\non = ['tool']\nwhen = '{condition}'\ndo = []"));
    let timeline = "timeline: [{at: 0s, hook: {event: tool, times: 5}}]\nexpect: [{kind: confirmed, count: 5}]";
    context.write_file("case.yaml", format!("rule: own\nsessions: [{{name: api, like: healthy}}]\n{timeline}"));
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn("Work", FakeAnswer::Busy);

    for _ in 0..5 {
        assert!(!agent.call_tool());
    }

    assert_eq!(context.read_audit().filter_by_rule("own").count_kind("confirmed"), 5);
    context.run_genesis(&["test", "case.yaml"]).assert_success();
}
