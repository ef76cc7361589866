//! The cookbook's recipe for two stuck agents, on the real Claude Code.

use crate::support::mock_api::ApiResponse;
use crate::support::notify::{IMMEDIATE_DELIVERY, MockWebhook};
use crate::support::real::{self, CLAUDE};
use crate::support::recipes::read_stuck_agents_recipe;
use crate::support::{INITIAL_PROMPT, PaneLauncher};

#[test]
fn two_agents_that_stop_on_errors_cause_one_page() {
    real::run_isolated(CLAUDE, |fixture| {
        let (context, webhook) = (&fixture.context, MockWebhook::start());
        context.write_rules("1-recipe", read_stuck_agents_recipe());
        let channel = webhook.format_channel_config("pager");
        context.write_rules("2-test", &format!("{IMMEDIATE_DELIVERY}{channel}[rule.agents-stuck]\nconfirm = '1s'"));
        let [api, web] = ["api", "web"].map(|name| fixture.start_claude(name, PaneLauncher::Pane, &[]));
        let read_audit = || context.read_audit().filter_by_rule("agents-stuck");
        let build_error =
            || ApiResponse::Error { status: 400, kind: "invalid_request_error", message: "The gateway says no".into() };

        api.api.set_default_response(build_error());
        api.run_turn(INITIAL_PROMPT, "gateway says no");
        context.tick_until_audited("api", "escalated");
        assert_eq!(read_audit().list_kinds(), [""; 0]);

        web.api.set_default_response(build_error());
        web.run_turn(INITIAL_PROMPT, "gateway says no");
        context.tick_until("the fleet rule has escalated", || read_audit().has_kind("escalated"));

        web.api.set_default_response(ApiResponse::from_text("Back at work."));
        web.run_turn("Try again", "Back at work.");
        context.tick_until("the episode has ended", || read_audit().has_kind("resolved"));

        assert_eq!(read_audit().list_kinds(), ["detected", "confirmed", "escalated", "resolved"]);
        let requests = webhook.get_requests();
        let pages = requests.iter().filter(|request| request.body["rule"] == "agents-stuck");
        assert_eq!(
            Vec::from_iter(pages.map(|request| &request.body["text"])),
            ["Several agents are stuck. Counted: api and web."]
        );
        for claude in [&api, &web] {
            let messages = claude.api.list_requests().pop().unwrap().format_messages();
            assert!(messages.contains(INITIAL_PROMPT) && !messages.contains("[genesis]"), "{messages}");
        }
    });
}
