//! The night benchmark: real clients work through a task while a seeded schedule stalls them. `docs/performance.md`
//! describes the method.

#[path = "../common/mod.rs"]
pub mod common;
#[path = "../../tests/support/mod.rs"]
pub mod support;

mod agent;
mod api;
mod healthy;
mod machine;
mod model;
mod recovery;
mod schedule;
mod score;
mod worker;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use strum::VariantArray;

use crate::support::{CommandOutput, TestContext, prerequisites, real};
use agent::{CLIENTS, NightAgent};
use api::{MessageHistory, ModelResponse};
use healthy::{HealthyAgent, HealthyBehavior};
use machine::SimulatedMachine;
use schedule::{NightClient, NightEvent, NightHost, StallKind};
use score::NightScore;
use worker::TaskWorker;

fn main() -> ExitCode {
    let benchmarks: &[_] = name_functions![twenty_nights, recovery::recovery_times, recovery::headless_run_overhead];
    let tests: &[_] = name_functions![
        a_short_night_ends_with_the_work_done,
        recovery::under_up_a_crash_and_a_failed_turn_do_not_wait_for_the_next_pass
    ];
    common::run_benchmarks(benchmarks, tests)
}

#[derive(Clone, Copy)]
struct NightConfig<'a> {
    seed: u64,
    step_count: u32,
    clients: &'a [NightClient],
    stalls: &'a [StallKind],
    has_genesis: bool,
}

/// `NIGHT_SEEDS=3,7` selects the seeds, and `NIGHT_ONLY=with` or `without` selects one of the two runs. `NIGHT_LOG=1`
/// prints the audit log of each run.
fn twenty_nights() {
    let parse_seeds = |text: String| text.split(',').map(|seed| seed.parse().unwrap()).collect();
    let seeds: Vec<u64> = std::env::var("NIGHT_SEEDS").map_or((1..=20).collect(), parse_seeds);
    let clients = [NightClient::Claude, NightClient::Codex, NightClient::Gemini];
    let selected_run = std::env::var("NIGHT_ONLY").ok();
    run_with_fake_boot_id(|boot_id_path| {
        let runs = [("with", true), ("without", false)].into_iter();
        let scores = runs.filter(|(name, _)| selected_run.as_deref().is_none_or(|selected| selected == *name)).map(
            |(_, has_genesis)| {
                let mut score = NightScore::default();
                for &seed in &seeds {
                    NightConfig { seed, step_count: 100, clients: &clients, stalls: StallKind::VARIANTS, has_genesis }
                        .run_night(boot_id_path, &mut score);
                }
                score
            },
        );
        println!("{}", score::format_tables(&Vec::from_iter(scores)));
    });
}

/// Running concurrently with the other real clients would starve this test of CPU, so `.ci/run` runs it after them.
fn a_short_night_ends_with_the_work_done() {
    use StallKind::*;
    let stalls = [Filling, PermanentlyFull, BadResult, BadHistory, Overload, Crash, Reboot, Leak, Loop, Stop, Account];
    run_with_fake_boot_id(|boot_id_path| {
        let mut score = NightScore::default();
        let clients = [NightClient::Claude, NightClient::Codex];
        NightConfig { seed: 1, step_count: 20, clients: &clients, stalls: &stalls, has_genesis: true }
            .run_night(boot_id_path, &mut score);
        assert_eq!(Vec::from_iter(score.stalls.keys().copied()), stalls);
        assert_eq!(
            (score.finished_task_count, score.retained_instruction_count, score.expected_alert_count),
            (3, 7, 1),
            "{score:#?}"
        );
        assert_eq!(
            [
                score.skipped_step_count,
                score.repeated_step_count,
                score.false_intervention_count,
                score.unexpected_alert_count
            ],
            [0; 4],
            "{score:#?}"
        );
    });
}

/// Runs `test` in isolation, with the path of a file that replaces the kernel's boot id.
fn run_with_fake_boot_id(test: impl FnOnce(&Path)) {
    const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";
    real::run_isolated_with_clients(&CLIENTS, || {
        let boot_id_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&boot_id_file, std::fs::read(BOOT_ID_PATH).unwrap()).unwrap();
        CommandOutput::from_command(Command::new("mount").arg("--bind").arg(boot_id_file.path()).arg(BOOT_ID_PATH))
            .assert_success();
        test(boot_id_file.path());
    });
}

impl NightConfig<'_> {
    fn run_night(self, boot_id_path: &Path, score: &mut NightScore) {
        let context = TestContext::with_built_in_timeouts();
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let machine = SimulatedMachine::new(&context, boot_id_path);
        let rebooting_server = context.create_tmux_server("rebooted.sock");
        if self.stalls.contains(&StallKind::Hang) {
            machine.set_threshold("hang_after", "'10s'");
            machine.set_threshold("tool_hang_after", "'20s'");
        }
        let schedules = schedule::generate_schedules(&mut rng, self.clients, self.stalls, self.step_count);
        let agents = schedules.each_ref().map(|schedule| {
            let tmux = if schedule.host == NightHost::Tmux { &rebooting_server } else { context.tmux() };
            let agent = NightAgent::new(
                &context,
                tmux,
                &format!("{:?}", schedule.host).to_lowercase(),
                schedule.client,
                schedule.host,
            );
            if schedule.has_hooks && self.has_genesis {
                agent.install_hooks();
            }
            agent
        });
        let workers = Vec::from_iter(agents.iter().zip(schedules).map(|(agent, mut schedule)| {
            // These two stalls exist only as genesis's own thresholds.
            schedule.events.retain(|(_, event)| {
                self.has_genesis || !matches!(event, NightEvent::Stall(StallKind::Budget | StallKind::Leak, _))
            });
            Mutex::new(TaskWorker::new(agent, &machine, self.step_count, schedule.events))
        }));
        let behaviors = [HealthyBehavior::QuotesErrors, HealthyBehavior::Polls, HealthyBehavior::HasDraft]
            .into_iter()
            .filter(|_| self.has_genesis);
        let healthy_configs = Vec::from_iter(behaviors.map(|behavior| {
            // Gemini CLI itself classifies polling as a loop.
            let clients = Vec::from_iter(
                self.clients
                    .iter()
                    .filter(|client| behavior != HealthyBehavior::Polls || **client != NightClient::Gemini),
            );
            let client = *rng.choice(clients).unwrap();
            let host = rng.choice([NightHost::Tmux, NightHost::Run]).unwrap();
            (NightAgent::new(&context, context.tmux(), &format!("{behavior:?}").to_lowercase(), client, host), behavior)
        }));
        let healthy = Vec::from_iter(
            healthy_configs.iter().map(|(agent, behavior)| Mutex::new(HealthyAgent::new(agent, *behavior, self.seed))),
        );

        thread::scope(|threads| {
            let _apis = ApiShutdownGuard(agents.iter().chain(healthy_configs.iter().map(|(agent, _)| agent)).collect());
            for ((agent, behavior), healthy_agent) in healthy_configs.iter().zip(&healthy) {
                threads.spawn(move || {
                    serve_requests(agent, |history| (healthy_agent.lock().unwrap().build_response(history), 10))
                });
                agent.start(
                    Some(if *behavior == HealthyBehavior::HasDraft { &["--until", "false"] } else { &[] }),
                    healthy::PROMPT,
                );
            }
            context.wait_until("the healthy agents have started", || {
                healthy.iter().all(|agent| agent.lock().unwrap().has_started())
            });
            let until = ["--until", &format!("grep -qx {} ledger", self.step_count)];
            for (agent, worker) in agents.iter().zip(&workers) {
                threads.spawn(move || serve_requests(agent, |history| worker.lock().unwrap().build_response(history)));
                worker.lock().unwrap().progressed_at = std::time::Instant::now();
                agent.start(
                    self.has_genesis.then_some(&until),
                    &format!("{}. {}", model::INITIAL_PROMPT, worker::FIRST_INSTRUCTION),
                );
            }
            self.wait_for_workers(&machine, &workers, score);
            self.score_results(&workers, &healthy, score);
        });
    }

    /// Returns once every task is finished or permanently stuck.
    fn wait_for_workers(self, machine: &SimulatedMachine, workers: &[Mutex<TaskWorker>], score: &mut NightScore) {
        // With genesis, the timeout must cover a reset time that is rounded to whole minutes.
        let timeout = Duration::from_secs(if self.has_genesis { 75 } else { 15 });
        let has_ended = |worker: &TaskWorker| {
            worker.progressed_at.elapsed() > timeout
                || (worker.retained_count.is_some() && get_exit_success(worker.agent).is_some())
        };
        let servers = Vec::from_iter(workers[..2].iter().map(|worker| worker.lock().unwrap().agent.tmux));
        let mut alert_count = 0;
        while !workers.iter().all(|worker| worker.try_lock().is_ok_and(|worker| has_ended(&worker))) {
            thread::sleep(Duration::from_millis(50));
            score.kill_count += if self.has_genesis { machine.run_due_tasks(&servers) } else { 0 };
            for worker in workers {
                worker.lock().unwrap().apply_user_fix();
            }
            for alert in machine.read_alerts().split_off(alert_count) {
                alert_count += 1;
                let alerted_worker = workers
                    .iter()
                    .map(|worker| worker.lock().unwrap())
                    .find(|worker| alert["sessions"][0] == worker.agent.name);
                let is_done =
                    |worker: &TaskWorker| alert["rule"] == "finished" && worker.latest_step.0 == self.step_count;
                if alerted_worker.as_deref().is_some_and(is_done) {
                    score.completion_alert_count += 1;
                } else if alerted_worker.is_some_and(|mut worker| worker.handle_alert(&alert)) {
                    score.expected_alert_count += 1;
                } else {
                    score.unexpected_alert_count += 1;
                    prerequisites::print_uncaptured(&format!("night {}: {}", self.seed, alert["text"]));
                }
            }
        }
    }

    fn score_results(self, workers: &[Mutex<TaskWorker>], healthy: &[Mutex<HealthyAgent>], score: &mut NightScore) {
        for worker in workers.iter().map(|worker| worker.lock().unwrap()) {
            let NightAgent { name, client, .. } = worker.agent;
            prerequisites::print_uncaptured(&format!(
                "night {}, {name}, {client:?}: {:.1?}",
                self.seed, worker.encountered_stalls
            ));
            if std::env::var_os("NIGHT_LOG").is_some() {
                prerequisites::print_uncaptured(
                    &worker.agent.context.run_genesis(&["log", "--all", "-n999", "--session", name]).stdout,
                );
            }
            if !score.add_worker(&worker, get_exit_success(worker.agent) == Some(true)) && self.has_genesis {
                let retained_count = worker.retained_count;
                let step_counts = String::from_iter(worker.count_step_runs().iter().map(usize::to_string));
                prerequisites::print_uncaptured(&format!(
                    "FAILED: kept {retained_count:?}, steps {step_counts}\n{}",
                    worker.agent.format_diagnostics()
                ));
            }
        }
        for agent in healthy.iter().map(|agent| agent.lock().unwrap()) {
            score.healthy_agent_count += 1;
            if agent.has_intervention() {
                score.false_intervention_count += 1;
                prerequisites::print_uncaptured(&format!(
                    "TOUCHED in night {}:\n{}",
                    self.seed,
                    agent.agent.format_diagnostics()
                ));
            }
        }
    }
}

/// Returns whether the agent exited successfully, or `None` while it runs. Only a headless run has an exit status.
fn get_exit_success(agent: &NightAgent) -> Option<bool> {
    agent.headless_process.get().map_or(Some(true), |process| process.lock().unwrap().has_succeeded())
}

fn serve_requests(agent: &NightAgent, respond: impl Fn(&MessageHistory) -> (ModelResponse, u32)) {
    let requests = agent.api.incoming_requests().enumerate();
    let hung_requests =
        Vec::from_iter(requests.filter_map(|(request_index, request)| {
            api::handle_request(agent.client, request, request_index, &respond)
        }));
    drop(hung_requests);
}

/// Stops the agents' API server threads on drop, including during a panic.
struct ApiShutdownGuard<'a>(Vec<&'a NightAgent<'a>>);

impl Drop for ApiShutdownGuard<'_> {
    fn drop(&mut self) {
        for agent in &self.0 {
            agent.api.unblock();
        }
    }
}
