//! `genesis thresholds`: lists the thresholds with their values and descriptions.

use anyhow::Result;

use super::output::{self, BOLD, DIM, EXIT_REFUSED, WARNING, apply_style, sanitize_line};
use super::width;
use crate::driver::Paths;
use crate::driver::loaded_rules::read_user_files;
use crate::rules::{Rules, Threshold, ValidationLevel, list_thresholds};

#[derive(clap::Args)]
pub struct ThresholdsArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &Paths, args: &ThresholdsArgs) -> Result<u8> {
    let files = read_user_files(paths).and_then(|files| Rules::load(&files, ValidationLevel::Full).map(|_| files));
    let files = match files {
        Ok(files) => files,
        Err(diagnostics) => {
            output::print_rule_errors(&diagnostics);
            return Ok(EXIT_REFUSED);
        }
    };
    let thresholds = list_thresholds(&files);
    if args.json {
        return output::print_json(&thresholds).map(|()| 0);
    }
    let format_row = |threshold: &Threshold| match threshold.value == threshold.shipped {
        true => vec![format!("{} = {}", threshold.key, threshold.value), apply_style(DIM, &threshold.meaning)],
        false => {
            let note = format!("{} (default: {}; set in {})", threshold.meaning, threshold.shipped, threshold.file);
            vec![format!("{} = {}", threshold.key, apply_style(WARNING, &threshold.value)), apply_style(DIM, note)]
        }
    };
    let format_table = |keys: &[Threshold]| {
        format!(
            "{}\n{}\n",
            apply_style(BOLD, format!("[{}]", keys[0].table)),
            width::format_wrapped_table(keys.iter().map(format_row))
        )
    };
    let text: String = thresholds.chunk_by(|a, b| a.table == b.table).map(format_table).collect();
    let file = sanitize_line(paths.rules.join("mine.toml").display());
    output::print_text(
        &(text
            + &width::wrap_to_terminal(&format!("To change one, write it under its heading in a file such as {file}"))),
    )?;
    Ok(0)
}
