//! The limits on ineffective recoveries: the circuit breaker and the fleet stop.

use crate::support::{IMMEDIATE_RULES, TestContext};

#[test]
fn deleted_state_is_escalated_once_and_pauses_and_latches_are_restored() {
    for deleted in ["genesis.db", "the directory"] {
        let context = TestContext::with_rules(&format!("{IMMEDIATE_RULES}[limit.breaker]\nper_session = '1/12h'"));
        let [latched, paused] = ["latched", "paused"].map(|name| context.build_fake_client(name).start());
        latched.inject_wedge_and_await_recovery();
        context.run_genesis(&["pause", "paused"]).assert_success();
        for agent in [&latched, &paused] {
            agent.inject_wedge();
        }
        context.tick_until_audited("latched", "escalated");

        let files = context.read_files("state").into_keys().filter(|path| path.to_string_lossy().contains(deleted));
        for path in files {
            std::fs::remove_file(path).unwrap();
        }
        if deleted == "the directory" {
            std::fs::remove_dir_all(context.get_path("state")).unwrap();
        }
        for _ in 0..2 {
            context.run_tick();
        }

        let alerts = context.read_audit().filter_by_kind("escalated").0;
        assert!(
            matches!(&alerts[..], [row] if row["detail"].as_str().unwrap().contains("had been deleted")),
            "{alerts:?}"
        );
        assert_eq!([&latched, &paused].map(|agent| agent.list_launches().len()), [2, 1], "{deleted}");
        context.run_genesis(&["resume"]).assert_success();
        context.tick_until("both sessions have recovered", || context.read_audit().count_kind("recovered") == 2);
    }
}
