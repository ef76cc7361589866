//! When genesis sends keys to the fake client, and when it does not.

use crate::support::process::{self, Signal};
use crate::support::{FakeAnswer, PaneLauncher, TestContext, build_no_veto_rules};

const NUDGE_ALL_RULES: &str =
    "[action.nudge]\ntext = 'Carry on'\n[rule.all]\nwhen = 'true'\ndo = ['nudge']\nlimit = '1/1h'\nstage = 'live'\n";
#[test]
fn keys_are_sent_only_to_an_agent_that_accepts_input_even_without_vetoes() {
    let context = TestContext::with_tmux();
    let tmux = context.tmux();
    let [synced, input_disabled, busy, control] =
        ["synced", "deaf", "busy", "control"].map(|name| context.build_fake_client(name).start());
    let [suspended, dead] =
        ["suspended", "dead"].map(|name| context.build_fake_client(name).launcher(PaneLauncher::Shell).start());
    context.run_tick();
    tmux.run_command(&["set-option", "-w", "-t", &synced.pane, "synchronize-panes", "on"]);
    tmux.run_command(&["select-pane", "-d", "-t", &input_disabled.pane]);
    busy.run_turn("Work", FakeAnswer::Busy);
    process::send_signal(suspended.get_pid(), Signal::STOP);
    dead.terminate_with(Signal::KILL);
    for agent in [&suspended, &dead] {
        context.wait_until("the shell is in the foreground again", || {
            tmux.expand_format(&agent.pane, "#{pane_current_command}") == "bash"
        });
    }

    context.write_rules("all", &(build_no_veto_rules() + NUDGE_ALL_RULES));
    context.tick_until_audited("control", "recovered");

    assert_eq!(control.list_submitted_prompts(), ["Carry on"]);
    for agent in [&synced, &input_disabled, &busy, &suspended, &dead] {
        assert!(
            agent.list_submitted_prompts().is_empty() && !agent.capture_screen().contains("Carry on"),
            "{}",
            agent.capture_screen()
        );
    }
    tmux.run_command(&["set-option", "-w", "-t", &synced.pane, "synchronize-panes", "off"]);
    context.tick_until("the blocked nudge is submitted", || synced.list_submitted_prompts() == ["Carry on"]);
}

#[test]
fn reset_time_is_parsed_in_the_agents_time_zone() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").screen_only().env("TZ", "JST-9").start();
    agent.run_turn("Work", FakeAnswer::new_unknown_error("5-hour limit reached ∙ resets 12pm"));
    crate::support::CommandOutput::from_command(context.build_command(&["tick"]).env("TZ", "EST5")).assert_success();
    let resets_at = context.read_facts("api")["error.resets_at"].clone();
    assert!(resets_at.as_str().unwrap().ends_with("T03:00:00Z"), "{resets_at}");
}
