//! A map that is stored as one JSON row per key. Only the rows that have changed are parsed or written.

use std::collections::BTreeMap;
use std::ops::Deref;

use anyhow::{Context, Result};
use rusqlite::types::Assign;
use rusqlite::{Connection, OptionalExtension, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::facts::{RuleId, SessionKey};

impl ToSql for SessionKey {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        self.as_str().to_sql(assign)
    }
}

impl ToSql for RuleId {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        self.as_str().to_sql(assign)
    }
}

/// The rows as they are in the database, each as its JSON text and its parsed value.
pub struct JsonTable<K, T>(BTreeMap<K, (String, T)>);

impl<K, T> Default for JsonTable<K, T> {
    fn default() -> Self {
        JsonTable(BTreeMap::new())
    }
}

impl<K, T> JsonTable<K, T>
where
    K: Clone + Ord + From<String> + Deref<Target = str>,
    T: Clone + PartialEq + DeserializeOwned,
{
    pub(super) fn load(&mut self, connection: &Connection, table: &str) -> Result<BTreeMap<K, T>> {
        self.load_with(connection, table, |json| serde_json::from_str(json))
    }

    pub(super) fn load_with(
        &mut self,
        connection: &Connection,
        table: &str,
        parse: fn(&str) -> serde_json::Result<T>,
    ) -> Result<BTreeMap<K, T>> {
        let mut previous_rows = std::mem::take(&mut self.0);
        let read = |row: &rusqlite::Row| -> Result<_> {
            let key = K::from(row.get(0)?);
            let json = row.get_ref(1)?.as_str()?;
            let unchanged = previous_rows.remove(&key).filter(|(text, _)| text == json);
            Ok((key, unchanged.map_or_else(|| parse(json).map(|item| (json.to_owned(), item)), Ok)?))
        };
        let mut select = connection.prepare_cached(&format!("SELECT key, value FROM {table}"))?;
        let rows = select.query_and_then([], read)?.collect::<Result<_>>();
        self.0 = rows.with_context(|| format!("cannot read the table `{table}`"))?;
        Ok(self.0.iter().map(|(key, (_, item))| (key.clone(), item.clone())).collect())
    }

    /// Writes the changed `items` to `table`, and deletes the removed ones. Rows that were never loaded are not
    /// changed.
    pub(super) fn save(
        &mut self,
        connection: &Connection,
        table: &str,
        items: &BTreeMap<K, T>,
        serialize: fn(&T) -> serde_json::Result<String>,
    ) -> Result<()> {
        for (key, _) in self.0.extract_if(.., |key, _| !items.contains_key(key)) {
            connection.prepare_cached(&format!("DELETE FROM {table} WHERE key = ?"))?.execute([&*key])?;
        }
        for (key, item) in items {
            let stored = self.0.get(key);
            if stored.is_none_or(|(_, stored)| stored != item) {
                let json = serialize(item)?;
                if stored.is_none_or(|(text, _)| *text != json) {
                    write_json_text(connection, table, key, &json)?;
                }
                self.0.insert(key.clone(), (json, item.clone()));
            }
        }
        Ok(())
    }
}

pub(super) fn read_json_text(connection: &Connection, table: &str, key: &str) -> Result<Option<String>> {
    let mut select = connection.prepare_cached(&format!("SELECT value FROM {table} WHERE key = ?"))?;
    Ok(select.query_row([key], |row| row.get(0)).optional()?)
}

pub(super) fn write_json_text(connection: &Connection, table: &str, key: &str, text: &str) -> Result<()> {
    let upsert = format!("INSERT INTO {table} VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2");
    connection.prepare_cached(&upsert)?.execute([key, text])?;
    Ok(())
}

pub(super) fn read_value<T: DeserializeOwned>(connection: &Connection, table: &str, key: &str) -> Result<Option<T>> {
    Ok(read_json_text(connection, table, key)?.map(|text| serde_json::from_str(&text)).transpose()?)
}

pub(super) fn write_value(connection: &Connection, table: &str, key: &str, value: &impl Serialize) -> Result<()> {
    write_json_text(connection, table, key, &serde_json::to_string(value)?)
}
