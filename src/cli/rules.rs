//! `genesis rules`: prints the merged rules.

use anyhow::{Result, ensure};

use super::output::EXIT_REFUSED;
use super::output::{self, BOLD, DIM, WARNING, apply_style, sanitize_line};
use crate::driver::Paths;
use crate::driver::loaded_rules::read_user_files;
use crate::rules::{KeyOrigin, Rules, SourceMap, ValidationLevel, list_key_origins};

#[derive(clap::Args)]
pub struct RulesArgs {
    /// Only tables or keys of this name, such as `wedge`, `rule.wedge`, `veto` or `canary`
    name: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &Paths, args: &RulesArgs) -> Result<u8> {
    let files = match read_user_files(paths).and_then(|files| Rules::load(&files, ValidationLevel::Full).map(|_| files))
    {
        Ok(files) => files,
        Err(diagnostics) => {
            output::print_rule_errors(&diagnostics);
            return Ok(EXIT_REFUSED);
        }
    };
    let mut keys = list_key_origins(&SourceMap::new(&files));
    if let Some(name) = &args.name {
        keys.retain(|origin| format!(".{}.{}.", origin.table, origin.key).contains(&format!(".{name}.")));
        ensure!(!keys.is_empty(), "the rules have no table or key `{name}`");
    }
    if args.json { output::print_json(&keys) } else { output::print_text(&render_toml(&keys)) }?;
    Ok(0)
}

/// Renders `keys` as TOML. A comment names each table's file or, if its keys come from several files, each key's file
/// and line.
fn render_toml(keys: &[KeyOrigin]) -> String {
    let mut text = String::new();
    for table in keys.chunk_by(|a, b| a.table == b.table) {
        let first_file = &table[0].file;
        let has_multiple_files = table.iter().any(|key| key.file != *first_file);
        let comment = if has_multiple_files { String::new() } else { apply_style(DIM, format!("  # {first_file}")) };
        text += &format!("{}{comment}\n", apply_style(BOLD, format!("[{}]", table[0].table)));
        for KeyOrigin { key, source_text, file, line, .. } in table {
            let style = if file.starts_with("shipped:") { DIM } else { WARNING };
            let comment =
                if has_multiple_files { apply_style(style, format!("  # {file}:{line}")) } else { String::new() };
            let value: Vec<String> = source_text.lines().map(sanitize_line).collect();
            text += &format!("{} = {}{comment}\n", sanitize_line(key), value.join("\n"));
        }
        text.push('\n');
    }
    text
}
