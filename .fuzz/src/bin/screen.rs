//! Fuzzes each client's screen parser.

#![no_main]

use genesis::agents::{read_conversation, read_screen, sanitize_capture};
use genesis_fuzz::RULES;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    for agent in RULES.agents.values() {
        drop((read_screen(agent, &text), read_conversation(agent, &text)));
    }
    assert!(!sanitize_capture(&RULES.secrets, &text).contains('\x1b'));
});
