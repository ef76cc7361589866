//! Identifies the session that invoked a hook. A hook queries no host, so it uses its own environment and ancestor
//! processes.

use std::env;
use std::os::unix::process::parent_id;

use super::client_files::read_status;
use super::observer::derive_name_from_directory;
use crate::agents;
use crate::facts::{SessionIdentity, SessionKey, TerminalId};
use crate::host::{self, format_process_session_key};
use crate::os::process::{OS_PROCESSES, ProcessStat};
use crate::os::shell;
use crate::rules::Rules;

/// The process that invoked this hook, and the terminal that the environment names.
pub struct HookCaller {
    /// The nearest ancestor that is not a shell.
    pub process: ProcessStat,
    terminal: Option<TerminalId>,
}

impl HookCaller {
    pub fn find_current() -> Option<HookCaller> {
        let process = OS_PROCESSES.iter_ancestors(parent_id()).find(|ancestor| !shell::is_shell(ancestor))?;
        Some(HookCaller { process, terminal: host::find_own_terminal() })
    }

    /// Lists the keys that the caller's session may have. This does not require loading the rules.
    pub fn list_candidate_keys<'a>(
        &self,
        pid_variables: impl Iterator<Item = &'a str>,
    ) -> impl Iterator<Item = SessionKey> {
        let variable_keys =
            pid_variables.filter_map(find_process_by_variable).map(|process| format_process_session_key(process.id));
        self.terminal
            .as_ref()
            .map(TerminalId::to_session_key)
            .into_iter()
            .chain([format_process_session_key(self.process.id)])
            .chain(variable_keys)
    }

    /// Identifies the caller's session. Returns `None` for an agent that is not a session: one started by another
    /// agent, or a headless one outside `genesis run`. `find_known_session` returns the session with a given key, if it
    /// is in the hook's conversation.
    pub fn identify_session(
        &self,
        rules: &Rules,
        find_known_session: impl Fn(&SessionKey) -> Option<SessionIdentity>,
    ) -> Option<SessionIdentity> {
        let list_hooked_agents = || rules.agents.iter().filter_map(|(id, agent)| Some((id, agent.hooks.as_ref()?)));
        let (agent, process) = match self.find_outermost_agent(rules, parent_id()) {
            Some(found) => found?,
            // A wrapper or a different process name hides the agent, so it is identified by its pid variable or its
            // terminal.
            None => match list_hooked_agents()
                .find_map(|(id, hooks)| Some((id.as_str(), find_process_by_variable(hooks.pid_variable.as_ref()?)?)))
            {
                Some((id, named_process)) => {
                    self.find_outermost_agent(rules, named_process.id.pid).unwrap_or(Some((id, named_process)))?
                }
                None => {
                    let terminal_session =
                        self.terminal.as_ref().and_then(|terminal| find_known_session(&terminal.to_session_key()));
                    let is_plausible_agent = self.process.id.pid > 1 && !self.is_server(&self.process);
                    if terminal_session.is_some() || !is_plausible_agent {
                        return terminal_session;
                    }
                    (list_hooked_agents().next()?.0.as_str(), self.process.clone())
                }
            },
        };
        // An editor that was started from a terminal inherits that terminal's variables and passes them on.
        let is_in_terminal = OS_PROCESSES.iter_ancestors(process.id.pid).any(|ancestor| self.is_server(&ancestor));
        let terminal = self.terminal.clone().filter(|_| is_in_terminal);
        let process =
            terminal.as_ref().filter(|terminal| terminal.is_headless()).map_or(process.id, |terminal| terminal.server);
        let key = terminal.as_ref().map_or_else(|| format_process_session_key(process), TerminalId::to_session_key);
        Some(SessionIdentity { key, agent: agent.into(), terminal, process, transcript: None })
    }

    fn is_server(&self, process: &ProcessStat) -> bool {
        self.terminal.as_ref().is_some_and(|terminal| terminal.server == process.id)
    }

    /// Finds the agent at or above `start_pid`. Returns `None` if there is none, and `Some(None)` if the nearest one is
    /// not a session.
    fn find_outermost_agent<'r>(&self, rules: &'r Rules, start_pid: u32) -> Option<Option<(&'r str, ProcessStat)>> {
        let is_in_run = |process: &ProcessStat| {
            self.terminal.as_ref().is_some_and(TerminalId::is_headless)
                && OS_PROCESSES.iter_ancestors(process.id.pid).any(|ancestor| self.is_server(&ancestor))
        };
        let recognize_agent = |process: ProcessStat| {
            let args =
                agents::may_be_agent(rules, &process.name).then(|| OS_PROCESSES.read_argv_lossy(process.id.pid))?;
            agents::identify_process(rules, &process.name, &args)
                .map(|(id, is_session)| (id, is_session || is_in_run(&process), process))
        };
        let mut agent_ancestors = OS_PROCESSES
            .iter_ancestors(start_pid)
            .take_while(|ancestor| !self.is_server(ancestor))
            .filter_map(recognize_agent);
        let (id, is_session, nearest) = agent_ancestors.next()?;
        // A script with the agent's name is only its launcher.
        let mut agent_ancestors = agent_ancestors
            .filter(|(other_id, _, outer)| *other_id != id || !shell::is_shell_or_script(outer, OS_PROCESSES));
        // A launcher and the client process that it starts count as one agent.
        let ascend_to_launcher = |inner: ProcessStat, (other_id, is_session, outer): (&str, bool, ProcessStat)| {
            (other_id == id && is_session && inner.parent_pid == outer.id.pid).then_some(outer)
        };
        Some(agent_ancestors.try_fold(nearest, ascend_to_launcher).filter(|_| is_session).map(|process| (id, process)))
    }
}

/// Returns a name for `session` until a pass has observed it: its terminal's name if the agent has recorded that, or
/// else its directory's name.
pub fn get_provisional_name(rules: &Rules, session: &SessionIdentity, cwd: Option<&str>) -> String {
    let variables: Vec<(String, String)> = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect();
    let get_variable = |name: &str| variables.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
    let read_recorded_name = || {
        let agent = rules.agents.get(&session.agent)?;
        let (client, client_directory) =
            agents::find_client(agent).zip(agents::get_client_directory(agent, get_variable))?;
        read_status(&*client, &client.get_status_path(&client_directory, session.process.pid)?)?.name
    };
    let get_terminal_name = || get_variable("GENESIS_SESSION").map(str::to_owned).or_else(read_recorded_name);
    session
        .terminal
        .as_ref()
        .and_then(|_| get_terminal_name())
        .unwrap_or_else(|| derive_name_from_directory(cwd, session))
}

fn find_process_by_variable(variable: &str) -> Option<ProcessStat> {
    OS_PROCESSES.read_stat(env::var(variable).ok()?.parse().ok()?)
}
