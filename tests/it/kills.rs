//! Interrupts each kind of recovery at every point, and checks the invariants after later passes have taken over.

use crate::support::TestContext;
use crate::support::failing_agent::{FailingAgent, RecoveryKind, assert_recovered_once};
use crate::support::fake_system::{InjectedFault, RemainOnExit};

fn create_context() -> TestContext {
    TestContext::with_fake_system("").with_recovery_rules()
}

fn start_failed_agent(context: &TestContext, recovery: RecoveryKind) -> FailingAgent<'_> {
    let mut subject = FailingAgent::start(context, recovery);
    subject.inject_failure();
    subject
}

/// Runs a tick with `fault`, and returns whether it reached the point of the fault.
fn run_tick_with_fault(context: &TestContext, fault: InjectedFault) -> bool {
    let (output, has_fault_occurred) = context.fake_system().run_genesis(&["tick"], Some(fault));
    if output.exit_code.is_some() {
        output.assert_success();
    }
    has_fault_occurred
}

/// Kills the first tick after N effects, for every N. The recovery must then happen exactly once, with no notification.
fn assert_survives_every_kill(start_agent: impl Fn(&TestContext) -> FailingAgent<'_>) {
    let mut kills_after_prompt = 0;
    for effect_count in 1.. {
        let context = create_context();
        let subject = start_agent(&context);

        let was_killed = run_tick_with_fault(&context, InjectedFault::Kill { effect_count });

        kills_after_prompt += usize::from(was_killed && subject.has_received_prompt());
        let label = format!("killed after {effect_count} effects");
        assert_recovered_once(&context, &[subject], &label);
        assert_eq!(context.fake_system().list_agent_pids().len(), 1, "{label}");
        if !was_killed {
            break;
        }
    }
    assert!(kills_after_prompt > 0, "no kill came after the prompt");
}

/// Injects the timeout `build_fault(N)` into the first tick, for every N. Then exactly one agent must have received its
/// complete prompt once, or the user a notification. No agent that was running may be lost.
fn assert_survives_every_timeout(recovery: RecoveryKind, build_fault: fn(usize) -> InjectedFault) {
    let mut faults_after_prompt = 0;
    for index in 0.. {
        let context = create_context();
        let subject = start_failed_agent(&context, recovery);
        let initial_agent_count = context.fake_system().list_agent_pids().len();
        let fault = build_fault(index);
        if !run_tick_with_fault(&context, fault) {
            break;
        }

        faults_after_prompt += usize::from(subject.has_received_prompt());
        context.tick_until(&format!("the episode has an outcome after {fault:?}"), || {
            let audit = context.read_audit();
            audit.has_kind("recovered") || audit.has_kind("escalated")
        });
        // A step that was reported as unfinished continues in the next pass.
        if !context.read_audit().has_kind("recovered") {
            context.run_tick();
        }

        let label = format!("{fault:?}\n{}", context.format_diagnostics());
        let agent_count = context.fake_system().list_agent_pids().len();
        match subject.agent.list_submitted_prompts().as_slice() {
            [] => {
                assert!(context.read_audit().has_kind("escalated"), "{label}");
                assert!((initial_agent_count..=1).contains(&agent_count), "{agent_count} agents run after {label}");
            }
            [prompt] => {
                subject.assert_prompt_is_complete(prompt, &label);
                assert_eq!(agent_count, 1, "{label}");
            }
            prompts => panic!("the agent received {} prompts after {label}", prompts.len()),
        }
        subject.assert_no_stray_input(&label);
        // If a crashed agent was not resumed, its new window may be missing or empty.
        if agent_count > 0 {
            subject.assert_host_is_clean(&label);
        }
    }
    assert!(faults_after_prompt > 0, "no timeout came after the prompt");
}

/// Defines a module with a test for each kind of fault during `$recovery`.
macro_rules! define_fault_tests {
    ($module:ident, $recovery:expr) => {
        mod $module {
            use super::*;

            #[test]
            fn survives_a_kill_after_every_effect() {
                assert_survives_every_kill(|context| start_failed_agent(context, $recovery));
            }

            #[test]
            fn survives_the_loss_of_every_host_request() {
                assert_survives_every_timeout($recovery, |call_index| InjectedFault::LostRequest { call_index });
            }

            #[test]
            fn survives_the_loss_of_every_host_response() {
                assert_survives_every_timeout($recovery, |write_index| InjectedFault::LostResponse { write_index });
            }
        }
    };
}

define_fault_tests!(nudge, RecoveryKind::Nudge);
define_fault_tests!(rewind, RecoveryKind::Rewind);
define_fault_tests!(handover_in_place, RecoveryKind::InPlace);
define_fault_tests!(restart, RecoveryKind::Restart);
define_fault_tests!(resume, RecoveryKind::Resume);
define_fault_tests!(crash_resume, RecoveryKind::CrashResume);
define_fault_tests!(crash_resume_in_new_window, RecoveryKind::NewWindow);

#[test]
fn restart_survives_a_host_outage_from_every_call_on() {
    assert_survives_every_timeout(RecoveryKind::Restart, |call_index| InjectedFault::Outage { call_index });
}

#[test]
fn restart_of_an_agent_that_ignores_sigterm_survives_a_kill_after_every_effect() {
    assert_survives_every_kill(|context| {
        let agent = context.build_fake_client("Restart").ignoring_term().start();
        let mut subject = FailingAgent::from_client(context, agent, RecoveryKind::Restart);
        subject.inject_failure();
        subject
    });
}

#[test]
fn restart_killed_before_its_signal_rechecks_the_pause_and_the_vetoes() {
    for is_paused in [true, false] {
        let context = create_context();
        let subject = start_failed_agent(&context, RecoveryKind::Resume);
        // A restart's first change to the pane is its last step before the signal.
        assert!(run_tick_with_fault(&context, InjectedFault::KillAfterWrite { write_index: 0 }));
        assert_eq!(
            context.fake_system().inspect_pane(&subject.agent.pane, |pane| pane.remain_on_exit),
            RemainOnExit::On
        );

        if is_paused {
            context.run_genesis(&["pause", "Resume"]).assert_success();
        } else {
            subject.agent.type_draft("an unfinished draft");
        }
        for _ in 0..3 {
            context.run_tick();
        }
        subject.agent.assert_untouched();

        if is_paused {
            context.run_genesis(&["resume", "Resume"]).assert_success();
        } else {
            subject.agent.press_key("C-u");
        }
        assert_recovered_once(&context, &[subject], "after the blocker was removed");
    }
}
