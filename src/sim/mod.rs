//! Runs the driver's loop against a fake host, for scenarios, transcript replays and forecasts.

mod fake_host;
pub mod fleet_replay;
mod forecast;
pub mod replay;
pub mod saved;
pub mod scenario;
mod simulation;

pub use fake_host::FakeHost;
pub use forecast::{Forecast, RuleForecast, SessionForecast, compute_forecast};
pub use simulation::{Simulation, preview_facts};
