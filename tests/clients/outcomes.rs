//! `log`, `rollout`, `metrics`, `status` and the digest agree on what is recovered and what is finished.

use crate::support::build_session_rule;
use crate::support::other_clients::{OtherClientKind, OtherClientResponse};
use crate::support::outcomes::{count_recoveries, get_commit_subjects, get_digest, init_repository};

#[test]
fn a_tool_call_of_the_real_codex_is_a_recovery_and_its_commit_is_credited() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        let context = &fixture.context;
        init_repository(context);
        let steps = vec![
            OtherClientResponse::Reply("The lexer is ported. Shall I go on?"),
            OtherClientResponse::Shell("git commit --allow-empty -m 'Port the parser'"),
            OtherClientResponse::Reply("The parser is ported."),
        ];
        let codex = OtherClientKind::Codex.start(fixture, false, "Port the parser", steps);
        codex.wait_until_idle_after("Shall I go on?");
        let digest_at_question = get_digest(context);

        context.write_rules(
            "nudge",
            &(build_session_rule("prompt", &["api"], &["check-work", "nudge"]) + "limit = '1/1h'"),
        );
        context.tick_until_audited("api", "recovered");
        codex.wait_until_idle_after("The parser is ported.");

        assert_eq!(count_recoveries(context, "prompt"), [1; 4]);
        assert_eq!(digest_at_question["work"][0]["standing"], "stopped_early");
        let digest = get_digest(context);
        assert_eq!(digest["work"][0]["standing"], "finished");
        assert_eq!(get_commit_subjects(&digest, "api"), ["Port the parser"]);
    });
}
