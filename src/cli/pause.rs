//! `genesis pause` and `genesis resume`: suspend and restore interventions.

use anyhow::Result;

use super::output::{self, sanitize_line};
use crate::database::Database;
use crate::driver::pauses::{self, Pauses};
use crate::driver::{Driver, Inspection, LoadedRules, PassSchedule, Paths};
use crate::engine::DecisionTrigger;
use crate::facts::{SessionKey, SignedDuration, format_duration};

#[derive(clap::Args)]
pub struct PauseArgs {
    /// [default: every session]
    session: Option<String>,
    /// End the pause after this duration, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = super::output::parse_duration_argument)]
    duration: Option<SignedDuration>,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// [default: every session]
    session: Option<String>,
}

pub fn run_pause(paths: &Paths, args: &PauseArgs) -> Result<u8> {
    let session = find_session_key(paths, args.session.as_deref())?;
    let mut until = args.duration.map(|duration| paths.system.clock.now() + duration);
    if let Err(error) = pauses::write_pause(&paths.state_directory, session.as_ref(), until) {
        // An indefinite pause is an empty file, which can be created on a full disk.
        pauses::write_pause(&paths.state_directory, session.as_ref(), None)?;
        output::print_error(&format!(
            "the end time of the pause cannot be written, so it lasts until `genesis resume`: {error:#}"
        ));
        until = None;
    }
    // The pause is already in effect, even if the database cannot be written.
    if let Err(error) = send_to_engine(paths, DecisionTrigger::Pause { session: session.clone(), until }) {
        output::print_error(&format!("the pause is in effect, but is not audited: {error:#}"));
    }
    let end_description = until
        .and(args.duration)
        .map_or("until `genesis resume`".into(), |duration| format!("for {}", format_duration(duration)));
    output::print_text(&format!(
        "genesis will not intervene in {} {end_description}.\n",
        sanitize_line(args.session.as_deref().unwrap_or("any session"))
    ))?;
    Ok(0)
}

pub fn run_resume(paths: &Paths, args: &ResumeArgs) -> Result<u8> {
    let session = find_session_key(paths, args.session.as_deref())?;
    let driver = send_to_engine(paths, DecisionTrigger::Resume { session: session.clone() })?;
    pauses::remove_pause(&paths.state_directory, session.as_ref())?;
    driver.back_up_safeguards()?;
    match Pauses::read(&paths.state_directory, paths.system.clock.now()).get_pause(None) {
        Some(_) => output::print_text("Every session is still paused. `genesis resume` with no name ends that.\n"),
        None => output::print_text(&format!(
            "genesis supervises {} again.\n",
            sanitize_line(args.session.as_deref().unwrap_or("every session"))
        )),
    }?;
    Ok(0)
}

/// Resolves `name` to a session key. The hosts are sufficient for that, so it also works when the database cannot be
/// read.
fn find_session_key(paths: &Paths, name: Option<&str>) -> Result<Option<SessionKey>> {
    let Some(name) = name else { return Ok(None) };
    let inspect_sessions = |database: Database| {
        Inspection::observe_sessions(paths, &LoadedRules::load(paths, &database)?.rules, &database)
    };
    let inspection = Database::open_read_only(&paths.state_directory)
        .and_then(inspect_sessions)
        .or_else(|_| inspect_sessions(Database::open_in_memory()?))?;
    inspection.find_session_key(name).map(Some)
}

fn send_to_engine(paths: &Paths, input: DecisionTrigger) -> Result<Driver> {
    let driver = Driver::open(paths)?;
    driver.run_schedule(&PassSchedule::Once(input), &output::print_waiting_notice).map(|_| driver)
}
