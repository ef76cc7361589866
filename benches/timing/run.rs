//! Measures the overhead that `genesis run` adds between a terminal and its program.

use std::io::{Read, Write};
use std::process::Child;
use std::time::{Duration, Instant};

use pty_process::blocking::{Command, Pty};

use super::read_memory_megabytes;
use crate::common::{compare_with_baseline, compute_median_millis};
use crate::support::hooks::GENESIS;
use crate::support::{TestContext, get_fixture_path, process};

/// A pseudo-terminal that the benchmark controls, and the process that runs in it.
struct BenchmarkTerminal(Pty, Child);

impl BenchmarkTerminal {
    fn start(context: &TestContext, argv: &[&str]) -> BenchmarkTerminal {
        let (pty, pts) = pty_process::blocking::open().unwrap();
        pty.resize(pty_process::Size::new(40, 120)).unwrap();
        let mut command = context.build_program_command(argv[0]);
        command.args(&argv[1..]).env("TERM", "xterm-256color").env("LANG", "C.UTF-8");
        let mut terminal = BenchmarkTerminal(pty, Command::from(command).spawn(pts).unwrap());
        terminal.read_until("ready");
        terminal
    }

    fn read_until(&mut self, text: &str) {
        let mut received = Vec::new();
        let mut buffer = [0; 1 << 16];
        while memchr::memmem::find(&received, text.as_bytes()).is_none() {
            received.drain(..received.len().saturating_sub(text.len()));
            let length = self.0.read(&mut buffer).unwrap();
            received.extend(&buffer[..length]);
        }
    }

    fn time_response(&mut self, key: &str, response: &str) -> Duration {
        let started_at = Instant::now();
        self.0.write_all(key.as_bytes()).unwrap();
        self.read_until(response);
        started_at.elapsed()
    }
}

impl Drop for BenchmarkTerminal {
    fn drop(&mut self) {
        process::kill_tree(self.1.id());
        self.1.wait().unwrap();
    }
}

pub fn measure_key_echo_latency() {
    let context = TestContext::with_built_in_timeouts();
    let program = context.write_script("echo", "stty raw -echo; echo ready; exec cat");
    let [mut direct, mut run] =
        [&[&*program][..], &[GENESIS, "run", &program]].map(|argv| BenchmarkTerminal::start(&context, argv));
    let (baseline, measured): (Vec<_>, Vec<_>) =
        (0..5000).map(|_| (direct.time_response("k", "k"), run.time_response("k", "k"))).unzip();
    println!(
        "| a key's echo | {:.3} ms | {:.3} ms |",
        compute_median_millis(baseline),
        compute_median_millis(measured)
    );
}

pub fn measure_output_throughput() {
    let context = TestContext::with_built_in_timeouts();
    let screen =
        std::fs::read_to_string(get_fixture_path("recordings/claude-2.1.358/rich_work_then_wedge/w80.ansi")).unwrap();
    context.write_file("output", screen.repeat((16 << 20) / screen.len()));
    let program = context.write_script("print", "echo ready; while read -r n; do cat output; echo \"end$n\"; done");
    let tmux = ["tmux", "-u", "-f", "/dev/null", "-S", &context.get_path_string("tmux.sock"), "new-session", &program];
    let [mut run, mut tmux] =
        [&[GENESIS, "run", &program][..], &tmux].map(|argv| BenchmarkTerminal::start(&context, argv));
    let mut round = 0;
    compare_with_baseline("16 MB under `run`, and under tmux", 5, || {
        round += 1;
        let key = format!("{round}\r");
        let response = format!("end{round}");
        (run.time_response(&key, &response), tmux.time_response(&key, &response))
    });
}

pub fn measure_idle_resource_usage() {
    const MEASUREMENT_DURATION: Duration = Duration::from_secs(92);
    let context = TestContext::with_built_in_timeouts();
    let agent =
        context.build_fake_client("terminal").start_in_shell(&format!("exec {GENESIS} run --name api -- claude"));
    context.wait_until("it has settled", || {
        context.get_path("state/genesis.db").exists() && context.list_background_passes().is_empty()
    });
    let relay: u32 = context.tmux().expand_format(&agent.pane, "#{pane_pid}").parse().unwrap();
    let leader = genesis::os::process::OS_PROCESSES.list_children(relay)[0];
    // The CPU time includes that of the passes that have exited.
    let read_cpu_time = || genesis::os::process::OS_PROCESSES.read_stat(relay).unwrap().cpu_time;
    let before = read_cpu_time();
    std::thread::sleep(MEASUREMENT_DURATION);
    let memory: f64 = [relay, leader].iter().filter_map(|pid| read_memory_megabytes(*pid, "VmRSS")).sum();
    println!(
        "| at rest | {:.3}% of a core | {memory:.1} MB |",
        (read_cpu_time() - before).div_duration_f64(MEASUREMENT_DURATION) * 100.0
    );
}
