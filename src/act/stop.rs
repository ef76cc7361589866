//! Terminates an agent and its descendants.

use anyhow::{Result, ensure};

use crate::agents;
use crate::facts::{ProcessId, TerminalId, format_duration};
use crate::host;
use crate::os::process::{self, ProcessStat, ProcessTable, Signal};
use crate::os::{System, shell, to_timeout};
use crate::rules::{AgentConfig, Rules};
use crate::step::step_failure;

/// Returns `roots` followed by their live descendants. Excludes genesis, host servers, shared daemons and their
/// descendants.
pub fn list_process_trees(rules: &Rules, roots: &[ProcessId], processes: &dyn ProcessTable) -> Vec<ProcessId> {
    let own_name = processes.find_process(processes.get_current_id()).map(|stat| stat.name);
    let is_terminable = |stat: &ProcessStat| {
        Some(&stat.name) != own_name.as_ref()
            && !host::is_server_process(&stat.name)
            && !agents::is_daemon(rules, &stat.name, || processes.read_argv_lossy(stat.id.pid))
    };
    let mut tree = roots.to_vec();
    tree.dedup();
    for root in roots.iter().filter(|root| processes.is_alive(**root)) {
        for descendant in processes.list_descendants(root.pid, is_terminable) {
            if !tree.contains(&descendant.id) {
                tree.push(descendant.id);
            }
        }
    }
    tree
}

/// Returns the tool processes that a crashed agent left running: orphaned shells that have the agent's marker variable
/// and lead their own process session. Background tree of a finished tool, such as a server, are excluded.
pub fn find_orphaned_tools(
    agent: &AgentConfig,
    crashed: ProcessId,
    terminal: &TerminalId,
    processes: &dyn ProcessTable,
) -> Vec<ProcessId> {
    let Some(marker) = &agent.tool_variable else { return Vec::new() };
    let is_marked = |pid| {
        let environment = processes.read_environment(pid).unwrap_or_default();
        process::get_variable(&environment, marker).is_some()
            && host::find_terminal_in_environment(&environment, processes)
                .is_some_and(|named_terminal| named_terminal.to_session_key() == terminal.to_session_key())
    };
    let is_tool = |stat: &ProcessStat| {
        stat.is_session_leader
            && stat.id.start_time >= crashed.start_time
            && shell::is_shell(stat)
            && !shell::is_interactive(stat, processes)
    };
    let is_orphan = |stat: &ProcessStat| {
        !processes
            .iter_ancestors(stat.parent_pid)
            .any(|ancestor| ancestor.id == terminal.server || is_marked(ancestor.id.pid))
    };
    let tools = processes
        .list_pids()
        .into_iter()
        .filter_map(|pid| processes.read_stat(pid))
        .filter(|stat| is_tool(stat) && is_marked(stat.id.pid) && is_orphan(stat));
    tools.map(|stat| stat.id).collect()
}

/// Sends SIGTERM to `targets`, then SIGKILL to those that remain after `term_grace`, and waits for them to exit.
pub fn terminate_processes(targets: &[ProcessId], agent: ProcessId, rules: &Rules, system: &System) -> Result<()> {
    let settings = &rules.settings;
    let processes = &*system.processes;
    let mut targets = targets.to_vec();
    for (signal, timeout) in [(Signal::TERM, settings.term_grace), (Signal::KILL, settings.launch_timeout)] {
        // Descendants are listed before each signal, because the children of a dead parent cannot be found.
        targets = list_process_trees(rules, &targets, processes);
        for target in &targets {
            processes.send_signal(*target, signal);
        }
        if system.wait_for_exit(&targets, to_timeout(timeout)) {
            return Ok(());
        }
    }
    // A tool that cannot be killed, such as one under sudo, must not prevent the restart of the agent.
    ensure!(
        !processes.is_alive(agent),
        step_failure!(
            ProcessSurvivedKill,
            "agent process {} is still running {} after SIGKILL",
            agent.pid,
            format_duration(settings.launch_timeout)
        )
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::tmux::scratch::{ScratchServer, TEST_TIMEOUT};
    use crate::os::process::OS_PROCESSES;
    use crate::os::wait_for;

    #[test]
    #[ignore = "tmux tier"]
    fn genesis_process_below_the_agent_is_not_terminated() {
        let tmux = ScratchServer::new();
        let own_name = OS_PROCESSES.read_stat(std::process::id()).unwrap().name;
        let genesis = tmux.home.join(&own_name);
        std::os::unix::fs::symlink("/bin/sleep", &genesis).unwrap();
        let pane = tmux.start_session("api", &["sh", "-c", "sleep 60 & \"$0\" 60; :", genesis.to_str().unwrap()]);
        let agent = OS_PROCESSES.read_stat(tmux.get_pane_state(&pane).pid).unwrap().id;
        let wait_for_descendant = |name: &str| {
            wait_for(TEST_TIMEOUT, || OS_PROCESSES.list_descendants(agent.pid, |stat| stat.name == name).pop())
        };
        let (tool, _) = (wait_for_descendant("sleep").unwrap(), wait_for_descendant(&own_name).unwrap());
        assert_eq!(list_process_trees(&Rules::load_built_in(), &[agent], OS_PROCESSES), [agent, tool.id]);
    }
}
