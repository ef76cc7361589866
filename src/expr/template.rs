//! Text with placeholders for facts and `[let]` values, such as `{session.name}`.
//!
//! Only `{name}`, `{name ?? default}` and `{count(condition)}` are placeholders, so JSON and `${VARIABLE}` need no
//! escaping. `{{name}}` renders as `{name}`.

use super::lex::is_name_char;
use super::{Expr, LetScope, ParsedExpr, SourceError};
use crate::facts::Facts;

#[derive(Clone, Debug, Default)]
pub struct Template {
    /// Each placeholder, with the literal text before it.
    placeholders: Vec<(String, Expr)>,
    suffix: String,
}

impl Template {
    pub fn new(source: &str, scope: &LetScope) -> Result<Template, Vec<SourceError>> {
        let mut template = Template::default();
        let mut errors = None::<Vec<SourceError>>;
        let mut rest = source;
        while let Some((before, after)) = rest.split_once('{') {
            template.suffix += before;
            let (name, after_name) = after.split_at(after.find(|c| !is_name_char(c)).unwrap_or(after.len()));
            let has_default = after_name.trim_start_matches(' ').starts_with("??");
            let tail_length = if name == "count" && after_name.starts_with('(') {
                after_name.find(")}").map(|index| index + 1)
            } else {
                has_default.then(|| after_name.find(['{', '}'])).flatten()
            };
            let (body, after_body) = after.split_at(name.len() + tail_length.unwrap_or(0));
            let is_placeholder = name.starts_with(|c: char| c.is_ascii_alphabetic()) && after_body.starts_with('}');
            let start = source.len() - after.len();
            let prefix = &source[..start - 1];
            if !is_placeholder || (prefix.ends_with('$') && !name.contains('.')) {
                template.suffix.push('{');
                rest = after;
                continue;
            }
            rest = &after_body[1..];
            if prefix.ends_with('{') && rest.starts_with('}') {
                template.suffix += body;
                continue;
            }
            match ParsedExpr::new(body).map_err(|error| vec![error]).and_then(|parsed| parsed.check_types(None, scope))
            {
                Ok(placeholder) => template.placeholders.push((std::mem::take(&mut template.suffix), placeholder)),
                Err(new_errors) => {
                    let locate_error = |error: SourceError| SourceError {
                        span: start + error.span.start..start + error.span.end,
                        ..error
                    };
                    errors.get_or_insert_default().extend(new_errors.into_iter().map(locate_error));
                }
            }
        }
        template.suffix += rest;
        errors.map_or(Ok(template), Err)
    }

    pub fn render(&self, facts: &Facts) -> String {
        self.render_escaped(facts, str::to_owned)
    }

    fn render_escaped(&self, facts: &Facts, escape: impl Fn(&str) -> String) -> String {
        let parts = self
            .placeholders
            .iter()
            .map(|(before, placeholder)| before.clone() + &escape(&placeholder.format_value(facts)));
        parts.chain([self.suffix.clone()]).collect()
    }

    /// Renders the template as one line that is safe to type. Only literal text, never a value, may start the line with
    /// a command prefix such as `/`. `escape` is applied to each value.
    pub fn render_line(&self, facts: &Facts, escape: impl Fn(&str) -> String) -> String {
        let text = self.render_escaped(facts, escape).replace(|c: char| c.is_control() && !c.is_whitespace(), "");
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let starts_with_placeholder = self.placeholders.first().is_some_and(|(before, _)| before.is_empty());
        if starts_with_placeholder && line.starts_with(['/', '!', '#', '&']) { format!("\"{line}\"") } else { line }
    }

    pub fn iter_placeholders(&self) -> impl Iterator<Item = &Expr> {
        self.placeholders.iter().map(|(_, placeholder)| placeholder)
    }

    /// Returns the name of the first placeholder whose value is unknown.
    pub fn find_unknown_placeholder(&self, facts: &Facts) -> Option<&str> {
        self.placeholders
            .iter()
            .find(|(_, placeholder)| !placeholder.evaluate(facts).is_known())
            .map(|(_, placeholder)| placeholder.source())
    }
}
