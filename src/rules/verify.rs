//! The checks that run only on changed files. Compiling patterns is too slow for every load, and a value that is
//! unknown to a new release must not suspend rules that were in force before the upgrade.

use std::ops::Range;

use indexmap::IndexMap;

use super::loader::RuleLoader;
use super::{AgentConfig, ErrorSignature, HandoffConfig, HttpStatusConfig, RepeatConfig, ValidationLevel};
use crate::expr::{Expr, SourceError, Template};

impl RuleLoader<'_> {
    pub(super) fn verify_expression(&self, expr: Expr) -> Result<Expr, Vec<SourceError>> {
        let errors = self.find_expression_errors(&expr);
        if errors.is_empty() { Ok(expr) } else { Err(errors) }
    }

    /// Like `verify_expression` for each placeholder of `template`. The spans are relative to its `source`.
    pub(super) fn verify_template(&self, template: Template, source: &str) -> Result<Template, Vec<SourceError>> {
        let mut errors = Vec::new();
        for placeholder in template.iter_placeholders() {
            for error in self.find_expression_errors(placeholder) {
                let offset = source.find(placeholder.source()).unwrap_or_default();
                errors.push(SourceError { span: offset + error.span.start..offset + error.span.end, ..error });
            }
        }
        if errors.is_empty() { Ok(template) } else { Err(errors) }
    }

    fn find_expression_errors(&self, expr: &Expr) -> Vec<SourceError> {
        if self.validation_level == ValidationLevel::Quick {
            return Vec::new();
        }
        let mut errors = expr.find_unknown_values(&self.enumerations);
        errors.extend(expr.compile_patterns().err());
        errors
    }

    pub(super) fn verify_patterns(
        &mut self,
        signatures: &IndexMap<String, ErrorSignature>,
        http_status: Option<&HttpStatusConfig>,
        agents: &IndexMap<String, AgentConfig>,
        handoff: Option<&HandoffConfig>,
        repeats: &RepeatConfig,
    ) {
        let sources = self.sources;
        let validation_level = self.validation_level;
        let should_verify =
            |span: Range<usize>| validation_level == ValidationLevel::Exhaustive || !sources.is_built_in(span.start);
        let secrets =
            handoff.into_iter().flat_map(|handoff| handoff.secrets.values().chain([&handoff.acknowledgement]));
        let agent_patterns = agents.values().flat_map(|agent| {
            let screen = &agent.screen;
            let patterns = [&agent.typing.escape, &screen.modal, &screen.prompt_suffix, &screen.tool_call];
            patterns.into_iter().flatten().chain(agent.handover.model.as_ref().map(|model| &model.shown))
        });
        let status_patterns =
            http_status.into_iter().flat_map(|config| config.patterns.iter().chain([&config.not_before]));
        let patterns = signatures.values().flat_map(ErrorSignature::list_regexes).chain(status_patterns);
        let patterns = patterns.chain(secrets).chain(agent_patterns);
        let patterns = patterns.chain(repeats.list_patterns()).filter(|pattern| should_verify(pattern.span()));
        self.errors.extend(patterns.filter_map(|pattern| pattern.validate_syntax().err()));

        for (id, signature) in signatures {
            let needs_verification = should_verify(signature.span.clone())
                || signature.examples.iter().any(|example| should_verify(example.span()));
            if needs_verification && signature.list_regexes().all(|regex| regex.get_regex().is_ok()) {
                self.verify_examples(id, signature);
            }
            self.resolve_references("agent", signature.agents.as_deref().unwrap_or_default());
        }
    }

    fn verify_examples(&mut self, id: &str, signature: &ErrorSignature) {
        let span = signature.span.clone();
        if signature.matches_message("") {
            let message = format!("the pattern of `{id}` matches every error");
            self.errors
                .push(SourceError::new("bad-regex", span.clone(), message).with_help("look for a stray `|` or `*`"));
        }
        for example in signature.examples.iter().filter(|example| !signature.matches_message(example.get_ref())) {
            let span = if self.sources.is_built_in(example.span().start) { span.clone() } else { example.span() };
            let message = format!("the pattern of `{id}` does not match its example {:?}", example.get_ref());
            self.errors.push(SourceError::new("example", span, message).with_help("change the pattern or `examples`"));
        }
    }
}
