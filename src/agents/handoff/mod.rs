//! Summarises a transcript, and renders the handoff from which another conversation continues the work.

mod budget;
mod builder;
mod history;
mod instruction;
mod paste;
mod queue;
mod reference;
mod render;
mod screen_prompts;
mod screen_tail;
mod summary;
mod text;

pub use builder::SummaryBuilder;
pub use history::LiveEvidence;
pub use instruction::Instruction;
pub use paste::{escape_for_pasting, find_recipient_pid, format_for_pasting};
pub use reference::{EmptyRecordStore, RecordStore, find_reference, format_reference};
pub use render::{
    HandoffAudience, HandoffBudget, HandoffContext, format_masked_section, quote_instructions, render_handoff,
};
pub use screen_prompts::merge_screen_prompts;
pub use screen_tail::ScreenTail;
pub use summary::{BackgroundWork, BackgroundWorkKind, HandoffSummary};
pub use text::{sanitize_text, strip_controls, truncate_for_client, truncate_middle, truncate_to_units};
