//! Accumulates the prompts that are read from a screen, for a session without a transcript.

/// Adds `screen_prompts` to `known`, each once regardless of wrapping, truncation or Markdown rendering. Returns the
/// number of new prompts.
pub fn merge_screen_prompts(known: &mut Vec<String>, screen_prompts: impl IntoIterator<Item = String>) -> usize {
    /// A shorter text is not treated as a truncated prompt, because it may be a complete one.
    const MIN_PREFIX_BYTES: usize = 40;
    let previous_count = known.len();
    let normalize =
        |text: &str| text.replace(|character: char| character.is_whitespace() || "*_`\\".contains(character), "");
    let is_prefix =
        |part: &str, whole: &str| part == whole || (part.len() >= MIN_PREFIX_BYTES && whole.starts_with(part));
    let mut normalized_prompts = Vec::from_iter(known.iter().map(|prompt| normalize(prompt)));
    for prompt in screen_prompts {
        let normalized = normalize(&prompt);
        let is_same_prompt = |earlier: &String| is_prefix(earlier, &normalized) || is_prefix(&normalized, earlier);
        match normalized_prompts.iter().position(is_same_prompt) {
            Some(index) if normalized_prompts[index].len() < normalized.len() => {
                known[index] = prompt;
                normalized_prompts[index] = normalized;
            }
            Some(_) => {}
            None => {
                known.push(prompt);
                normalized_prompts.push(normalized);
            }
        }
    }
    known.len() - previous_count
}
