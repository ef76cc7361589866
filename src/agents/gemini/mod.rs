//! The Gemini CLI client. No file records which process a chat belongs to.

mod chats;
mod row;

use super::client::{Client, ClientStatus, TranscriptLocation, TranscriptOwner};
use super::transcript::row::{ParseDetail, RowParser, TranscriptRow};

pub struct GeminiClient;

impl RowParser for GeminiClient {
    fn parse_row<'a>(&self, line: &'a [u8], detail: ParseDetail) -> Option<TranscriptRow<'a>> {
        row::parse_row(line, detail)
    }
}

impl Client for GeminiClient {
    fn find_transcript(&self, owner: TranscriptOwner, _: Option<&ClientStatus>, _: bool) -> Option<TranscriptLocation> {
        chats::find_chat(owner)
    }

    fn drops_interrupted_prompt(&self) -> bool {
        true
    }
}
