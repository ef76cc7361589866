//! A damaged rule file or cache row does not affect the supervision of other sessions.

use std::fs;
use std::os::unix::fs::symlink;

use rusqlite::Connection;

use crate::support::sessions::start_observed_agent;
use crate::support::{IMMEDIATE_RULES, TestContext};

#[test]
fn a_veto_stays_in_force_when_its_file_becomes_a_dangling_symlink() {
    let context = TestContext::with_fake_system(IMMEDIATE_RULES);
    let target = context.write_file(
        "dotfiles/veto.toml",
        "[veto.protected]\nwhen = 'session.name == \"protected\"'\nblocks = ['respawn']\n",
    );
    symlink(&target, context.get_path("rules/veto.toml")).unwrap();
    let [protected, other] = ["protected", "other"].map(|name| start_observed_agent(&context, name));
    fs::remove_file(target).unwrap();
    context.write_rules("edited", "settings.workers = 3");
    protected.inject_wedge();

    other.inject_wedge_and_await_recovery();

    context.tick_until_audited("protected", "parked");
    protected.assert_untouched();
}

#[test]
fn an_unparsable_cache_row_is_replaced_and_the_other_caches_are_kept() {
    let context = TestContext::with_fake_system("");
    let agent = start_observed_agent(&context, "api");
    let database = Connection::open(context.get_path("state/genesis.db")).unwrap();
    database.execute("INSERT INTO caches VALUES ('other', '{')", []).unwrap();

    agent.terminate_with(crate::support::process::Signal::KILL);

    // Only the cache connects the dead pane with the agent that ran in it.
    context.wait_until("the exit is observed", || context.read_facts("api")["session.state"] == "exited");
    assert_eq!(context.read_facts("api")["session.crashed"], true);
    context.run_tick();
    let query = "SELECT count(*) FROM caches WHERE key = 'other'";
    assert_eq!(database.query_row(query, [], |row| row.get(0)), Ok(0));
}
