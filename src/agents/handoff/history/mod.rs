//! The user's instructions in one transcript, and which of them still apply.

mod segments;
mod withdrawal;

pub use segments::InstructionHistory;
pub use withdrawal::LiveEvidence;
