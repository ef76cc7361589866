//! The requests that the real clients send to their API after several handovers.

use std::process::Command;

use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::other_clients::{self, OtherClient, OtherClientKind, POISON_REPLY};
use crate::support::real::{self, CLAUDE, OLD_CLAUDE, RealClaude, RealClientFixture};
use crate::support::{CommandOutput, IMMEDIATE_RULES, LIVE_RULES, PaneLauncher, TestContext, WEDGE_ERROR};

const MODEL_FLAGS: [&str; 2] = ["--model", "claude-opus-4-6"];
const FILLER: &str = "The parser keeps the position of each token that it reads.";
const HIGH_RESPAWN_LIMIT: &str = "[limit.respawn]\nper_session = '20/10m'\n[rule.wedge]\nconfirm = '0s'";

/// Unique marker strings that must survive the handovers.
#[derive(Default)]
struct MarkerSet(Vec<String>);

impl MarkerSet {
    fn create_marker(&mut self, kind: &str) -> String {
        self.0.push(format!("{kind}-fact-{:02}", self.0.len()));
        self.0.last().unwrap().clone()
    }

    /// Returns a specification of 20 KB with a new marker in the middle.
    fn create_specification(&mut self) -> String {
        let filler = format!("{FILLER}\n").repeat(170);
        format!("{filler}{}\n{filler}", self.create_marker("pasted"))
    }

    /// Asserts that `request` contains every marker, and contains the user's prompts once each and in order.
    fn assert_request_has_all_markers(&self, request: &str) {
        let lost: Vec<_> = self.0.iter().filter(|marker| !request.contains(*marker)).collect();
        assert_eq!(lost, [""; 0], "{}", request.replace(FILLER, ""));
        let list_prompts =
            || self.0.iter().filter(|marker| marker.starts_with("prompt") || marker.starts_with("pasted"));
        assert!(list_prompts().map(|marker| request.find(marker)).is_sorted(), "{request}");
        for marker in list_prompts() {
            assert_eq!(request.matches(marker).count(), 1, "{marker} in {}", request.replace(FILLER, ""));
        }
    }
}

fn run_git(context: &TestContext, arguments: &[&str]) {
    let mut git: Command = context.build_program_command("git");
    git.current_dir(context.get_path("project"));
    CommandOutput::from_command(
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(arguments),
    )
    .assert_success();
}

#[test]
fn fifty_markers_survive_five_handovers() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", &format!("{LIVE_RULES}{HIGH_RESPAWN_LIMIT}"));
        context.write_file("project/.claude/settings.json", r#"{"permissions": {"ask": ["Bash(rm:*)"]}}"#);
        run_git(context, &["init", "-q"]);
        let claude = fixture.start_claude("api", PaneLauncher::Pane, &MODEL_FLAGS);
        let mut markers = MarkerSet::default();
        let mut turn_count = 0;
        let mut run_turn = |steps: Vec<ApiResponse>, send_input: &dyn Fn()| {
            turn_count += 1;
            let ending = format!("Turn {turn_count} is over.");
            claude.api.queue_responses(steps.into_iter().chain([ApiResponse::Reply(ending.clone())]));
            send_input();
            claude.wait_for_text(&ending);
            claude.wait_until_idle();
        };
        let tmux = context.tmux();
        let pane = &claude.pane;
        let type_explanation = |text: &str| {
            tmux.type_text(pane, text);
            claude.wait_for_text(text);
            claude.confirm_dialog();
        };

        for generation in 1..=5 {
            for _ in 0..5 {
                let prompt = format!("Remember {}", markers.create_marker("prompt"));
                run_turn(vec![], &|| claude.submit_prompt(&prompt));
            }
            run_turn(vec![], &|| claude.submit_prompt("yes"));
            let marker = markers.create_marker("other");
            match generation {
                1 => {
                    let options =
                        json!([{"label": "Neither", "description": "a"}, {"label": marker, "description": "b"}]);
                    let question =
                        json!({"question": "Which?", "header": "Pick", "multiSelect": false, "options": options});
                    run_turn(vec![ApiResponse::Tool("AskUserQuestion", json!({"questions": [question]}))], &|| {
                        claude.submit_prompt("Ask me");
                        claude.select_menu_row(&marker);
                        claude.confirm_dialog();
                    });
                }
                2 => run_turn(vec![ApiResponse::from_bash_command("rm parser.rs")], &|| {
                    claude.submit_prompt("Tidy up");
                    claude.select_menu_row("No");
                    tmux.press_key(pane, "Tab");
                    claude.wait_for_text("No, and tell");
                    type_explanation(&marker);
                }),
                3 => run_turn(
                    vec![ApiResponse::from_bash_command("until [ -e go ]; do sleep 0.1; done; echo BAD''BYTES")],
                    &|| {
                        claude.submit_prompt("Wait for it");
                        claude.submit_line(&marker);
                        claude.wait_for_text("Press up to edit queued");
                        context.write_file("project/go", "");
                    },
                ),
                4 => {
                    run_turn(vec![ApiResponse::Tool("EnterPlanMode", json!({}))], &|| claude.submit_prompt("Plan it"));
                    let request = claude.api.list_requests().pop().unwrap().format_messages();
                    let plan = request
                        .split(' ')
                        .find(|token| token.contains("/plans/"))
                        .unwrap()
                        .split_inclusive(".md")
                        .next();
                    let write = ApiResponse::Tool("Write", json!({"file_path": plan, "content": marker}));
                    run_turn(vec![write, ApiResponse::Tool("ExitPlanMode", json!({}))], &|| {
                        claude.submit_prompt("Write it down");
                        claude.select_menu_row("Yes, manually approve");
                        claude.confirm_dialog();
                    });
                }
                _ => {
                    claude.api.set_goal_met(true);
                    run_turn(vec![], &|| claude.submit_line(&format!("/goal {marker}")));
                }
            }
            let specification = markers.create_specification();
            let task = markers.create_marker("task");
            // The empty quotes split the marker in the command, so that it appears only in the error output.
            let error = markers.create_marker("error").replacen('-', "''-", 1);
            let work = vec![
                ApiResponse::Tool("TaskCreate", json!({"subject": format!("Task {generation}"), "description": task})),
                ApiResponse::from_bash_command(&format!("cat {error}")),
                ApiResponse::Tool(
                    "Write",
                    json!({"file_path": context.get_path("project").join(markers.create_marker("file")), "content": ""}),
                ),
            ];
            run_turn(work, &|| claude.submit_long_prompt(&specification));
            run_git(context, &["add", "."]);
            run_git(context, &["commit", "-qm", &markers.create_marker("commit")]);
            let note = markers.create_marker("note");
            claude.api.queue_responses([ApiResponse::from_text(&note)]);
            claude.run_turn("continue", &note);

            let old = claude.read_session_file()["sessionId"].clone();
            if generation == 3 {
                // The poisoned message is too far back for a rewind to remove it.
                claude.api.reject_histories_containing("BADBYTES", WEDGE_ERROR.trim_start_matches("API Error: 400 "));
                claude.submit_prompt(&format!("Remember {}", markers.create_marker("prompt")));
                context.tick_until_audited("api", "recovered");
            } else {
                context.tick_until("the agent is idle", || context.read_facts("api")["session.state"] == "idle");
                context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
            }
            claude.wait_for_text("● Done.");
            claude.wait_until_idle();
            assert_ne!(claude.read_session_file()["sessionId"], old);
            assert_eq!(context.read_facts("api")["session.tasks_open"], 0, "the user has sent prompts since");
        }

        assert!(markers.0.len() >= 50 && turn_count >= 40, "{} facts, {turn_count} turns", markers.0.len());
        let request = claude.api.list_requests().pop().unwrap();
        assert!(!request.list_roles().contains(&"assistant"), "{:?}", request.list_roles());
        markers.assert_request_has_all_markers(&request.format_messages());
        let recovery_rows = context.read_audit().filter_by_rule("wedge").filter_by_kind("acted").0;
        assert_eq!(Vec::from_iter(recovery_rows.iter().map(|row| &row["action"])), ["respawn-rewind", "respawn-fresh"]);

        // The client's task list contains each task once, and an inherited task can be completed.
        let close = ApiResponse::Tool("TaskUpdate", json!({"taskId": "2", "status": "completed"}));
        claude.api.queue_responses([
            close,
            ApiResponse::Tool("TaskList", json!({})),
            ApiResponse::from_text("The list is read."),
        ]);
        claude.run_turn("What is open?", "The list is read.");
        let list = claude.api.list_requests().pop().unwrap().format_messages();
        assert!(list.contains("#2 [completed] Task 2") && list.contains("#5 [pending] Task 5") && !list.contains("#6"));
    });
}

#[test]
fn markers_survive_codex_handovers() {
    OtherClientKind::Codex.run_isolated(|fixture| assert_markers_survive(fixture, OtherClientKind::Codex));
}

#[test]
fn markers_survive_gemini_handovers() {
    OtherClientKind::Gemini.run_isolated(|fixture| assert_markers_survive(fixture, OtherClientKind::Gemini));
}

fn assert_markers_survive(fixture: &RealClientFixture, kind: OtherClientKind) {
    use other_clients::OtherClientResponse;
    let context = &fixture.context;
    let mut markers = MarkerSet::default();
    let leak_string = |text: String| &*text.leak();
    context.write_rules("live", &format!("{LIVE_RULES}{HIGH_RESPAWN_LIMIT}"));
    let agent =
        kind.start(fixture, false, &markers.create_marker("prompt"), vec![OtherClientResponse::Reply("It has begun.")]);
    agent.wait_until_idle_after("It has begun.");
    for generation in 1..=5 {
        let error = markers.create_marker("error").replacen('-', "''-", 1);
        let note = leak_string(markers.create_marker("note"));
        let work = [
            OtherClientResponse::Shell(leak_string(format!("cat {error}"))),
            OtherClientResponse::CreateFile(leak_string(markers.create_marker("file"))),
        ];
        agent.queue_responses(work.into_iter().chain([OtherClientResponse::Reply("It is read.")]));
        agent.submit_long_prompt(&markers.create_specification());
        agent.wait_until_idle_after("It is read.");
        if generation == 1 {
            answer_question(&agent, kind, &markers.create_marker("answer"));
        }
        agent.queue_responses([OtherClientResponse::Reply(note)]);
        agent.submit_prompt(&format!("Remember {}", markers.create_marker("prompt")));
        agent.wait_until_idle_after(note);
        if generation == 3 {
            agent.queue_responses([
                OtherClientResponse::Reply(POISON_REPLY),
                OtherClientResponse::Reply("Carrying on."),
            ]);
            agent.submit_prompt("How is it going");
            agent.wait_until_idle_after(POISON_REPLY);
            agent.submit_prompt(&format!("Remember {}", markers.create_marker("prompt")));
            context.tick_until_audited("api", "recovered");
        } else {
            context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
        }
        agent.wait_until_idle_after("Carrying on.");
        assert_eq!(context.read_facts("api")["session.generation"], generation + 1);
    }
    markers.assert_request_has_all_markers(&agent.list_histories().pop().unwrap().to_string());
}

fn answer_question(agent: &OtherClient, kind: OtherClientKind, answer: &str) {
    let tmux = agent.context.tmux();
    let options = json!([{"label": answer, "description": "a"}, {"label": "No", "description": "b"}]);
    let mut question = json!({"header": "Pick", "question": "Which one?", "options": options});
    let (tool, key, value) = if kind == OtherClientKind::Codex {
        ("request_user_input", "id", "one")
    } else {
        ("ask_user", "type", "choice")
    };
    question[key] = json!(value);
    // Codex asks questions only in plan mode.
    if kind == OtherClientKind::Codex {
        tmux.press_key(&agent.pane, "BTab");
        agent.wait_for_text("Plan mode");
    }
    agent.queue_responses([
        other_clients::OtherClientResponse::Tool(tool, json!({"questions": [question]})),
        other_clients::OtherClientResponse::Reply("I see."),
    ]);
    agent.submit_prompt("Ask me");
    agent.wait_for_text(answer);
    agent.context.press_enter_until(&agent.pane, || tmux.capture_screen(&agent.pane).contains("I see."));
    agent.wait_until_idle_after("I see.");
    if kind == OtherClientKind::Codex {
        tmux.press_key(&agent.pane, "BTab");
    }
}

const GOAL: &str = "every test of the parser passes";

#[test]
fn a_goal_is_restored_after_a_respawn() {
    real::run_isolated(CLAUDE, assert_goal_is_restored);
}

#[test]
fn old_claude_goal_is_restored_after_a_respawn() {
    real::run_isolated(OLD_CLAUDE, assert_goal_is_restored);
}

/// Asserts that the goal is restored both in a rewound copy and in a new conversation.
fn assert_goal_is_restored(fixture: &RealClientFixture) {
    let context = &fixture.context;
    context.write_rules("live", IMMEDIATE_RULES);
    let claude = fixture.start_claude("api", PaneLauncher::Pane, &MODEL_FLAGS);
    claude.api.queue_responses([
        ApiResponse::from_bash_command("echo BAD''BYTES"),
        ApiResponse::from_text("Begun."),
        ApiResponse::from_bash_command("echo more"),
        ApiResponse::Wedge,
    ]);
    claude.api.queue_responses([ApiResponse::from_text("Noted."), ApiResponse::Hang]);
    claude.submit_line(&format!("/goal {GOAL}"));
    let is_goal_restored = |claude: &RealClaude, expected_count| {
        let latest = claude.api.list_requests().pop();
        latest.is_some_and(|request| {
            matches!(request.response, ApiResponse::Hang)
                && request.format_messages().matches("Goal set: every test").count() == expected_count
        })
    };

    context.tick_until("the copy has the goal", || is_goal_restored(&claude, 2));

    context.tick_until_audited("api", "recovered");
    context.tmux().press_key(&claude.pane, "Escape");
    claude.wait_until_idle();
    context.tmux().press_key(&claude.pane, "C-u");
    claude.api.reject_histories_containing("BADBYTES", WEDGE_ERROR.trim_start_matches("API Error: 400 "));
    claude.api.queue_responses([ApiResponse::from_text("Noted."), ApiResponse::Hang]);
    claude.submit_prompt("Go on");

    context.tick_until("the new conversation has the goal", || is_goal_restored(&claude, 1));

    let request = claude.api.list_requests().pop().unwrap().format_messages();
    assert_eq!(request.matches("[The user set this goal]").count(), 1, "{request}");
}

#[test]
fn codex_persistent_mode_and_name_are_restored() {
    use other_clients::OtherClientResponse;
    OtherClientKind::Codex.run_isolated(|fixture| {
        let context = &fixture.context;
        context.write_rules("live", IMMEDIATE_RULES);
        let agent = OtherClientKind::Codex.start(fixture, false, "Hello", vec![OtherClientResponse::Reply("Ready.")]);
        agent.wait_until_idle_after("Ready.");
        agent.submit_command("/rename night-shift", "· night-shift");
        agent.submit_command("/goal ", "∞ Persistent");
        agent.queue_responses([OtherClientResponse::Reply(POISON_REPLY)]);
        agent.submit_prompt(GOAL);
        agent.wait_until_idle_after(POISON_REPLY);
        agent.submit_prompt("How is this looking");

        context.tick_until_audited("api", "recovered");

        agent.wait_for_text("· night-shift");
        let history = agent.list_histories().pop().unwrap().to_string();
        assert!(history.contains(GOAL) && history.contains("You are now in persistent mode"), "{history}");
    });
}

/// In later versions, `/goal` selects persistent mode instead.
#[test]
fn old_codex_goal_and_name_are_restored() {
    use other_clients::OtherClientResponse;
    real::run_isolated(real::OLD_CODEX, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", IMMEDIATE_RULES);
        let agent = OtherClientKind::Codex.start(fixture, false, "Hello", vec![OtherClientResponse::Reply("Ready.")]);
        agent.wait_until_idle_after("Ready.");
        agent.submit_command("/rename night-shift", "· night-shift");
        agent.queue_responses([
            OtherClientResponse::Reply(POISON_REPLY),
            OtherClientResponse::Reply("Noted."),
            OtherClientResponse::Hang,
        ]);
        agent.submit_command(&format!("/goal {GOAL}"), POISON_REPLY);

        context.tick_until_audited("api", "recovered");

        agent.wait_for_text("Pursuing goal");
        agent.wait_for_text("· night-shift");
        context.wait_until("the model is given the goal", || {
            let history = agent.list_histories().pop().unwrap().to_string();
            history.contains("Noted.") && history.contains(&format!(r#""output":"{GOAL}""#))
        });
    });
}

#[test]
fn the_handoff_lists_running_work_and_work_ended_by_a_restart() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("restart", "[action.anew]\nkind = 'respawn'\nrestart = true");
        let claude = fixture.start_claude("api", PaneLauncher::Pane, &MODEL_FLAGS);
        claude.submit_line("/rename night-shift");
        claude.wait_for_text("renamed to");
        claude.api.queue_responses([
            ApiResponse::Tool("Bash", json!({"command": "sleep 600", "run_in_background": true})),
            ApiResponse::Tool(
                "CronCreate",
                json!({"cron": "7 3 * * *", "prompt": "Check the nightly build", "recurring": true}),
            ),
            ApiResponse::from_text("Both are set up."),
        ]);
        claude.submit_prompt("Set things up");
        claude.wait_for_text("Both are set up.");
        let hand_over = |action: &str| {
            context.tick_until("the agent is idle", || context.read_facts("api")["session.state"] == "idle");
            let request_count = claude.api.list_requests().len();
            context.run_genesis(&["do", action, "api"]).assert_success();
            context.wait_until("the API receives a new request", || claude.api.list_requests().len() > request_count);
            claude.wait_for_text("● Done.");
            let text = claude.api.list_requests().pop().unwrap().format_messages();
            let find_section =
                |work: &str| text.split("## ").find(|section| section.contains(work)).unwrap_or_default().to_owned();
            [find_section("] sleep 600"), find_section("Check the nightly build")]
        };

        for _ in 0..2 {
            let [shell, job] = hand_over("respawn-fresh");
            assert!(
                shell.starts_with("Background work that still runs") && job.starts_with("Scheduled work"),
                "{shell}{job}"
            );
            assert_eq!(context.read_facts("api")["session.scheduled"], true);
        }
        for section in hand_over("anew") {
            assert!(section.starts_with("Work that ended"), "{section}");
        }
        assert_eq!(claude.read_session_file()["name"], "night-shift");
        assert_eq!(hand_over("respawn-fresh"), ["", ""]);
    });
}

#[test]
fn handover_precedes_an_early_compaction_without_a_status_line() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", LIVE_RULES);
        let user_settings = json!({"statusLine": {"type": "command", "command": "echo theirs"}, "env": {"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "50"}});
        context.write_file("project/.claude/settings.json", user_settings.to_string());
        let claude = fixture.start_claude_with_settings(
            crate::support::hooks::build_hook_settings(),
            "api",
            PaneLauncher::Pane,
            &MODEL_FLAGS,
        );
        claude.api.queue_responses([ApiResponse::SetTokenCount(60_000), ApiResponse::from_text("A third is used.")]);
        claude.run_turn("Port the parser", "A third is used.");
        context.tick_until("the context is known", || context.read_facts("api")["context.used"] == 30);
        assert_eq!(
            (context.read_facts("api")["context.scaled"].as_f64(), context.read_audit().has_kind("acted")),
            (Some(60.0), false)
        );

        claude.api.queue_responses([ApiResponse::SetTokenCount(74_000), ApiResponse::from_text("More is used.")]);
        claude.submit_prompt("Go on");

        context.tick_until("generation 2 has started", || context.read_facts("api")["session.generation"] == 2);
        assert_eq!(claude.api.count_compactions(), 0);
    });
}
