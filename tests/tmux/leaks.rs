//! A secret on an agent's screen or in its transcript appears in no output or file of genesis.

use serde_json::json;

use crate::support::{FakeAnswer, TestContext};

#[test]
fn no_part_of_a_wrapped_key_is_stored_or_printed() {
    // The key is wider than the pane, and consists of unique fragments that can each be searched for.
    let fragments: Vec<String> = (0..20).map(|number| format!("Zq8v{number:02}")).collect();
    let key = format!("sk-ant-api03-{}", fragments.concat());
    let context = TestContext::with_tmux();
    let agents =
        [context.build_fake_client("screen").screen_only().start(), context.build_fake_client("records").start()];
    for agent in &agents {
        agent.run_turn("Show the key", FakeAnswer::Reply(format!("The key is {key} for now.")));
        agent.run_turn(
            "Use it",
            FakeAnswer::new_error(&format!("API Error: 418 no such key: {key}"), json!({"error": "unknown"})),
        );
        agent.type_draft(&format!("try {}", &key[..60]));
    }
    context.run_tick();
    context.run_tick();

    // Each output must contain its expected text, so that an empty or failed output cannot pass.
    let mut outputs = Vec::new();
    for name in ["screen", "records"] {
        let facts = context.read_facts(name);
        assert_eq!(facts["error.class"], "other");
        assert!(facts["screen.tail"].as_str().unwrap().contains("[masked]"), "{facts}");
        for action in ["flush", "heartbeat"] {
            outputs.push((context.run_genesis(&["do", action, name]), action));
        }
        assert!(context.read_file(&format!("state/sessions/{name}/session_1_handoff.md")).contains("Show the key"));
    }
    for (args, expected) in [
        (&["status", "--json"][..], "no such key: [masked]"),
        (&["check", "--json"], "no such key: [masked]"),
        (&["check", "--save", "saved.yaml"], "saved.yaml"),
        (&["log"], "records"),
        (&["log", "--json"], "unknown-error"),
    ] {
        outputs.push((context.run_genesis(args), expected));
    }

    let saved_scenario = context.read_file("saved.yaml");
    assert!(saved_scenario.contains("[masked]"), "{saved_scenario}");
    let mut texts = vec![saved_scenario];
    texts.extend(context.read_files("state").into_values());
    for (output, expected) in outputs {
        let output = output.assert_success();
        let text = format!("{}{}", output.stdout, output.stderr);
        assert!(text.contains(expected), "{expected:?} is missing from {output:?}");
        texts.push(text);
    }
    for text in &texts {
        for fragment in &fragments {
            assert!(!text.contains(fragment), "{fragment} is in {}", text.replace(char::is_control, " "));
        }
    }
}
