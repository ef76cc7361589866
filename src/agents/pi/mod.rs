//! The Pi client. It keeps no session file open, so a process's file is identified by the messages on its screen.

mod row;
mod sessions;
mod typed_prompts;

use super::client::{Client, ClientStatus, TranscriptLocation, TranscriptOwner};
use super::transcript::row::{ParseDetail, RowParser, TranscriptRow};
pub use typed_prompts::read_typed_prompts;

pub struct PiClient;

impl RowParser for PiClient {
    fn parse_row<'a>(&self, line: &'a [u8], detail: ParseDetail) -> Option<TranscriptRow<'a>> {
        row::parse_row(line, detail)
    }
}

impl Client for PiClient {
    fn find_transcript(&self, owner: TranscriptOwner, _: Option<&ClientStatus>, _: bool) -> Option<TranscriptLocation> {
        sessions::find_session(self, owner)
    }
}
