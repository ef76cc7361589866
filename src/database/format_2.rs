//! Migrates format 1 to format 2: converts a job's flags into its state, renames fields, and resets hashes.

use anyhow::Result;
use rusqlite::Connection;
use serde_json::{Map, Value, json};

use super::table::{self, JsonTable};

pub(super) fn migrate(connection: &Connection) -> Result<()> {
    // The new table name also prevents a `watch` process of the earlier release from committing.
    connection.execute_batch("ALTER TABLE trails RENAME TO caches; DELETE FROM singles WHERE key = 'hook_guide';")?;
    let caches = JsonTable::<String, Value>::default().load(connection, "caches").unwrap_or_default();
    for (key, mut cache) in caches {
        rename_fields(&mut cache, &[("occupant", "agent_process"), ("cache", "state")]);
        table::write_value(connection, "caches", &key, &cache)?;
    }
    for (key, mut session) in JsonTable::<String, Value>::default().load(connection, "sessions")? {
        migrate_session(&mut session);
        table::write_value(connection, "sessions", &key, &session)?;
    }
    if let Some(mut fleet) = table::read_value::<Value>(connection, "singles", "fleet")? {
        // Account ids have changed, so a limit that was latched for one account is latched for all.
        for counter in iter_array_mut(fleet.pointer_mut("/ledger/latched")) {
            *counter = counter.as_str().and_then(|name| name.split(" for ").next()).into();
        }
        table::write_value(connection, "singles", "fleet", &fleet)?;
    }
    Ok(())
}

fn migrate_session(session: &mut Value) {
    rename_fields(session, &[("past", "history"), ("heard", "hooks"), ("mail", "pending")]);
    for pending in iter_array_mut(session.get_mut("pending")) {
        rename_fields(pending, &[("letter", "reply"), ("paves_way_for", "leads_to")]);
    }
    if let Some(identity) = session.get_mut("identity") {
        rename_fields(identity, &[("pane", "terminal")]);
    }
    if let Some(hooks) = session.get_mut("hooks") {
        rename_fields(hooks, &[("gauge", "usage")]);
    }
    // Clearing the hash makes the next observation a first one. Otherwise its new hashes would count as a reply and as
    // a repeat of the error.
    if let Some(progress) = session.pointer_mut("/history/progress") {
        *progress = Value::Null;
    }
    if let Some(error) = session.pointer_mut("/history/error").filter(|error| error.is_object()) {
        rename_fields(error, &[("mark", "hash")]);
        error["repeats"] =
            error["repeats"].as_u64().map(|count| count.saturating_sub((error["stands"] == true).into())).into();
    }
    for episode in session.get_mut("episodes").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
        rename_fields(episode, &[("standing", "state")]);
        if let Some(fingerprint) = episode.get_mut("fingerprint") {
            *fingerprint = Value::Null;
        }
    }
    for job in iter_array_mut(session.get_mut("jobs")).filter(|job| job.is_object()) {
        migrate_job(job);
    }
}

fn migrate_job(job: &mut Value) {
    let [mut step, held, deferred, trigger, withdrawal] =
        ["running", "held", "deferred", "trigger", "cancelled"].map(|key| job[key].take());
    job["state"] = if step.is_object() {
        step["withdrawal"] = withdrawal;
        match step["runner"]["pid"] == 0 {
            true => json!({"suspended": {"by": ["launch"], "step": step}}),
            false => json!({"running": {"runner": step["runner"], "step": step}}),
        }
    } else if job["failed"] == true || withdrawal.is_string() {
        json!({"ended": {"withdrawal": withdrawal}})
    } else if held.is_object() {
        json!({"blocked": {"by": held["by"]}})
    } else {
        json!("ready")
    };
    job["wait"] = if held.is_object() { held } else { deferred };
    job["cause"] = if trigger.is_null() { "direct".into() } else { trigger };
    job["starts"] = job["cursor"].clone();
    job["progress"] = match (job["performed"] == true, job["begun"] == true) {
        (true, _) => "performed",
        (_, true) => "admitted",
        _ => "new",
    }
    .into();
}

fn iter_array_mut(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

fn rename_fields(object: &mut Value, names: &[(&str, &str)]) {
    let Some(fields) = object.as_object_mut() else { return };
    for (old, new) in names {
        if let Some(value) = fields.remove(*old) {
            fields.insert(new.to_string(), value);
        }
    }
}
