//! The loop, and the code that runs it on this machine. No other module writes to the database.

mod commit;
mod context;
pub mod cycle;
mod effects;
pub mod hook;
mod inbox;
mod inspection;
mod instance;
mod live;
pub mod loaded_rules;
mod outbox;
mod paths;
pub mod pauses;
mod quarantine;
pub mod repair;
pub mod rollout;
mod safeguards;
mod schedule;
mod unmute;
pub mod wake;
mod workers;

pub use inspection::Inspection;
pub use instance::Driver;
pub use loaded_rules::LoadedRules;
pub use paths::{Paths, RuleCompiler};
pub use schedule::{PassSchedule, SchedulerExit};
