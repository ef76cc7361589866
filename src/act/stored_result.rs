//! The result of a respawn, in the format in which a plan file stores it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::step::{ConversationChange, FailureCode, RespawnResult, StepEffect, StepFailure, StepOutcome};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredRespawnResult {
    detail: String,
    #[serde(with = "crate::facts::stored_path")]
    handoff: Option<PathBuf>,
    #[serde(rename = "fresh")]
    has_changed_conversation: bool,
    #[serde(rename = "rewound")]
    is_rewound: bool,
    is_reopened: bool,
    #[serde(rename = "tasks")]
    open_task_ids: Vec<String>,
    #[serde(rename = "restarted")]
    is_restarted: bool,
    #[serde(rename = "prompted")]
    has_prompted: bool,
    #[serde(rename = "problem")]
    failure_message: Option<String>,
    /// Absent in the plans of database formats 1 and 2.
    failure_code: Option<FailureCode>,
    /// These two fields are part of the format, and are always false for a completed respawn.
    #[serde(rename = "must_type")]
    must_type_handoff: bool,
    #[serde(rename = "ends_rung")]
    ends_level: bool,
}

impl StoredRespawnResult {
    /// Returns `None` unless `outcome` is that of a completed respawn.
    pub fn from_outcome(outcome: &StepOutcome) -> Option<StoredRespawnResult> {
        let StepOutcome::Done(result) = outcome else { return None };
        let respawn = result.effect.as_respawn()?;
        let open_task_ids = respawn.conversation.get_open_task_ids();
        Some(StoredRespawnResult {
            detail: result.detail.clone(),
            handoff: respawn.handoff.clone(),
            has_changed_conversation: open_task_ids.is_some(),
            is_rewound: matches!(respawn.conversation, ConversationChange::Rewound { .. }),
            is_reopened: respawn.conversation == ConversationChange::Reopened,
            open_task_ids: open_task_ids.unwrap_or_default().to_vec(),
            is_restarted: respawn.is_restarted,
            has_prompted: respawn.has_prompted,
            failure_message: respawn.failure.as_ref().map(|failure| failure.message.clone()),
            failure_code: respawn.failure.as_ref().map(|failure| failure.code),
            ..StoredRespawnResult::default()
        })
    }

    pub fn into_outcome(self) -> StepOutcome {
        let conversation = match (self.is_rewound, self.has_changed_conversation) {
            (true, _) => ConversationChange::Rewound { open_task_ids: self.open_task_ids },
            (false, true) => ConversationChange::New { open_task_ids: self.open_task_ids },
            (false, false) if self.is_reopened => ConversationChange::Reopened,
            (false, false) => ConversationChange::Unchanged,
        };
        let respawn = RespawnResult {
            handoff: self.handoff,
            conversation,
            is_restarted: self.is_restarted,
            has_prompted: self.has_prompted,
            failure: self
                .failure_message
                .map(|message| StepFailure::new(self.failure_code.unwrap_or_default(), message)),
        };
        StepOutcome::from_effect(StepEffect::Respawned(respawn), self.detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_outcome(conversation: ConversationChange, code: FailureCode) -> StepOutcome {
        let respawn = RespawnResult {
            handoff: Some("/h.md".into()),
            conversation,
            is_restarted: true,
            has_prompted: false,
            failure: Some(StepFailure::new(code, "the agent has exited")),
        };
        StepOutcome::from_effect(StepEffect::Respawned(respawn), "Rewound.")
    }

    #[test]
    fn result_in_format_2_is_read() {
        let json = r#"{"detail":"Rewound.","handoff":"/h.md","fresh":true,"rewound":true,"tasks":["1"],"must_type":false,
            "restarted":true,"prompted":false,"reply":null,"returned":null,"ends_rung":false,
            "problem":"the agent has exited","check":null}"#;
        let expected =
            build_outcome(ConversationChange::Rewound { open_task_ids: vec!["1".into()] }, FailureCode::Other);
        assert_eq!(serde_json::from_str::<StoredRespawnResult>(json).unwrap().into_outcome(), expected);
    }

    #[test]
    fn result_survives_a_round_trip() {
        for conversation in [
            ConversationChange::Unchanged,
            ConversationChange::Reopened,
            ConversationChange::New { open_task_ids: vec!["1".into()] },
            ConversationChange::Rewound { open_task_ids: vec!["2".into()] },
        ] {
            let outcome = build_outcome(conversation, FailureCode::AgentExited);
            let json = serde_json::to_string(&StoredRespawnResult::from_outcome(&outcome)).unwrap();
            assert_eq!(serde_json::from_str::<StoredRespawnResult>(&json).unwrap().into_outcome(), outcome);
        }
    }
}
