//! `genesis up`: starts a managed agent in tmux, or attaches to it.

use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;

use super::autonomy::AutonomyArgs;
use super::output::EXIT_REFUSED;
use super::output::{self, WARNING, apply_style, sanitize_line};
use super::{restore, width};
use crate::database::Database;
use crate::driver::pauses::Pauses;
use crate::driver::{Driver, Inspection, LoadedRules, Paths};
use crate::facts::{Fact, Facts, Launcher, RuleId, SessionKey, format_approximate_duration};
use crate::host::tmux::{self, LayoutPane, PaneRole};
use crate::rules::{self, Action, ActionKind, Rule, Rules};
use crate::setup::up::prediction::predict_session;
use crate::setup::up::{self, TmuxLayout, previous_handoff};
use crate::setup::{GenesisInvocation, managed};

#[derive(clap::Args)]
pub struct UpArgs {
    /// The tmux session's name [default: the directory's name]
    name: Option<String>,
    /// Start the session, and do not attach to it
    #[arg(short, long)]
    detach: bool,
    /// Reopen a session of this name that was cut off, or else give the agent its latest handoff
    #[arg(long = "continue", conflicts_with = "fresh")]
    should_continue: bool,
    /// Start without that handoff, and do not offer it again
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    autonomy: AutonomyArgs,
    /// The agent and its arguments [default: claude]
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(paths: &Paths, args: &UpArgs) -> Result<u8> {
    let name = managed::resolve_session_name(args.name.as_deref(), "genesis up api")?;
    let database = Database::open_read_only(&paths.state_directory)?;
    let loaded = LoadedRules::load(paths, &database)?;
    let rules = &loaded.rules;
    let layout = TmuxLayout::new(paths, &loaded.rules)?;
    let panes = layout.get_server().read_layout(&name)?;
    ensure!(
        panes.is_empty() || panes.iter().any(|pane| pane.role.is_some()),
        "tmux has a session `{name}` that genesis did not create: use another name, as in `genesis up {name}-agent`"
    );
    let agent_pane = panes.iter().find(|pane| pane.role == Some(PaneRole::Agent));
    let is_being_respawned = || {
        Inspection::observe_sessions(paths, rules, &database)
            .is_ok_and(|inspection| is_respawn_pending(rules, &inspection, &name))
    };

    if let Some(agent_pane) =
        agent_pane.filter(|pane| !pane.state.is_dead || pane.state.owner.is_some() || is_being_respawned())
    {
        ensure!(
            args.name.is_some() || agent_pane.directory_hash == tmux::hash_directory(&up::get_working_directory()?),
            "the session `{name}` works in another directory: `genesis up {name}` attaches to it, and another name starts one here"
        );
        if let Some(option) = args.autonomy.get_option_name() {
            bail!(
                "{name} is running already, and `{option}` is for a new session: end that agent first, or attach to it with `genesis up {name}`"
            );
        }
        let is_pane_alive = |role| panes.iter().any(|pane| pane.role == Some(role) && !pane.state.is_dead);
        if !is_pane_alive(PaneRole::Watch) {
            layout.close_panes(panes.iter().filter(|pane| matches!(pane.role, Some(PaneRole::Watch | PaneRole::Log))));
            layout.add_side_panes(&name, &agent_pane.state.id, "genesis is watching again.")?;
        }
        let has_ignored_arguments = !args.command.is_empty() || args.should_continue || args.fresh;
        print_wrapped(&format!(
            "{name} is running already{}.",
            if has_ignored_arguments { ", so no agent was started" } else { "" }
        ))?;
    } else if loaded.diagnostics.is_empty() {
        let cut_off_session = restore::list_cut_off_sessions(paths, rules, &database)?
            .into_iter()
            .find(|(_, facts)| facts.has_value(Fact::Name, name.as_str()));
        // A process that has a read-only connection to the database cannot write to it.
        drop(database);
        let is_restored = match cut_off_session {
            Some((key, facts)) => restore_or_forget_session(paths, args, &key, &facts)?,
            None => false,
        };
        if !is_restored {
            start_session(paths, rules, &layout, args, &name, &panes)?;
        }
    } else {
        output::print_rule_errors(&loaded.diagnostics);
        return Ok(EXIT_REFUSED);
    }

    if args.detach || !has_terminal() {
        let socket = paths.socket.as_ref().map(|_| layout.socket.to_string_lossy());
        let attach_args =
            ["tmux"].into_iter().chain(socket.iter().flat_map(|socket| ["-S", socket])).chain(["attach", "-t", &name]);
        output::print_text(&format!("To attach: {}\n", sanitize_line(shlex::try_join(attach_args)?)))?;
        return Ok(0);
    }
    let is_inside_tmux = env::var_os("TMUX").is_some_and(|value| !value.is_empty())
        && tmux::canonicalize_socket(&tmux::get_default_socket()) == tmux::canonicalize_socket(&layout.socket);
    Err(layout.get_server().attach_client(&name, is_inside_tmux).into())
}

/// Offers to reopen the cut-off session `key`, and returns whether it was reopened. Otherwise the session is forgotten,
/// and a new one replaces it.
fn restore_or_forget_session(paths: &Paths, args: &UpArgs, key: &SessionKey, facts: &Facts) -> Result<bool> {
    let driver = Driver::open(paths)?;
    let name = &facts[Fact::Name].to_string();
    let question = format!("The last `{name}` was cut off. Reopen its conversation, with the command that it had?");
    let may_reopen = args.command.is_empty() && !args.fresh && args.autonomy.get_option_name().is_none();
    if may_reopen && (args.should_continue || (has_terminal() && prompt_with_default_yes(&question)?)) {
        let message =
            restore::reopen_session(&driver, paths, key, facts).with_context(|| format!("{name} is not back"))?;
        return print_wrapped(&format!("{name} {message}.")).map(|()| true);
    }
    // The session's work is offered as a handoff later, unless the user has just declined to reopen it.
    restore::run_action(&driver, key, "flush").context("its handoff could not be written")?;
    if may_reopen && has_terminal() {
        previous_handoff::mark_dismissed(&paths.state_directory, name)?;
    }
    restore::forget_session(&driver, key).map(|()| false)
}

fn start_session(
    paths: &Paths,
    rules: &Rules,
    layout: &TmuxLayout,
    args: &UpArgs,
    name: &str,
    existing_panes: &[LayoutPane],
) -> Result<()> {
    let command = if args.command.is_empty() { &rules.settings.up_command } else { &args.command };
    let mut plan = layout.build_command(command)?;
    plan.autonomy = args.autonomy.build_autonomy(rules, &plan.argv)?;
    if existing_panes.iter().any(|pane| pane.role == Some(PaneRole::Agent) && up::has_pane_exited_cleanly(pane)) {
        previous_handoff::mark_dismissed(&paths.state_directory, name)?;
    }
    let mut notices = Vec::new();
    let handoff = choose_handoff(paths, rules, args, name, &mut notices)?;
    let pane = layout.open_agent_pane(name, &plan, handoff.as_deref(), output::get_terminal_size(), existing_panes)?;

    let mut facts = Facts::default();
    facts.set(Fact::Name, name);
    facts.set(Fact::Agent, plan.agent);
    facts.set(Fact::Managed, true);
    facts.set(Fact::Autonomous, plan.autonomy.is_autonomous);
    facts.set(Fact::Launcher, plan.agent.map(|_| Launcher::Pane));
    facts.set(Fact::Cwd, env::current_dir()?.to_str());
    let prediction =
        predict_session(rules, &GenesisInvocation::from_paths(paths)?, &plan.argv, &facts, paths.system.clock.now());
    plan.caveats.extend(prediction.caveats);
    let mut summary = describe_live_rules(rules, &facts, name, &prediction.inactive_rule_ids);
    if Pauses::read(&paths.state_directory, paths.system.clock.now()).get_pause(None).is_some() {
        summary.push("genesis is paused, until `genesis resume`.".into());
    }
    summary.extend(args.autonomy.until.iter().map(|until| format!("The work is done when this succeeds: {until}")));
    summary.extend(notices);
    // The rule ids are omitted, so that the last lines stay visible in a small pane.
    let short_summary = summary
        .iter()
        .map(|line| line.split_once(" (").filter(|_| line.starts_with("- ")).map_or(&**line, |parts| parts.0));
    let opening = Vec::from_iter(short_summary.chain(plan.caveats.iter().map(String::as_str))).join("\n");
    layout
        .add_side_panes(name, &pane, opening.trim_end())
        .context("the agent is running, but its status and log panes could not be created")?;
    for line in &summary {
        print_wrapped(&sanitize_line(line))?;
    }
    for caveat in &plan.caveats {
        print_wrapped(&apply_style(WARNING, caveat))?;
    }
    Ok(())
}

/// Returns whether a rule is still going to respawn the exited agent of session `name`.
fn is_respawn_pending(rules: &Rules, inspection: &Inspection, name: &str) -> bool {
    let mut sessions = inspection.engine_state.sessions.values().filter(|session| {
        session.tracked.name == name && !inspection.snapshot.is_closed(&session.tracked.identity.key)
    });
    sessions.any(|session| session.is_awaiting_respawn(rules))
}

fn choose_handoff(
    paths: &Paths,
    rules: &Rules,
    args: &UpArgs,
    name: &str,
    notices: &mut Vec<String>,
) -> Result<Option<PathBuf>> {
    let handoff = match previous_handoff::find_latest(rules, &paths.state_directory, name) {
        None if args.should_continue => bail!("no earlier session `{name}` has left a handoff to continue from"),
        Some(handoff) if args.should_continue || !handoff.is_dismissed => handoff,
        _ => return Ok(None),
    };
    let age = format_approximate_duration(paths.system.clock.now() - handoff.written_at);
    let offer = format!("The last `{name}` did not end cleanly, and left a handoff {age} ago");
    if !args.should_continue && !args.fresh && !has_terminal() {
        notices.push(format!("{offer}, which only `--continue` uses: {}", handoff.path.display()));
        return Ok(None);
    }
    let question = format!("{offer}:\n  {}\nContinue from it?", sanitize_line(handoff.path.display()));
    let is_accepted = !args.fresh && (args.should_continue || prompt_with_default_yes(&question)?);
    if !is_accepted {
        return previous_handoff::mark_dismissed(&paths.state_directory, name).map(|()| None);
    }
    notices.push(format!("The agent gets the handoff of {age} ago, and goes on at its first prompt."));
    Ok(Some(handoff.path))
}

fn prompt_with_default_yes(question: &str) -> Result<bool> {
    output::print_text(question)?;
    loop {
        output::print_text(" [Y/n] ")?;
        let answer =
            io::stdin().lines().next().context("stdin closed without an answer: use --continue or --fresh")??;
        match answer.trim().to_lowercase().as_str() {
            "" | "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            _ => {}
        }
    }
}

/// Describes the effects of the rules that are live on a session with `facts`, and lists the rule ids of each.
fn describe_live_rules(rules: &Rules, facts: &Facts, name: &str, inactive_rule_ids: &[RuleId]) -> Vec<String> {
    let may_be_live = |rule: &Rule| rules.resolve_stage(rule, facts).is_none_or(|stage| stage == rules::Stage::Live);
    let mut effects = IndexMap::<_, Vec<&str>>::new();
    for (id, rule) in rules.rules.iter().filter(|(id, rule)| may_be_live(rule) && !inactive_rule_ids.contains(id)) {
        let effect = rule.iter_actions().filter_map(|action| describe_effect(rules.actions.get(action)?)).min();
        if let Some(effect) = effect {
            effects.entry(effect).or_default().push(id);
        }
    }
    if effects.is_empty() {
        return vec![format!("genesis only watches {name}: no rule that acts is live there.")];
    }
    effects.sort_keys();
    let format_ids = |ids: &[&str]| if ids.len() > 2 { format!("{}, {}…", ids[0], ids[1]) } else { ids.join(", ") };
    let lines = effects.iter().map(|((_, effect), ids)| format!("- {effect} ({})", format_ids(ids)));
    [format!("In {name}, genesis will:")]
        .into_iter()
        .chain(lines)
        .chain([format!("To stop it: genesis pause {name}")])
        .collect()
}

/// Returns the rank (0 is the most disruptive) and a description of `action`, or `None` if it does not affect the
/// agent.
fn describe_effect(action: &Action) -> Option<(u8, &'static str)> {
    Some(match action {
        Action::Reap => (0, "stop the agent for good"),
        Action::Respawn(respawn) if respawn.resume => (2, "restart and resume"),
        Action::Respawn(_) => (1, "hand over to a new conversation"),
        _ if action.get_kind() == ActionKind::EndTurn => (3, "end a turn"),
        Action::Deny(_) => (3, "deny a tool call"),
        _ if action.get_kind().is_intervention() => (3, "type to the agent"),
        _ if action.get_kind().is_delivered_by_hook() => (4, "brief the agent"),
        _ if action.get_kind().is_passive() || action.get_kind() == ActionKind::Check => return None,
        _ => (5, "run commands"),
    })
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

fn print_wrapped(line: &str) -> Result<()> {
    output::print_text(&width::wrap_text(line, width::get_output_width(), 2))
}
