//! `genesis init`: shows the planned changes, asks for confirmation, and applies them.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::Result;
use imara_diff::{Algorithm, Diff, InternedInput};

use super::output::EXIT_REFUSED;
use super::output::{self, BOLD, DIM, ERROR, SUCCESS, apply_style, sanitize_line};
use crate::driver::Paths;
use crate::driver::loaded_rules::read_user_files;
use crate::rules::{Rules, ValidationLevel};
use crate::setup::change::SetupChange;
use crate::setup::plan::{ConsentStatus, InstallPlan};
use crate::setup::schedule::SystemScheduler;
use crate::setup::{UserDirectories, json};

#[derive(clap::Args)]
pub struct InitArgs {
    /// Apply the changes without asking and, unless --act-on is given, let genesis act on all sessions
    #[arg(long, short)]
    yes: bool,
    /// The sessions in which genesis may intervene [default: ask]
    #[arg(long, value_name = "WHICH")]
    act_on: Option<InterventionScope>,
    /// The scheduler that runs `genesis tick` every minute [default: the one in use, or the first that is on PATH]
    #[arg(long, value_name = "WITH")]
    schedule: Option<SystemScheduler>,
    /// Make a plain `claude` run under `genesis run`, by an alias in your shell [default: ask]
    #[arg(long)]
    alias: bool,
    /// Revert all changes made by init
    #[arg(long, conflicts_with_all = ["act_on", "schedule", "alias"])]
    undo: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum InterventionScope {
    /// Every session
    All,
    /// Sessions started by `genesis run` or `genesis up`. Others are only observed.
    Managed,
}

pub fn run(paths: &Paths, args: &InitArgs) -> Result<u8> {
    let home = UserDirectories::from_environment()?;
    // A missing rules directory is not an error, because `init` creates it.
    let loaded = read_user_files(&Paths { is_rules_path_explicit: false, ..paths.clone() })
        .and_then(|files| Ok((Rules::load(&files, ValidationLevel::Full)?, files)));
    if args.undo {
        // Invalid rule files must not prevent uninstalling.
        let rules = loaded.map_or_else(|_| Rules::load_built_in(), |(rules, _)| rules);
        return uninstall(InstallPlan::build_undo(paths, &home, &rules)?, &home, args);
    }
    let (rules, files) = match loaded {
        Ok(loaded) => loaded,
        Err(diagnostics) => {
            output::print_rule_errors(&diagnostics);
            return Ok(EXIT_REFUSED);
        }
    };
    let scheduler = args.schedule.unwrap_or_else(|| SystemScheduler::detect_default(&home));
    let mut plan = InstallPlan::build_install(paths, &home, &rules, scheduler)?;

    let consent = plan.get_consent_status(&files);
    let is_interactive = !args.yes && io::stdin().is_terminal();
    if args.alias && !plan.has_alias() {
        plan.add_alias(&rules)?;
    }
    let mut scope =
        args.act_on.or((consent == ConsentStatus::Given || !is_interactive).then_some(InterventionScope::All));
    if let Some(scope) =
        scope.filter(|scope| *scope == InterventionScope::Managed || consent == ConsentStatus::Undecided)
    {
        plan.set_consent(scope == InterventionScope::All)?;
    }
    if !plan.is_empty() && !confirm_plan(&plan, &home, args)? {
        return Ok(EXIT_REFUSED);
    }
    if scope.is_none() && consent == ConsentStatus::Undecided {
        output::print_text(&format!(
            "\ngenesis steers and respawns only the sessions that `run` or `up` starts, and\nwatches the rest. \
             To act on all, it writes `canary = true` to\n{}.\n",
            sanitize_line(home.format_path(&plan.get_consent_path()))
        ))?;
        let is_allowed_everywhere = prompt_yes_no("May genesis act on all sessions?")?;
        plan.set_consent(is_allowed_everywhere)?;
        scope = is_allowed_everywhere.then_some(InterventionScope::All);
    }
    if let Some(file) = plan.find_alias_candidate().filter(|_| is_interactive && !args.alias && !plan.is_empty()) {
        output::print_text(&format!(
            "\nOutside tmux, genesis can fully recover an agent only under `genesis run`. An alias in {}\nwould start your agents that way.\n",
            sanitize_line(home.format_path(&file))
        ))?;
        if prompt_yes_no("Add the alias?")? {
            plan.add_alias(&rules)?;
        }
    }
    let headline = if plan.is_empty() { "Nothing to change: genesis is set up." } else { "genesis is set up." };
    plan.apply_changes()?;

    let schedule = match scheduler {
        SystemScheduler::None => "Nothing runs `genesis tick`: keep `genesis watch` running.".into(),
        _ => format!("{scheduler} runs a pass every minute."),
    };
    let scope = match (consent, scope) {
        (ConsentStatus::SetByUserFile(file), _) => {
            format!("It acts where `canary` in {} says.", sanitize_line(home.format_path(Path::new(&file))))
        }
        (_, Some(InterventionScope::All)) => "It acts on all sessions.".into(),
        _ => "It acts on the sessions that `run` or `up` starts, and watches the rest.".into(),
    };
    output::print_text(&format!(
        "{}\n  {scope}\n  {schedule}\n  An agent that is already running may need a restart to call the hooks.\n\
         `genesis doctor` checks it all, and `genesis init --undo` takes it back.\n",
        apply_style(SUCCESS, headline)
    ))?;
    Ok(0)
}

fn uninstall(plan: InstallPlan, home: &UserDirectories, args: &InitArgs) -> Result<u8> {
    let is_empty = plan.is_empty();
    if !is_empty && !confirm_plan(&plan, home, args)? {
        return Ok(EXIT_REFUSED);
    }
    plan.apply_changes()?;
    output::print_text(if is_empty {
        "Nothing to undo.\n"
    } else {
        "Undone. The audit log and the handoffs are kept.\n"
    })?;
    Ok(0)
}

fn confirm_plan(plan: &InstallPlan, home: &UserDirectories, args: &InitArgs) -> Result<bool> {
    let scheduler_notice =
        plan.scheduler_to_start.map(|scheduler| format!("{scheduler} is told to start the schedule.\n\n"));
    let format_row = |change: &SetupChange| {
        vec![format!("  {}", sanitize_line(change.target.format_name(home))), change.purpose.into()]
    };
    let heading = apply_style(BOLD, if args.undo { "genesis will take out:" } else { "genesis will add:" });
    if !plan.changes.is_empty() {
        output::print_text(&format!(
            "{heading}\n{}\n",
            super::width::format_wrapped_table(plan.changes.iter().map(format_row))
        ))?;
    }
    output::print_text(
        &plan.changes.iter().map(|change| render_diff(change, home)).chain(scheduler_notice).collect::<String>(),
    )?;
    let is_terminal = io::stdin().is_terminal();
    let is_confirmed = args.yes || is_terminal && prompt_yes_no("Make these changes?")?;
    if !is_confirmed {
        let hint = if is_terminal { "" } else { " Standard input is not a terminal: use --yes to confirm." };
        output::print_text(&format!("Nothing was changed.{hint}\n"))?;
    }
    Ok(is_confirmed)
}

fn prompt_yes_no(question: &str) -> Result<bool> {
    output::print_text(&format!("{} [y/N] ", apply_style(BOLD, question)))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Renders `change` as a diff without context lines, because settings files and crontabs can contain secrets.
fn render_diff(change: &SetupChange, home: &UserDirectories) -> String {
    let verb = match (&change.before, &change.after) {
        (None, _) => "Create",
        (_, None) => "Remove",
        _ => "Change",
    };
    let mut text = apply_style(BOLD, format!("{verb} {}", change.target.format_name(home))) + "\n";
    let [before, after] =
        [&change.before, &change.after].map(|content| normalize_for_diff(content.as_deref().unwrap_or_default()));
    let input = InternedInput::new(before.as_str(), after.as_str());
    for hunk in Diff::compute(Algorithm::Myers, &input).hunks() {
        if hunk.before.start > 0 {
            text += &(apply_style(DIM, "…") + "\n");
        }
        for (sign, style, tokens, lines) in
            [('-', ERROR, &input.before, hunk.before), ('+', SUCCESS, &input.after, hunk.after)]
        {
            let lines = lines.map(|index| input.interner[tokens[index as usize]].trim_end());
            text.extend(lines.map(|line| apply_style(style, format!("{sign}{line}")) + "\n"));
        }
    }
    text + "\n"
}

/// Formats JSON with one value per line and removes trailing commas, so that adding a value does not change the
/// adjacent lines.
fn normalize_for_diff(text: &str) -> String {
    let value = json::parse_jsonc(text).ok().filter(|_| !text.trim().is_empty());
    let text = value.map_or_else(|| text.to_owned(), |value| format!("{value:#}"));
    text.lines().flat_map(|line| [line.trim_end_matches(','), "\n"]).collect()
}
