//! Moves a diagnostic in a built-in file to the user's value that causes it.
//!
//! The cause is found by bisection, which loads the rules with only some of the user's values. So no check needs to
//! know how an override can affect it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use indexmap::IndexSet;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::SourceMap;
use super::merge::merge_files;
use crate::expr::SourceError;

pub(super) struct Overrides<'a> {
    sources: &'a SourceMap,
    merged: DeTable<'a>,
    pub built_in: DeTable<'a>,
    /// The span of each value that the user has put into a built-in table. New entries come first, because the other
    /// values may refer to them.
    spans: Vec<Range<usize>>,
}

impl<'a> Overrides<'a> {
    /// `sources` must have no syntax error.
    pub fn new(sources: &'a SourceMap, built_in_sources: &'a SourceMap) -> Self {
        let [merged, built_in] = [sources, built_in_sources].map(|sources| merge_files(sources).unwrap_or_default());
        let mut values = Vec::new();
        collect_user_values(sources, &merged, 1, &mut values);
        values.sort_by_key(|(is_new_entry, span)| (!is_new_entry, span.start));
        Overrides { sources, merged, built_in, spans: values.into_iter().map(|(_, span)| span).collect() }
    }

    /// Replaces the errors in built-in files with one error for each value that causes some. `list_errors` loads a set
    /// of tables.
    pub fn attribute_errors(&self, list_errors: impl Fn(DeTable<'a>) -> Vec<SourceError>) -> Vec<SourceError> {
        let mut errors = Vec::new();
        let mut consequences = BTreeMap::<usize, Vec<SourceError>>::new();
        for (error, cause) in self.find_causes(list_errors(self.merged.clone()), &list_errors) {
            match cause {
                Some(index) => consequences.entry(index).or_default().push(error),
                None => errors.push(error),
            }
        }
        for (index, built_in_errors) in consequences {
            let span = &self.spans[index];
            if !errors.iter().any(|error| span.contains(&error.span.start)) {
                errors.push(self.summarize_errors(span.clone(), &built_in_errors));
            }
        }
        errors
    }

    /// Moves each of `warnings` that is in a built-in file to the value that causes it.
    pub fn attribute_warnings(
        &self,
        warnings: Vec<SourceError>,
        list_warnings: impl Fn(DeTable<'a>) -> Vec<SourceError>,
    ) -> Vec<SourceError> {
        let move_warning = |(warning, cause): (SourceError, Option<usize>)| match cause {
            Some(index) => SourceError { span: self.spans[index].clone(), ..warning },
            None => warning,
        };
        self.find_causes(warnings, &list_warnings).into_iter().map(move_warning).collect()
    }

    /// Pairs each of `diagnostics` that is in a built-in file with the index of the value with which it first appears.
    fn find_causes(
        &self,
        diagnostics: Vec<SourceError>,
        list_diagnostics: &impl Fn(DeTable<'a>) -> Vec<SourceError>,
    ) -> Vec<(SourceError, Option<usize>)> {
        let mut diagnostics_by_count = BTreeMap::new();
        let mut appears_with = |diagnostic: &SourceError, value_count: usize| {
            let listed = diagnostics_by_count.entry(value_count).or_insert_with(|| {
                let offsets = self.spans[..value_count].iter().map(|span| span.start).collect();
                list_diagnostics(self.select_values(&self.merged, &self.built_in, &offsets))
            });
            listed.iter().any(|other| (other.code, &other.span) == (diagnostic.code, &diagnostic.span))
        };
        let mut find_cause = |diagnostic: &SourceError| {
            if !self.sources.is_built_in(diagnostic.span.start) || appears_with(diagnostic, 0) {
                return None;
            }
            let (mut absent_count, mut present_count) = (0, self.spans.len());
            while absent_count + 1 < present_count {
                let count = absent_count.midpoint(present_count);
                if appears_with(diagnostic, count) { present_count = count } else { absent_count = count }
            }
            present_count.checked_sub(1)
        };
        let causes: Vec<_> = diagnostics.iter().map(&mut find_cause).collect();
        diagnostics.into_iter().zip(causes).collect()
    }

    /// Returns `merged` with only those of the user's values that start at one of `offsets`.
    fn select_values(&self, merged: &DeTable<'a>, built_in: &DeTable<'a>, offsets: &BTreeSet<usize>) -> DeTable<'a> {
        let mut selected = DeTable::new();
        for (key, item) in merged {
            let span = item.span();
            let original = built_in.get(key);
            let item = match (item.get_ref(), original.map(Spanned::get_ref)) {
                _ if offsets.contains(&span.start) => Some(item.clone()),
                (DeValue::Table(table), Some(DeValue::Table(original))) if self.sources.is_built_in(span.start) => {
                    Some(Spanned::new(span, DeValue::Table(self.select_values(table, original, offsets))))
                }
                _ => original.cloned(),
            };
            selected.extend(item.map(|item| (key.clone(), item)));
        }
        selected
    }

    /// Builds the error at `span` from the first of `built_in_errors`, and names the keys of all.
    fn summarize_errors(&self, span: Range<usize>, built_in_errors: &[SourceError]) -> SourceError {
        let paths = built_in_errors.iter().filter_map(|error| find_key_path(&self.built_in, error.span.start));
        let paths = Vec::from_iter(IndexSet::<String>::from_iter(paths)).join("`, `");
        let SourceError { code, message, help, .. } = built_in_errors[0].clone();
        let error = SourceError { code, span, message: format!("{message} (in the built-in `{paths}`)"), help };
        match code {
            "unknown-key" => error.with_help(
                "a built-in key cannot be removed: set `enabled = false`, and define your own entry under another name",
            ),
            _ => error,
        }
    }
}

/// Appends the span of each user-defined value in `table`, and whether it is a new entry of a top-level table.
fn collect_user_values(sources: &SourceMap, table: &DeTable<'_>, depth: usize, values: &mut Vec<(bool, Range<usize>)>) {
    for (key, item) in table {
        if !sources.is_built_in(item.span().start) {
            values.push((depth <= 2 && !sources.is_built_in(key.span().start), item.span()));
        } else if let DeValue::Table(inner) = item.get_ref() {
            collect_user_values(sources, inner, depth + 1, values);
        }
    }
}

/// Returns the dotted path of the innermost key of `table` whose name or value contains `offset`.
fn find_key_path(table: &DeTable<'_>, offset: usize) -> Option<String> {
    table.iter().find_map(|(key, item)| {
        let inner_path = item.get_ref().as_table().and_then(|inner| find_key_path(inner, offset));
        let contains_offset = key.span().contains(&offset) || item.span().contains(&offset);
        inner_path
            .map(|path| format!("{}.{path}", key.get_ref()))
            .or(contains_offset.then(|| key.get_ref().to_string()))
    })
}

#[cfg(test)]
mod tests {
    use crate::rules::diagnostic::MAX_DIAGNOSTICS;
    use crate::rules::{RuleDiagnostic, RuleFile, Rules, SourceMap, ValidationLevel, list_key_origins};

    /// Loads `line` as line 3 of a file whose other lines are valid overrides and entries.
    fn load_line(line: &str, validation_level: ValidationLevel) -> Result<Rules, Vec<RuleDiagnostic>> {
        let text = format!(
            "settings.term_grace = '4s'\nlimit.typing.per_session = '9/1h'\n{line}\ndelivery.gather = '1s'\n\
             veto.mine = {{ when = 'session.quiet_for > hang_after', blocks = ['reap'] }}"
        );
        Rules::load(&[RuleFile::new("mine.toml", &text)], validation_level)
    }

    #[track_caller]
    fn assert_single_diagnostic(diagnostics: &[RuleDiagnostic], line: &str, expected: &str) {
        let [diagnostic] = diagnostics else { panic!("{line}: {diagnostics:#?}") };
        let text = format!("{} {}", diagnostic.format_summary(), diagnostic.fix.as_deref().unwrap_or_default());
        assert!(text.starts_with("mine.toml:3:") && text.contains(expected), "{line}: {text}");
    }

    #[test]
    fn override_that_invalidates_built_in_rules_is_one_error_on_its_line() {
        let oversized_let = format!("let.bloat_above = '{}1'", format!("({}1)+", "1+".repeat(247)).repeat(4));
        for (line, expected) in [
            ("let.hang_after = 30", r#"`"30m"`"#),
            ("let.hang_after = '30'", r#"`"30m"`"#),
            ("let.respawn_at = '10m'", "a number is expected"),
            ("let.protected = ['main']", "found a list"),
            ("let.hang_after.minutes = 30", "unexpected token"),
            ("let.first_retry = 'provider_cooldown'", "depends on itself"),
            ("let.hang_after = 'hang_limit'", "depends on itself"),
            (&oversized_let, "more than 2000 terms"),
            ("action.flush.enabled = false", "`flush` is disabled (in the built-in `rule.context-flush.do`, "),
            ("action.nudge.kind = 'compact'", "a built-in key cannot be removed"),
            ("action.flush.kind = 'run'", "`command` is missing (in the built-in `action.flush`)"),
            ("action.respawn-rewind.resume = true", "cannot both be true"),
            ("rule.wedge.on = ['stop']", "`rule.wedge.confirm`"),
            ("notify.tmux.kind = 'slack'", "is missing"),
            ("action = 1", "expected a table"),
            ("signature = 1", "expected a table"),
        ] {
            assert_single_diagnostic(&load_line(line, ValidationLevel::Full).expect_err(line), line, expected);
        }
    }

    #[test]
    fn wrong_type_in_any_built_in_let_is_reported_only_on_its_line() {
        let origins = list_key_origins(&SourceMap::new(&[])).into_iter().filter(|origin| origin.table == "let");
        let lines = Vec::from_iter(origins.map(|origin| format!("let.{} = 'clock.now'\n", origin.key)));
        for lines in lines.chunks(MAX_DIAGNOSTICS) {
            let errors =
                Rules::load(&[RuleFile::new("mine.toml", &lines.concat())], ValidationLevel::Quick).unwrap_err();
            let locations = Vec::from_iter(errors.iter().map(|error| (error.file.as_str(), error.line)));
            assert_eq!(locations, Vec::from_iter((1..=lines.len()).map(|line| ("mine.toml", line))), "{errors:#?}");
        }
    }

    #[test]
    fn independent_overrides_have_one_error_each() {
        let text = "action.reap.enabled = false\nlet.young = 5\nrule.wedge.stage = 'live'\nrule.hang.on = ['stop']";
        let errors = Rules::load(&[RuleFile::new("mine.toml", text)], ValidationLevel::Full).unwrap_err();
        let locations = Vec::from_iter(errors.iter().map(|error| (error.file.as_str(), error.line)));
        assert_eq!(locations, [("mine.toml", 1), ("mine.toml", 2), ("mine.toml", 4)]);
    }

    #[test]
    fn warning_about_a_built_in_rule_is_on_the_line_that_causes_it() {
        for line in ["let.warn_at = 150", "rule.wedge.when = 'session.age < 0s'"] {
            assert_single_diagnostic(&load_line(line, ValidationLevel::Full).unwrap().lints, line, "can never fire");
        }
    }
}
