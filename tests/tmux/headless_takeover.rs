//! A headless run whose pass is killed between an interrupt and the commit of its result.

use crate::support::headless::build_fake_run;
use crate::support::hooks::GENESIS;
use crate::support::process::{self, Signal};
use crate::support::{ChildProcess, CommandOutput, TestContext};

/// `term_grace` is long, so that neither the run nor a pass gives up on the interrupted client.
const SETTINGS: &str = "settings = { run_interval = '200ms', term_grace = '10m' }";

/// Shell functions of a fake `claude -p`, which count its processes and write its client files.
const CLIENT_PRELUDE: &str = r#"
# A shell cannot trap SIGINT if it inherits the signal as ignored, as in a background job.
[ "$SIGINT_RESET_PID" = $$ ] || exec env --default-signal=INT SIGINT_RESET_PID=$$ "$0" "$@"
id=11111111-2222-4333-8444-555555555555
transcript=~/.claude/projects/project/$id.jsonl
mkdir -p ~/.claude/sessions ~/.claude/projects/project
echo $$ >> pids
process_number=$(wc -l < pids)
write_session_file() {
    printf '{"pid":%s,"sessionId":"%s","cwd":"%s","startedAt":%s,"status":"busy"}' $$ $id "$PWD" "$(date +%s%3N)" \
        > ~/.claude/sessions/$$.json
}
append_row() {
    printf '{"type":"%s","timestamp":"%s","message":{"role":"%s",%s}}\n' "$1" "$(date -u +%FT%T.%3NZ)" "$1" "$2" >> $transcript
}
append_prompt() { append_row user '"content":"'"$1"'"'; }
append_reply() {
    append_row assistant '"model":"claude-opus-4-6","stop_reason":"end_turn","content":[{"type":"text","text":"'"$1"'"}]'
    echo "$1"
}
wait_for_file() { until [ -e "$1" ]; do sleep 0.05; done; }
# The run can find a client's files only while that client is alive.
wait_until_observed() { until "$genesis" check --json | grep -q $id; do sleep 0.05; done; }
# Blocks until SIGINT, then runs the command $1, and exits once the test creates `released`.
hang() {
    on_interrupt=$1
    trap '$on_interrupt; touch interrupted; wait_for_file released; exit 130' INT
    touch hanging
    wait_for_file never
}
"#;

/// Runs the fake client `script`, and kills the pass that interrupts it. The next pass finds the client still running.
fn run_with_killed_pass(script: &str, options: &[&str]) -> CommandOutput {
    let context = TestContext::new();
    context.write_rules("settings", SETTINGS);
    let args = [options, &["claude", "-p", "Port the lexer"]].concat();
    let mut command =
        build_fake_run(&context, "claude", &format!("genesis='{GENESIS}'{CLIENT_PRELUDE}{script}"), &args);
    let run = ChildProcess::spawn(&mut command, "");
    context.wait_until("the client hangs", || context.get_path("project/hanging").exists());
    let process_count = context.read_file("project/pids").lines().count();
    let hang_rules = format!(
        "let = {{ hang_after = '2s', tool_hang_after = '2s' }}\nrule.hang = {{ when = 'is_hung and host.process_count == {process_count}', then = [] }}"
    );
    std::fs::rename(context.write_file("hang.toml", hang_rules), context.get_path("rules/hang.toml")).unwrap();
    context.wait_until("the client has received SIGINT", || context.get_path("project/interrupted").exists());

    let processes = process::find_by_variable(&format!("GENESIS_STATE={}", context.get_path_string("state")));
    let (pass_pid, _) = processes.iter().find(|(_, argv)| argv.iter().any(|argument| argument == "attend")).unwrap();
    process::send_signal(*pass_pid, Signal::KILL);
    context.wait_until("the pass has exited", || !process::is_alive(*pass_pid));
    context.run_tick();
    context.write_file("project/released", "");

    let output = run.wait_with_output();
    let rows = context.read_audit().filter_by_rule("hang").filter_by_kind("acted").0;
    let actions = Vec::from_iter(rows.iter().map(|row| &row["action"]));
    assert_eq!(actions, ["interrupt", "nudge-hung"], "{output:#?}\n{}", context.format_diagnostics());
    output
}

#[test]
fn a_run_continues_if_its_client_exits_after_the_takeover() {
    let script = r#"
write_session_file
append_prompt "Prompt $process_number"
record_interrupt() { append_prompt "[Request interrupted by user]"; }
if [ $process_number = 1 ]; then hang record_interrupt; fi
append_reply "All done."
"#;

    assert_eq!(run_with_killed_pass(script, &[]).assert_success().stdout, "All done.\n");
}

#[test]
fn a_run_continues_if_the_interrupted_turn_has_recorded_nothing() {
    let script = r#"
write_session_file
if [ $process_number = 2 ]; then hang true; fi
append_prompt "Prompt $process_number"
if [ $process_number = 3 ]; then touch done; fi
append_reply "Reply $process_number"
wait_until_observed
"#;

    assert_eq!(run_with_killed_pass(script, &["--until", "test -e done"]).assert_success().stdout, "Reply 3\n");
}
