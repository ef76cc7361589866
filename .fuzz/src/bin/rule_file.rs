//! Fuzzes the loading of a user's rule file, and the rendering of its diagnostics.

#![no_main]

use genesis::rules::{RuleFile, Rules, ValidationLevel};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for diagnostic in Rules::load(&[RuleFile::new("mine.toml", text)], ValidationLevel::Quick).err().unwrap_or_default()
    {
        assert!(!diagnostic.render_report(Some(80)).is_empty());
    }
});
