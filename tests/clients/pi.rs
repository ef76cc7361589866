//! The real Pi in its default theme, where prompts and replies look the same and there is no scrollback.

use serde_json::json;

use crate::support::mock_api::{ApiResponse, MockApi};
use crate::support::real::{self, RealClientFixture};
use crate::support::{LIVE_RULES, TestContext, WEDGE_ERROR};

const PROMPT: &str = "Teach the parser to accept empty input";
const CONSTRAINT: &str = "Never touch __init__.py";

struct PiAgent<'a> {
    context: &'a TestContext,
    api: &'a MockApi,
    name: &'static str,
    pane: String,
}

impl<'a> PiAgent<'a> {
    /// All instances share one home directory and one project, and therefore one session directory.
    fn start(fixture: &'a RealClientFixture, api: &'a MockApi, name: &'static str, prompt: &str) -> Self {
        let context = &fixture.context;
        let models = json!({"providers": {"anthropic": {"baseUrl": api.get_url()}}});
        context.write_file("home/.pi/agent/models.json", models.to_string());
        api.queue_responses([ApiResponse::from_text("Begun.")]);
        let variables = real::build_common_variables(context, &fixture.bin_directory);
        let mut argv: Vec<&str> = variables.iter().map(String::as_str).collect();
        argv.extend([
            "ANTHROPIC_API_KEY=not-a-key",
            "PI_OFFLINE=1",
            "pi",
            "--model",
            "anthropic/claude-opus-4-6",
            prompt,
        ]);
        let pane = context.tmux().start_session(name, &context.get_path("project"), &argv);
        let pi = PiAgent { context, api, name, pane };
        pi.wait_for_text("Begun.");
        pi
    }

    fn wait_for_text(&self, text: &str) {
        self.context.wait_until(&format!("{text:?} is shown"), || {
            self.context.tmux().capture_screen(&self.pane).contains(text)
        });
    }

    fn wait_for_state(&self, state: &str) {
        self.context
            .wait_until(&format!("Pi is {state}"), || self.context.read_facts(self.name)["session.state"] == state);
    }

    fn send_prompt(&self, prompt: &str) {
        self.wait_for_state("idle");
        let request_count = self.api.list_requests().len();
        self.context.tmux().type_text(&self.pane, prompt);
        self.wait_for_text(prompt);
        self.context.press_enter_until(&self.pane, || self.api.list_requests().len() > request_count);
    }
}

#[test]
fn pi_recovers_from_a_wedge_with_its_own_instructions_and_gets_no_input_while_it_works() {
    real::run_isolated(real::PI, |fixture| {
        let context = &fixture.context;
        let api = MockApi::start();
        let pi = PiAgent::start(fixture, &api, "api", PROMPT);
        let neighbour = PiAgent::start(fixture, &api, "web", "Delete the old stylesheets");
        // No pass runs before both prompts have left the screen.
        pi.api.queue_responses([ApiResponse::from_text(&format!(
            "{}The parser is half done.",
            "One more paragraph.\n\n".repeat(40)
        ))]);
        pi.send_prompt(CONSTRAINT);
        pi.wait_for_text("The parser is half done.");
        // The handoff quotes the reply, but with other line breaks.
        pi.api.reject_histories_containing(
            "paragraph.\\n\\nThe parser",
            WEDGE_ERROR.trim_start_matches("API Error: 400 "),
        );
        pi.send_prompt("How is this looking?");
        pi.wait_for_text("Error: 400");
        neighbour.send_prompt("Delete the fonts too");
        neighbour.wait_for_text("Done.");

        context.write_rules("live", &format!("{LIVE_RULES}wedge_window = '1s'\n"));
        let read_audit = || context.read_audit().filter_by_session("api").filter_by_rule("wedge");
        context.tick_until("the episode has ended", || {
            read_audit().has_kind("recovered") || read_audit().has_kind("withdrawn")
        });

        assert_eq!(read_audit().list_kinds_except_parked(), ["detected", "confirmed", "acted", "recovered"]);
        let request = pi.api.list_requests().pop().unwrap();
        assert_eq!(request.list_roles(), ["user"]);
        let request = request.format_messages();
        let positions = [PROMPT, CONSTRAINT, "How is this looking?"].map(|prompt| request.find(prompt));
        assert!(positions[0].is_some() && positions.is_sorted(), "{request}");
        assert!(!request.contains("Delete the"), "{request}");

        pi.api.queue_responses([ApiResponse::Hang]);
        pi.send_prompt("Now the printer");
        pi.wait_for_text("Working");
        let request_count = pi.api.list_requests().len();
        context
            .write_rules("eager", "[rule.eager]\nwhen = 'session.name == \"api\"'\ndo = ['nudge']\nstage = 'live'\n");
        context
            .tick_until("the nudge is blocked", || context.read_audit().filter_by_rule("eager").list_kinds().len() > 2);
        assert_eq!(context.read_audit().filter_by_rule("eager").list_kinds(), ["detected", "confirmed", "parked"]);
        assert!(!context.tmux().capture_screen(&pi.pane).contains("cut short"));
        assert_eq!(pi.api.list_requests().len(), request_count);

        context.tmux().press_key(&pi.pane, "Escape");
        context.tick_until("the nudge is sent", || pi.api.list_requests().len() > request_count);
    });
}
