//! `genesis restore` on the real Claude Code.

use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE};

#[test]
fn three_sessions_in_one_directory_are_restored_with_their_state() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let sessions = [
            ("api", "claude-opus-4-6", "plan"),
            ("docs", "claude-sonnet-4-6", "acceptEdits"),
            ("web", "claude-opus-4-5", "default"),
        ];
        let agents = sessions.map(|(name, model, mode)| {
            let claude =
                fixture.start_claude_with_up(name, &["--", "claude", "--model", model, "--permission-mode", mode]);
            claude.api.queue_responses([ApiResponse::from_text("The first part is done.")]);
            claude.run_turn(&format!("Work on {name}"), "The first part is done.");
            claude
        });
        agents[2].api.queue_responses([ApiResponse::from_bash_command("touch begun; sleep 600")]);
        agents[2].submit_prompt("Now the second part");
        context.wait_until("the command runs", || context.get_path("project/begun").exists());
        agents[2].wait_until_recorded("Now the second part");
        context.run_tick();
        let before = agents
            .each_ref()
            .map(|agent| (agent.read_session_file()["sessionId"].clone(), agent.api.list_requests().len()));

        context.tmux().kill_server();

        let get_work_status = |name: &str| {
            let digest = context.run_genesis(&["status", "--since", "1h", "--json"]).assert_success().parse_json();
            digest["work"]
                .as_array()
                .unwrap()
                .iter()
                .find(|entry| entry["session"] == name)
                .map(|entry| entry["standing"].clone())
        };
        context.wait_until("the agents have exited", || agents.iter().all(|agent| agent.read_session_file().is_null()));
        assert_eq!(["api", "web"].map(get_work_status), [Some("finished".into()), Some("cut_off".into())]);
        let stdout = context.run_genesis(&["restore"]).assert_success().stdout;
        assert!(
            stdout.contains("api is back.") && stdout.contains("web is back, and was told to carry on."),
            "{stdout}"
        );

        context.wait_until("the busy agent continues", || agents[2].api.list_requests().len() > before[2].1);
        for ((claude, (name, model, mode)), (conversation, request_count)) in agents.iter().zip(sessions).zip(before) {
            let facts = context.read_facts(name);
            assert_eq!(
                (&facts["session.conversation"], &facts["session.permission_mode"]),
                (&conversation, &mode.into())
            );
            assert_eq!(claude.api.list_requests().len(), request_count + usize::from(name == "web"), "{name}");
            let roles = context.tmux().run_command(&["list-panes", "-st", &format!("={name}:"), "-F#{@genesis}"]);
            assert_eq!(roles, "agent\nwatch\nlog");

            claude.wait_until_idle();
            let pane = format!("={name}:.0");
            context.tmux().type_text(&pane, "What is left");
            context.wait_until("the prompt is on the screen", || {
                context.tmux().capture_screen(&pane).contains("What is left")
            });
            context.tmux().press_key(&pane, "Enter");
            context.wait_until("the API receives the prompt", || {
                claude.api.list_requests().pop().unwrap().format_messages().contains("What is left")
            });
            let request = claude.api.list_requests().pop().unwrap();
            assert!(request.body["model"] == model && request.format_messages().contains(&format!("Work on {name}")));
        }
        assert_eq!(context.run_genesis(&["restore"]).assert_success().stdout, "No session was cut off.\n");
    });
}
