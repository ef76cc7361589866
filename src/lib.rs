//! genesis keeps unattended coding agents working. `docs/architecture.md` is the map of these modules.

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]
// A `Result` must be handled or logged, and never discarded.
#![cfg_attr(not(test), deny(clippy::let_underscore_must_use, clippy::unused_result_ok))]

pub mod act;
pub mod agents;
pub mod audit;
pub mod cli;
pub mod database;
pub mod decide;
pub mod derive;
pub mod driver;
pub mod engine;
pub mod expr;
pub mod facts;
#[cfg(test)]
mod format_tests;
pub mod headless;
pub mod host;
pub mod notify;
pub mod observe;
pub mod os;
pub mod relay;
pub mod rules;
pub mod setup;
pub mod sim;
pub mod step;
pub mod timer;
