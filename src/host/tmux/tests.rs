use std::time::Duration;

use super::scratch::ScratchServer;
use super::*;
use crate::os::process::{OS_PROCESSES, Signal};

const SPECIAL_CHARACTERS: &str = "-é 'a' \"b\" $HOME ~ #(touch ran) #{pid} #[fg=red] ##[x] ## %Y \\ ;";

#[test]
#[ignore = "tmux tier"]
fn missing_server_is_reported_and_not_started() {
    let tmux = ScratchServer::new();
    assert_eq!(tmux.to_server().list_panes().unwrap_err(), TmuxError::NoServer);
    drop(std::os::unix::net::UnixListener::bind(&tmux.socket).unwrap());
    // A process that another test is spawning may briefly inherit the listener.
    assert!(crate::os::wait_until(scratch::TEST_TIMEOUT, || tmux.to_server().display_message("hello")
        == Err(TmuxError::NoServer)));
    assert_eq!(tmux.to_server().list_panes().unwrap_err(), TmuxError::NoServer);
}

#[test]
#[ignore = "tmux tier"]
fn a_stopped_server_times_out() {
    let tmux = ScratchServer::new();
    tmux.start_session("a", &["cat"]);
    let server = tmux.to_server().list_panes().unwrap().server;
    OS_PROCESSES.send_signal(server, Signal::STOP);
    let listing = TmuxServer { timeout: Duration::from_millis(200), ..tmux.to_server() }.list_panes();
    OS_PROCESSES.send_signal(server, Signal::CONT);
    assert_eq!(listing.unwrap_err(), TmuxError::TimedOut);
}

#[test]
#[ignore = "tmux tier"]
fn a_grouped_pane_is_listed_once_under_its_first_name() {
    let tmux = ScratchServer::new();
    let id = tmux.start_session("zé 'q\"", &["cat"]);
    tmux.run_tmux(&["new-session", "-d", "-s", "a-view", "-t", &id]);
    assert_eq!(tmux.to_server().list_panes().unwrap().panes.len(), 1);
    let pane = tmux.get_pane_state(&id);
    assert_eq!((pane.session_name.as_str(), pane.key_at, pane.is_locked), ("zé 'q\"", None, false));
}

#[test]
#[ignore = "tmux tier"]
fn batch_continues_after_a_closed_pane() {
    let tmux = ScratchServer::new();
    let [one, two] = ["one", "two"].map(|name| tmux.start_session(name, &[&format!("echo {name}; cat")]));
    tmux.wait_for_text(&one, "one");
    tmux.wait_for_text(&two, "two");
    let screens = tmux.to_server().capture_panes(&[&one, "%99", &two]).unwrap();
    assert_eq!((screens.len(), screens[&one].trim(), screens[&two].trim()), (2, "one", "two"));
}

#[test]
#[ignore = "tmux tier"]
fn a_batch_may_be_longer_than_a_tmux_command_line() {
    let tmux = ScratchServer::new();
    let [one, two] = ["one", "two"].map(|name| tmux.start_session(name, &["cat"]));
    let panes = [vec![one.as_str(); 1000], vec![&two]].concat();
    assert_eq!(tmux.to_server().capture_panes(&panes).unwrap().len(), 2);
}

#[test]
#[ignore = "tmux tier"]
fn arguments_reach_a_command_unchanged() {
    let tmux = ScratchServer::new();
    tmux.start_session("a", &["cat"]);
    let text = format!("{SPECIAL_CHARACTERS}\t\n # no comment\nkill-server;");
    tmux.to_server().run_command(&["set-buffer", "--", &text]).unwrap();
    assert_eq!(tmux.run_tmux(&["show-buffer"]), text);
}

#[test]
#[ignore = "tmux tier"]
fn status_message_is_displayed_literally() {
    let tmux = ScratchServer::new();
    let user = ScratchServer::new();
    tmux.start_session("a", &["cat"]);
    assert_eq!(tmux.to_server().display_message("nobody"), Ok(0));
    let terminal = user.attach_to(&tmux, "a");
    assert_eq!(tmux.to_server().display_message(SPECIAL_CHARACTERS), Ok(1));
    user.wait_for_text(&terminal, SPECIAL_CHARACTERS);
}
