//! The tests of the real clients against mock APIs, in a network namespace. `cargo test-clients` runs them.

#[path = "../support/mod.rs"]
pub mod support;

mod capabilities;
mod claude;
mod codex_gemini;
mod cost;
mod crash;
mod differential;
mod doctor;
mod fleet_rules;
mod git_recipes;
mod handoff;
mod hazards;
mod headless;
mod hooks;
mod in_place;
mod instructions;
mod loops;
mod outcomes;
mod permissions;
mod pi;
mod quiet_hours;
mod restore;
mod rewind;
mod run;
mod scheduled_tasks;
mod screen_only;
mod stalls;
mod stops;
mod stored_secrets;
mod tool_events;
mod typing;
mod unfinished;
mod until_sandbox;
mod up;
