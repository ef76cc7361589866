//! Predicts which rules will not work in the session that `up` starts.

use crate::facts::{Facts, RuleId, Time};
use crate::rules::Rules;
use crate::setup::GenesisInvocation;
use crate::setup::blockers::ClientSetup;
use crate::setup::capabilities::{SessionCapabilities, list_requested_rules};
use crate::setup::client_settings::ConfigurableClient;
use crate::setup::layers::ClientProcess;

#[derive(Default)]
pub struct SessionPrediction {
    /// The rules that cannot fire in the session, or do not apply to it.
    pub inactive_rule_ids: Vec<RuleId>,
    /// One message for each cause that the user can fix, or that affects a rule that the user asked for.
    pub caveats: Vec<String>,
}

/// Predicts the session that `argv` starts. `facts` holds the facts that are known before it starts.
pub fn predict_session(
    rules: &Rules,
    genesis: &GenesisInvocation,
    argv: &[String],
    facts: &Facts,
    now: Time,
) -> SessionPrediction {
    let mut prediction = SessionPrediction::default();
    let Some(mut capabilities) = SessionCapabilities::from_known_facts(rules, facts, now) else {
        let inactive_rules = rules.rules.iter().filter(|(_, rule)| rule.when.evaluate_condition(facts) == Some(false));
        prediction.inactive_rule_ids.extend(inactive_rules.map(|(id, _)| id.clone()));
        return prediction;
    };
    if let Some(client) = ConfigurableClient::new(capabilities.agent_id, capabilities.agent) {
        let process = ClientProcess::from_current(argv);
        let blockers = ClientSetup::read(client, genesis, &process).list_blockers();
        capabilities.add_blockers(blockers);
    }
    let inapplicable_rules = rules.rules.iter().filter(|(_, rule)| !capabilities.is_applicable(rule));
    prediction.inactive_rule_ids.extend(inapplicable_rules.map(|(id, _)| id.clone()));

    let requested_rule_ids = list_requested_rules(rules);
    for (gap, affected) in capabilities.list_affected_rules() {
        let is_reported = |id: &&RuleId| gap.fix.is_some() || requested_rule_ids.contains(*id);
        let reported_ids: Vec<&str> = affected.rule_ids.iter().filter(is_reported).map(RuleId::as_str).collect();
        if !reported_ids.is_empty() {
            let caveat =
                format!("{} cannot fire. {} {}", reported_ids.join(", "), gap.cause, gap.fix.unwrap_or_default());
            prediction.caveats.push(caveat.trim_end().to_owned());
        }
        prediction.inactive_rule_ids.extend(affected.rule_ids);
    }
    prediction
}
