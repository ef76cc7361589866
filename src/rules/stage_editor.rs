//! Edits one rule's `stage` in a rule file, and preserves the rest of the text.

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use super::Stage;

/// Returns whether the TOML in `text` sets the stage of rule `id`, or `None` if it has no table for that rule.
pub fn find_stage_override(text: &str, id: &str) -> Option<bool> {
    let document: DocumentMut = text.trim_start_matches('\u{feff}').parse().ok()?;
    Some(document.get("rule")?.get(id)?.get("stage").is_some())
}

/// Returns `text` with the stage of rule `id` set to `stage`, or removed if `stage` is `None`.
pub fn set_rule_stage(text: &str, id: &str, stage: Option<Stage>) -> Result<String> {
    let body = text.trim_start_matches('\u{feff}');
    let mut document: DocumentMut = body.replace("\r\n", "\n").parse()?;
    // toml_edit treats the comments of a file without tables as trailing, but they must stay at the top.
    let preamble = if document.is_empty() { std::mem::take(&mut document).to_string() } else { String::new() };
    let rules = get_or_insert_table(document.as_table_mut(), "rule", true)?;
    let rule = get_or_insert_table(rules, id, false)?;
    match (stage.map(|stage| Value::from(stage.to_string())), rule.get_mut("stage").and_then(Item::as_value_mut)) {
        (Some(mut new_value), Some(old_value)) => {
            *new_value.decor_mut() = old_value.decor().clone();
            *old_value = new_value;
        }
        (Some(new_value), None) => {
            rule.insert("stage", new_value.into());
        }
        (None, _) => return Ok(restore_text_format(text, &remove_stage(&body.replace("\r\n", "\n"), id)?)),
    }
    let separator = if preamble.is_empty() || preamble.ends_with('\n') { "" } else { "\n" };
    Ok(restore_text_format(text, &format!("{preamble}{separator}{document}")))
}

fn get_or_insert_table<'a>(
    parent: &'a mut dyn TableLike,
    key: &str,
    is_implicit: bool,
) -> Result<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut table = Table::new();
        table.set_implicit(is_implicit);
        parent.insert(key, table.into());
    }
    parent.get_mut(key).and_then(Item::as_table_like_mut).with_context(|| format!("`{key}` is not a table"))
}

/// Removes the `stage` key of rule `id`, and preserves the comments above and after it.
fn remove_stage(text: &str, id: &str) -> Result<String> {
    let document = toml_edit::Document::parse(text)?;
    let rule = document.get("rule").and_then(|rules| rules.get(id));
    let is_inline = document.get("rule").into_iter().chain(rule).any(Item::is_inline_table);
    let Some(value_span) = rule.and_then(|rule| rule.get("stage")?.span()) else { return Ok(text.to_owned()) };
    if is_inline {
        let mut document = document.into_mut();
        get_or_insert_table(get_or_insert_table(document.as_table_mut(), "rule", true)?, id, false)?.remove("stage");
        return Ok(document.to_string());
    }
    let before = &text[..text[..value_span.start].rfind('\n').map_or(0, |end| end + 1)];
    let after = text[value_span.end..].trim_start_matches([' ', '\t']);
    Ok(format!("{before}{}", after.trim_prefix('\n')))
}

/// Returns `edited` with the byte order mark and the line endings of `original`.
fn restore_text_format(original: &str, edited: &str) -> String {
    let byte_order_mark = if original.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    byte_order_mark.to_owned()
        + &if original.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_the_stage_preserves_the_rest_of_the_file() {
        let live = Some(Stage::Live);
        for (before, stage, after) in [
            ("", live, "[rule.wedge]\nstage = \"live\"\n"),
            ("# Mine.", live, "# Mine.\n[rule.wedge]\nstage = \"live\"\n"),
            ("[let] # a\nx = 1\n", live, "[let] # a\nx = 1\n\n[rule.wedge]\nstage = \"live\"\n"),
            (
                "\u{feff}[rule.wedge]\r\n# why\r\nstage  = 'off' # b\r\n",
                live,
                "\u{feff}[rule.wedge]\r\n# why\r\nstage  = \"live\" # b\r\n",
            ),
            ("rule.wedge.priority = 1\n", live, "rule.wedge.priority = 1\nrule.wedge.stage = \"live\"\n"),
            (
                "[rule.wedge]\n# why\nstage = 'off' # b\npriority = 1\n",
                None,
                "[rule.wedge]\n# why\n# b\npriority = 1\n",
            ),
            ("rule.wedge.stage = 'off'\n[let]\n", None, "[let]\n"),
            ("[rule]\nwedge = { stage = 'off', priority = 1 }\n", None, "[rule]\nwedge = { priority = 1 }\n"),
        ] {
            assert_eq!(set_rule_stage(before, "wedge", stage).unwrap(), after);
        }
    }
}
