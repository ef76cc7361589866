//! `[let]`: named values and conditions, which may refer to each other in any order.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use toml::Spanned;
use toml::de::DeTable;

use super::loader::{RawExpression, RuleLoader, to_expression_source};
use crate::expr::{Expr, ParsedExpr, SourceError};
use crate::facts::ValueType;

const MAX_DEPENDENCY_DEPTH: usize = 32;

struct UnresolvedLet {
    span: Range<usize>,
    source: String,
}

impl RuleLoader<'_> {
    /// Type-checks the bindings in `table`, and adds them to the scope.
    pub(super) fn load_lets(&mut self, table: DeTable<'_>) {
        let mut unresolved = IndexMap::new();
        for (key, item) in table {
            let name = key.get_ref().to_string();
            let is_identifier = ParsedExpr::new(&name)
                .is_ok_and(|parsed| parsed.list_names().first().is_some_and(|(first_name, _)| *first_name == name));
            let is_dotted_key = item.get_ref().is_table() && !self.sources.is_built_in(key.span().start);
            if !is_identifier || name.contains('.') || is_dotted_key {
                let message = format!("`{name}` is not a valid `[let]` name");
                let fix = "use letters, digits and `_` with no dots, and no keyword such as `in`";
                self.errors.push(SourceError::new("bad-name", key.span(), message).with_help(fix));
            } else if let Some(expression) = self.deserialize_item::<RawExpression>(item) {
                self.let_keys.push(Spanned::new(key.span(), name.clone()));
                self.let_value_spans.insert(name.clone(), expression.span());
                unresolved.insert(
                    name,
                    UnresolvedLet { span: expression.span(), source: to_expression_source(expression.get_ref()) },
                );
            }
        }
        // All names are declared first, so that a misspelt reference gets a suggestion.
        self.scope.extend(unresolved.keys().map(|name| (name.clone(), None)));
        while let Some((name, binding)) = unresolved.pop() {
            self.resolve_let(&mut vec![name], binding, &mut unresolved);
        }
    }

    /// Type-checks `binding`, whose name is last in `chain`, after resolving its dependencies.
    fn resolve_let(
        &mut self,
        chain: &mut Vec<String>,
        binding: UnresolvedLet,
        unresolved: &mut IndexMap<String, UnresolvedLet>,
    ) {
        let expected_type = chain.last().and_then(|name| self.built_in_lets.get(name)?.as_ref()?.get_scalar_type());
        let checked = ParsedExpr::new(&binding.source).map_err(|error| vec![error]).and_then(|parsed| {
            for (dependency, span) in parsed.list_names() {
                if let Some(start) = chain.iter().position(|name| name == dependency) {
                    let message =
                        format!("`{dependency}` depends on itself: {} → {dependency}", chain[start..].join(" → "));
                    return Err(vec![
                        SourceError::new("cycle", span, message).with_help("give one of them a value of its own"),
                    ]);
                }
                if chain.len() == MAX_DEPENDENCY_DEPTH && unresolved.contains_key(dependency) {
                    let message = format!("`[let]` values are nested more than {MAX_DEPENDENCY_DEPTH} deep");
                    return Err(vec![SourceError::new("too-deep", span, message).with_help("shorten the chain")]);
                }
                if let Some(dependency_binding) = unresolved.swap_remove(dependency) {
                    chain.push(dependency.to_owned());
                    self.resolve_let(chain, dependency_binding, unresolved);
                }
            }
            self.verify_expression(parsed.check_types(expected_type, &self.scope)?)
        });
        let checked = self.report_string_errors(checked, binding.span, &binding.source);
        if let Some(name) = chain.pop() {
            self.scope.insert(name, checked.map(Arc::new));
        }
    }

    /// Returns a reference to the binding `name`, which genesis itself reads. Reports an error at `span` unless it has
    /// `expected_type`.
    pub(super) fn require_let(&mut self, name: &str, expected_type: ValueType, span: Range<usize>) -> Option<Expr> {
        match Expr::new(name, expected_type, &self.scope) {
            Ok(expression) => {
                self.register_expression(&expression, span);
                Some(expression)
            }
            Err(errors) => {
                self.errors.extend(errors.into_iter().map(|error| SourceError { span: span.clone(), ..error }));
                None
            }
        }
    }
}
