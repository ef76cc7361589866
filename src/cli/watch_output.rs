//! The output of `genesis watch`, which shows the status after each pass.

use std::io::{self, IsTerminal};

use anyhow::Result;

use super::output::{self, DIM, ERROR, apply_style};
use super::status::StatusReport;
use super::width;
use crate::facts::Time;

pub enum WatchOutput {
    Json,
    /// The alternate screen of a terminal, redrawn after each pass.
    Screen,
    /// A pipe or a file. The table is printed only when its content has changed.
    Lines {
        last_change_key: String,
    },
}

/// The JSON that is printed instead of the status when a pass fails.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct FailedPass {
    faults: Vec<String>,
}

impl WatchOutput {
    pub fn open(json: bool) -> Result<WatchOutput> {
        if json {
            return Ok(WatchOutput::Json);
        }
        if !io::stdout().is_terminal() {
            return Ok(WatchOutput::Lines { last_change_key: String::new() });
        }
        // Switch to the alternate screen, hide the cursor and disable line wrapping.
        output::print_raw("\x1b[?1049h\x1b[?25l\x1b[?7l")?;
        Ok(WatchOutput::Screen)
    }

    pub fn show_status(&mut self, status: Result<StatusReport>, now: Time) -> Result<()> {
        let format_error = |error: &anyhow::Error| {
            width::wrap_text(&apply_style(ERROR, format!("{error:#}")), width::get_output_width(), 0)
        };
        match (self, &status) {
            (WatchOutput::Json, Ok(status)) => output::print_json(status),
            (WatchOutput::Json, Err(error)) => output::print_json(&FailedPass { faults: vec![format!("{error:#}")] }),
            (WatchOutput::Lines { last_change_key }, _) => {
                let change_key = status.as_ref().map_or_else(format_error, StatusReport::compute_change_key);
                if *last_change_key == change_key {
                    return Ok(());
                }
                *last_change_key = change_key;
                output::print_text(&status.as_ref().map_or_else(format_error, StatusReport::render_text))
            }
            (WatchOutput::Screen, _) => {
                let title = apply_style(DIM, format!("genesis · {}", output::format_time(now)));
                let text = format!("{title}\n{}", status.as_ref().map_or_else(format_error, StatusReport::render_text));
                let mut lines: Vec<String> = text.lines().map(output::apply_colour_choice).collect();
                let height = output::get_terminal_size().map_or(usize::MAX, |(_, height)| height.max(2));
                if lines.len() > height {
                    let hidden_count = lines.split_off(height - 1).len();
                    lines.push(output::apply_colour_choice(&format!("{}… {hidden_count} more lines", anstyle::Reset)));
                }
                // Erasing from the end of a full line would also erase its last character.
                let erase_below = if lines.len() < height { "\n\x1b[J" } else { "" };
                output::print_raw(&format!("\x1b[H\x1b[2K{}{erase_below}", lines.join("\n\x1b[2K")))
            }
        }
    }
}

impl Drop for WatchOutput {
    fn drop(&mut self) {
        if matches!(self, WatchOutput::Screen)
            && let Err(error) = output::print_raw("\x1b[?7h\x1b[?25h\x1b[?1049l")
        {
            // The terminal may have been closed.
            tracing::debug!("cannot restore the terminal: {error:#}");
        }
    }
}
