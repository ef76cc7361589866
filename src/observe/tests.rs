//! Tests the observer on a real tmux server, with a shell script as the agent.

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::facts::{
    AgentState, ClosedSession, Fact, FleetSnapshot, Launcher, Observation, SessionIdentity, SignedDuration, Time,
};
use crate::host::tmux::scratch::{ScratchServer, TEST_TIMEOUT};
use crate::host::{Host, HostListing, Hosts, SessionLocation};
use crate::os::process::{OS_PROCESSES, Signal};
use crate::os::{System, wait_for, wait_until};
use crate::rules::Rules;

struct ObserverFixture {
    tmux: ScratchServer,
    rules: Rules,
    claude_path: String,
    known: Vec<SessionIdentity>,
    caches: ObserverCaches,
}

impl ObserverFixture {
    fn new() -> ObserverFixture {
        let tmux = ScratchServer::new();
        let claude_path = tmux.write_script(
            "claude",
            "[ -n \"$NEST\" ] && NEST= \"$0\" -p hello\necho ready; while read -r _; do :; done",
        );
        tmux.start_session("plain", &["cat"]);
        let mut rules = Rules::load_built_in();
        rules.settings.tmux_timeout = SignedDuration::try_from(TEST_TIMEOUT).unwrap();
        ObserverFixture { tmux, rules, claude_path, known: Vec::new(), caches: ObserverCaches::new() }
    }

    fn observe_all(&mut self) -> FleetSnapshot {
        let observer = Observer {
            system: &System::real(),
            rules: &self.rules,
            hosts: &Hosts::new(&self.rules.settings, Some(&self.tmux.socket), &self.tmux.home),
        };
        let snapshot =
            observer.observe_all(&self.known, &mut self.caches, &mut ObservationHints::default(), Time::now());
        for Observation { identity, .. } in &snapshot.observations {
            self.known.retain(|known| known.key != identity.key);
            self.known.push(identity.clone());
        }
        snapshot
    }

    fn wait_for_observation(&mut self, name: &str, predicate: impl Fn(&Observation) -> bool) -> Observation {
        let is_expected =
            |observation: &Observation| observation.facts.has_value(Fact::Name, name) && predicate(observation);
        let found = wait_for(TEST_TIMEOUT, || self.observe_all().observations.into_iter().find(is_expected));
        found.unwrap_or_else(|| panic!("{name} is not as expected in {:#?}", self.observe_all()))
    }

    fn start_command(&mut self, name: &str, command: &[&str]) -> Observation {
        self.tmux.wait_for_text(&self.tmux.start_session(name, command), "ready");
        self.wait_for_observation(name, |_| true)
    }

    fn start_agent(&mut self, name: &str) -> Observation {
        self.start_command(name, &["env", &self.claude_path.clone()])
    }

    fn start_under_shell(&mut self, name: &str) -> Observation {
        let pane = self.tmux.start_session(name, &["sh", "-i"]);
        self.tmux.run_tmux(&["send-keys", "-t", &pane, &self.claude_path, "Enter"]);
        self.tmux.wait_for_text(&pane, "ready");
        self.wait_for_observation(name, |_| true)
    }

    fn write_session_file(&self, process: crate::facts::ProcessId, conversation: &str) -> PathBuf {
        let path = self.tmux.home.join(format!(".claude/sessions/{}.json", process.pid));
        let file = serde_json::json!({"pid": process.pid, "sessionId": conversation, "cwd": self.tmux.home,
            "procStart": process.start_time.to_string(), "status": "idle"});
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, file.to_string()).unwrap();
        path
    }
}

fn get_pane_id(observation: &Observation) -> &str {
    &observation.identity.terminal.as_ref().unwrap().id
}

fn has_exited(observation: &Observation) -> bool {
    observation.facts.has_value(Fact::State, AgentState::Exited)
}

#[test]
#[ignore = "tmux tier"]
fn launcher_is_detected_for_each_agent() {
    let mut fixture = ObserverFixture::new();
    let claude = fixture.claude_path.clone();
    assert!(fixture.start_agent("own").facts.has_value(Fact::Launcher, Launcher::Pane));
    assert!(
        fixture
            .start_command("wrapped", &[&format!("A=1 {claude} 'a; b'")])
            .facts
            .has_value(Fact::Launcher, Launcher::Pane)
    );
    assert!(
        fixture.start_command("looped", &[&format!("{claude}; cat")]).facts.has_value(Fact::Launcher, Launcher::Script)
    );
    assert!(fixture.start_under_shell("job").facts.has_value(Fact::Launcher, Launcher::Shell));
    assert_eq!(fixture.observe_all().observations.len(), 4);
}

#[test]
#[ignore = "tmux tier"]
fn nested_agent_is_ignored_and_second_pane_gets_a_distinct_name() {
    let mut fixture = ObserverFixture::new();
    let outer = fixture.start_command("api", &["env", "NEST=1", &fixture.claude_path.clone()]);
    assert_eq!(outer.identity.process.pid, fixture.tmux.get_pane_state(get_pane_id(&outer)).pid);
    fixture.tmux.run_tmux(&["split-window", "-b", "-t", get_pane_id(&outer), "env", &fixture.claude_path]);
    assert_ne!(fixture.wait_for_observation("api:0.0", |_| true).identity, outer.identity);
    assert_eq!(fixture.wait_for_observation("api", |_| true).identity, outer.identity);
    assert_eq!(fixture.observe_all().observations.len(), 2);
}

#[test]
#[ignore = "tmux tier"]
fn environment_yields_facts_but_is_not_cached() {
    let mut fixture = ObserverFixture::new();
    let claude = fixture.claude_path.clone();
    let [a, b, c] = [("a", "sesame", 1), ("b", "sesame", 0), ("c", "other", 0)].map(|(name, key, managed)| {
        let variables = [format!("ANTHROPIC_API_KEY={key}"), format!("GENESIS_MANAGED={managed}")];
        fixture.start_command(name, &["env", &variables[0], &variables[1], &claude]).facts
    });
    assert!(a.has_value(Fact::Managed, true) && b.has_value(Fact::Managed, false));
    assert!(a[Fact::Account] == b[Fact::Account] && a[Fact::Account] != c[Fact::Account]);
    assert!(!serde_json::to_string(&fixture.caches).unwrap().contains("sesame"));
}

#[test]
#[ignore = "tmux tier"]
fn unchanged_pane_is_not_recaptured_until_output_or_resize() {
    let mut fixture = ObserverFixture::new();
    let agent = fixture.start_agent("api");
    let is_cached = |fixture: &ObserverFixture| {
        fixture.caches[&agent.identity.key].has_screen_of(&fixture.tmux.get_pane_state(get_pane_id(&agent)))
    };
    for change in [["send-keys", "-t", get_pane_id(&agent), "x"], ["resize-window", "-t", get_pane_id(&agent), "-x50"]]
    {
        assert!(wait_until(TEST_TIMEOUT, || fixture.observe_all().faults.is_empty() && is_cached(&fixture)));
        let stored = serde_json::to_string(&fixture.caches).unwrap();
        fixture.caches = serde_json::from_str(&stored).unwrap();
        fixture.observe_all();
        assert_eq!(serde_json::to_string(&fixture.caches).unwrap(), stored);
        fixture.tmux.run_tmux(&change);
        assert!(wait_until(TEST_TIMEOUT, || !is_cached(&fixture)));
    }
}

#[test]
#[ignore = "tmux tier"]
fn session_file_of_another_process_yields_no_transcript() {
    let mut fixture = ObserverFixture::new();
    let process = fixture.start_agent("api").identity.process;
    let transcript = fixture.tmux.home.join(".claude/projects/elsewhere/one.jsonl");
    fs::create_dir_all(transcript.parent().unwrap()).unwrap();
    fs::write(&transcript, "").unwrap();
    fixture.write_session_file(crate::facts::ProcessId { start_time: process.start_time - 1, ..process }, "one");
    assert_eq!(fixture.wait_for_observation("api", |_| true).identity.transcript, None);
    fixture.write_session_file(process, "one");
    assert_eq!(fixture.wait_for_observation("api", |_| true).identity.transcript, Some(transcript));
}

#[test]
#[ignore = "tmux tier"]
fn dead_pane_is_a_crash_after_sigkill_but_not_after_sigterm() {
    let mut fixture = ObserverFixture::new();
    fixture.tmux.run_tmux(&["set", "-g", "remain-on-exit", "on"]);
    for (name, signal, crashed) in [("killed", Signal::KILL, true), ("asked", Signal::TERM, false)] {
        let live = fixture.start_agent(name);
        OS_PROCESSES.send_signal(live.identity.process, signal);
        let dead = fixture.wait_for_observation(name, |observation| {
            has_exited(observation) && observation.facts.has_value(Fact::Crashed, crashed)
        });
        assert_eq!((&dead.identity, &dead.facts[Fact::Cwd]), (&live.identity, &live.facts[Fact::Cwd]));
        assert!(dead.facts.has_value(Fact::PaneLocked, false));
        fixture.tmux.run_tmux(&["respawn-pane", "-t", get_pane_id(&live), "cat"]);
        fixture.wait_for_observation(name, |observation| {
            observation.facts.has_value(Fact::Crashed, false) && observation.facts.has_value(Fact::PaneLocked, true)
        });
    }
}

#[test]
#[ignore = "tmux tier"]
fn stale_session_file_under_a_shell_indicates_a_crash() {
    let mut fixture = ObserverFixture::new();
    let clean = fixture.start_under_shell("clean");
    OS_PROCESSES.send_signal(clean.identity.process, Signal::TERM);
    assert!(fixture.wait_for_observation("clean", has_exited).facts.has_value(Fact::Crashed, false));

    let live = fixture.start_under_shell("api");
    let file = fixture.write_session_file(live.identity.process, "one");
    OS_PROCESSES.send_signal(live.identity.process, Signal::KILL);
    assert!(
        fixture
            .wait_for_observation("api", |observation| has_exited(observation)
                && observation.facts.has_value(Fact::PaneLocked, false))
            .facts
            .has_value(Fact::Crashed, true)
    );
    fs::remove_file(file).unwrap();
    fixture.tmux.run_tmux(&["send-keys", "-t", get_pane_id(&live), "cat", "Enter"]);
    assert!(
        fixture
            .wait_for_observation("api", |observation| observation.facts.has_value(Fact::PaneLocked, true))
            .facts
            .has_value(Fact::Crashed, true)
    );
}

#[test]
#[ignore = "tmux tier"]
fn closed_pane_is_reported_but_unresponsive_or_other_server_is_unknown() {
    let mut fixture = ObserverFixture::new();
    let agent = fixture.start_agent("api").identity;
    let server = agent.terminal.as_ref().unwrap().server;

    let other_server = ScratchServer::new();
    let other_observer = Observer {
        system: &System::real(),
        rules: &fixture.rules,
        hosts: &Hosts::new(&fixture.rules.settings, Some(&other_server.socket), &other_server.home),
    };
    let snapshot = other_observer.observe_all(
        &fixture.known,
        &mut fixture.caches,
        &mut ObservationHints::default(),
        Time::default(),
    );
    assert_eq!(
        (snapshot.observations.len(), snapshot.closed_sessions.len(), snapshot.faults.len(), fixture.caches.len()),
        (0, 0, 0, 1)
    );

    let original_timeout =
        std::mem::replace(&mut fixture.rules.settings.tmux_timeout, SignedDuration::from_millis(200));
    OS_PROCESSES.send_signal(server, Signal::STOP);
    let snapshot = fixture.observe_all();
    OS_PROCESSES.send_signal(server, Signal::CONT);
    assert_eq!(
        (snapshot.observations.len(), snapshot.closed_sessions.len(), snapshot.faults.len(), fixture.caches.len()),
        (0, 0, 1, 1)
    );
    fixture.rules.settings.tmux_timeout = original_timeout;

    fixture.write_session_file(agent.process, "one");
    OS_PROCESSES.send_signal(agent.process, Signal::KILL);
    assert_eq!(
        wait_for(TEST_TIMEOUT, || fixture.observe_all().closed_sessions.pop()),
        Some(ClosedSession { key: agent.key, is_unclean: true })
    );
    fixture.known.clear();
    fixture.observe_all();
    assert!(fixture.caches.is_empty());
}

#[test]
#[ignore = "tmux tier"]
fn session_stays_attended_for_a_period_after_the_user_detaches() {
    let mut fixture = ObserverFixture::new();
    let user_server = ScratchServer::new();
    let agent = fixture.start_agent("api");
    assert!(agent.facts.has_value(Fact::Attended, false));
    let terminal = user_server.attach_to(&fixture.tmux, "api");
    user_server.run_tmux(&["send-keys", "-t", &terminal, "typed"]);
    fixture.tmux.wait_for_text(get_pane_id(&agent), "typed");
    fixture.tmux.run_tmux(&["detach-client", "-s", "api"]);
    assert!(wait_until(TEST_TIMEOUT, || fixture.tmux.run_tmux(&["list-clients"]).is_empty()));
    assert!(fixture.wait_for_observation("api", |_| true).facts.has_value(Fact::Attended, true));

    fixture.tmux.run_tmux(&["copy-mode", "-t", get_pane_id(&agent)]);
    let later = Time::now() + fixture.rules.settings.attended_for;
    let observer = Observer {
        system: &System::real(),
        rules: &fixture.rules,
        hosts: &Hosts::new(&fixture.rules.settings, Some(&fixture.tmux.socket), &fixture.tmux.home),
    };
    let snapshot =
        observer.observe_session(&agent.identity, fixture.caches.get_mut(&agent.identity.key).unwrap(), later);
    assert!(
        snapshot.observations[0].facts.has_value(Fact::Attended, false)
            && snapshot.observations[0].facts.has_value(Fact::PaneLocked, true)
    );
}

#[test]
#[ignore = "tmux tier"]
fn parallel_observation_covers_every_session() {
    let mut fixture = ObserverFixture::new();
    let names: Vec<String> = (0..70).map(|number| format!("agent-{number}")).collect();
    for name in &names {
        fixture.tmux.start_session(name, &[&format!("echo {name}; exec {}", fixture.claude_path)]);
    }
    let shows_own_name = |observation: &Observation| {
        observation.facts[Fact::ScreenTail]
            .as_text()
            .is_some_and(|tail| tail.lines().next() == observation.facts[Fact::Name].as_text())
    };
    assert!(wait_until(TEST_TIMEOUT, || {
        let observations = fixture.observe_all().observations;
        observations.len() == names.len() && observations.iter().all(shows_own_name)
    }));
    assert_eq!(fixture.known.len(), names.len());
}

#[test]
#[ignore = "tmux tier"]
fn subagent_transcript_growth_and_tool_cpu_time_count_as_progress() {
    let mut fixture = ObserverFixture::new();
    fixture.tmux.write_script("claude", "stty -echo; echo ready; read -r _; sh -c 'while :; do :; done'; :");
    let agent = fixture.start_agent("api");
    let subagents = fixture.tmux.home.join(".claude/projects/elsewhere/one/subagents");
    fs::create_dir_all(&subagents).unwrap();
    let call = r#"{"type":"assistant","message":{"content":[{"type":"tool_use","id":"t1","name":"Bash"}]}}"#;
    fs::write(subagents.with_file_name("../one.jsonl"), format!("{call}\n")).unwrap();
    let file = fixture.write_session_file(agent.identity.process, "one");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("idle", "busy")).unwrap();

    let initial_progress = fixture
        .wait_for_observation("api", |observation| observation.facts.has_value(Fact::State, AgentState::Busy))
        .progress_hash
        .unwrap();
    assert_eq!(fixture.wait_for_observation("api", |_| true).progress_hash, Some(initial_progress));
    fs::write(subagents.join("agent-1.jsonl"), "{}\n").unwrap();
    let subagent_progress = fixture
        .wait_for_observation("api", |observation| observation.progress_hash != Some(initial_progress))
        .progress_hash;
    fixture.tmux.run_tmux(&["send-keys", "-t", get_pane_id(&agent), "Enter"]);
    fixture.wait_for_observation("api", |observation| observation.progress_hash != subagent_progress);
}

/// A host that lists its known sessions without terminals. It panics either in `list`, or while session `b` is
/// observed.
struct PanickingHost {
    panics_in_list: bool,
}

impl Host for PanickingHost {
    fn has_session(&self, _: &SessionIdentity) -> bool {
        !self.panics_in_list
    }

    fn list_locations(&self, known: &[&SessionIdentity]) -> HostListing {
        assert!(!self.panics_in_list);
        let locations =
            known.iter().map(|session| SessionLocation { key: session.key.clone(), terminal: None, screen: None });
        HostListing { locations: locations.collect(), ..HostListing::default() }
    }

    fn can_wake(&self, session: &SessionIdentity) -> bool {
        assert_ne!(session.key, "b");
        false
    }
}

#[test]
fn panic_in_one_host_or_session_does_not_affect_the_others() {
    let hosts = [true, false].map(|panics_in_list| Box::new(PanickingHost { panics_in_list }) as Box<_>);
    let known = ["a", "b", "c"].map(|key| SessionIdentity {
        key: key.into(),
        agent: "pi".into(),
        process: OS_PROCESSES.get_current_id(),
        ..SessionIdentity::default()
    });
    let observer =
        Observer { system: &System::real(), rules: &Rules::load_built_in(), hosts: &Hosts::from_hosts(hosts.into()) };

    let snapshot =
        observer.observe_all(&known, &mut ObserverCaches::new(), &mut ObservationHints::default(), Time::now());

    let keys: Vec<_> = snapshot.observations.iter().map(|observation| &observation.identity.key).collect();
    assert_eq!(keys, ["a", "c"]);
    assert!(snapshot.closed_sessions.is_empty());
    assert!(snapshot.faults.len() == 2 && snapshot.faults[1].summary.contains("key b "), "{:?}", snapshot.faults);
}
