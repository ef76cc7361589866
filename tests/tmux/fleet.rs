//! Many concurrent sessions. The storm benchmark measures the same cases with 500 sessions.

use crate::support::fleet_failure::{FailingFleet, FleetFault, run_hook_load};
use crate::support::{ChildProcess, CommandOutput, FakeAnswer, FakeCommand, LIVE_RULES, TestContext, process};

const FLEET_SIZE: usize = 24;

/// Starts `FLEET_SIZE` agents, injects `fault` into all, and waits until genesis observes it in each.
fn start_faulty_fleet(context: &TestContext, fault: FleetFault, is_recoverable: bool) -> FailingFleet<'_> {
    context.write_rules("few", "[settings]\nworkers = 4");
    let storm = FailingFleet::start(context, FLEET_SIZE, fault);
    storm.inject_fault(is_recoverable);
    let (fact, value) = match fault {
        FleetFault::Wedge => ("error.class", "poisoned"),
        FleetFault::Crash => ("session.state", "exited"),
        FleetFault::ExpiredUsageLimit => ("error.class", "usage_limit"),
    };
    context.wait_until("every agent has the fault", || storm.count_sessions_with(fact, value) == FLEET_SIZE);
    storm
}

#[test]
fn one_tick_recovers_more_sessions_than_the_rate_limit_and_worker_count() {
    for fault in [FleetFault::Wedge, FleetFault::Crash, FleetFault::ExpiredUsageLimit] {
        let context = TestContext::with_tmux();
        let storm = start_faulty_fleet(&context, fault, true);
        // For a usage limit, the first tick finds no menu and advances to the level that nudges.
        if fault == FleetFault::ExpiredUsageLimit {
            context.run_tick();
        }

        CommandOutput::from_command(&mut storm.build_limited_command(64, "tick")).assert_success();

        context.wait_until(&format!("each agent has received one prompt ({fault:?})"), || {
            storm.count_prompts() == [1; FLEET_SIZE]
        });
        context.tick_until("all agents have recovered", || storm.count_audit_rows("recovered") == FLEET_SIZE);
        assert_eq!(
            (storm.count_prompts(), storm.count_audit_rows("failed") + storm.count_audit_rows("escalated")),
            (vec![1; FLEET_SIZE], 0)
        );
    }
}

#[test]
fn ineffective_recovery_is_attempted_on_at_most_ten_sessions() {
    for fault in [FleetFault::Wedge, FleetFault::Crash, FleetFault::ExpiredUsageLimit] {
        let context = TestContext::with_tmux();
        let storm = start_faulty_fleet(&context, fault, false);
        context.write_rules("quick", "[settings]\nstay_for = '1s'");

        for _ in 0..4 {
            context.run_tick();
        }

        let attempt_count: usize = storm.count_prompts().iter().sum();
        assert!((1..=10).contains(&attempt_count), "{fault:?}: {attempt_count}");
    }
}

#[test]
fn agent_that_is_slow_to_stop_does_not_block_other_respawns() {
    let context = TestContext::with_rules(&format!("{LIVE_RULES}[limit.respawn]\nper_fleet = '1/10m'"));
    let [slow, next] = ["slow", "next"].map(|name| context.build_fake_client(name).with_hooks().start());
    for (agent, audit_kind) in [(&slow, "parked"), (&next, "rate-limited")] {
        agent.run_turn("Work", FakeAnswer::Busy);
        agent.report_context_usage(72);
        context.wait_for_row("context-respawn", audit_kind, 1);
    }

    context.build_fake_client("wedged").start().inject_wedge_and_await_recovery();

    context.tick_until_audited("next", "parked");
    next.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
    context.tick_until("the session `next` is respawned", || next.list_launches().len() == 2);
    assert_eq!(slow.list_launches().len(), 1);
}

#[test]
fn concurrent_hook_calls_are_all_counted() {
    let context = TestContext::with_tmux();
    assert_eq!(run_hook_load(&context, 16, 30), [30; 16]);
    context.tick_until("each session has a heartbeat", || {
        context.read_audit().filter_by_rule("heartbeat").count_kind("acted") == 16
    });
}

#[test]
fn the_first_hooks_of_many_agents_start_one_pass() {
    let context = TestContext::with_rules("[rule.stay]\nwhen = 'true'\nconfirm = '1h'\ndo = []");
    let agents: Vec<_> = (0..12).map(|number| context.build_fake_client(&format!("agent-{number}")).start()).collect();
    let build_hook = |agent: &crate::support::FakeClient| {
        let server = context.tmux().expand_format(&agent.pane, "#{socket_path},#{pid},0");
        let mut hook = context.build_command(&["hook"]);
        hook.envs([("TMUX", server), ("TMUX_PANE", agent.pane.clone()), ("CLAUDE_PID", agent.get_pid().to_string())]);
        (hook, format!(r#"{{"session_id": "{}", "hook_event_name": "Stop"}}"#, agent.list_launches()[0].conversation))
    };
    let mut hooks: Vec<_> = agents.iter().map(build_hook).collect();

    let running: Vec<ChildProcess> = hooks.iter_mut().map(|(hook, input)| ChildProcess::spawn(hook, input)).collect();
    for hook in running {
        hook.wait_with_output().assert_success();
    }

    context.wait_for_row("stay", "detected", agents.len());
    // Between `fork` and `exec`, a child of the pass has the same command line as the pass.
    context.wait_until("one pass runs", || context.list_background_passes().len() == 1);
    assert!(context.list_background_passes().into_iter().any(process::is_alive) && context.count_listeners() == 1);
}

#[test]
fn agents_in_directories_with_the_same_name_have_separate_state() {
    let context = TestContext::with_tmux();
    let terminal = TestContext::with_tmux();
    let agents = ["one", "two"].map(|parent| {
        let agent = terminal
            .build_fake_client(parent)
            .cwd(terminal.create_directory(&format!("{parent}/api")))
            .with_hooks_only_for(&context)
            .start();
        agent.run_turn(&format!("The task of {parent}"), FakeAnswer::Done);
        agent
    });
    let second_name = format!("api@{}", agents[1].get_pid());

    context.run_genesis(&["pause", "api"]).assert_success();
    for (name, task) in [("api", "The task of one"), (&second_name, "The task of two")] {
        let pass = context.run_genesis(&["do", "flush", name, "--json"]).assert_success().parse_json();
        let handoff = context.read_facts(name)["handoff.path"].as_str().unwrap().to_owned();
        assert!(handoff.ends_with("session_1_handoff.md") && context.read_file(&handoff).contains(task), "{pass}");
        assert_eq!(context.read_facts(name)["session.paused"], name == "api");
    }

    agents[0].exit();
    context.tick_until("the first session is no longer listed", || context.read_facts("api").is_null());
    assert_eq!(context.read_facts(&second_name)["session.pid"], agents[1].get_pid());
}
