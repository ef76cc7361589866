//! Checks why rules cannot fire in one session. No finding names the session, so that equal findings can be grouped.

use indexmap::IndexSet;

use super::{Finding, gaps};
use crate::agents::{self, RelaunchOptions};
use crate::engine::{EpisodeState, SessionState};
use crate::expr::Expr;
use crate::facts::{AgentState, Fact, Facts, Launcher, RuleId, SessionIdentity};
use crate::os::process::OS_PROCESSES;
use crate::rules::{ActionKind, Rule, Rules, Stage};
use crate::setup::GenesisInvocation;
use crate::setup::capabilities::SessionCapabilities;

const EXPLAIN_FIX: &str = "`genesis check --explain` shows each clause, and `genesis facts` each fact.";

pub struct SessionChecker<'a> {
    pub rules: &'a Rules,
    pub identity: &'a SessionIdentity,
    pub session: Option<&'a SessionState>,
    pub facts: Facts,
    pub is_initialized: bool,
    pub genesis: &'a GenesisInvocation,
    pub requested_rule_ids: &'a IndexSet<RuleId>,
}

impl SessionChecker<'_> {
    pub fn get_name(&self) -> String {
        self.facts[Fact::Name].to_string()
    }

    pub fn list_findings(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.check_canary());
        findings.extend(self.find_startup_dialog());
        let gap_findings = self.list_gap_findings();
        let explained_rule_ids: Vec<RuleId> = gap_findings.iter().flat_map(|finding| finding.rules.clone()).collect();
        findings.extend(gap_findings);
        // An agent that is starting or has exited has reported too few facts for these checks.
        if !matches!(self.facts[Fact::State].parse_variant(), Some(AgentState::Starting | AgentState::Exited)) {
            findings.extend(self.list_undecided_rules(&explained_rule_ids));
            findings.extend(self.check_respawn());
            findings.extend(self.list_undecided_vetoes());
        }
        findings.extend(self.list_stops());
        findings
    }

    /// Returns `finding` with the active rules for which `is_blocked` is true, or `None` if there are no such rules.
    fn attach_blocked_rules(&self, finding: Finding, is_blocked: impl Fn(&Rule) -> bool) -> Option<Finding> {
        let blocked_rules = self.rules.rules.iter().filter(|(_, rule)| rule.stage >= Stage::Canary && is_blocked(rule));
        Some(Finding { rules: blocked_rules.map(|(id, _)| id.clone()).collect(), ..finding })
            .filter(|finding| !finding.rules.is_empty())
    }

    fn check_canary(&self) -> Option<Finding> {
        let finding = match self.rules.canary.evaluate_condition(&self.facts) {
            Some(true) => return None,
            Some(false) => Finding::new_note(
                "dry-run",
                "genesis only watches, since `canary` does not hold.",
                "Run `genesis init --act-on all`, or start agents with `genesis up`.",
            ),
            None => Finding::new_problem(
                "dry-run",
                format!("`canary` {}.", self.describe_unknown_facts([&self.rules.canary])),
                EXPLAIN_FIX,
            ),
        };
        self.attach_blocked_rules(finding, |rule| rule.stage == Stage::Canary)
    }

    /// Returns whether the session has received hooks from none of `init`, `run` and `up`.
    fn is_unconfigured(&self) -> bool {
        !self.is_initialized && !self.facts.has_value(Fact::Managed, true)
    }

    fn find_startup_dialog(&self) -> Option<Finding> {
        let kind = self.facts[Fact::WaitingFor].as_text().filter(|kind| ["trust", "setup"].contains(kind))?;
        let detail = format!("The agent is waiting at a {kind} dialog, which genesis never answers.");
        Some(Finding::new_problem("dialog", detail, "Go to its terminal, and answer the dialog."))
    }

    fn list_gap_findings(&self) -> Vec<Finding> {
        let Some(mut capabilities) = SessionCapabilities::new(self.rules, self.facts.clone()) else {
            return Vec::new();
        };
        gaps::add_session_gaps(&mut capabilities, self.genesis, self.identity, &self.facts);
        let findings = gaps::list_gap_findings(&capabilities, self.requested_rule_ids).into_iter();
        let adjust_level = |finding: Finding| {
            let is_requested = finding.rules.iter().any(|id| self.requested_rule_ids.contains(id));
            // For a session without a terminal, the `respawn` finding reports the problem.
            let is_harmless = self.is_unconfigured() || finding.subject == "terminal";
            finding.downgrade_if(is_harmless && !is_requested)
        };
        findings.map(adjust_level).collect()
    }

    /// Returns notes on the rules, other than `explained_rule_ids`, whose condition is unknown at the moment.
    fn list_undecided_rules(&self, explained_rule_ids: &[RuleId]) -> Vec<Finding> {
        let is_undecided = |(id, rule): &(&RuleId, &Rule)| {
            rule.stage != Stage::Off
                && rule.hook_events.is_empty()
                && rule.when.evaluate_condition(&self.facts).is_none()
                && !explained_rule_ids.contains(id)
        };
        let (context_rules, other_rules): (Vec<_>, Vec<_>) =
            self.rules.rules.iter().filter(is_undecided).partition(|(_, rule)| self.lacks_context(rule));
        let context_note =
            Finding::new_note("context", "`context.used` is unknown so far.", "The agent reports it with a reply.");
        let detail =
            format!("A condition {}.", self.describe_unknown_facts(other_rules.iter().map(|(_, rule)| &rule.when)));
        let notes = [(context_note, context_rules), (Finding::new_note("facts", detail, EXPLAIN_FIX), other_rules)];
        let mut findings = Vec::new();
        for (note, rules) in notes.into_iter().filter(|(_, rules)| !rules.is_empty()) {
            findings.push(Finding { rules: rules.into_iter().map(|(id, _)| id.clone()).collect(), ..note });
        }
        findings
    }

    fn lacks_context(&self, rule: &Rule) -> bool {
        let is_lacking = |fact: &Fact| !self.facts[*fact].is_known() && rule.when.list_facts().contains(fact);
        [Fact::ContextUsed, Fact::ContextScaled].iter().any(is_lacking)
    }

    fn describe_unknown_facts<'e>(&self, conditions: impl IntoIterator<Item = &'e Expr>) -> String {
        let unknown_facts =
            conditions.into_iter().flat_map(Expr::list_facts).filter(|fact| !self.facts[*fact].is_known());
        let names: IndexSet<String> = unknown_facts.map(|fact| format!("`{}`", fact.name())).collect();
        match Vec::from_iter(names).join(", ") {
            names if names.is_empty() => "cannot be decided".into(),
            names => format!("cannot be decided without {names}"),
        }
    }

    fn check_respawn(&self) -> Option<Finding> {
        const USE_UP_FIX: &str = "Start it with `genesis run` or `genesis up`.";
        let agent = self.rules.agents.get(&self.identity.agent).filter(|_| !self.identity.is_headless())?;
        let is_managed = self.facts.has_value(Fact::Managed, true);
        let (reason, fix) = if self.identity.terminal.is_none() {
            (crate::step::NO_TERMINAL_MESSAGE.into(), USE_UP_FIX)
        } else if self.facts.has_value(Fact::Launcher, Launcher::Script) && !is_managed {
            ("a script runs the agent".into(), USE_UP_FIX)
        } else {
            let argv = Some(OS_PROCESSES.read_argv_lossy(self.identity.process.pid)).filter(|argv| !argv.is_empty())?;
            let reason = agents::build_relaunch_argv(agent, &argv, RelaunchOptions::default()).err()?;
            (reason, "Write the flag as --flag=value, or list it in the agent's [command] table.")
        };
        let finding = match self.identity.terminal.is_some() && !agent.handover.new.is_empty() {
            true => {
                Finding::new_note("respawn", format!("genesis can hand it over, but not restart it: {reason}."), fix)
            }
            false => Finding::new_problem("respawn", format!("genesis cannot restart it: {reason}."), fix),
        };
        self.attach_blocked_rules(finding, |rule| self.rules.has_action_kind(rule, |kind| kind == ActionKind::Respawn))
    }

    fn list_undecided_vetoes(&self) -> impl Iterator<Item = Finding> {
        let undecided_vetoes =
            self.rules.vetoes.iter().filter(|(_, veto)| veto.when.evaluate_condition(&self.facts).is_none());
        undecided_vetoes.filter_map(|(id, veto)| {
            let detail = format!("The veto {id} holds, since it {}.", self.describe_unknown_facts([&veto.when]));
            let is_covered = |action: &String| {
                self.rules.get_action_kind(action).is_some_and(|kind| veto.applies_to_action(action, kind))
            };
            self.attach_blocked_rules(Finding::new_problem("veto", detail, EXPLAIN_FIX), |rule| {
                rule.iter_actions().any(is_covered)
            })
        })
    }

    fn list_stops(&self) -> Vec<Finding> {
        const RESUME_FIX: &str = "See why in `genesis log`, then run `genesis resume SESSION`.";
        let pause = Finding::new_note("pause", "It is paused.", "`genesis resume` ends the pause.");
        let pause = self.attach_blocked_rules(pause, |rule| {
            self.facts.has_value(Fact::Paused, true) && self.rules.has_intervention(rule)
        });
        let stops = self.session.into_iter().flat_map(|session| {
            let gave_up = session.episodes.iter().filter(|(_, episode)| matches!(episode.state, EpisodeState::GaveUp));
            let latched = session.rate_limiter.latched.iter().map(|id| format!("The limit {id} is shut."));
            latched.chain(gave_up.map(|(id, _)| format!("The rule {id} has given up.")))
        });
        pause.into_iter().chain(stops.map(|detail| Finding::new_problem("stop", detail, RESUME_FIX))).collect()
    }
}
