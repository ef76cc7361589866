//! `genesis check` prints no line wider than the terminal.

use std::io::Read;

use pty_process::Size;
use pty_process::blocking::{Command, open};

use crate::support::TestContext;

/// Runs `genesis check` in a terminal of `columns`, asserts that every line fits, and returns the output without
/// whitespace and frames.
#[track_caller]
fn run_check_in_terminal(context: &TestContext, columns: u16, args: &[&str]) -> String {
    let (mut pty, pts) = open().unwrap();
    pty.resize(Size::new(24, columns)).unwrap();
    let mut command = context.build_command(&[&["check"], args].concat());
    command.env("TERM", "xterm-256color");
    let mut child = Command::from(command).spawn(pts).unwrap();
    let mut bytes = Vec::new();
    // Linux reports the end of a terminal's output as an error.
    if let Err(error) = pty.read_to_end(&mut bytes) {
        assert_eq!(error.raw_os_error(), Some(rustix::io::Errno::IO.raw_os_error()));
    }
    child.wait().unwrap();
    let output = anstream::adapter::strip_str(std::str::from_utf8(&bytes).unwrap()).to_string();
    for line in output.lines() {
        assert!(console::measure_text_width(line) <= usize::from(columns), "over {columns} columns: {line}\n{output}");
    }
    output.replace(|character: char| character.is_whitespace() || character == '│', "")
}

#[test]
fn check_fits_the_terminal_and_loses_no_message() {
    let context = TestContext::new();
    let long_name = "日本語の名前".repeat(8) + &"⚠\u{fe0f}".repeat(12);
    let long_directory = "a-long-directory-name/".repeat(5);
    let [valid, invalid, missing] =
        ["valid.toml", "invalid.toml", "missing.yaml"].map(|name| format!("{long_directory}{name}"));
    let rule = format!("[rule.'{long_name}']\ndo = ['escalate']\nabout = '{long_name}'");
    context.write_file(&valid, format!("let.warn_at = 150\n{rule}\nwhen = 'session.name == \"{long_name}\"'"));
    context.write_file(
        &invalid,
        format!("{rule}\n'{long_name}' = 1\nwhen = \"\"\"\nmax('{long_name}',\n'{long_name}')\"\"\""),
    );
    context.write_file("state.yaml", format!("name: a\nsessions: [{{ name: {long_name}, like: healthy }}]"));

    for columns in [24, 80] {
        for (args, expected) in [
            (&["--rules", &valid, "--rules-only"][..], valid.as_str()),
            (&["--rules", &valid, "--explain", "state.yaml"], "nothingwaschanged"),
            (&["--rules", &invalid], "texthasnoorder"),
            (&["--rules", &invalid], ".toml:4:1]"),
            (&["--example"], "respawn-rewind"),
            (&[&missing], &missing),
        ] {
            let output = run_check_in_terminal(&context, columns, args);
            assert!(output.contains(expected), "{args:?}: {output}");
        }
    }
}
