//! Fuzzes the classification, reset time and secret masking of an error message.

#![no_main]

use genesis::agents::handoff::sanitize_text;
use genesis::agents::set_facts_from_error;
use genesis::facts::{Facts, Time};
use genesis_fuzz::RULES;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let occurred_at = Time::from_second(1_800_000_000).unwrap();
    for agent in ["claude", "codex"] {
        set_facts_from_error(
            &RULES,
            agent,
            &format!("You've hit your usage limit. {text}"),
            occurred_at,
            &mut Facts::default(),
        );
    }
    assert!(!sanitize_text(&RULES.secrets, text).contains('\x1b'));
});
