//! The JSON schema of a row of a Claude Code transcript. Fields whose type depends on the row type stay raw until they
//! are needed.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, de};
use serde_json::value::RawValue;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, bound(deserialize = "'de: 'a"))]
pub struct ClaudeLine<'a> {
    pub r#type: &'a str,
    pub subtype: Option<&'a str>,
    pub timestamp: Option<&'a str>,
    pub uuid: Option<&'a str>,
    pub parent_uuid: Option<&'a str>,
    /// The parent of a compaction's boundary row.
    pub logical_parent_uuid: Option<&'a str>,
    pub compact_metadata: Option<CompactMetadata>,
    pub is_sidechain: bool,
    pub is_meta: bool,
    pub is_compact_summary: bool,
    pub is_api_error_message: bool,
    pub queue_transcript_only: bool,
    /// The row is the result of a tool that receives the final answer, as under `--json-schema`.
    pub tool_ends_turn: bool,
    pub origin: Option<&'a RawValue>,
    /// Present only on a prompt that was submitted, and not on a row that the client wrote in the user's role.
    pub prompt_source: Option<de::IgnoredAny>,
    pub wakeup_source: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
    pub api_error: Option<&'a RawValue>,
    pub api_error_status: Option<&'a RawValue>,
    pub quota_limits: Option<&'a RawValue>,
    pub requested_model: Option<&'a str>,
    pub attachment: Option<ClaudeAttachment<'a>>,
    pub message: ClaudeMessage<'a>,
    pub tool_use_result: Option<&'a RawValue>,
    pub permission_mode: Option<&'a str>,
    pub custom_title: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CompactMetadata {
    /// Present only if a part of the conversation was summarised.
    pub messages_summarized: Option<de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct ClaudeQueueLine<'a> {
    pub timestamp: Option<&'a str>,
    pub operation: &'a str,
    pub content: Option<ClaudeContent<'a>>,
    /// Present only for a message that the user typed.
    pub typed_uuid: Option<String>,
}

#[derive(Deserialize)]
pub struct ImageSource {
    pub media_type: String,
    pub data: String,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct ClaudeMessage<'a> {
    pub id: &'a str,
    pub model: Option<&'a str>,
    pub stop_reason: Option<&'a str>,
    pub usage: Option<ClaudeTokenUsage>,
    pub content: ClaudeContent<'a>,
}

#[derive(Deserialize)]
pub struct ClaudeTokenUsage {
    input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
}

impl ClaudeTokenUsage {
    pub fn count_input_tokens(&self) -> Option<u32> {
        let parts = [self.input_tokens, self.cache_creation_input_tokens, self.cache_read_input_tokens];
        parts.into_iter().flatten().reduce(u32::saturating_add)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct ClaudeAttachment<'a> {
    pub r#type: &'a str,
    pub prompt: Option<ClaudeContent<'a>>,
    /// The id that a queued message had in the queue.
    pub source_uuid: Option<&'a RawValue>,
    pub origin: Option<&'a RawValue>,
    #[serde(rename = "isMeta")]
    pub is_meta: bool,
    /// The texts of a hook's context.
    pub content: Option<&'a RawValue>,
    /// The condition of a goal, in a `goal_status` attachment.
    pub condition: Option<&'a RawValue>,
    pub met: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct ClaudeContentBlock<'a> {
    pub r#type: &'a str,
    text: ClaudeContent<'a>,
    pub id: &'a str,
    pub name: &'a str,
    pub input: Option<&'a RawValue>,
    pub tool_use_id: &'a str,
    pub is_error: Option<bool>,
    pub content: Option<&'a RawValue>,
    /// The data of an `image` block.
    pub source: Option<&'a RawValue>,
}

/// Message content, which is either a string or a list of blocks.
#[derive(Default)]
pub struct ClaudeContent<'a> {
    string: Cow<'a, [u8]>,
    pub blocks: Vec<ClaudeContentBlock<'a>>,
}

impl<'a> ClaudeContent<'a> {
    pub fn to_text(&self) -> Cow<'a, str> {
        match &self.string {
            _ if !self.blocks.is_empty() => {}
            Cow::Borrowed(bytes) => return String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => return String::from_utf8_lossy(bytes).into_owned().into(),
        }
        let texts = self.blocks.iter().filter(|block| block.r#type == "text").map(|block| block.text.to_text());
        // The client inserts its own reminders into the user's message.
        let user_texts =
            texts.filter(|text| !text.starts_with("<system-reminder>") && !text.starts_with("<ide_opened_file>"));
        user_texts.reduce(|joined, text| format!("{joined}\n{text}").into()).unwrap_or_default()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for ClaudeContent<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ContentVisitor;
        impl<'de> Visitor<'de> for ContentVisitor {
            type Value = ClaudeContent<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string or a list of blocks")
            }

            fn visit_borrowed_bytes<E: de::Error>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(ClaudeContent { string: bytes.into(), blocks: Vec::new() })
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(ClaudeContent { string: bytes.to_vec().into(), blocks: Vec::new() })
            }

            fn visit_seq<A: SeqAccess<'de>>(self, sequence: A) -> Result<Self::Value, A::Error> {
                let blocks = Vec::deserialize(de::value::SeqAccessDeserializer::new(sequence))?;
                Ok(ClaudeContent { string: Cow::default(), blocks })
            }
        }
        // The string is read as bytes, because a poisoned conversation can contain an unpaired surrogate.
        deserializer.deserialize_bytes(ContentVisitor)
    }
}

pub fn parse_raw<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}
