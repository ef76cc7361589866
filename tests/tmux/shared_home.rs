//! Two machines that share one home directory.

use crate::support::{CommandOutput, FakeMachine, TestContext, prerequisites};

/// A script that runs its arguments under another hostname and machine id.
const OTHER_MACHINE_SCRIPT: &str =
    r#"echo other > id; [ ! -e /etc/machine-id ] || mount --bind id /etc/machine-id; hostname other; exec "$@""#;

#[test]
#[cfg(target_os = "linux")]
fn each_machine_has_its_own_database_and_both_share_the_hooks() {
    let context = TestContext::with_tmux();
    let machine = FakeMachine::new(&context);
    machine.raise_timeouts();
    let build_other_machine_command = |args: &[&str]| {
        let local_command = machine.build_command(args);
        let mut command = context.build_program_command("/usr/bin/unshare");
        command.env_clear().envs(local_command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("PATH", context.build_system_path()).env("GENESIS_TMUX_SOCKET", context.get_path("none"));
        command.args(["-rum", "/bin/sh", "-c", OTHER_MACHINE_SCRIPT, "sh"]).arg(local_command.get_program()).args(args);
        command
    };
    prerequisites::require(prerequisites::run_setup_command(&mut build_other_machine_command(&["--version"])));
    context.build_fake_client("api").start();
    machine.run_genesis(&["tick"]).assert_success();
    machine.run_genesis(&["pause"]).assert_success();

    CommandOutput::from_command(&mut build_other_machine_command(&["tick"])).assert_success();
    CommandOutput::from_command(&mut build_other_machine_command(&["init", "--yes", "--schedule", "none"]))
        .assert_success();

    assert_eq!(
        CommandOutput::from_command(&mut build_other_machine_command(&["log", "--json"])).assert_success().stdout,
        ""
    );
    assert!(machine.run_genesis(&["log"]).assert_success().stdout.contains("paused"));
    let databases = context.read_files("home").into_keys().filter(|path| path.ends_with("genesis.db"));
    assert_eq!(databases.count(), 2);
    assert!(!machine.read_claude_settings().to_string().contains("hosts/"));
}
