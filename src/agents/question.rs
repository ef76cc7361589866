//! Detects a reply that ends by asking the user something.

/// Returns the end of `reply`, from the paragraph of its closing part that has a question or one of the lowercase
/// `request_phrases`.
///
/// The closing part is the last prose paragraph and any list after it. If a list comes directly before that paragraph,
/// it also includes the list and its introduction, as in a question with options and a recommendation.
pub fn find_question<'r>(reply: &'r str, request_phrases: &[String]) -> Option<&'r str> {
    let prose = blank_out_code(reply);
    let mut has_seen_prose = false;
    let mut is_before_list = false;
    for paragraph in prose.rsplit("\n\n").filter(|paragraph| !paragraph.trim().is_empty()) {
        let mut lines = paragraph.lines().map(str::trim).filter(|line| !line.is_empty());
        let is_list = lines.clone().next().is_some_and(is_list_item);
        let has_list = lines.clone().any(is_list_item);
        if has_seen_prose && !has_list && !is_before_list {
            return None;
        }
        if lines.any(|line| is_request(line, request_phrases)) {
            return Some(reply[prose.substr_range(paragraph)?.start..].trim_start());
        }
        if has_seen_prose && !is_list {
            return None;
        }
        has_seen_prose |= !is_list;
        is_before_list = is_list;
    }
    None
}

/// Replaces the code in `markdown` with spaces, so that all offsets are preserved.
fn blank_out_code(markdown: &str) -> String {
    // Odd segments are code, whether the delimiter is one backtick or a fence of three.
    let segments = markdown.split('`').enumerate();
    let blanked = segments.map(|(index, text)| if index % 2 == 0 { text.into() } else { " ".repeat(text.len()) });
    blanked.collect::<Vec<_>>().join(" ")
}

fn is_list_item(line: &str) -> bool {
    let marker = line.split(' ').next().unwrap_or_default();
    let is_label = |label: &str| label.len() == 1 || label.parse::<u8>().is_ok();
    matches!(marker, "-" | "*" | "•") || marker.strip_suffix(['.', ')']).is_some_and(is_label)
}

fn is_request(line: &str, request_phrases: &[String]) -> bool {
    if line.starts_with(['#', '>', '|']) {
        return false;
    }
    // A question mark inside a URL or a quotation does not end its token.
    let ends_question = |token: &str| token.trim_end_matches(['*', '_', ')']).ends_with(['?', '؟']);
    let lowercase_line = line.to_lowercase();
    line.contains('？')
        || line.split_whitespace().any(ends_question)
        || request_phrases.iter().any(|phrase| lowercase_line.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::Rules;

    #[test]
    fn only_a_closing_question_or_request_counts() {
        let phrases = Rules::load_built_in().settings.request_phrases;
        for reply in [
            "Shall I go on?",
            "The lexer is ported.\n\n**Shall I go on?** It takes an hour.",
            "Which one do you want?\n\n1. Postgres\n2. SQLite",
            "Which one do you want?\n- Postgres\n- SQLite\n\nI recommend SQLite.",
            "Which one?\n\nA) Postgres\n\nB) SQLite\n\nI recommend SQLite.",
            "Shall I run this?\n\n```sh\nrm -r build\n\nmake\n```",
            "There are two options. Let me know which you prefer.",
            "続けますか？",
        ] {
            assert!(find_question(reply, &phrases).is_some(), "{reply}");
        }
        for reply in [
            "",
            "The parser is ported. Let me know if you need anything else.",
            "Why did it fail? The cache was stale.\n\nIt is fixed, and all tests pass.",
            "I replaced `unwrap()` with `read()?` in the parser.",
            "Done:\n\n```rust\nlet text = read()?\n```",
            "See https://example.org/?q=1 for the result.",
            "The prompt now says \"Continue?\" and waits.",
            "## What changed?\n\n- The lexer\n- The parser",
            "Why did it fail?\n\nThe causes:\n\n- A stale cache\n\nIt is fixed.",
        ] {
            assert_eq!(find_question(reply, &phrases), None, "{reply}");
        }
    }
}
