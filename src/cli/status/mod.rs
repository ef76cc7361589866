//! `genesis status`: prints the sessions, or a digest of a period.

mod activity;
mod digest;
mod source;
mod table;

use anyhow::Result;

pub use activity::describe_activity;
pub use digest::StatusDigest;
pub use source::StatusSource;
pub use table::{SessionStatus, StatusReport, format_summary};

use super::output::{self, EXIT_REFUSED};
use super::width;
use crate::driver::Paths;
use crate::facts::SignedDuration;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Summarize the events within this duration of now, such as 10h
    #[arg(long, value_name = "DURATION", value_parser = super::output::parse_duration_argument)]
    since: Option<SignedDuration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &Paths, args: &StatusArgs) -> Result<u8> {
    let source = StatusSource::load(paths)?;
    match (args.since.map(|period| StatusDigest::new(&source, period)).transpose()?, args.json) {
        (Some(digest), true) => output::print_json(&digest),
        (Some(digest), false) => output::print_text(&digest.render_text(width::get_output_width())),
        (None, true) => output::print_json(&source.status),
        (None, false) => output::print_text(&source.status.render_text()),
    }?;
    Ok(if source.loaded_rules.diagnostics.is_empty() { 0 } else { EXIT_REFUSED })
}
