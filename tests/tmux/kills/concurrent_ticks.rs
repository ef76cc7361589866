//! Runs several ticks at once, and kills them at random times.
//!
//! The long run: `KILL_SEED=1 KILL_COUNT=1000 cargo test --test tmux kills -- --ignored --nocapture`

use std::path::PathBuf;
use std::time::Instant;

use super::{create_takeover_context, kill_tick};
use crate::support::failing_agent::{FailingAgent, RecoveryKind, assert_recovered_once};
use crate::support::{TestContext, process};

fn inject_failures(subjects: &mut [FailingAgent]) {
    for subject in subjects {
        subject.inject_failure();
    }
}

fn start_agent_per_recovery_kind(context: &TestContext) -> Vec<FailingAgent<'_>> {
    // `NewWindow` comes first, because injecting its failure runs a pass, which must not recover the other agents.
    let kinds = [
        RecoveryKind::NewWindow,
        RecoveryKind::InPlace,
        RecoveryKind::Restart,
        RecoveryKind::Resume,
        RecoveryKind::InPlaceHooked,
    ];
    kinds.into_iter().map(|recovery| FailingAgent::start(context, recovery)).collect()
}

/// Kills `count` ticks at random times. Only a kill that hits a running tick is counted.
fn assert_survives_random_kills(seed: u64, count: usize) {
    const CONCURRENT_TICKS: usize = 3;
    let context = create_takeover_context();
    let mut subjects = start_agent_per_recovery_kind(&context);
    let mut random = fastrand::Rng::with_seed(seed);

    // The kill times are distributed over the duration of an uninterrupted tick on this machine.
    inject_failures(&mut subjects);
    let started_at = Instant::now();
    context.run_tick();
    let mut tick_duration = started_at.elapsed();
    assert_recovered_once(&context, &subjects, "without a kill");

    let (mut kill_count, mut kills_with_agent_down) = (0, 0);
    while kill_count < count {
        inject_failures(&mut subjects);
        // The ticks that take over are killed too.
        for _ in 0..random.usize(1..=4) {
            let mut delays: Vec<_> = (0..CONCURRENT_TICKS).map(|_| tick_duration.mul_f64(random.f64())).collect();
            delays.sort();
            let started_at = Instant::now();
            let mut ticks: Vec<_> = delays.iter().map(|_| context.spawn_genesis(&["tick"])).collect();
            random.shuffle(&mut ticks);
            for (tick, delay) in ticks.into_iter().zip(delays) {
                std::thread::sleep(delay.saturating_sub(started_at.elapsed()));
                let output = kill_tick(tick);
                if output.exit_code.is_none() {
                    kill_count += 1;
                    kills_with_agent_down +=
                        usize::from(subjects.iter().any(|subject| !process::is_alive(subject.agent.get_pid())));
                } else {
                    output.assert_success();
                }
            }
            // `tick_duration` adapts to the machine's load, so that about half of the rounds interrupt the respawns.
            let is_complete = subjects.iter().all(FailingAgent::has_received_prompt);
            tick_duration = tick_duration.mul_f64(if is_complete { 0.9 } else { 1.05 });
            if is_complete {
                break;
            }
        }
        assert_recovered_once(&context, &subjects, &format!("seed {seed}, after {kill_count} kills"));
    }
    // The next write removes the temporary files that a killed writer has left.
    inject_failures(&mut subjects);
    assert_recovered_once(&context, &subjects, "after the last kill");
    let is_hidden = |path: &PathBuf| path.file_name().unwrap().as_encoded_bytes().starts_with(b".");
    assert_eq!(context.read_files("state").into_keys().find(is_hidden), None);

    let respawn_count: usize = subjects.iter().map(|subject| subject.failure_count).sum();
    println!(
        "seed {seed}: {kill_count} kills, {kills_with_agent_down} of them with an agent down; {respawn_count} respawns, each once"
    );
}

#[test]
fn respawns_survive_kills_at_random_moments() {
    assert_survives_random_kills(1, 30);
}

#[test]
fn overlapping_ticks_never_act_twice() {
    let context = create_takeover_context();
    let mut subjects = start_agent_per_recovery_kind(&context);
    for round in 0..3 {
        inject_failures(&mut subjects);
        let ticks: Vec<_> = (0..6).map(|_| context.spawn_genesis(&["tick"])).collect();
        for tick in ticks {
            tick.wait_with_output().assert_success();
        }
        assert_recovered_once(&context, &subjects, &format!("round {round}"));
    }
}

mod slow {
    use super::assert_survives_random_kills;

    #[test]
    #[ignore = "takes minutes"]
    fn respawns_survive_a_thousand_kills_at_random_moments() {
        let read_variable =
            |name, default: u64| std::env::var(name).map_or(default, |value| value.parse().expect(name));
        // Each round reads the whole audit, so each batch of 100 kills gets a new context.
        let (seed, batches) = (read_variable("KILL_SEED", 1), read_variable("KILL_COUNT", 1000).div_ceil(100));
        for seed in seed..seed + batches {
            assert_survives_random_kills(seed, 100);
        }
    }
}
