//! The crontab line of `genesis init`, under the real cron.

use std::fs;
use std::process::Command;

use crate::support::debian::unpack_debian_package;
use crate::support::scheduler::create_machine_with_metacharacter_paths;
use crate::support::{ChildProcess, FakeAnswer, TestContext, prerequisites};

/// Cron runs in a private mount namespace, with its own spool and an `/etc` that has only the accounts and the machine
/// id.
#[test]
#[cfg(target_os = "linux")]
fn real_cron_runs_the_crontab_line() {
    const PRIVATE_CRON_SCRIPT: &str = r#"set -e
        cp /etc/passwd /etc/group etc/; cp /etc/machine-id etc/ 2> /dev/null || :
        mount --bind etc /etc; mount -t tmpfs none /var/spool; mount -t tmpfs none /run
        mkdir -p /etc/pam.d /var/spool/cron/crontabs
        printf '%s required pam_permit.so\n' auth account session > /etc/pam.d/cron
        sed 's/^\* \* \* \* \*/@reboot/' crontab > /var/spool/cron/crontabs/root
        chmod 600 /var/spool/cron/crontabs/root
        exec "$0" -f"#;
    let context = TestContext::with_tmux();
    let cron = prerequisites::require(unpack_debian_package("cron"));
    prerequisites::require(prerequisites::run_setup_command(Command::new("unshare").args(["-m", "true"])));
    let machine = create_machine_with_metacharacter_paths(&context);
    machine.run_genesis(&["init", "--yes"]).assert_success();
    let no_delay_rules = "[rule.wedge]\nconfirm = '0s'\n[notify.c]\nkind = 'command'\ncommand = ['true']\ngather = '0s'\n[let]\nerror_window = '0s'";
    machine.raise_timeouts();
    fs::write(machine.home.join(".config/genesis/rules/soon.toml"), no_delay_rules).unwrap();
    context.build_fake_client("api").start().inject_wedge();
    context.build_fake_client("web").start().run_turn("Make the tea", FakeAnswer::new_unknown_error("API Error: 402"));
    context.create_directory("etc");

    // `@reboot` avoids the wait for the next minute, so each further pass needs a new cron process.
    let mut unshare = context.build_program_command("/usr/bin/unshare");
    unshare.args(["-m", "/bin/sh", "-c", PRIVATE_CRON_SCRIPT]).arg(cron.join("usr/sbin/cron"));
    let mut crons = Vec::new();
    let mut previous_pass = None;

    let has_audit_kind =
        |kind| !machine.run_genesis(&["log", "--json", "--kind", kind]).assert_success().stdout.is_empty();
    context.wait_until("the audit has an `acted` and a `sent` row", || {
        let last_pass = Some(machine.run_genesis(&["status", "--json"]).parse_json()["last_pass"].clone());
        if previous_pass != last_pass {
            previous_pass = last_pass;
            crons.push(ChildProcess::spawn(&mut unshare, ""));
        }
        for cron in &mut crons {
            assert!(!cron.has_exited(), "{}", cron.read_stderr());
        }
        has_audit_kind("acted") && has_audit_kind("sent")
    });
}
