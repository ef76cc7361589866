//! The manual's examples, the completions and the man pages.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{CommandOutput, TestContext, extract_code_blocks};

#[test]
fn the_rules_on_each_page_load_and_its_scenarios_pass() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages =
        fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
    // Each cookbook recipe is loaded separately, by a test in `scenarios.rs`.
    let pages = pages
        .filter(|path| path.extension().is_some_and(|extension| extension == "md") && !path.ends_with("cookbook.md"));
    let mut rule_file_count = 0;
    let mut scenario_count = 0;
    for path in pages {
        let page = fs::read_to_string(&path).unwrap();
        let context = TestContext::new();
        let assert_succeeds = |args: &[&str]| {
            let run = context.run_genesis(args);
            assert!(
                run.exit_code == Some(0) && run.stderr.is_empty(),
                "{}:\n{}{}",
                path.display(),
                run.stdout,
                run.stderr
            );
        };
        for block in extract_code_blocks(&page, "toml") {
            rule_file_count += 1;
            context.write_rules(&format!("block-{rule_file_count:03}"), block);
        }
        assert_succeeds(&["check", "--rules-only"]);
        for block in extract_code_blocks(&page, "yaml") {
            scenario_count += 1;
            context.write_file("example.yaml", block);
            assert_succeeds(&["test", "example.yaml"]);
        }
    }
    assert!(rule_file_count > 0 && scenario_count > 0);
}

#[test]
fn bash_completes_commands_and_their_options() {
    let context = TestContext::new();
    let script =
        context.write_file("genesis.bash", context.run_genesis(&["completions", "bash"]).assert_success().stdout);
    let completion_script = r#"source "$0"; COMP_WORDS=(genesis "$@"); COMP_CWORD=$#
        _genesis genesis "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[@]}""#;
    for (typed, expected) in [(&["met"][..], "metrics\n"), (&["status", "--si"], "--since\n")] {
        let run = CommandOutput::from_command(
            Command::new("/bin/bash").env_clear().args(["-c", completion_script]).arg(&script).args(typed),
        );
        assert_eq!(run.assert_success().stdout, expected);
    }
}

#[test]
fn each_command_has_a_man_page() {
    let context = TestContext::new();
    let page = context.run_genesis(&["man"]).assert_success().stdout;
    assert!(page.contains(".TH genesis 1") && page.contains(r"genesis\-status(1)"), "{page}");
    context.run_genesis(&["man", "--output", "man/man1"]).assert_success();
    assert!(context.read_file("man/man1/genesis-status.1").contains(r"\-\-since"));
    assert!(!context.get_path("man/man1/genesis-launch.1").exists());
}
