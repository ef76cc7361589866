//! `doctor` and `up` name the rules that cannot fire in a session, with the real cause and its fix.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::doctor::{assert_finding, find_rule_finding, get_findings, run_init};
use crate::support::mock_api::ApiResponse;
use crate::support::other_clients::{self, OtherClientKind};
use crate::support::real::{self, CLAUDE};
use crate::support::{CommandOutput, TestContext};

/// Runs `genesis up api -- COMMAND` with `variables` (`NAME=VALUE`), and returns its stdout.
fn run_up(context: &TestContext, variables: &[impl AsRef<str>], command: &[&str]) -> String {
    let mut up = context.build_command(&[&["up", "--detach", "api", "--"], command].concat());
    up.envs(variables.iter().filter_map(|variable| variable.as_ref().split_once('=')));
    CommandOutput::from_command(up.current_dir(context.get_path("project"))).assert_success().stdout
}

#[test]
fn the_real_codex_needs_its_hooks_trusted_and_reports_no_cost() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        let context = &fixture.context;
        context.write_rules("budget", "[let]\nbudget = 20");
        let mut codex = OtherClientKind::Codex.prepare_client(
            fixture,
            false,
            vec![other_clients::OtherClientResponse::Reply("The parser is ported.")],
        );
        let find_hooks_finding = || {
            let is_about_codex = |finding: &Value| finding["detail"].as_str().unwrap().contains(".codex/");
            get_findings(context, None).into_iter().find(is_about_codex)
        };
        let finding_before_init = find_hooks_finding();
        run_init(context);

        let up_output = run_up(context, &codex.list_variables(), &["codex"]);
        codex.pane = context.tmux().expand_format("=api:", "#{pane_id}");
        codex.wait_for_text("Hooks need review");

        assert_finding(find_rule_finding(context, "api", "recover"), "Hooks need review", "Trust all and continue");
        assert_finding(find_rule_finding(context, "api", "cost-cap"), "`session.cost`", "session.agent");
        assert_finding(find_hooks_finding(), "Hooks need review", "Trust all and continue");
        assert_finding(finding_before_init, "codex has none", "genesis init");
        assert!(up_output.contains("Hooks need review") && !up_output.contains("only after"), "{up_output}");
        assert!(up_output.contains("cost-cap cannot fire") && !up_output.contains("cost-cap)"), "{up_output}");

        context.tmux().press_key(&codex.pane, "Down");
        codex.wait_for_text("› 2. Trust all");
        context
            .press_enter_until(&codex.pane, || context.read_file("home/.codex/config.toml").contains("trusted_hash"));
        codex.wait_for_text("Ask Codex");
        assert_eq!(find_rule_finding(context, "api", "recover"), None);
        codex.submit_prompt("Port the parser");
        codex.wait_until_idle_after("The parser is ported.");
        assert_eq!(context.read_facts("api")["session.hooked"], true);
        assert_eq!(find_hooks_finding().unwrap()["level"], "ok");
        assert_eq!(find_rule_finding(context, "api", "cost-cap").unwrap()["level"], "problem");

        context.write_rules("budget", r#"let.budget = 'if(session.agent == "codex", 0, 20)'"#);
        assert_eq!(find_rule_finding(context, "api", "cost-cap"), None);
    });
}

#[test]
fn managed_settings_of_the_real_claude_code_disable_the_hooks_and_the_status_line() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        // The read-only overlay exists only in this test's mount namespace.
        let policy = json!({"allowManagedHooksOnly": true}).to_string();
        context.write_file("etc/claude-code/managed-settings.d/10-hooks.json", policy);
        let options = format!("lowerdir={}:/etc", context.get_path_string("etc"));
        CommandOutput::from_command(Command::new("mount").args(["-t", "overlay", "overlay", "-o", &options, "/etc"]))
            .assert_success();
        context.write_rules("budget", "[let]\nbudget = 20");

        let mut up_output = String::new();
        let claude = fixture.start_claude_with("api", |variables| {
            up_output = run_up(context, variables, &["claude"]);
            context.tmux().expand_format("=api:", "#{pane_id}")
        });
        claude.api.queue_responses([ApiResponse::from_text("The parser is ported.")]);
        claude.run_turn("Port the parser", "The parser is ported.");

        assert_eq!(context.read_facts("api")["session.hooked"], false);
        for rule in ["recover", "context-respawn", "cost-cap"] {
            assert_finding(find_rule_finding(context, "api", rule), "`allowManagedHooksOnly`", "administrator");
        }
        let hooks_finding = get_findings(context, None).into_iter().find(|finding| finding["subject"] == "hooks");
        assert_finding(hooks_finding, "10-hooks.json", "administrator");
        assert!(up_output.contains("`allowManagedHooksOnly`") && !up_output.contains("brief the agent"), "{up_output}");
    });
}
