//! `genesis init` with fake schedulers.

use std::fs;
use std::process::Command;

use crate::support::scheduler::create_machine_with_metacharacter_paths;
use crate::support::{CommandOutput, FakeMachine, TestContext};

/// Returns the command that cron passes to the shell for the crontab `line`. Cron removes the backslash before each
/// character in `unescaped`.
fn parse_crontab_command(line: &str, unescaped: &str) -> String {
    let mut characters = line.strip_prefix("* * * * * ").unwrap().chars();
    let mut command = String::new();
    while let Some(character) = characters.next() {
        match character {
            '%' if unescaped.contains('%') => break,
            '\\' => match characters.next().unwrap() {
                next if unescaped.contains(next) => command.push(next),
                next => command.extend(['\\', next]),
            },
            _ => command.push(character),
        }
    }
    command
}

fn get_schedule_detail(machine: &FakeMachine) -> String {
    let report = machine.run_genesis(&["doctor", "--json"]).parse_json();
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["subject"] == "schedule").unwrap();
    check["detail"].as_str().unwrap().into()
}

#[test]
fn crontab_line_recovers_a_wedge_with_metacharacters_in_its_paths() {
    // The characters that cronie, Debian's cron and BusyBox unescape, respectively.
    for unescaped in ["%", "%\\", ""] {
        let context = TestContext::with_tmux();
        let machine = create_machine_with_metacharacter_paths(&context);
        machine.run_genesis(&["init", "--yes"]).assert_success();
        machine.raise_timeouts();
        fs::write(machine.home.join(".config/genesis/rules/soon.toml"), "[rule.wedge]\nconfirm = '0s'").unwrap();
        let agent = context.build_fake_client("api").start();
        agent.inject_wedge();

        let mut cron = Command::new("/bin/sh");
        cron.args(["-c", &parse_crontab_command(machine.read_crontab().unwrap().trim_end(), unescaped)])
            .current_dir(&machine.home);
        cron.env_clear().env("HOME", &machine.home).env("PATH", "/usr/bin:/bin").env("SHELL", "/bin/sh");
        context.wait_until("the wedge is recovered", || {
            let run = CommandOutput::from_command(&mut cron).assert_success();
            assert_eq!(run.stdout + &run.stderr, "");
            !machine.run_genesis(&["log", "--json", "--kind", "recovered"]).assert_success().stdout.is_empty()
        });

        assert_eq!(agent.list_launches().len(), 2);
        assert_eq!(get_schedule_detail(&machine), "cron, every minute");
    }
}

#[test]
fn crontab_line_sets_required_variables_within_the_length_limit() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    let directories = (0..80).map(|index| context.create_directory(&format!("tools/{index}")));
    let path = std::env::join_paths([".".into(), context.get_path("bin")].into_iter().chain(directories)).unwrap();
    let mut init = machine.build_command(&["init", "--yes"]);
    init.env("PATH", path).env("TMUX_TMPDIR", context.get_path("t")).env("XDG_STATE_HOME", context.get_path("s"));

    CommandOutput::from_command(init.env("ANTHROPIC_API_KEY", "made-up")).assert_success();

    let line = machine.read_crontab().unwrap();
    for (name, value) in
        [(" PATH=", "bin:"), ("TMUX_TMPDIR=", "t "), ("XDG_STATE_HOME=", "s "), ("--state ", "s/genesis")]
    {
        assert!(line.contains(&format!("{name}{}", context.get_path_string(value))), "{name} in {line}");
    }
    assert!(line.len() < 1000 && !line.contains("made-up"));
}

#[test]
fn scheduler_failure_rolls_back_all_changes() {
    let failing_write_script = "[ $1 = -l ] && exit; echo 'disk full' >&2; exit 1";
    for (scheduler, program, body, cause) in [
        ("cron", "crontab", "echo 'you are not allowed' >&2; exit 1", "not allowed"),
        ("cron", "crontab", failing_write_script, "disk full"),
        ("systemd", "systemctl", "echo 'Failed to connect to bus' >&2; exit 1", "connect to bus"),
        ("launchd", "other", "", "`launchctl` is not on PATH"),
    ] {
        let context = TestContext::new();
        let machine = FakeMachine::new(&context);
        machine.install_fake_program(program, body);

        let stderr = machine.run_genesis(&["init", "--yes", "--schedule", scheduler]).assert_exit_code(2).stderr;

        assert!(stderr.contains(cause), "{stderr}");
        assert!(machine.is_home_empty() && machine.read_crontab().is_none(), "{stderr}");
    }
}

#[test]
fn systemd_timer_replaces_the_crontab_line() {
    let context = TestContext::new();
    let machine = create_machine_with_metacharacter_paths(&context);
    machine.install_fake_program(
        "systemctl",
        "case $2 in enable) : > on ;; disable) /bin/rm on ;; is-active) [ -f on ] ;; esac",
    );
    machine.run_genesis(&["init", "--yes"]).assert_success();

    machine.run_genesis(&["init", "--yes", "--schedule", "systemd"]).assert_success();

    assert!(machine.read_crontab().is_none() && context.get_path("on").exists());
    let service = fs::read_to_string(machine.home.join(".config/systemd/user/genesis-tick.service")).unwrap();
    for expected in [
        "\nKillMode=process\n",
        r#"/opt it's 100%% \"odd\" \\%%\\\\ $$HOME & <é>/genesis" "--rules""#,
        "/home it's 100%% \\\"odd\\\" \\\\%%\\\\\\\\ $HOME & <é>\"\n",
    ] {
        assert!(service.contains(expected), "{expected} is missing from {service}");
    }
    assert_eq!(get_schedule_detail(&machine), "systemd, every minute");
    assert!(machine.run_genesis(&["init"]).assert_success().stdout.starts_with("Nothing to change"));

    fs::remove_file(context.get_path("on")).unwrap();
    assert_eq!(get_schedule_detail(&machine), "systemd has not started it.");
    machine.run_genesis(&["init", "--yes"]).assert_success();
    assert!(context.get_path("on").exists());

    machine.run_genesis(&["init", "--undo", "--yes"]).assert_success();
    assert!(machine.is_home_empty() && !context.get_path("on").exists());
}

#[test]
fn a_launchd_agent_is_loaded_and_unloaded() {
    let context = TestContext::new();
    let machine = create_machine_with_metacharacter_paths(&context);
    machine.install_fake_program(
        "launchctl",
        r#"case $1 in bootstrap) /bin/cp "$3" on ;; bootout) /bin/rm on ;; print) [ -f on ] ;; esac"#,
    );

    machine.run_genesis(&["init", "--yes", "--schedule", "launchd"]).assert_success();

    let plist = context.read_file("on");
    assert!(plist.contains(r#"/opt it's 100% "odd" \%\\ $HOME &amp; &lt;é&gt;/genesis</string>"#), "{plist}");
    assert!(plist.contains("<key>AbandonProcessGroup</key><true/>"));
    assert_eq!(get_schedule_detail(&machine), "launchd, every minute");

    machine.run_genesis(&["init", "--undo", "--yes"]).assert_success();
    assert!(machine.is_home_empty() && !context.get_path("on").exists());
}

#[test]
fn launchd_is_preferred_to_cron() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    machine.install_fake_program("launchctl", "");

    machine.run_genesis(&["init", "--yes"]).assert_success();

    assert_eq!((get_schedule_detail(&machine).as_str(), machine.read_crontab()), ("launchd, every minute", None));
}
