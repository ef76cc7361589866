//! Reads the prompts of the latest sessions, for a session whose own file could not be identified.

use std::io::BufReader;
use std::path::PathBuf;

use super::row::parse_row;
use crate::agents::transcript::lines::for_each_line;
use crate::agents::transcript::row::{ParseDetail, RowEvent};
use crate::os::file::{get_modified_time, list_directory, open_regular};
use crate::rules::AgentConfig;

const MAX_FILE_COUNT: usize = 20;

/// Returns the prompts in the latest files below `handover.typed_prompts`, oldest first.
pub fn read_typed_prompts(agent: &AgentConfig) -> Vec<String> {
    let Some((home, directory)) = std::env::home_dir().zip(agent.handover.typed_prompts.as_ref()) else {
        return Vec::new();
    };
    let mut paths: Vec<PathBuf> =
        list_directory(&home.join(directory)).flat_map(|project| list_directory(&project)).collect();
    paths.sort_by_cached_key(|path| path.metadata().ok().map(|metadata| get_modified_time(&metadata)));
    let mut prompts = Vec::new();
    for path in &paths[paths.len().saturating_sub(MAX_FILE_COUNT)..] {
        let add_prompt = |line: &[u8]| {
            let prompt = parse_row(line, ParseDetail::Turns).filter(|row| row.event == RowEvent::Prompt);
            prompts.extend(prompt.map(|row| row.text.into_owned()));
            true
        };
        if let Err(error) = open_regular(path).and_then(|file| for_each_line(BufReader::new(file), add_prompt)) {
            tracing::debug!("cannot read the prompts in {}: {error}", path.display());
        }
    }
    prompts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rules::Rules;

    #[test]
    fn only_the_messages_of_the_user_are_read() {
        let directory = tempfile::tempdir().unwrap();
        let rows = [("user", "Edit __init__.py"), ("assistant", "Done."), ("user", "Test it")].map(|(role, text)| {
            let message = json!({"role": role, "content": [{"type": "text", "text": text}]});
            json!({"type": "message", "message": message}).to_string()
        });
        std::fs::create_dir(directory.path().join("project")).unwrap();
        std::fs::write(directory.path().join("project/session.jsonl"), rows.join("\n")).unwrap();
        let mut agent = Rules::load_built_in().agents["pi"].clone();
        // An absolute path replaces the home directory.
        agent.handover.typed_prompts = Some(directory.path().to_str().unwrap().into());

        assert_eq!(read_typed_prompts(&agent), ["Edit __init__.py", "Test it"]);
    }
}
