//! `init`, `init --undo` and `doctor` for Codex and Gemini CLI.

use serde_json::Value;

use crate::support::{FakeMachine, TestContext};

const CODEX_HOOKS_PATH: &str = "home/.codex/hooks.json";
const GEMINI_SETTINGS_PATH: &str = "home/.gemini/settings.json";
const INIT_ARGS: [&str; 4] = ["init", "--yes", "--schedule", "none"];

#[test]
fn init_installs_client_specific_hooks_and_undo_restores_the_files() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    let user_settings = "{\n  // Dark is easier on the eyes.\n  \"ui\": {\"theme\": \"Dracula\"}\n}\n";
    context.create_directory("home/.codex");
    context.write_file(GEMINI_SETTINGS_PATH, user_settings);
    assert!(machine.run_genesis(&["doctor"]).stdout.contains(".codex/hooks.json"));

    machine.run_genesis(&INIT_ARGS).assert_success();

    let codex_settings: Value = serde_json::from_str(&context.read_file(CODEX_HOOKS_PATH)).unwrap();
    assert!(codex_settings["hooks"]["PostToolUse"][0]["hooks"][0]["command"].as_str().unwrap().ends_with(" hook"));
    assert!(codex_settings["statusLine"].is_null() && codex_settings["hooks"]["StopFailure"].is_null());
    let gemini_settings = context.read_file(GEMINI_SETTINGS_PATH);
    assert!(
        gemini_settings.contains("// Dark is")
            && gemini_settings.contains("AfterTool")
            && !gemini_settings.contains("PreCompress")
    );
    assert!(machine.run_genesis(&["doctor"]).stdout.contains("in ~/.gemini/settings.json"));

    machine.run_genesis(&["init", "--undo", "--yes"]).assert_success();

    assert_eq!(context.read_file(GEMINI_SETTINGS_PATH), user_settings);
    assert!(!context.get_path(CODEX_HOOKS_PATH).exists());
}

#[test]
fn doctor_names_the_setting_that_turns_geminis_hooks_off() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    context.write_file(GEMINI_SETTINGS_PATH, r#"{"hooksConfig": {"enabled": false}}"#);
    machine.run_genesis(&INIT_ARGS).assert_success();

    assert!(machine.run_genesis(&["doctor"]).stdout.contains("`hooksConfig.enabled`"));
    assert!(!context.get_path("home/.codex").exists());
}
