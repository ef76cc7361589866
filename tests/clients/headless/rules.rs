//! A headless run is supervised only by the rules that it was started with.

use super::{build_overload_error, start_run};
use crate::support::real::{self, CLAUDE};

#[test]
fn the_rules_of_the_command_line_apply() {
    real::run_isolated(CLAUDE, |fixture| {
        fixture.context.write_file("strict/rules.toml", "rule.transient.enabled = false");

        let (claude, run) =
            start_run(fixture, "", &["--rules", "../strict", "claude", "-p", "--bare"], vec![build_overload_error()]);

        assert!(run.wait_with_output().assert_exit_code(1).stderr.contains("No rule handles"));
        assert_eq!(claude.api.list_requests().len(), 1);
    });
}

#[test]
fn a_tick_with_other_rules_does_not_act_on_the_run() {
    real::run_isolated(CLAUDE, |fixture| {
        fixture.context.write_file("strict/rules.toml", "[let]\nfirst_retry = '1h'");
        let (claude, mut run) =
            start_run(fixture, "", &["--rules", "../strict", "claude", "-p"], vec![build_overload_error()]);
        fixture.context.write_rules("soon", "[let]\nfirst_retry = '0s'");
        fixture.context.wait_until("the error is detected", || {
            fixture.context.read_audit().filter_by_rule("transient").has_kind("detected")
        });

        fixture.context.run_tick();

        assert!(
            !fixture.context.read_audit().has_kind("acted")
                && !run.has_exited()
                && claude.api.list_requests().len() == 1
        );
    });
}
