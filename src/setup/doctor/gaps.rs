//! Findings about rules that cannot fire because a fact, an event or a step is unavailable.

use indexmap::IndexSet;

use super::Finding;
use crate::agents;
use crate::facts::{AgentState, Fact, Facts, RuleId, SessionIdentity};
use crate::os::process::OS_PROCESSES;
use crate::rules::agent::ClientIntegration;
use crate::setup::GenesisInvocation;
use crate::setup::blockers::{BlockerKind, ClientSetup};
use crate::setup::capabilities::{AffectedRules, CapabilityGap, FactSource, SessionCapabilities};
use crate::setup::client_settings::ConfigurableClient;
use crate::setup::layers::ClientProcess;

const RESTART_FIX: &str = "Restart the agent, so that it reads its settings again. If that does not help, type `/hooks` \
                           in it: the hooks may need your review, or a policy that genesis cannot read may disable them.";

/// Adds the gaps of the running session `identity` to `capabilities`, from its settings and from what it has reported.
pub fn add_session_gaps(
    capabilities: &mut SessionCapabilities,
    genesis: &GenesisInvocation,
    identity: &SessionIdentity,
    facts: &Facts,
) {
    let agent = capabilities.agent;
    let pid = identity.process.pid;
    let Some(environment) = OS_PROCESSES.read_environment(pid) else { return };
    let directory = facts[Fact::Cwd].as_text().map(Into::into);
    let process = ClientProcess { argv: OS_PROCESSES.read_argv_lossy(pid), environment, directory };
    let has_replied = facts[Fact::RepliedAt].is_known();
    let is_hooked = facts.has_value(Fact::Hooked, true);
    let has_status_line = facts[Fact::Cost].is_known();

    if let Some(client) = ConfigurableClient::new(capabilities.agent_id, agent) {
        // The session's process is `genesis run`, which adds the settings flag to each turn's own command line.
        let gets_settings_per_turn = identity.is_headless() && agent.up.settings_flag.is_some();
        let mut blockers = ClientSetup::read(client, genesis, &process).list_blockers();
        blockers.retain(|(integration, blocker)| {
            let has_reported = if *integration == ClientIntegration::Hooks { is_hooked } else { has_status_line };
            !has_reported && !(gets_settings_per_turn && blocker.kind == BlockerKind::NotInstalled)
        });
        capabilities.add_blockers(blockers);
    }

    // Without a known cause, a missing call is evidence only once the client has had a reason to call.
    let starts_at_prompt = identity.is_headless() || agent.hooks.as_ref().is_some_and(|hooks| hooks.start_at_prompt);
    let has_started = matches!(facts[Fact::State].parse_variant(), Some(AgentState::Idle | AgentState::Busy));
    let build_gap =
        |subject, cause: &str, fix: &str| CapabilityGap { subject, cause: cause.into(), fix: Some(fix.into()) };
    if !is_hooked && (has_replied || (has_started && !starts_at_prompt)) {
        capabilities.add_gap(FactSource::Hooks, build_gap("hooks", "No hook has reached genesis.", RESTART_FIX));
    }
    if has_replied && !has_status_line {
        let cause = "The agent has replied, and no status line has reported to genesis.";
        capabilities.add_gap(FactSource::StatusLine, build_gap("context", cause, RESTART_FIX));
    }

    let daemon_flag = agent.command.daemon.as_ref().and_then(|daemon| daemon.off_flag.as_ref());
    if let Some(flag) = daemon_flag.filter(|_| identity.transcript.is_none() && !identity.is_headless())
        && agents::find_first_flag(agent, &process.argv, std::slice::from_ref(flag)).is_none()
    {
        let cause = format!("Without `{flag}`, genesis cannot tell which transcript is the agent's.");
        let fix = format!("Start it with `{flag}`, or with `genesis run` or `genesis up`.");
        capabilities.add_gap(FactSource::Transcript, build_gap("facts", &cause, &fix));
    }
}

/// Returns a finding for each gap in `capabilities`. A gap of the client itself is only a note, unless it affects one
/// of `requested_rule_ids`.
pub fn list_gap_findings(capabilities: &SessionCapabilities, requested_rule_ids: &IndexSet<RuleId>) -> Vec<Finding> {
    let build_finding = |(gap, affected): (CapabilityGap, AffectedRules)| {
        let fact_names: Vec<String> = affected.facts.iter().map(|fact| format!("`{}`", fact.name())).collect();
        let mut detail = gap.cause;
        if !fact_names.is_empty() {
            detail += &format!(" Nothing supplies {}.", fact_names.join(", "));
        }
        let is_requested = affected.rule_ids.iter().any(|id| requested_rule_ids.contains(id));
        let finding = match gap.fix {
            Some(fix) => Finding::new_problem(gap.subject, detail, fix),
            None if is_requested => {
                Finding::new_problem(gap.subject, detail, describe_exemption(capabilities, &affected))
            }
            None => Finding::new_note(gap.subject, detail, "If you need these rules, use a client that supports them."),
        };
        Finding { rules: affected.rule_ids.into_iter().collect(), ..finding }
    };
    capabilities.list_affected_rules().into_iter().map(build_finding).collect()
}

fn describe_exemption(capabilities: &SessionCapabilities, affected: &AffectedRules) -> String {
    let agent_id = capabilities.agent_id;
    if affected.facts.contains(&Fact::Cost) && affected.rule_ids.contains("cost-cap") {
        return format!(
            "Limit the spending of {agent_id} at its provider. Then exempt it here, as in \
             `budget = 'if(session.agent == \"{agent_id}\", 0, 20)'`."
        );
    }
    format!(
        "Use a client that supports this, or exempt the session in the rule's `when`, as in \
         `session.agent != \"{agent_id}\"`."
    )
}
