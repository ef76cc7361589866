//! Simulates the machine of a night benchmark: its cron, alerts and reboots, and kills of genesis.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::process::{self, Signal};
use crate::support::{ChildProcess, TestContext, TestTmuxServer, parse_json_lines};

/// Replaces cron's interval of one minute.
const CRON_INTERVAL: Duration = Duration::from_secs(3);

pub struct SimulatedMachine<'a> {
    context: &'a TestContext,
    /// The file that is mounted over the kernel's boot id.
    boot_id_path: &'a Path,
    kill_times: Mutex<Vec<Instant>>,
    cron: Mutex<(Instant, Vec<ChildProcess>)>,
}

impl<'a> SimulatedMachine<'a> {
    pub fn new(context: &'a TestContext, boot_id_path: &'a Path) -> SimulatedMachine<'a> {
        let log_command = format!("cat >> {0}; echo >> {0}", context.write_file("alerts", "").display());
        context.write_rules("night", include_str!("rules.toml"));
        context.write_rules(
            "alerts",
            &format!("[notify.user]\nkind = 'command'\ncommand = ['sh', '-c', '{log_command}']\n"),
        );
        SimulatedMachine {
            context,
            boot_id_path,
            kill_times: Mutex::default(),
            cron: Mutex::new((Instant::now(), Vec::new())),
        }
    }

    /// Sets the `[let]` threshold `name` to `value`. The file is renamed into place, so no pass reads it half written.
    pub fn set_threshold(&self, name: &str, value: &str) {
        let temporary_path = self.context.write_file(name, format!("[let]\n{name} = {value}\n"));
        std::fs::rename(temporary_path, self.context.get_path(&format!("rules/set-{name}.toml"))).unwrap();
    }

    /// Simulates a reboot for the processes on the server `tmux`.
    pub fn reboot(&self, tmux: &TestTmuxServer) {
        let server_pid = tmux.run_command(&["display-message", "-p", "#{pid}"]).parse().unwrap();
        std::fs::write(self.boot_id_path, format!("00000000-0000-4000-8000-{server_pid:012}\n")).unwrap();
        process::kill_tree(server_pid);
    }

    pub fn schedule_kill(&self, delay: Duration) {
        self.kill_times.lock().unwrap().push(Instant::now() + delay);
    }

    /// Starts the passes that are due, and performs the kills that are due. Returns the number of kills.
    pub fn run_due_tasks(&self, servers: &[&TestTmuxServer]) -> usize {
        let (due_at, passes) = &mut *self.cron.lock().unwrap();
        passes.retain_mut(|pass| !pass.has_exited());
        if *due_at <= Instant::now() {
            *due_at = Instant::now() + CRON_INTERVAL;
            let spawn_tick = |server: &&TestTmuxServer| {
                self.context.spawn_genesis(&["tick", "--tmux-socket", server.socket.to_str().unwrap()])
            };
            passes.extend(servers.iter().map(spawn_tick));
        }
        let kill_count = self.kill_times.lock().unwrap().extract_if(.., |kill_at| *kill_at <= Instant::now()).count();
        if kill_count > 0 {
            let processes =
                process::find_by_variable(&format!("GENESIS_STATE={}", self.context.get_path_string("state")));
            let watchers = processes
                .into_iter()
                .filter(|(_, argv)| argv.iter().any(|argument| argument == "--beside"))
                .map(|(pid, _)| pid);
            let pids =
                passes.iter().map(ChildProcess::get_pid).chain(watchers).chain(self.context.list_background_passes());
            for pid in pids {
                process::send_signal(pid, Signal::KILL);
            }
        }
        kill_count
    }

    pub fn read_alerts(&self) -> Vec<Value> {
        parse_json_lines(&self.context.read_file("alerts").replace("\n\n", "\n"))
    }
}
