//! Searches the files of genesis for a secret from the user's settings.

use std::path::PathBuf;

use serde_json::json;

use super::TestContext;

pub const PASSWORD: &str = "correct-horse-4711";

pub fn build_settings(password: &str) -> String {
    json!({"env": {"DB_PASSWORD": password}}).to_string()
}

/// Returns the files below `directory` that contain `PASSWORD`, as text or as a serialized `OsString`.
pub fn find_secret_copies(context: &TestContext, directory: &str) -> Vec<PathBuf> {
    let byte_list = json!(PASSWORD.as_bytes()).to_string();
    let encodings = [PASSWORD, byte_list.trim_matches(['[', ']'])];
    // A pass may delete a file during the walk.
    let paths = walkdir::WalkDir::new(context.get_path(directory)).into_iter().flatten();
    let has_secret = |path: &PathBuf| {
        let bytes = std::fs::read(path).unwrap_or_default();
        encodings.iter().any(|encoding| String::from_utf8_lossy(&bytes).contains(encoding))
    };
    paths.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).filter(has_secret).collect()
}

#[track_caller]
pub fn wait_until_deleted(context: &TestContext) {
    let is_deleted = crate::support::poll_until(|| find_secret_copies(context, "state").is_empty());
    assert!(is_deleted, "the secret is still in {:?}", find_secret_copies(context, "state"));
}
