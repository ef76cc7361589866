//! `genesis check --save`: writes the live state as a scenario.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value as Json, json};

use crate::agents::sanitize_capture;
use crate::facts::{Fact, FactValue, SessionKey, format_duration};
use crate::rules::Rules;
use crate::sim::{Forecast, SessionForecast, scenario};

/// Facts that the engine derives from the others. They are not saved, because a saved value would stay constant.
const DERIVED_FACTS: [Fact; 7] =
    [Fact::Name, Fact::Pid, Fact::Recovering, Fact::Cooling, Fact::FleetSessions, Fact::ErrorAge, Fact::ResetsIn];
const PREAMBLE: &str = "\
# Saved by `genesis check --save`. `genesis test` runs it, and `genesis check` dry-runs it.
# `expect` and `forbid` hold what genesis does now: change them to what it should do.
# Remove a fact to have it read from the `screen` again. Known kinds of secret are masked; read it before you share it.
";

pub fn save_scenario(
    path: &Path,
    rules: &Rules,
    forecast: &Forecast,
    get_screen: impl Fn(&SessionKey) -> Option<String>,
) -> Result<()> {
    ensure!(!forecast.sessions.is_empty(), "there is no session to save");
    let sessions: Vec<Json> =
        forecast.sessions.iter().map(|session| serialize_session(rules, session, get_screen(&session.key))).collect();
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let zone = jiff::tz::TimeZone::system();
    let mut document =
        json!({ "name": name, "now": forecast.now, "zone": zone.iana_name(), "until": "1m", "sessions": sessions });

    // The expected rows come from running the scenario, which starts without the currently open episodes.
    let rows =
        scenario::parse_scenarios(&serde_saphyr::to_string(&document)?)?.swap_remove(0).collect_audit_rows(rules)?;
    let build_pattern =
        |row: &crate::audit::AuditRow| json!({ "kind": row.kind, "session": row.session, "rule": row.rule });
    let sessions_without_rows =
        forecast.sessions.iter().filter(|session| rows.iter().all(|row| row.session.as_ref() != Some(&session.name)));
    document["expect"] = rows.iter().map(build_pattern).collect();
    document["forbid"] = sessions_without_rows.map(|session| json!({ "session": session.name })).collect();

    let text = format!("{PREAMBLE}{}", serde_saphyr::to_string(&document)?);
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("{} cannot be created", path.display()))
}

fn serialize_session(rules: &Rules, session: &SessionForecast, screen: Option<String>) -> Json {
    let is_derived = |name: &str| {
        ["clock.", "client."].iter().any(|prefix| name.starts_with(prefix))
            || Fact::from_name(name).is_some_and(|fact| DERIVED_FACTS.contains(&fact))
    };
    let serialize_value = |value: &FactValue| match value {
        FactValue::Text(text) => json!(rules.secrets.mask_text(text)),
        FactValue::Duration(duration) if *duration >= jiff::SignedDuration::ZERO => json!(format_duration(*duration)),
        other => json!(other),
    };
    let saved_facts = session.facts.iter_by_name().filter(|(name, value)| value.is_known() && !is_derived(name));
    let facts: Map<String, Json> = saved_facts.map(|(name, value)| (name.to_owned(), serialize_value(value))).collect();
    // Styles are stripped if the screen contains a secret, because an escape sequence inside one would prevent a
    // pattern match.
    let mask_screen = |ansi: String| {
        let masked = sanitize_capture(&rules.secrets, &ansi);
        if masked == super::output::strip_styles(&ansi) { ansi } else { masked }
    };
    json!({ "name": session.name, "facts": facts, "screen": screen.map(mask_screen) })
}
