//! Finds the agent process in a terminal, and caches the properties that are constant for its lifetime.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::agents::{self, TranscriptOwner};
use crate::facts::TerminalState;
use crate::facts::{Fact, Facts, Launcher, ProcessId, Time, hash_json};
use crate::host;
use crate::observe::context::ObserverContext;
use crate::os::process::{self, ProcessStat};
use crate::os::shell::{self, ProcessOrigin};
use crate::os::terminal;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentProcess {
    pub process: ProcessId,
    /// A hash of the process's name and image. It changes when the process calls `exec`, as a wrapper does.
    #[serde(rename = "program")]
    program_hash: u64,
    pub pane_pid: u32,
    pub agent: String,
    pub origin: ProcessOrigin,
    /// The process's controlling terminal differs from the host's terminal.
    #[serde(default)]
    is_nested: bool,
    /// The process is a shell script, which may still start the real agent.
    #[serde(default)]
    is_script: bool,
    /// The process's pid inside its own pid namespace, if it has one.
    #[serde(rename = "inner_pid")]
    namespace_pid: Option<u32>,
    /// The directory that contains the client's session files and transcripts.
    #[serde(default, with = "crate::facts::stored_path")]
    #[serde(rename = "records")]
    pub client_directory: Option<PathBuf>,
    /// The agent's working directory, if its command line names one that differs from the process's.
    #[serde(default, with = "crate::facts::stored_path")]
    #[serde(rename = "folder")]
    pub working_directory: Option<PathBuf>,
    /// The value of `TZ` in the process's environment.
    #[serde(rename = "zone")]
    pub time_zone: Option<String>,
    #[serde(rename = "managed")]
    is_managed: Option<bool>,
    #[serde(rename = "account")]
    account_hash: Option<u64>,
}

impl AgentProcess {
    /// Finds the outermost agent in `terminal`, which excludes agents started by another agent's tool or by a daemon.
    /// If a shell has several agent jobs, the foreground job is chosen.
    pub(super) fn find_in_terminal(
        context: ObserverContext,
        terminal: &TerminalState,
        server: ProcessId,
    ) -> Option<(AgentProcess, ProcessStat)> {
        let mut queue = VecDeque::from([terminal.get_root_pid()?]);
        let mut candidates = Vec::new();
        while let Some(pid) = queue.pop_front() {
            let Some(process) = context.processes.read_stat(pid) else { continue };
            let recognize_agent =
                || agents::identify_session(context.rules, &process.name, &context.processes.read_argv_lossy(pid));
            match agents::may_be_agent(context.rules, &process.name).then(recognize_agent).flatten() {
                Some(agent) => {
                    // A script with the agent's name may be only a launcher, so its children are searched too.
                    let is_script = shell::is_shell_or_script(&process, context.processes);
                    if is_script {
                        queue.extend(context.processes.list_children(pid));
                    }
                    candidates.push((agent, process, is_script));
                }
                None if agents::is_daemon(context.rules, &process.name, || context.processes.read_argv_lossy(pid)) => {}
                // An exiting launcher has no command line any more, and its child must not be taken for a new agent.
                None if agents::may_be_agent(context.rules, &process.name)
                    && context.processes.read_argv(pid).is_none() => {}
                None if host::run::is_relay(&process, context.processes) => {}
                None => queue.extend(context.processes.list_children(pid)),
            }
        }
        let (agent, process, is_script) = candidates
            .into_iter()
            .min_by_key(|(_, process, is_script)| (!context.processes.is_foreground(process), *is_script))?;
        let origin = ProcessOrigin::from_process(&process, server, context.processes);
        let agent_process = AgentProcess {
            is_script,
            ..AgentProcess::read_from_process(context, agent, &process, terminal.pid, origin)
        };
        // An exiting process has no command line or environment any more, so the cached `AgentProcess` must not be
        // replaced.
        context.processes.read_argv(process.id.pid).map(|_| (agent_process, process))
    }

    /// Reads an agent `process` that has no terminal, and that genesis therefore cannot restart.
    pub(super) fn from_process(
        context: ObserverContext,
        agent_id: &str,
        process: &ProcessStat,
    ) -> Option<AgentProcess> {
        context
            .rules
            .agents
            .contains_key(agent_id)
            .then(|| AgentProcess::read_from_process(context, agent_id, process, 0, ProcessOrigin::Script))
    }

    fn read_from_process(
        context: ObserverContext,
        agent_id: &str,
        process: &ProcessStat,
        pane_pid: u32,
        origin: ProcessOrigin,
    ) -> AgentProcess {
        let agent = &context.rules.agents[agent_id];
        let environment = context.processes.read_environment(process.id.pid);
        let get_variable = |name: &str| process::get_variable(environment.as_ref()?, name)?.to_str();
        // The agent resolves a relative directory against its working directory.
        let pid = process.id.pid;
        let client_directory = agents::get_client_directory(agent, get_variable)
            .map(|directory| context.processes.read_cwd(pid).unwrap_or_default().join(directory));
        let credentials: Vec<_> = agent.account_env.iter().map(|name| get_variable(name)).collect();
        let get_root_terminal =
            || context.processes.read_stat(pane_pid).and_then(|root| context.processes.get_terminal_id(&root));
        let parse_working_directory = || agents::find_working_directory(agent, &context.processes.read_argv_lossy(pid));
        let working_directory = (!agent.command.folder_flags.is_empty()).then(parse_working_directory).flatten();
        AgentProcess {
            working_directory: working_directory
                .and_then(|directory| context.processes.read_cwd(pid)?.join(directory).canonicalize().ok()),
            process: process.id,
            program_hash: hash_program(process),
            pane_pid,
            agent: agent_id.into(),
            origin,
            is_script: false,
            is_nested: pid != pane_pid && context.processes.get_terminal_id(process) != get_root_terminal(),
            namespace_pid: Some(context.processes.read_namespace_pid(pid))
                .filter(|namespace_pid| *namespace_pid != pid),
            time_zone: get_variable("TZ").map(String::from),
            is_managed: environment.is_some().then(|| get_variable("GENESIS_MANAGED") == Some("1")),
            account_hash: environment.is_some().then(|| hash_json((agent_id, &client_directory, credentials))),
            client_directory: client_directory.map(|directory| context.processes.translate_path(pid, directory)),
        }
    }

    /// Returns what identifies this process's client files, or `None` if its client writes none.
    pub(super) fn to_file_owner<'a>(
        &'a self,
        context: ObserverContext<'a>,
        launched_at: Time,
        known_transcript: Option<&'a Path>,
    ) -> Option<TranscriptOwner<'a>> {
        let (agent, client_directory) = context.rules.agents.get(&self.agent).zip(self.client_directory.as_deref())?;

        Some(TranscriptOwner {
            rules: context.rules,
            processes: context.processes,
            agent,
            directory: client_directory,
            process: self.process,
            own_pid: self.namespace_pid.unwrap_or(self.process.pid),
            launched_at,
            known_transcript,
            screen: None,
        })
    }

    /// Returns the process's current state if it is still in the foreground and runs the same program, in which case a
    /// new search would find the same agent.
    pub(super) fn find_if_foreground(&self, context: ObserverContext) -> Option<ProcessStat> {
        context.processes.find_process(self.process).filter(|stat| {
            hash_program(stat) == self.program_hash && context.processes.is_foreground(stat) && !self.is_script
        })
    }

    /// Returns whether this process is a script that was already running when the `previous` agent started. Such a
    /// launcher can have the client's name, and outlive the agent.
    pub(super) fn is_launcher_of(&self, previous: &AgentProcess) -> bool {
        self.is_script
            && !previous.is_script
            && self.process != previous.process
            && self.process.start_time <= previous.process.start_time
    }

    /// Returns whether keys typed into the terminal reach `process`.
    pub(super) fn has_keyboard(&self, context: ObserverContext, process: &ProcessStat) -> bool {
        match self.is_nested {
            true => terminal::has_keyboard(process, self.pane_pid, &context.rules.settings.relays, context.processes),
            false => context.processes.is_foreground(process),
        }
    }

    pub fn set_facts(&self, facts: &mut Facts) {
        let launcher = match self.origin {
            ProcessOrigin::Pane => Launcher::Pane,
            ProcessOrigin::Shell(_) => Launcher::Shell,
            ProcessOrigin::Script => Launcher::Script,
        };
        facts.set(Fact::Launcher, launcher);
        facts.set(Fact::Managed, self.is_managed);
        facts.set(Fact::Account, self.account_hash.map(|account_hash| format!("{account_hash:016x}")));
    }
}

fn hash_program(process: &ProcessStat) -> u64 {
    hash_json((&process.name, process.image_id))
}
