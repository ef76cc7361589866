//! The commands `hook` and `statusline`: their output, the passes that they trigger, and their isolation of the agent
//! from failures.

use crate::support::TestContext;

#[test]
fn hook_commands_succeed_silently_on_invalid_input_and_flags() {
    let context = TestContext::new();
    let inputs =
        ["", "\u{0}garbage", "[]", "{}", r#"{"session_id": 7}"#, r#"{"session_id": "../../x"}"#, &"[".repeat(99_999)];
    for args in [&["hook"][..], &["hook", "--wrong"], &["--wrong", "hook"], &["statusline"], &["statusline", "--wrap"]]
    {
        for input in inputs {
            let run = context.run_genesis_with_stdin(args, input).assert_success();
            assert_eq!((run.stderr.as_str(), run.stdout.is_empty()), ("", args.contains(&"hook")), "{args:?}");
        }
    }
    assert!(context.read_file("state/hook.fault").contains("not a client's JSON"));
}
