//! Checks the components that all sessions depend on.

use std::env;
use std::path::Path;

use indexmap::IndexSet;
use rustix::fs::{Access, access};

use super::{Finding, FindingLevel, gaps};
use crate::database::host_directory;
use crate::driver::hook::faults;
use crate::driver::pauses::Pauses;
use crate::driver::{Inspection, LoadedRules, Paths, wake};
use crate::facts::{Fact, Facts, RuleId, SignedDuration, Time, format_approximate_duration, format_duration};
use crate::host::tmux;
use crate::os::{self, command};
use crate::rules::Stage;
use crate::rules::agent::ClientIntegration;
use crate::setup::blockers::{BlockerKind, ClientSetup};
use crate::setup::capabilities::SessionCapabilities;
use crate::setup::change::ChangeTarget;
use crate::setup::client_settings::ConfigurableClient;
use crate::setup::layers::ClientProcess;
use crate::setup::receipt::InstallReceipt;
use crate::setup::schedule::SystemScheduler;
use crate::setup::{GenesisInvocation, UserDirectories};

/// The first tmux version whose `display-message` accepts `-d`.
const MIN_TMUX_VERSION: (u32, u32) = (3, 2);
const RUN_INIT_FIX: &str = "Run `genesis init`.";

pub struct SystemChecker<'a> {
    pub paths: &'a Paths,
    pub home: &'a UserDirectories,
    pub genesis: &'a GenesisInvocation,
    pub loaded_rules: &'a LoadedRules,
    pub inspection: &'a Inspection,
}

impl SystemChecker<'_> {
    pub fn list_findings(&self, database_error: Option<anyhow::Error>) -> Vec<Finding> {
        let rules = &self.loaded_rules.rules;
        let mut findings = vec![self.check_tmux(), self.check_rules(), self.check_database(database_error)];
        let observation_errors = self.inspection.snapshot.faults.iter();
        findings.extend(observation_errors.map(|error| {
            Finding::new_problem("sessions", error.to_string(), "See that `tmux list-panes -a` answers.")
        }));
        findings.extend(
            ConfigurableClient::list_installed(rules, &self.home.home_directory)
                .into_iter()
                .map(|client| self.check_hooks(client)),
        );
        let now = self.paths.system.clock.now();
        findings.extend(
            faults::read_recent_fault(rules, &self.paths.state_directory, rules.settings.forget_after, now).map(
                |(error, age)| {
                    let detail = format!("A hook failed {} ago: {error}", format_approximate_duration(age));
                    let fix = "Give the agent a prompt, and run `genesis doctor` again to see whether it still fails.";
                    Finding::new_problem("hooks", detail, fix).downgrade_if(age > rules.settings.pass_overdue)
                },
            ),
        );
        let schedule = self.check_schedule();
        let last_pass = self.check_last_pass(schedule.cure.is_none());
        findings.extend([schedule, last_pass]);
        findings.extend(self.list_stops());
        findings
    }

    /// Returns whether `genesis init` has been run. A user of only `run` or `up` needs nothing that it installs.
    pub fn is_initialized(&self) -> bool {
        InstallReceipt::get_path(&self.paths.state_directory).exists()
    }

    /// Returns a problem for each rule that cannot fire in any session.
    pub fn list_impossible_rules(&self) -> Vec<Finding> {
        self.loaded_rules
            .list_lints()
            .into_iter()
            .filter(|lint| ["never-fires", "never-comes", "unknown-value"].contains(&lint.code))
            .map(|lint| {
                let detail = format!("{}:{}: {}.", self.home.format_path(lint.file.as_ref()), lint.line, lint.cause);
                Finding::new_problem("rules", detail, format!("In that rule: {}", lint.fix.unwrap_or_default()))
            })
            .collect()
    }

    /// Returns a note for each installed client without a session that does not support one of `requested_rule_ids`.
    pub fn list_unsupported_rules(&self, requested_rule_ids: &IndexSet<RuleId>) -> Vec<Finding> {
        let rules = &self.loaded_rules.rules;
        let observations = &self.inspection.snapshot.observations;
        let mut findings = Vec::new();
        for client in ConfigurableClient::list_installed(rules, &self.home.home_directory) {
            if observations.iter().any(|observation| observation.identity.agent == client.name) {
                continue;
            }
            let mut facts = Facts::default();
            facts.set(Fact::Agent, client.name);
            let Some(capabilities) = SessionCapabilities::from_known_facts(rules, &facts, self.inspection.now) else {
                continue;
            };
            let client_findings = gaps::list_gap_findings(&capabilities, requested_rule_ids).into_iter();
            let problems = client_findings.filter(|finding| finding.level == FindingLevel::Problem);
            findings.extend(problems.map(|finding| Finding { level: FindingLevel::Note, ..finding }));
        }
        findings
    }

    fn check_tmux(&self) -> Finding {
        let fix = format!("Install tmux {}.{} or later.", MIN_TMUX_VERSION.0, MIN_TMUX_VERSION.1);
        match tmux::read_version(os::to_timeout(self.loaded_rules.rules.settings.tmux_timeout)) {
            Ok(version) if is_too_old(&version) => Finding::new_problem("tmux", format!("{version} is too old."), fix),
            Ok(version) => Finding::new_ok("tmux", version),
            Err(tmux::TmuxError::NotInstalled) => {
                Finding::new_note("tmux", "It is not installed, and `genesis up` needs it.", fix)
            }
            Err(error) => Finding::new_problem("tmux", format!("{error}."), fix),
        }
    }

    fn check_rules(&self) -> Finding {
        if let Some(error) = self.loaded_rules.summarize_first_error() {
            let detail = format!("They do not load, so genesis does not intervene: {error}");
            return Finding::new_problem("rules", detail, "`genesis check --rules-only` shows each mistake.");
        }
        if !self.loaded_rules.skipped_entries.is_empty() {
            let fix = "Remove each such entry, or replace it with a regular file.";
            return Finding::new_problem("rules", self.loaded_rules.skipped_entries.join(" "), fix);
        }
        let rules = &self.loaded_rules.rules.rules;
        let inactive_rules = rules.iter().filter(|(_, rule)| rule.stage < Stage::Canary);
        let inactive_summary: String = inactive_rules.map(|(id, rule)| format!("; {id} is {}", rule.stage)).collect();
        Finding::new_ok("rules", format!("{} loaded{inactive_summary}", rules.len()))
    }

    fn check_database(&self, error: Option<anyhow::Error>) -> Finding {
        let state_directory = &self.paths.state_directory;
        let is_writable = |path: &Path| path.is_dir() && access(path, Access::WRITE_OK).is_ok();
        let directory = self.home.format_path(state_directory);
        match error {
            Some(error) => {
                let fix = "Check its disk and permissions. If it is damaged, `genesis tick --report` starts a new one.";
                Finding::new_problem("store", format!("{error:#}"), fix)
            }
            None if state_directory.ancestors().find(|path| path.exists()).is_some_and(is_writable) => {
                Finding::new_ok("store", directory)
            }
            None => Finding::new_problem(
                "store",
                format!("{directory} cannot be written."),
                format!("Run `chmod u+w {directory}`, or give another --state."),
            ),
        }
    }

    fn check_hooks(&self, client: ConfigurableClient) -> Finding {
        let path = client.get_settings_path(&self.home.home_directory);
        let file = self.home.format_path(&path);
        let settings = match ChangeTarget::File(path)
            .read_text()
            .and_then(|text| client.parse_settings(&text.unwrap_or_default()))
        {
            Ok(settings) => settings,
            Err(error) => {
                return Finding::new_problem("hooks", format!("{file}: {error:#}"), "Fix it, then run `genesis init`.");
            }
        };
        let process = ClientProcess { directory: None, ..ClientProcess::from_current(&[]) };
        let setup = ClientSetup::read(client, self.genesis, &process);
        let mut blockers = setup.list_blockers().into_iter().map(|(_, blocker)| blocker);
        if let Some(blocker) = blockers.find(|blocker| blocker.kind != BlockerKind::NotInstalled) {
            let is_uncertain = blocker.kind == BlockerKind::TrustOutdated;
            return Finding::new_problem("hooks", blocker.cause, blocker.fix).downgrade_if(is_uncertain);
        }
        let status = client.get_install_status(&settings, self.genesis);
        if status.calls.is_empty() && setup.is_installed_by_administrator(ClientIntegration::Hooks) {
            return Finding::new_ok("hooks", format!("in the managed settings of {}", client.name));
        }
        if status.calls.is_empty() && !self.is_initialized() {
            let (effect, fix) = if client.agent.up.settings_flag.is_some() {
                (
                    "only agents under `genesis run` or `genesis up` have them".into(),
                    "For all agents, run `genesis init`.",
                )
            } else {
                (format!("{} has none, even under `genesis run` or `genesis up`", client.name), RUN_INIT_FIX)
            };
            return Finding::new_note("hooks", format!("They are not in {file}, so {effect}."), fix);
        }
        let problem = if status.calls.is_empty() {
            Some(format!("{file} does not call genesis."))
        } else if !status.has_hooks() {
            Some(format!("{file} has no hook for {}.", status.missing_events.join(", ")))
        } else if status.lacks_status_line {
            Some(format!("The status line in {file} is not genesis's."))
        } else {
            status.calls.iter().find_map(|call| self.find_invocation_mismatch(&file, &call.genesis))
        };
        match problem {
            Some(problem) => Finding::new_problem("hooks", problem, RUN_INIT_FIX),
            None => Finding::new_ok("hooks", format!("in {file}")),
        }
    }

    /// Returns why the invocation `called`, found in `caller`, does not reach this genesis installation.
    fn find_invocation_mismatch(&self, caller: &str, called: &GenesisInvocation) -> Option<String> {
        let path = env::var_os("PATH").unwrap_or_default();
        if command::find_executable(called.program.as_ref(), &path, Path::new("/")).is_none() {
            return Some(format!("{caller} calls {}, which is not there.", called.program));
        }
        let resolve_path = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let state_directory = host_directory::get_shared_path(&self.paths.state_directory);
        let paths = [("state", &called.state, state_directory), ("rules", &called.rules, &self.paths.rules)];
        paths.into_iter().find_map(|(kind, called_path, current_path)| {
            let called_path =
                called_path.as_ref().filter(|path| resolve_path(Path::new(path)) != resolve_path(current_path))?;
            Some(format!("{caller} uses another {kind} directory, {called_path}."))
        })
    }

    fn check_schedule(&self) -> Finding {
        let Some((scheduler, argv)) = SystemScheduler::find_installed(self.home) else {
            return if wake::is_watched(self.paths) {
                Finding::new_ok("schedule", "`genesis watch` is running")
            } else if self.inspection.engine_state.fleet.last_full_pass_at.is_some_and(|last| self.is_recent(last)) {
                Finding::new_note(
                    "schedule",
                    "None that genesis knows of.",
                    "Unless you have your own, run `genesis init`.",
                )
            } else {
                let fix = "Run `genesis init`, or keep `genesis watch` running.";
                Finding::new_problem("schedule", "Nothing runs `genesis tick`.", fix)
                    .downgrade_if(!self.is_initialized())
            };
        };
        let call = self.genesis.parse_argv(argv);
        match call.and_then(|call| self.find_invocation_mismatch(&scheduler.to_string(), &call.genesis)) {
            Some(detail) => Finding::new_problem("schedule", detail, RUN_INIT_FIX),
            None if scheduler.is_started() => Finding::new_ok("schedule", format!("{scheduler}, every minute")),
            None => Finding::new_problem("schedule", format!("{scheduler} has not started it."), RUN_INIT_FIX),
        }
    }

    fn is_recent(&self, time: Time) -> bool {
        self.inspection.now - time <= self.loaded_rules.rules.settings.pass_overdue
    }

    fn check_last_pass(&self, is_scheduled: bool) -> Finding {
        let last_pass_at = self.inspection.engine_state.fleet.last_full_pass_at;
        let format_age = |time: Time| {
            format!("{} ago", format_duration(SignedDuration::from_secs((self.inspection.now - time).as_secs())))
        };
        let detail = last_pass_at.map_or("none yet".into(), format_age);
        let initialized_at = InstallReceipt::get_path(&self.paths.state_directory)
            .metadata()
            .ok()
            .map(|metadata| crate::os::file::get_modified_time(&metadata));
        if last_pass_at.into_iter().chain(initialized_at).any(|time| self.is_recent(time)) {
            Finding::new_ok("last pass", detail)
        } else if is_scheduled {
            let fix = "Run `genesis tick`. If that is silent, start the scheduler's service.";
            Finding::new_problem("last pass", detail, fix)
        } else {
            Finding::new_note("last pass", detail, RUN_INIT_FIX)
        }
    }

    fn list_stops(&self) -> Vec<Finding> {
        const RESUME_FIX: &str = "See why in `genesis log`, then run `genesis resume`.";
        let fleet = &self.inspection.engine_state.fleet;
        let pause = Pauses::read(&self.paths.state_directory, self.inspection.now).get_pause(None);
        let pause = pause.map(|_| Finding::new_note("pause", "All sessions are paused.", "`genesis resume` ends it."));
        let stopped =
            fleet.stopped_rules.keys().map(|id| format!("The rule {id} did not help, and is stopped everywhere."));
        let latched = fleet.rate_limiter.latched.iter().map(|id| format!("The limit {id} is shut for all sessions."));
        pause
            .into_iter()
            .chain(stopped.chain(latched).map(|detail| Finding::new_problem("stop", detail, RESUME_FIX)))
            .collect()
    }
}

/// Returns whether `version` is below `MIN_TMUX_VERSION`. A version without two numbers, such as `master`, counts as
/// new.
fn is_too_old(version: &str) -> bool {
    let mut numbers = version.split(|character: char| !character.is_ascii_digit()).filter_map(|part| part.parse().ok());
    numbers.next().zip(numbers.next()).is_some_and(|version| version < MIN_TMUX_VERSION)
}
