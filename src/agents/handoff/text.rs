//! Sanitizes and truncates the text of a handoff.

use std::path::Path;

use crate::rules::{HandoffConfig, Rules, SecretMasker};

/// Removes control characters from observed `text`, and masks its secrets. Call it before truncating, because a partial
/// secret matches no pattern.
pub fn sanitize_text(secrets: &SecretMasker, text: &str) -> String {
    secrets.mask_text(&strip_controls(text))
}

/// Removes control characters and escape sequences, which a terminal would act on, and blank lines at either end.
pub fn strip_controls(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace(['\r', '\u{85}', '\u{2028}', '\u{2029}'], "\n");
    let mut text = anstream::adapter::strip_str(&text).to_string();
    text.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
    text.trim_end().trim_start_matches('\n').into()
}

/// Truncates `text` to `max_bytes` by removing its middle, because a long prompt often has its request after the pasted
/// content. A quotation remains a quotation.
pub fn truncate_middle(config: &HandoffConfig, text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let capacity = max_bytes.saturating_sub(config.gap.len());
    let start = text.floor_char_boundary(capacity - capacity / 3);
    let end = text.ceil_char_boundary(text.len() - capacity / 3);
    [text[..start].trim_end_matches('\n'), &config.gap, &text[end..]].concat()
}

/// Truncates `text` to the length that the client accepts, and appends a notice with the `path` of the full text.
pub fn truncate_for_client(rules: &Rules, text: &str, path: &Path) -> String {
    truncate_to_units(&rules.handoff, text, path, rules.handoff.fit_units)
}

/// Like `truncate_for_client`, with a limit of `max_units` UTF-16 code units.
pub fn truncate_to_units(config: &HandoffConfig, text: &str, path: &Path, max_units: usize) -> String {
    if text.encode_utf16().count() <= max_units {
        return text.to_owned();
    }
    let notice = format!("\n\n{} {}\n", config.cut_notice, path.display());
    let mut units = notice.encode_utf16().count();
    let fits = |character: &char| {
        units += character.len_utf16();
        units <= max_units
    };
    text.chars().take_while(fits).chain(notice.chars()).collect()
}
