//! `genesis facts`: lists the facts with their types.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::output::{self, BOLD, DIM, apply_style};
use crate::driver::Paths;
use crate::driver::loaded_rules::read_user_files;
use crate::expr::Enumeration;
use crate::facts::{Fact, ValueType};
use crate::rules::{Rules, ValidationLevel};

#[derive(clap::Args)]
pub struct FactsArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct FactDescription {
    name: String,
    r#type: &'static str,
    /// The values of an enumeration, including those that the user's rule files define.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
    /// Whether a client may report a value that is not in `values`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_open: bool,
    doc: &'static str,
}

pub fn run(paths: &Paths, args: &FactsArgs) -> Result<u8> {
    // Invalid rule files are not an error here, because the user needs the list to fix them.
    let rules = read_user_files(paths)
        .and_then(|files| Rules::load(&files, ValidationLevel::Quick))
        .unwrap_or_else(|_| Rules::load_built_in());
    let find_enumeration = |name: &str| rules.enumerations.get(&Fact::from_name(name)?);
    let describe_fact = |name: String, fact_type: ValueType, doc| {
        let Enumeration { values, is_open } = find_enumeration(&name).cloned().unwrap_or_default();
        FactDescription { name, r#type: fact_type.name(), values: Vec::from_iter(values), is_open, doc }
    };
    let catalogue_facts =
        Fact::ALL.iter().map(|fact| describe_fact(fact.name().into(), fact.get_type(), fact.get_description()));
    let probe_facts = rules.list_probe_facts().into_iter();
    let facts: Vec<FactDescription> = catalogue_facts
        .chain(probe_facts.map(|(name, fact_type)| describe_fact(name, fact_type, "From a `[probe]` of yours.")))
        .collect();
    let format_values = |enumeration: &Enumeration| {
        let label = if enumeration.is_open { "Known values" } else { "One of" };
        format!(" {label}: {}.", enumeration.list_display_values().join(", "))
    };
    let format_row = |fact: &FactDescription| {
        let values = find_enumeration(&fact.name).map(format_values).unwrap_or_default();
        let description = output::sanitize_line(format!("{}{values}", fact.doc));
        vec![apply_style(BOLD, &fact.name), apply_style(DIM, fact.r#type), description]
    };
    if args.json {
        output::print_json(&facts)
    } else {
        output::print_text(&super::width::format_wrapped_table(facts.iter().map(format_row)))
    }?;
    Ok(0)
}
