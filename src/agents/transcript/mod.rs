//! Client-independent reading of transcripts.

pub(super) mod branches;
mod commits;
pub(super) mod lines;
pub(super) mod row;
mod search;
pub(super) mod tasks;

pub use commits::{CommitCall, CommitEvidence, GitCommit, read_commit_calls};
pub use lines::{find_withdrawn_prompt, read_rows};
pub use row::{ParseDetail, RowEvent, RowParser};
pub use search::list_transcripts;
