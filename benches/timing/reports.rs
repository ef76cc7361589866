use std::process::Command;

use super::time_command;
use crate::common::compare_with_baseline;
use crate::support::recorded_fleet::RecordedFleet;

pub fn measure_report_commands() {
    let fleet = RecordedFleet::start(10, "idle_after_reply", "idle");
    let format_rule = |index: usize| {
        let when = format!(
            "session.name matches \"^job-{index}-\" and context.used >= {} or session.quiet_for > {index}h + 1h",
            index % 90
        );
        format!(
            "[rule.own-{index}]\nwhen = '{when}'\nconfirm = '{index}s'\ndo = ['flush', 'escalate']\nmessage = '{{session.name}} is number {index}.'\n"
        )
    };
    fleet.context.write_rules("many", &(0..1000).map(format_rule).collect::<String>());
    // As in normal use, a pass has already validated the rules.
    time_command(&mut fleet.context.build_command(&["tick"]), "");
    fleet.insert_audit_rows(1_000_000);
    let commands: [&[&str]; 8] = [
        &["check"],
        &["status"],
        &["status", "--since", "10h"],
        &["log"],
        &["log", "--session", "agent-7"],
        &["history"],
        &["rollout"],
        &["metrics"],
    ];
    for args in commands {
        compare_with_baseline(&format!("`{}`, 1,000 rules, a million audit rows", args.join(" ")), 20, || {
            (time_command(&mut Command::new("/bin/true"), ""), time_command(&mut fleet.context.build_command(args), ""))
        });
    }
}
