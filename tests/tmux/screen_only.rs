//! A client that is defined only by a user's `[agent.NAME]` table.

use crate::support::{PaneLauncher, TestContext};

/// The example in docs/agents.md.
const CLIENT_RULES: &str = r#"
[agent.pal]
process = ["pal"]

[agent.pal.screen]
prompt = [">"]
busy = ["Thinking..."]
errors = ["Error:"]

[signature.pal-overloaded]
agents = ["pal"]
class = "transient"
pattern = '^Error: .*overloaded'
examples = ["Error: the model is overloaded"]
"#;

/// Starts the client of `CLIENT_RULES` as the session `api`, and returns its pane once it is idle. The client is a shell
/// script that handles each input line with `case_arms`. It writes its first argument to `work/first-prompt`, and appends
/// each input line to `work/input`.
pub fn start_screen_only_client(
    context: &TestContext,
    launcher: PaneLauncher,
    case_arms: &str,
    args: &[&str],
) -> String {
    let script = format!(
        r#"printf '%s' "$1" > first-prompt
        while printf '> ' && read -r line; do
            echo "$line" >> input
            case $line in {case_arms} esac
        done"#
    );
    context.write_rules("pal", CLIENT_RULES);
    let program = context.write_script("pal", &script);
    let argv = [&[program.as_str()], args].concat();
    let pane = context.launch_session("api", launcher, &context.create_directory("work"), &argv);
    context.wait_until("the client is idle", || context.read_facts("api")["session.state"] == "idle");
    pane
}

#[test]
fn minimal_agent_table_supports_observation_nudge_and_respawn() {
    let context = TestContext::with_tmux();
    let case_arms = "think) printf 'Thinking...'; read -r line; echo Done. ;;
        fail) echo 'Error: the model is overloaded' ;;
        *) echo 'It said Error: the model is overloaded' ;;";
    let pane = start_screen_only_client(&context, PaneLauncher::Pane, case_arms, &["Make tea"]);
    let tmux = context.tmux();
    let wait_for_facts = |expected: [&str; 3]| {
        context.wait_until(&format!("state, input and error class are {expected:?}"), || {
            let facts = context.read_facts("api");
            ["session.state", "session.input", "error.class"].map(|name| facts[name].clone()) == expected
        })
    };
    wait_for_facts(["idle", "empty", "none"]);
    tmux.type_text(&pane, "think");
    wait_for_facts(["idle", "draft", "none"]);
    tmux.press_key(&pane, "Enter");
    wait_for_facts(["busy", "none", "none"]);
    tmux.press_key(&pane, "Enter");
    wait_for_facts(["idle", "empty", "none"]);
    tmux.submit_line(&pane, "fail");
    wait_for_facts(["idle", "empty", "transient"]);

    let long_text = "Carry on with it. ".repeat(20) + "Thanks.";
    context.write_rules(
        "nudge",
        &format!("[action.go-on]\nkind = 'nudge'\ntext = '{long_text}'\n[veto.provider]\nwhen = 'false'"),
    );
    context.run_genesis(&["do", "go-on", "api"]).assert_success();
    wait_for_facts(["idle", "empty", "none"]);
    assert_eq!(context.read_file("work/input"), format!("think\nfail\n{long_text}\n"));

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
    assert!(context.read_file("work/input").contains("> fail"));
    assert_eq!(
        (context.read_file("work/first-prompt").as_str(), context.read_file("work/input").lines().count()),
        ("", 4)
    );
}
