//! The path of a probe's `file` or `exists`, which can be a template.

use std::path::{Path, PathBuf};

use toml::Spanned;

use super::loader::RuleLoader;
use crate::expr::{Expr, SourceError, Template};
use crate::facts::{Fact, Facts};

/// The facts that a path can use. Most others are derived after the probes have been read.
const PATH_FACTS: [Fact; 5] = [Fact::Name, Fact::Agent, Fact::Pid, Fact::Cwd, Fact::Conversation];

#[derive(Clone, Debug)]
pub struct ProbePath {
    source: Spanned<String>,
    /// `None` if `source` has no placeholder. It is then used verbatim, with any braces.
    template: Option<Template>,
}

impl ProbePath {
    pub(super) fn new(source: Spanned<String>) -> ProbePath {
        ProbePath { source, template: None }
    }

    pub(super) fn is_yaml(&self) -> bool {
        [".yaml", ".yml"].iter().any(|extension| self.source.get_ref().ends_with(extension))
    }

    pub fn is_template(&self) -> bool {
        self.template.is_some()
    }

    /// Returns the path for the session with `facts`, or the cause if a placeholder has no usable value. Each fact but
    /// `session.cwd` must be a single file name, so that observed text cannot select another directory.
    pub fn resolve_path(&self, facts: &Facts) -> Result<PathBuf, String> {
        let directory = Path::new(facts[Fact::Cwd].as_text().unwrap_or_default());
        let Some(template) = &self.template else { return Ok(directory.join(self.source.get_ref())) };
        let mut path_facts = Facts::default();
        for fact in template.iter_placeholders().flat_map(Expr::list_facts) {
            let is_unsafe = |text: &str| matches!(text, "" | "." | "..") || text.contains(['/', '\0']);
            if fact != Fact::Cwd && facts[fact].as_text().is_some_and(is_unsafe) {
                return Err(format!("its path needs a file name, and has {}", facts.format_fact(fact)));
            }
            path_facts.set(fact, facts[fact].clone());
        }
        match template.find_unknown_placeholder(&path_facts) {
            Some(placeholder) => Err(format!("`{placeholder}` in its path is unknown")),
            None => Ok(directory.join(template.render(&path_facts))),
        }
    }
}

impl RuleLoader<'_> {
    /// Compiles the placeholders of `path`, once the `[let]` values are in scope.
    pub(super) fn compile_probe_path(&mut self, path: &mut ProbePath) {
        let source = path.source.get_ref();
        let compiled = Template::new(source, &self.scope);
        // A file name can contain braces, so an unknown name is an error only if it is probably a misspelt fact.
        if compiled.is_err() && !source.contains("{session.") {
            return;
        }
        let template = self.report_string_errors(compiled, path.source.span(), source);
        path.template = template.filter(|template| template.iter_placeholders().next().is_some());
        let mut facts = path.template.iter().flat_map(Template::iter_placeholders).flat_map(Expr::list_facts);
        if let Some(fact) = facts.find(|fact| !PATH_FACTS.contains(fact)) {
            let message = format!("a probe's path cannot use `{}`", fact.name());
            let help = format!("use one of: {}", PATH_FACTS.map(Fact::name).join(", "));
            self.errors.push(SourceError::new("unknown-fact", path.source.span(), message).with_help(help));
        }
    }
}
