//! Restores the original text of prompts that were read from a screen. genesis has masked them, and a client that
//! renders prompts as Markdown displays `__init__.py` as `init.py`.

use std::collections::HashMap;

use crate::agents::read_typed_prompts;
use crate::rules::AgentConfig;

/// Replaces each of `prompts` with the candidate that has the same letters and digits after masking. The candidates are
/// `originals`, followed by the prompts in the client's files. The last match is used.
pub fn restore_original_text(agent: &AgentConfig, prompts: &mut [String], originals: impl Iterator<Item = String>) {
    let normalize = |text: &str| text.chars().filter(|character| character.is_alphanumeric()).collect::<String>();
    let candidates =
        originals.chain(read_typed_prompts(agent)).map(|text| (normalize(&agent.secrets.mask_text(&text)), text));
    let candidates: HashMap<String, String> = candidates.filter(|(key, _)| !key.is_empty()).collect();
    for prompt in prompts {
        if let Some(original) = candidates.get(&normalize(prompt)) {
            prompt.clone_from(original);
        }
    }
}
