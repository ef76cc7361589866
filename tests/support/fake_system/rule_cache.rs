//! Caches compiled rules for the commands of one test, which would otherwise spend most of their time on compilation.

use std::cell::RefCell;
use std::sync::Arc;

use genesis::rules::{RuleDiagnostic, RuleFile, Rules, ValidationLevel};

struct CacheEntry {
    /// The files' names are omitted, because they differ between contexts and appear only in diagnostics.
    texts: Vec<String>,
    validation_level: ValidationLevel,
    rules: Arc<Rules>,
}

thread_local! {
    static CACHE: RefCell<Vec<CacheEntry>> = const { RefCell::new(Vec::new()) };
}

/// Returns the result of `Rules::load`. A result with errors or warnings is not cached.
pub(super) fn compile_rules(
    files: &[RuleFile],
    validation_level: ValidationLevel,
) -> Result<Arc<Rules>, Vec<RuleDiagnostic>> {
    let texts: Vec<String> = files.iter().map(|file| file.text.to_string()).collect();
    CACHE.with_borrow_mut(|cache| {
        if let Some(entry) =
            cache.iter().find(|entry| entry.validation_level == validation_level && entry.texts == texts)
        {
            return Ok(Arc::clone(&entry.rules));
        }
        let rules = Arc::new(Rules::load(files, validation_level)?);
        if rules.lints.is_empty() {
            cache.push(CacheEntry { texts, validation_level, rules: Arc::clone(&rules) });
        }
        Ok(rules)
    })
}
