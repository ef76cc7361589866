//! The manual commands `pause`, `resume` and `do`.

use jiff::SignedDuration;

use crate::support::{IMMEDIATE_RULES, TestContext};

#[test]
fn pause_with_a_duration_expires() {
    let context = TestContext::with_fake_system("");
    context.write_rules("live", IMMEDIATE_RULES);
    let [short, long] = ["short", "long"].map(|name| context.build_fake_client(name).start());
    short.inject_wedge();
    long.inject_wedge();
    let started_at = context.now();
    context.run_genesis(&["pause", "short", "--for", "1s"]).assert_success();
    context.run_genesis(&["pause", &long.pane, "--for", "2h"]).assert_success();

    context
        .tick_until("the pause has expired", || context.read_audit().filter_by_session("short").has_kind("detected"));

    assert!(context.now().duration_since(started_at) >= SignedDuration::from_secs(1));
    short.wait_for_successor(1);
    long.assert_untouched();
}

#[test]
fn pause_works_while_the_database_is_corrupt() {
    for args in [&["pause"][..], &["pause", "api"]] {
        let context = TestContext::with_fake_system("");
        context.write_rules("live", IMMEDIATE_RULES);
        let agent = context.build_fake_client("api").start();
        agent.inject_wedge();
        context.write_file("state/genesis.db", "not a database ".repeat(500));

        let pause = context.run_genesis(args).assert_success();

        assert!(pause.stderr.contains("the pause is in effect"), "{pause:?}");
        context.run_tick();
        agent.assert_untouched();
        context.run_genesis(&["resume"]).assert_success();
        context.run_tick();
        agent.wait_for_successor(1);
    }
}

#[test]
fn a_mistyped_name_gets_a_hint_and_changes_nothing() {
    let context = TestContext::with_fake_system("");
    let _agent = context.build_fake_client("parser").start();
    let cases = [(&["pause", "parsr"][..], "parser"), (&["may-reap", "parsr"], "parser"), (&["do", "flsh"], "flush")];
    for (args, hint) in cases {
        assert!(context.run_genesis(args).assert_exit_code(2).stderr.contains(hint), "{args:?}");
    }
    assert_eq!(context.read_facts("parser")["session.paused"], false);
}
