//! `genesis schema`: prints JSON Schemas.

use anyhow::Result;
use clap::ValueEnum;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, json_schema};

use super::{check, facts, may_reap, output, replay, rollout, status, test, watch_output};
use crate::audit::AuditRow;
use crate::database::{NumberedAuditRow, PassRecord};
use crate::facts::ValueType;
use crate::rules::{self, KeyOrigin, Rules};
use crate::setup::doctor::Diagnosis;
use crate::sim::Forecast;
use crate::sim::scenario::Scenario;

#[derive(clap::Args)]
pub struct SchemaArgs {
    /// A kind of file, or a command for its --json output [default: list the names]
    name: Option<SchemaName>,
}

#[derive(Clone, Copy, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum SchemaName {
    RuleFile,
    Scenario,
    Check,
    Do,
    Doctor,
    Facts,
    History,
    Log,
    MayReap,
    Replay,
    Rollout,
    Rules,
    Status,
    Test,
    Thresholds,
    Tick,
    Watch,
}

pub fn run(args: &SchemaArgs) -> Result<u8> {
    let text = match args.name {
        Some(name) => serde_json::to_string_pretty(&build_schema(name))? + "\n",
        None => SchemaName::value_variants().iter().map(|name| format!("{name}\n")).collect(),
    };
    output::print_text(&text)?;
    Ok(0)
}

fn build_schema(name: SchemaName) -> Schema {
    let mut schema = match name {
        SchemaName::RuleFile => rules::schema::build_rule_file_schema(),
        SchemaName::Scenario => SchemaSettings::draft07().into_generator().into_root_schema_for::<Scenario>(),
        SchemaName::Check => build_union_schema::<Forecast, check::ValidationReport>(),
        SchemaName::Do | SchemaName::Tick => build_output_schema::<PassRecord>(),
        SchemaName::Doctor => build_output_schema::<Diagnosis>(),
        SchemaName::Facts => build_output_schema::<Vec<facts::FactDescription>>(),
        SchemaName::History => build_output_schema::<Vec<PassRecord>>(),
        SchemaName::Log => build_output_schema::<NumberedAuditRow>(),
        SchemaName::MayReap => build_output_schema::<may_reap::MayReapReport>(),
        SchemaName::Replay => build_output_schema::<replay::ReplayReport>(),
        SchemaName::Rollout => build_union_schema::<rollout::RolloutReport, Vec<AuditRow>>(),
        SchemaName::Rules => build_output_schema::<Vec<KeyOrigin>>(),
        SchemaName::Status => build_union_schema::<status::StatusReport, status::StatusDigest>(),
        SchemaName::Test => build_output_schema::<test::TestReport>(),
        SchemaName::Thresholds => build_output_schema::<Vec<rules::Threshold>>(),
        SchemaName::Watch => build_union_schema::<status::StatusReport, watch_output::FailedPass>(),
    };
    add_fact_examples(&mut schema);
    schema.insert("title".into(), format!("genesis {name}").into());
    schema
}

/// Lists the built-in values of each enumeration that rule files or clients can extend. An `enum` would reject the
/// added values, and editors complete `examples` too.
fn add_fact_examples(schema: &mut Schema) {
    let Some(properties) = schema.pointer_mut("/definitions/Facts/properties") else { return };
    let enumerations = Rules::load_built_in().enumerations;
    for (fact, enumeration) in enumerations.iter().filter(|(fact, _)| fact.get_type() == ValueType::Text) {
        for path in [fact.name().to_owned(), fact.name().replacen('.', "/properties/", 1)] {
            if let Some(property) = properties.pointer_mut(&format!("/{path}")) {
                property["examples"] = enumeration.values.iter().cloned().collect();
            }
        }
    }
}

fn build_output_schema<T: JsonSchema>() -> Schema {
    SchemaSettings::draft07().for_serialize().into_generator().into_root_schema_for::<T>()
}

/// Builds the schema of a command that prints either `A` or `B`.
fn build_union_schema<A: JsonSchema, B: JsonSchema>() -> Schema {
    let mut generator = SchemaSettings::draft07().for_serialize().into_generator();
    let alternatives = [generator.subschema_for::<A>(), generator.subschema_for::<B>()];
    let definitions = generator.take_definitions(true);
    json_schema!({"$schema": generator.settings().meta_schema, "anyOf": alternatives, "definitions": definitions})
}
