//! The real Pi, OpenCode and Copilot CLI, which have no hooks. Only Pi has a transcript.

use serde_json::json;

use crate::support::hooks::GENESIS;
use crate::support::mock_api::{ApiResponse, MockApi};
use crate::support::process::{self, Signal};
use crate::support::random_text::generate_words;
use crate::support::real::{self, RealClientFixture};
use crate::support::{INITIAL_PROMPT, LIVE_RULES, TestContext, WEDGE_ERROR};

/// Markdown rendering would remove the underscores.
const CONSTRAINT: &str = "Never touch __init__.py";
const MODEL: &str = "claude-opus-4-6";
const POISON: &str = "The parser is half done.";
const SHORT_DELAYS: &str =
    "wedge_window = '1s'\nfirst_retry = '1s'\nlast_retry = '1m'\n[settings]\nattended_for = '0s'\n";

struct ScreenOnlyAgent<'a> {
    context: &'a TestContext,
    api: MockApi,
    pane: String,
}

/// Starts `client` with the initial prompt, as its pane's process or under `genesis run`.
fn start_agent<'a>(fixture: &'a RealClientFixture, client: &str, is_under_run: bool) -> ScreenOnlyAgent<'a> {
    let context = &fixture.context;
    let api = MockApi::start();
    let url = api.get_url();
    let write_json = |path: &str, json: serde_json::Value| context.write_file(path, json.to_string());
    let command_line = match client {
        "pi" | "pi-screen-only" => {
            write_json("home/.pi/agent/models.json", json!({"providers": {"anthropic": {"baseUrl": url}}}));
            write_json(
                "home/.pi/agent/settings.json",
                json!({"retry": {"baseDelayMs": 10, "provider": {"maxRetries": 0}}}),
            );
            let directory = context.get_path_string("home/.pi/agent/sessions/custom");
            let options = match client {
                "pi" => String::new(),
                _ => format!(" --session-dir {directory} --use-theme dark --tui-mode regular"),
            };
            format!("PI_OFFLINE=1 pi --provider anthropic --model {MODEL}{options}")
        }
        "opencode" => {
            let provider = json!({"anthropic": {"options": {"baseURL": format!("{url}/v1")}}});
            write_json(
                "home/.config/opencode/opencode.json",
                json!({"model": format!("anthropic/{MODEL}"), "provider": provider}),
            );
            "OPENCODE_DISABLE_AUTOUPDATE=1 OPENCODE_DISABLE_MODELS_FETCH=1 opencode --prompt".into()
        }
        _ => {
            write_json("home/.copilot/config.json", json!({"trustedFolders": [context.get_path_string("project")]}));
            format!(
                "COPILOT_OFFLINE=true COPILOT_PROVIDER_TYPE=anthropic COPILOT_PROVIDER_BASE_URL={url} \
                 COPILOT_PROVIDER_API_KEY=not-a-key COPILOT_MODEL={MODEL} copilot -i"
            )
        }
    };
    context.write_rules("soon", &format!("{LIVE_RULES}{SHORT_DELAYS}"));
    api.queue_responses([ApiResponse::from_text("Begun.")]);
    let path = format!("PATH={}:{}", fixture.bin_directory.display(), context.build_system_path());
    let temporary = format!("TMPDIR={}", context.create_directory("tmp").display());
    let (variables, command): (Vec<&str>, Vec<&str>) = command_line.split(' ').partition(|token| token.contains('='));
    let host: &[&str] = if is_under_run { &[GENESIS, "run", "--name", "api", "--"] } else { &[] };
    let argv = [&[&path, &temporary, "ANTHROPIC_API_KEY=not-a-key"][..], &variables, host, &command, &[INITIAL_PROMPT]]
        .concat();
    let agent = ScreenOnlyAgent {
        context,
        api,
        pane: context.tmux().start_session("api", &context.get_path("project"), &argv),
    };
    agent.wait_until_idle_with("Begun.");
    agent
}

impl ScreenOnlyAgent<'_> {
    fn is_showing(&self, text: &str) -> bool {
        self.context.tmux().capture_screen(&self.pane).contains(text)
    }

    #[track_caller]
    fn wait_until_idle_with(&self, text: &str) {
        let is_idle = || self.is_showing(text) && self.context.read_facts("api")["session.state"] == "idle";
        self.context.tick_until(&format!("the agent is idle after {text:?}"), is_idle);
        self.context.run_tick();
    }

    fn send_prompt(&self, prompt: &str) {
        let request_count = self.api.list_requests().len();
        self.context.tmux().type_text(&self.pane, prompt);
        self.context.wait_until("the prompt shows", || self.is_showing(prompt));
        self.context.press_enter_until(&self.pane, || self.api.list_requests().len() > request_count);
    }

    #[track_caller]
    fn wait_for_recovery(&self, rule: &str) -> String {
        self.context.tick_until(&format!("{rule} has recovered the agent"), || {
            self.context.read_audit().filter_by_rule(rule).has_kind("recovered")
        });
        self.wait_until_idle_with("Done.");
        let history = self.api.list_requests().pop().unwrap().format_messages();
        assert!(history.contains(INITIAL_PROMPT) && history.contains(CONSTRAINT), "{history}");
        history
    }
}

fn assert_recovers_from_wedge_only<'a>(
    fixture: &'a RealClientFixture,
    client: &str,
    is_under_run: bool,
) -> ScreenOnlyAgent<'a> {
    let context = &fixture.context;
    let agent = start_agent(fixture, client, is_under_run);
    let pid = context.read_facts("api")["session.pid"].clone();
    let api = &agent.api;
    let error_message = WEDGE_ERROR.trim_start_matches("API Error: 400 ");
    api.queue_responses([ApiResponse::from_text(&format!(
        "The log has this.\n\n✗ 400 {error_message}\n\nError: 400 {error_message} Odd."
    ))]);
    agent.send_prompt(CONSTRAINT);
    agent.wait_until_idle_with("Odd.");
    assert_eq!(context.read_facts("api")["error.class"], "none");
    assert!(!context.read_audit().filter_by_rule("wedge").has_kind("detected"));

    // This reply is long enough to scroll the prompts off the screen.
    api.queue_responses([ApiResponse::from_text(&format!("{}{POISON}", "One more paragraph.\n\n".repeat(30)))]);
    agent.send_prompt("Tell me all");
    agent.wait_until_idle_with(POISON);
    api.reject_histories_containing("The log has this.\\n\\n✗", error_message);
    agent.send_prompt("How is this looking?");
    let handoff = agent.wait_for_recovery("wedge");
    assert!(
        handoff.contains(&format!("first request\\n\\n> {INITIAL_PROMPT}\\n")) && handoff.contains(POISON),
        "{handoff}"
    );
    assert_eq!(context.read_facts("api")["session.pid"], pid);
    agent
}

fn assert_recovers_in_tmux(fixture: &RealClientFixture, client: &str) {
    let agent = assert_recovers_from_wedge_only(fixture, client, false);
    let context = &fixture.context;
    let api = &agent.api;
    api.set_default_response(ApiResponse::Overloaded);
    agent.send_prompt("Now the lexer");
    context.tick_until("the transient error is detected", || {
        context.read_audit().filter_by_rule("transient").has_kind("detected")
    });
    api.set_default_response(ApiResponse::from_text("Done."));
    assert!(agent.wait_for_recovery("transient").contains("cut short by an error"));

    agent.api.queue_responses([ApiResponse::Hang, ApiResponse::from_text("Past the hang.")]);
    agent.send_prompt("Now the printer");
    for action in ["interrupt", "nudge-hung"] {
        fixture.context.run_genesis(&["do", action, "api"]).assert_success();
    }
    agent.wait_until_idle_with("Past the hang.");
    assert!(
        agent.api.list_requests().pop().unwrap().format_messages().contains("do not run it again in the same way.")
    );

    // A conversation that the user starts inherits nothing, and an ineffective handover is not repeated.
    context.tmux().type_text(&agent.pane, "/new");
    context.wait_until("the command shows", || agent.is_showing("/new"));
    let ready_marker = match client {
        "pi" => "New session",
        "opencode" => "Ask anything",
        _ => "MCP Servers reloaded",
    };
    context.press_enter_until(&agent.pane, || agent.is_showing(ready_marker) && !agent.is_showing("Past the hang."));
    agent.api.queue_responses([ApiResponse::from_text("Fresh.")]);
    agent.send_prompt("Brew the tea");
    agent.wait_until_idle_with("Fresh.");
    agent.api.reject_histories_containing("Brew the tea", WEDGE_ERROR.trim_start_matches("API Error: 400 "));
    agent.send_prompt("Pour it");
    context.tick_until("the rule has given up", || context.read_audit().filter_by_rule("wedge").has_kind("gave-up"));
    let handoff = agent.api.list_requests().pop().unwrap().format_messages();
    assert!(handoff.contains("first request\\n\\n> Brew the tea") && !handoff.contains(CONSTRAINT), "{handoff}");
    assert_eq!(context.read_audit().filter_by_rule("wedge").count_kind("recovered"), 1);
}

fn assert_recovers_under_run(fixture: &RealClientFixture, client: &str) {
    let agent = assert_recovers_from_wedge_only(fixture, client, true);
    agent.api.queue_responses([ApiResponse::Hang]);
    agent.send_prompt("Now the printer");
    fixture.context.tick_until("the agent is busy", || fixture.context.read_facts("api")["session.state"] == "busy");
    fixture.context.run_tick();
    process::send_signal(fixture.context.read_facts("api")["session.pid"].as_u64().unwrap() as u32, Signal::KILL);
    let history = agent.wait_for_recovery("crash");
    if client == "pi" {
        let restart = fixture.context.read_audit().filter_by_rule("crash").filter_by_kind("acted").0.remove(0);
        assert!(restart["detail"].to_string().contains("resumed its conversation"), "{restart}");
        assert!(history.contains("> How is this looking?") && history.contains("Now the printer"), "{history}");
    } else {
        assert!(history.contains("> How is this looking?\\n> Now the printer"), "{history}");
    }
}

#[test]
fn pi_recovers_from_its_screen_if_its_session_file_is_not_found() {
    real::run_isolated(real::PI, |fixture| {
        assert_recovers_from_wedge_only(fixture, "pi-screen-only", false);
        assert!(fixture.context.read_facts("api")["session.conversation"].is_null());
    });
}

#[test]
fn pi_recovers_in_tmux() {
    real::run_isolated(real::PI, |fixture| assert_recovers_in_tmux(fixture, "pi"));
}

#[test]
fn pi_recovers_under_run() {
    real::run_isolated(real::PI, |fixture| assert_recovers_under_run(fixture, "pi"));
}

#[test]
fn opencode_recovers_in_tmux() {
    real::run_isolated(real::OPENCODE, |fixture| assert_recovers_in_tmux(fixture, "opencode"));
}

#[test]
fn opencode_recovers_from_errors_in_random_words() {
    real::run_isolated(real::OPENCODE, |fixture| {
        let agent = start_agent(fixture, "opencode", false);
        fixture.context.write_rules("unknown-errors", crate::stops::SHORT_RETRIES);
        let message = generate_words(&mut fastrand::Rng::new(), 6);
        let error = ApiResponse::Error { status: 400, kind: "invalid_request_error", message: message.clone() };
        agent.api.queue_responses([error, ApiResponse::from_text(POISON)]);
        agent.send_prompt(CONSTRAINT);
        agent.wait_until_idle_with(POISON);

        agent.api.reject_histories_containing(&format!("\"text\":\"{POISON}"), &message);
        agent.send_prompt("How is this looking?");
        agent.wait_until_idle_with("Done.");

        agent.wait_for_recovery("unknown-error");
        let rows = fixture.context.read_audit().filter_by_rule("unknown-error");
        assert_eq!(rows.list_actions(), ["nudge", "nudge", "respawn-fresh"], "{message}");
        assert_eq!(rows.count_kind("recovered"), 2);
    });
}

#[test]
fn opencode_recovers_under_run() {
    real::run_isolated(real::OPENCODE, |fixture| assert_recovers_under_run(fixture, "opencode"));
}

#[test]
fn copilot_recovers_in_tmux() {
    real::run_isolated(real::COPILOT, |fixture| assert_recovers_in_tmux(fixture, "copilot"));
}

#[test]
fn copilot_recovers_under_run() {
    real::run_isolated(real::COPILOT, |fixture| assert_recovers_under_run(fixture, "copilot"));
}
