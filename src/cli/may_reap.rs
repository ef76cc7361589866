//! `genesis may-reap`: reports whether a veto blocks closing a session.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::output::EXIT_REFUSED;
use super::output::{self, sanitize_line};
use crate::database::Database;
use crate::driver::{Inspection, LoadedRules, Paths};
use crate::engine;
use crate::observe::ProbeMode;
use crate::rules::ActionKind;
use crate::sim;

#[derive(clap::Args)]
pub struct MayReapArgs {
    /// The session's name, or its pane's id
    session: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct MayReapReport<'a> {
    session: &'a str,
    may_reap: bool,
    /// The ids of the vetoes that block closing the session.
    vetoes: Vec<&'a str>,
}

pub fn run(paths: &Paths, args: &MayReapArgs) -> Result<u8> {
    let database = Database::open_read_only(&paths.state_directory)?;
    let loaded = LoadedRules::load(paths, &database)?;
    let rules = &loaded.rules;
    let inspection = Inspection::with_probes(paths, rules, &database, ProbeMode::Blocking)?;
    let key = inspection.find_session_key(&args.session)?;
    // Use the facts that the next pass would derive, so that a wedge counts before any pass has detected it.
    let facts = sim::preview_facts(rules, &inspection)
        .into_iter()
        .find(|(session_key, _)| *session_key == key)
        .unwrap_or_default()
        .1;
    let vetoes = engine::list_vetoes(rules, ActionKind::Reap, &facts, loaded.summarize_first_error());

    let name = sanitize_line(&args.session);
    if args.json {
        let veto_ids: Vec<&str> = vetoes.iter().map(|(id, _)| *id).collect();
        output::print_json(&MayReapReport { session: &args.session, may_reap: vetoes.is_empty(), vetoes: veto_ids })?;
    } else if vetoes.is_empty() {
        output::print_text(&format!("Nothing vetoes closing {name}.\n"))?;
    } else {
        let rows = vetoes.iter().map(|(id, causes)| vec![format!("  {}", sanitize_line(id)), sanitize_line(causes)]);
        output::print_text(&format!("Keep {name}:\n{}", output::format_table(rows)))?;
    }
    Ok(if vetoes.is_empty() { 0 } else { EXIT_REFUSED })
}
