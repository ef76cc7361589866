//! Detects rows that were written out of order, as a client can do in a short turn.

use serde::{Deserialize, Serialize};

use crate::agents::transcript::row::{RowEvent, TranscriptRow};
use crate::facts::{Time, hash_text};

/// The position of the latest row in conversation order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowOrder {
    #[serde(rename = "at")]
    latest_at: Option<Time>,
    /// A hash of that row's id, or of the id of its latest descendant.
    #[serde(rename = "tip")]
    tip_id: Option<u64>,
}

impl RowOrder {
    /// Records `row`, and returns whether it belongs before a row that has already been read. A descendant of the
    /// latest row is never late, so a clock that is set back has no effect.
    pub fn check_is_late(&mut self, row: &TranscriptRow) -> bool {
        let is_descendant = self.tip_id.is_some() && row.parent.map(hash_text) == self.tip_id;
        let is_late = !is_descendant && row.parse_time().is_some_and(|time| Some(time) < self.latest_at);
        let advances = !is_late
            && matches!(
                row.event,
                RowEvent::Prompt
                    | RowEvent::Wake
                    | RowEvent::Reply { .. }
                    | RowEvent::Failed { .. }
                    | RowEvent::Compacted
            );
        if advances {
            self.latest_at = row.parse_time();
        }
        if advances || is_descendant {
            self.tip_id = row.id.map(hash_text);
        }
        is_late
    }
}
