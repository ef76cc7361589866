//! Caches the user's prompts from the screen of a client that writes no transcript, because they soon scroll out of
//! view.

use serde::{Deserialize, Serialize};

use crate::agents::ParsedScreen;
use crate::agents::handoff::merge_screen_prompts;

/// Maximum total size of the cached prompts. Above it, the oldest are evicted, except the initial prompt.
const MAX_PROMPT_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PromptCache {
    pub list: Vec<String>,
    has_had_turns: bool,
    /// The user started this conversation, so an earlier handoff belongs to other work.
    #[serde(default)]
    #[serde(rename = "stands_alone")]
    pub is_user_initiated: bool,
}

impl PromptCache {
    pub fn new(initial_prompt: Option<String>) -> PromptCache {
        PromptCache { list: Vec::from_iter(initial_prompt), ..PromptCache::default() }
    }

    /// Moves the prompts from `screen` into the cache, after clearing the cache if `screen` shows a different
    /// conversation.
    pub fn take_prompts(&mut self, screen: &mut ParsedScreen) {
        let visible_prompts = std::mem::take(&mut screen.prompts);
        let shows_start = std::mem::take(&mut screen.shows_start);
        let opens_with_user = std::mem::take(&mut screen.starts_with_user_prompt);
        let is_blank = !screen.has_turns && screen.reply_hash.is_none();
        let is_unknown = |prompt: &String| merge_screen_prompts(&mut self.list.clone(), [prompt.clone()]) > 0;
        if shows_start && visible_prompts.first().map_or(is_blank && self.has_had_turns, is_unknown) {
            self.list.clear();
            self.is_user_initiated = opens_with_user;
        }
        self.has_had_turns |= screen.has_turns;
        merge_screen_prompts(&mut self.list, visible_prompts);
        while self.list.len() > 2 && self.list.iter().map(String::len).sum::<usize>() > MAX_PROMPT_BYTES {
            self.list.remove(1);
        }
    }
}
