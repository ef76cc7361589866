//! `[handoff.secrets]`: masks secrets in observed text when it is read, so that no later stage can leak them.

use std::ops::Range;
use std::sync::Arc;

use super::HandoffConfig;
use crate::expr::LazyRegex;

/// The minimum terminal width assumed when detecting wrapped rows.
const MIN_WRAP_WIDTH: usize = 30;

/// Replaces secrets with a placeholder. Clones share the compiled patterns.
#[derive(Clone, Debug, Default)]
pub struct SecretMasker {
    patterns: Arc<[LazyRegex]>,
    placeholder: String,
}

impl SecretMasker {
    pub fn new(handoff: &HandoffConfig) -> SecretMasker {
        SecretMasker { patterns: handoff.secrets.values().cloned().collect(), placeholder: handoff.mask.clone() }
    }

    pub fn mask_text(&self, text: &str) -> String {
        self.replace_spans(text, self.find_secrets(text).collect())
    }

    /// Masks the secrets in each of `arguments`, including one that only the argument before it identifies, such as the
    /// value of `--password`.
    pub fn mask_arguments(&self, arguments: &[String]) -> Vec<String> {
        let command_line = arguments.join(" ");
        let line_spans: Vec<_> = self.find_secrets(&command_line).collect();
        let mut start = 0;
        let mask_argument = |argument: &String| {
            let to_local_offset = |offset: usize| offset.saturating_sub(start).min(argument.len());
            let spans = line_spans.iter().map(|span| to_local_offset(span.start)..to_local_offset(span.end));
            let masked = self.replace_spans(argument, spans.chain(self.find_secrets(argument)).collect());
            start += argument.len() + 1;
            masked
        };
        arguments.iter().map(mask_argument).collect()
    }

    /// Masks the secrets in `screen`, including those that wrap over several rows. The number of rows is preserved.
    pub fn mask_screen(&self, screen: &str) -> String {
        let rows = split_screen_rows(screen);
        let mut secret_spans: Vec<Range<usize>> = Vec::new();
        // A screen does not show whether a row wrapped inside a word or between words, so both joins are searched.
        let separators: &[&str] = if rows.iter().any(|row| row.may_wrap) { &["", " "] } else { &[""] };
        for separator in separators {
            let mut joined = String::with_capacity(screen.len());
            let mut row_offsets = Vec::new();
            for row in &rows {
                row_offsets.push(joined.len());
                joined.extend([&screen[row.span.clone()], if row.may_wrap { separator } else { "\n" }]);
            }
            for secret in self.find_secrets(&joined) {
                secret_spans.extend(rows.iter().zip(&row_offsets).filter_map(|(row, &start)| {
                    let from = secret.start.saturating_sub(start);
                    let to = secret.end.checked_sub(start)?;
                    Some(row.span.start + from..row.span.end.min(row.span.start + to)).filter(|span| !span.is_empty())
                }));
            }
        }
        // A secret that reaches the end of a full row is assumed to continue in the next.
        for (row, next) in rows.iter().zip(rows.iter().skip(1)).filter(|(row, _)| row.may_wrap) {
            let is_token_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_+/=.~".contains(byte);
            let length = screen[next.span.clone()].bytes().take_while(is_token_byte).count();
            if length > 0 && secret_spans.iter().any(|secret| secret.end == row.span.end) {
                secret_spans.push(next.span.start..next.span.start + length);
            }
        }
        self.replace_spans(screen, secret_spans)
    }

    fn find_secrets<'t>(&'t self, text: &'t str) -> impl Iterator<Item = Range<usize>> + 't {
        let regexes = self.patterns.iter().filter_map(|pattern| pattern.get_regex().ok());
        let matches = regexes.flat_map(|regex| regex.captures_iter(text));
        matches.filter(|captures| captures.name("except").is_none()).map(|captures| {
            let full_match = captures.get_match();
            let start = captures.name("keep").map_or(full_match.start(), |kept| kept.end());
            start..captures.name("keep_after").map_or(full_match.end(), |kept| kept.start())
        })
    }

    fn replace_spans(&self, text: &str, mut spans: Vec<Range<usize>>) -> String {
        spans.sort_by_key(|span| span.start);
        let mut masked = String::with_capacity(text.len());
        let mut processed_offset = 0;
        for span in spans.into_iter().filter(|span| !span.is_empty()) {
            if span.start >= processed_offset {
                masked.extend([&text[processed_offset..span.start], &self.placeholder]);
            }
            processed_offset = processed_offset.max(span.end);
        }
        masked + &text[processed_offset..]
    }
}

struct ScreenRowSpan {
    /// The byte range of the row, without its indentation and box borders.
    span: Range<usize>,
    may_wrap: bool,
}

fn split_screen_rows(screen: &str) -> Vec<ScreenRowSpan> {
    let is_margin = |c: char| c.is_whitespace() || c == '│';
    let measure_rows = || screen.split('\n').map(|line| line.trim_end_matches(is_margin).chars().count());
    let max_width = measure_rows().max().unwrap_or_default().max(MIN_WRAP_WIDTH);
    let mut start = 0;
    let build_row = |(line, width): (&str, usize)| {
        let end = start + line.trim_end_matches(is_margin).len();
        let text = line.trim_matches(is_margin);
        start += line.len() + 1;
        // Clients wrap before the right edge, and one of them also breaks a word at a hyphen.
        ScreenRowSpan {
            span: end - text.len()..end,
            may_wrap: width >= max_width - max_width / 4 || text.ends_with('-'),
        }
    };
    screen.split('\n').zip(measure_rows()).map(build_row).collect()
}

#[cfg(test)]
mod tests {
    use crate::rules::Rules;

    const API_KEY: &str = "sk-ant-api03-Zq8XvB2nLm5TcR7yWd4KpH9sJf6GaE3uNo1iMb0xQw";

    #[test]
    fn api_key_is_masked_at_every_wrap_position() {
        let secrets = Rules::load_built_in().secrets;
        for (prefix, indent, right_border) in [("  ⎿  ", "     ", ""), ("│ ", "│ ", " │"), ("", "", "")] {
            for (padding_width, width) in
                (0..45).flat_map(|padding_width| [30, 45, 80].map(|width| (padding_width, width)))
            {
                let text: Vec<char> = format!("{} {API_KEY} ok", "x".repeat(padding_width)).chars().collect();
                let rows: Vec<String> = text.chunks(width).map(|row| String::from_iter(row) + right_border).collect();
                let screen = format!("{prefix}{}\n\nAll done.", rows.join(&format!("\n{indent}")));

                let masked = secrets.mask_screen(&screen);

                let remaining_text = masked.replace("[masked]", "").replace("All done.", "");
                assert!(remaining_text.chars().all(|c| "x⎿│ok \n".contains(c)), "{screen}\n{masked}");
                assert_eq!((masked.lines().count(), masked.ends_with("All done.")), (screen.lines().count(), true));
            }
        }
    }

    #[test]
    fn secret_is_masked_when_it_wraps_after_its_label_or_at_a_hyphen() {
        let secrets = Rules::load_built_in().secrets;
        for (screen, masked) in [
            (
                "● Run curl with Authorization: Bearer\n  hunter2hunter2 today",
                "● Run curl with Authorization: [masked]\n  [masked] today",
            ),
            ("• It is sk-ant-\n  api03-Zq8XvB2nLm5TcR7y\n\nBye", "• It is [masked]\n  [masked]\n\nBye"),
            ("TOKEN=abc\nPORT=80", "TOKEN=[masked]\nPORT=80"),
        ] {
            assert_eq!(secrets.mask_screen(screen), masked);
        }
    }

    #[test]
    fn a_secret_is_masked_in_each_common_syntax() {
        let secrets = Rules::load_built_in().secrets;
        let key_line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASChunter2";
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{key_line}\n{key_line}\nhunter2==\n-----END PRIVATE KEY-----");
        let encrypted = format!("-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: A,0\n\n{key_line}");
        let escaped = pem.replace('\n', "\\n");
        let flattened = pem.replace('\n', " ");
        for text in [
            r#"DB_PASSWORD: str = "hunter2""#,
            "password: Optional[str] = 'hunter2'",
            r#"const API_KEY: &'static str = "hunter2";"#,
            r#"val token: String? = "hunter2""#,
            r#"dbPassword := "hunter2""#,
            "var dbPassword string = `hunter2`",
            "'password' => 'hunter2',",
            r#"os.environ["API_TOKEN"] = "hunter2""#,
            r#"password = SecretStr("hunter2")"#,
            r#"SECRET_KEY = b"hunter2""#,
            r#"{\"client_secret\": \"hunter2\"}"#,
            r#"password = "ab\"hunter2""#,
            "PGPASSWORD=hunter psql",
            "TOKEN ?= hunter2",
            "  password: hunter\n  user: app",
            "The password: hunter2 and nothing else",
            "DB_PASSWORD=$hunter2!x",
            "DB_PASSWORD='$hunter'",
            "DB_PASSWORD=hunter.two",
            "DB_PASSWORD=hunter(2x",
            r#""Authorization": "Basic hunter2Bc==""#,
            "headers['Authorization'] = 'Token hunter2abc'",
            r#"req.Header.Set("Authorization", "Basic hunter2Bc==")"#,
            "Authorization: Bearer hunter2abc",
            "Authorization: Bearer hunterabcdef",
            "X-Api-Key: hunter2",
            "login --password hunter2",
            &pem,
            &encrypted,
            &escaped,
            &flattened,
        ] {
            let masked = secrets.mask_text(&format!("{text}\nThen run the tests."));
            assert!(!masked.contains("hunter") && masked.ends_with("\nThen run the tests."), "{text} became {masked}");
            assert_eq!(secrets.mask_text(&masked), masked);
        }
    }

    #[test]
    fn code_and_prose_about_secrets_are_not_masked() {
        let secrets = Rules::load_built_in().secrets;
        for text in [
            "token = next(stream)",
            "let token = self.tokens.pop();",
            "token = lexer.current",
            "self.token = token",
            "fn login(password: &str, token: &str)",
            "const token = await fetchToken()",
            "token := tokens[i]",
            r#"password = os.environ["DB_PASSWORD"]"#,
            r#"api_key = os.getenv("API_KEY")"#,
            "if token == end or password != other:",
            "Column(Integer, primary_key=True)",
            "login(user, password=password)",
            "def login(password: str, token: Optional[str] = None):",
            "Token::Number(value) => value,",
            "password = ''",
            "export API_TOKEN=$API_TOKEN",
            r#"TOKEN="${TOKEN}""#,
            "api_key: <your key>",
            "token: ${{ secrets.TOKEN }}",
            "Keep the secret: never log it",
            "Check the password: it must have twelve characters",
            "Use bearer authentication for the API",
            "Authorization: required for each route",
            "Add a --token flag to the command",
            "Reject -----BEGIN PRIVATE KEY----- in uploads, and then update the changelog.",
            "It starts with -----BEGIN PRIVATE KEY-----\nNever print that file.",
        ] {
            assert_eq!(secrets.mask_text(text), text);
        }
    }

    #[test]
    fn signature_examples_still_match_after_masking() {
        let rules = Rules::load_built_in();
        for (id, signature) in &rules.signatures {
            assert!(
                signature
                    .examples
                    .iter()
                    .all(|example| signature.matches_message(&rules.secrets.mask_text(example.get_ref()))),
                "{id}"
            );
        }
    }
}
