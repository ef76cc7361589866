//! Fuzzes each client's transcript parser, and the handoff that is rendered from its output.

#![no_main]

use std::io::Cursor;

use genesis::agents::handoff::{self, HandoffSummary};
use genesis::agents::{ScheduleTracker, SessionEvidence, evaluate_evidence, find_client, read_tail};
use genesis::facts::Time;
use genesis_fuzz::RULES;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let now = Time::from_second(1_800_000_000).unwrap();
    for (id, agent) in &RULES.agents {
        let Some(client) = find_client(agent) else { continue };
        let tail = read_tail(agent, &mut Cursor::new(bytes)).unwrap();
        evaluate_evidence(
            &RULES,
            id,
            SessionEvidence { tail: Some(&tail), now: Some(now), ..SessionEvidence::default() },
            &mut Default::default(),
        );

        let mut schedule = ScheduleTracker::default();
        schedule.advance(agent, &mut Cursor::new(bytes)).unwrap();
        schedule.is_pending(agent, None, now);

        let summary = HandoffSummary::default().extend(&RULES, &*client, bytes).unwrap();
        let budget = Some((4000, "whole.md".as_ref()));
        let text =
            handoff::render_handoff(&RULES, &summary, &Default::default(), handoff::HandoffAudience::Export, budget);
        assert!(!text.contains('\x1b'));
    }
});
