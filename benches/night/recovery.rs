//! Measures a real client's downtime after a wedge or a crash, with the built-in rules and no scheduler.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::agent::{CLIENTS, NightAgent};
use super::api::{ApiFailure, MessageHistory, MessageRole, ModelResponse};
use super::schedule::{NightClient, NightHost, StallKind};
use super::{ApiShutdownGuard, get_exit_success, serve_requests};
use crate::common::compare_with_baseline;
use crate::support::{TestContext, poll_until, prerequisites, real};

/// `RECOVERY_ROUNDS` sets how often each case runs.
pub fn recovery_times() {
    let round_count = std::env::var("RECOVERY_ROUNDS").map_or(3, |value| value.parse().unwrap());
    real::run_isolated_with_clients(&CLIENTS, || {
        for client in [NightClient::Claude, NightClient::Codex, NightClient::Gemini] {
            for (label, host) in
                [("`up`", Some(NightHost::Tmux)), ("`run`", Some(NightHost::Run)), ("hooks alone", None)]
            {
                // No hook reports a crash, or a failed turn of Codex.
                let is_detectable =
                    |stall: &StallKind| host.is_some() || (*stall != StallKind::Crash && client != NightClient::Codex);
                for stall in [StallKind::BadResult, StallKind::Crash].into_iter().filter(is_detectable) {
                    let mut times =
                        Vec::from_iter((0..round_count).map(|_| measure_recovery_time(client, host, stall)));
                    times.sort();
                    prerequisites::print_uncaptured(&format!(
                        "| {client:?} | {label} | {stall} | {:.1?} |",
                        times[times.len() / 2]
                    ));
                }
            }
        }
    });
}

pub fn headless_run_overhead() {
    real::run_isolated_with_clients(&CLIENTS, || {
        for client in [NightClient::Claude, NightClient::Codex] {
            let measure_run = |genesis_options: Option<&[&str]>| {
                let context = TestContext::with_built_in_timeouts();
                let agent = NightAgent::new(&context, context.tmux(), "api", client, NightHost::Headless);
                std::thread::scope(|threads| {
                    let _api = ApiShutdownGuard(vec![&agent]);
                    let started_at = Instant::now();
                    threads.spawn(|| serve_requests(&agent, |_| (ModelResponse::Text("Done.".into()), 10)));
                    agent.start(genesis_options, "Check the build");
                    assert!(poll_until(|| get_exit_success(&agent) == Some(true)), "{}", agent.format_diagnostics());
                    started_at.elapsed()
                })
            };
            compare_with_baseline(&format!("one headless turn of {client:?}"), 7, || {
                (measure_run(None), measure_run(Some(&[])))
            });
        }
    });
}

pub fn under_up_a_crash_and_a_failed_turn_do_not_wait_for_the_next_pass() {
    real::run_isolated_with_clients(&CLIENTS[1..2], || {
        for stall in [StallKind::BadResult, StallKind::Crash] {
            let context = TestContext::with_tmux();
            context.write_rules("often", "[settings]\nwatch_interval = '100ms'");
            let agent = NightAgent::new(&context, context.tmux(), "api", NightClient::Codex, NightHost::Tmux);
            let get_last_pass = || context.run_genesis(&["status", "--json"]).parse_json()["last_pass"].take();
            inject_stall(&agent, Some(&[]), stall, || {
                let has_transcript = || context.read_facts("api")["session.replied_at"].is_string();
                context.wait_until("the transcript has a reply", has_transcript);
                for interval in ["100ms", "1d"] {
                    let before = get_last_pass();
                    context.write_rules("often", &format!("[settings]\nwatch_interval = '{interval}'"));
                    context.wait_until("a pass has run", || get_last_pass() != before);
                }
            });
        }
    });
}

/// Measures one recovery. If `host` is `None`, the user has started the client in tmux after `genesis init`.
fn measure_recovery_time(client: NightClient, host: Option<NightHost>, stall: StallKind) -> Duration {
    let context = TestContext::with_built_in_timeouts();
    context.write_rules("live", "[let]\ncanary = true");
    let agent = NightAgent::new(&context, context.tmux(), "api", client, host.unwrap_or(NightHost::Tmux));
    if host.is_none() {
        agent.install_hooks();
    }
    // Longer than `watch_interval`, and random, so that the fault occurs at a different point between two passes each
    // time.
    let work_duration = Duration::from_millis(fastrand::u64(5500..7500));
    inject_stall(&agent, host.map(|_| &[][..]), stall, || std::thread::sleep(work_duration))
}

/// Injects `stall` once `before_fault` has returned. Returns the time from the fault to the next request that the API
/// accepts.
fn inject_stall(
    agent: &NightAgent,
    genesis_options: Option<&[&str]>,
    stall: StallKind,
    before_fault: impl Fn() + Sync,
) -> Duration {
    let fault_at = OnceLock::new();
    let recovered_at = OnceLock::new();
    let request_lock = Mutex::new(());
    let respond = |history: &MessageHistory| {
        let _guard = request_lock.lock();
        let has_result = history.find_last(MessageRole::ToolResult, "ok-42").is_some();
        let is_first = has_result && fault_at.get().is_none();
        if is_first {
            before_fault();
            fault_at.get_or_init(Instant::now);
        }
        match stall {
            _ if fault_at.get().is_none() => ModelResponse::ShellCommand("echo ok-42".into()),
            StallKind::Crash if is_first => {
                agent.kill_client();
                ModelResponse::Hang
            }
            StallKind::BadResult if has_result => ModelResponse::Error(ApiFailure::BadResult),
            _ => {
                recovered_at.get_or_init(Instant::now);
                ModelResponse::Text("Done.".into())
            }
        }
    };
    std::thread::scope(|threads| {
        let _api = ApiShutdownGuard(vec![agent]);
        threads.spawn(|| serve_requests(agent, |history| (respond(history), 10)));
        agent.start(genesis_options, "Check the build");
        assert!(
            poll_until(|| recovered_at.get().is_some()),
            "the agent has not recovered:\n{}",
            agent.format_diagnostics()
        );
    });
    let duration = *recovered_at.wait() - *fault_at.wait();
    if duration > Duration::from_secs(2) && std::env::var_os("RECOVERY_LOG").is_some() {
        let rows = agent
            .context
            .read_audit()
            .0
            .into_iter()
            .map(|row| format!("{} {} {} {}\n", row["ts"], row["kind"], row["rule"], row["action"]));
        prerequisites::print_uncaptured(&format!(
            "fault at {}\n{}",
            jiff::Timestamp::now() - fault_at.wait().elapsed(),
            String::from_iter(rows)
        ));
    }
    duration
}
