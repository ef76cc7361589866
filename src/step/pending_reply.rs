//! Replies for the agent, which are queued until a hook call can deliver them.

use serde::{Deserialize, Serialize};

use super::HookReply;
use crate::facts::{HookEvent, JobId, RuleId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingReply {
    pub reply: HookReply,
    #[serde(rename = "recovery")]
    pub is_recovery: bool,
    pub rule: Option<RuleId>,
    pub action: String,
    /// The id of the job for which the reply asks the agent to stop. The reply is dropped when that job ends.
    #[serde(rename = "leads_to")]
    pub job_id: Option<JobId>,
    #[serde(rename = "delivered")]
    pub is_delivered: bool,
    /// When the request to end the turn was last sent, by a hook or a key press.
    #[serde(rename = "given_at", default)]
    pub sent_at: Option<Time>,
    /// The reply also applies to later turns, until its rule's episode ends.
    #[serde(rename = "lasts", default)]
    pub is_persistent: bool,
}

impl PendingReply {
    /// Applies `event`, and returns whether the reply is still valid. A request to end one turn does not apply to the
    /// next.
    pub fn apply_event(&mut self, event: HookEvent, was_compacted: bool) -> bool {
        if self.is_persistent && event != HookEvent::Tool {
            self.sent_at = None;
        }
        self.is_persistent
            || if self.reply.ends_turn { event == HookEvent::Tool } else { self.is_recovery || !was_compacted }
    }

    /// Returns whether the response to `event` delivers the reply. A prompt that the user typed is not rejected, and
    /// its turn ends after the first tool call.
    pub fn is_due(&self, event: HookEvent, is_typed: bool) -> bool {
        event.can_deliver(self.reply.ends_turn)
            || (self.is_persistent && (event == HookEvent::Stop || (event == HookEvent::Prompt && !is_typed)))
    }
}
