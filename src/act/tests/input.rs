//! Sending input to a pane.

use std::cell::RefCell;

use super::*;
use crate::act::typing::{InputMessage, SendResult};
use crate::facts::{AgentState, InputBox};
use crate::host::TerminalInput;

#[test]
#[ignore = "tmux tier"]
fn paste_into_a_dead_pane_does_not_crash_the_server() {
    let context = StepTestContext::new(&[]);
    let pane = context.hosts.get_terminal(&context.request.target).unwrap();
    pane.keep_open(JobId(1)).unwrap();
    OS_PROCESSES.send_signal(context.request.target.process, process::Signal::KILL);
    assert!(wait_until(TEST_TIMEOUT, || pane.read_state().is_some_and(|state| state.is_dead)));

    assert_eq!(pane.send_input(TerminalInput::Paste("hello"), None), Ok(false));

    assert_eq!(context.tmux.run_tmux(&["list-buffers"]).trim(), "");
}

#[test]
#[ignore = "tmux tier"]
fn keys_are_rejected_after_another_process_claims_the_pane() {
    let context = StepTestContext::new(&[]);
    let mut pane = context.hosts.get_terminal(&context.request.target).unwrap();
    assert_eq!(
        (pane.claim_input(JobId(7)), pane.send_input(TerminalInput::Paste("first"), Some(2))),
        (Ok(0), Ok(true))
    );

    context.tmux.run_tmux(&["set", "-p", "-t", &context.pane, "@genesis-owner", "1"]);

    assert_eq!(pane.send_input(TerminalInput::Keys(&["Enter"]), Some(3)), Ok(false));
    assert_eq!((pane.claim_input(JobId(7)), pane.claim_input(JobId(8))), (Ok(2), Ok(0)));
}

/// A step context in which each observation returns the next state and draft of a fixed sequence.
struct ScriptedContext<'a>(&'a StepTestContext, RefCell<std::vec::IntoIter<(AgentState, &'a str)>>);

impl StepContext for ScriptedContext<'_> {
    fn observe_session(&self, session: &SessionIdentity) -> Option<ObservedSession> {
        let mut view = self.0.observe_session(session)?;
        let (state, draft) = self.1.borrow_mut().next()?;
        view.facts.set(Fact::State, state);
        view.screen.input = Some(if draft.is_empty() { InputBox::Empty } else { InputBox::Draft });
        view.screen.draft = draft.into();
        Some(view)
    }

    fn list_recent_events(&self, _: &str, _: usize) -> Vec<String> {
        Vec::new()
    }

    fn has_recovered(&self, _: &SessionKey, _: Time) -> bool {
        false
    }
}

#[test]
#[ignore = "tmux tier"]
fn prompt_is_sent_if_the_client_is_briefly_busy_between_paste_and_enter() {
    use AgentState::{Busy, Idle};
    let mut context = StepTestContext::new(&[]);
    context.rules.agents["claude"].typing.pause_before_enter = SignedDuration::from_millis(1);
    let frames = vec![(Idle, ""), (Idle, "Go"), (Busy, ""), (Idle, "Go"), (Idle, "Go"), (Busy, "")];
    let scripted_context = ScriptedContext(&context, RefCell::new(frames.into_iter()));
    let executor = StepExecutor { context: &scripted_context, ..context.create_executor() };

    let send_result = Keyboard::new(&executor, &context.request).unwrap().send_message(&InputMessage {
        line: "Go",
        body: None,
        index: 0,
    });

    assert_eq!((send_result.unwrap(), scripted_context.1.borrow().len()), (SendResult::Accepted, 0));
}
