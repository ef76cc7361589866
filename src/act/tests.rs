//! Tests on a real tmux server, with a shell script as the agent and this test binary as `genesis launch`.

mod input;

use std::assert_matches;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::launch_file::{LAUNCH_FILE, PrivateDirectory};
use super::plan::PlanFile;
use super::respawn::Respawner;
use super::*;
use crate::expr::{LetScope, Template};
use crate::facts::{Fact, Facts, JobId, ProcessId, SignedDuration, TerminalId};
use crate::host::tmux::scratch::{ScratchServer, TEST_TIMEOUT};
use crate::observe::{Observer, ObserverCache};
use crate::os::process::{self, OS_PROCESSES, Signal};
use crate::os::{System, wait_for, wait_until};
use crate::rules::{Action, RunAction};
use crate::step::{FailureCode, FirstPrompt, RespawnPhase, RespawnResult, StepPhase, StepResult};

/// Logs each start, starts a background tool, draws an input box, and executes `cat` under the name `claude`.
const AGENT_SCRIPT: &str = r#"
[ -e quit ] && { echo last words; exit 1; }
[ -e stubborn ] && trap '' TERM
printf '%s\n' "$SECRET" "$@" > arguments
(trap '' HUP; exec sleep 60) &
echo $$ >> starts
if [ -e asks ]; then
    stty -icanon -echo
    draw_menu() { printf '\033[H\033[2J────\n  %s 1. Resume from summary\n  %s 2. Resume full session as-is\n' "$@"; }
    draw_menu ❯ ' '; head -c 3 > keys
    draw_menu ' ' ❯; head -c 1 >> keys
    printf '\033[H\033[2J'
fi
printf '────\n❯\n────\n'
mkdir -p real; ln -sf /bin/cat real/claude
exec bash -c 'exec -a claude real/claude'"#;

const SINGLE_THREAD_FLAG: &str = "--test-threads=1";
const LAUNCHER_TEST_NAME: &str = "launch_refuses_a_plan_that_does_not_exist";

/// When a pane runs this test with a plan path as its last argument, the test acts as `genesis launch`.
#[test]
fn launch_refuses_a_plan_that_does_not_exist() {
    let plan = std::env::args_os()
        .next_back()
        .map(PathBuf::from)
        .filter(|path| path.extension().is_some_and(|extension| extension == "ticket"));
    let error = launch_plan(&plan.unwrap_or("/nowhere/1.ticket".into()));
    assert_eq!(format!("{error:#}"), "cannot start the agent from /nowhere/1.ticket: the plan does not exist");
}

struct StepTestContext {
    tmux: ScratchServer,
    rules: Rules,
    hosts: Hosts,
    system: System,
    state_dir: PathBuf,
    pane: String,
    request: StepRequest,
}

impl StepContext for StepTestContext {
    fn observe_session(&self, session: &SessionIdentity) -> Option<ObservedSession> {
        Observer { rules: &self.rules, hosts: &self.hosts, system: &self.system }.view_session(
            session,
            &mut ObserverCache::default(),
            jiff::Timestamp::now(),
        )
    }

    fn list_recent_events(&self, _: &str, _: usize) -> Vec<String> {
        Vec::new()
    }

    fn has_recovered(&self, _: &SessionKey, _: Time) -> bool {
        false
    }
}

impl StepTestContext {
    fn create_executor(&self) -> StepExecutor<'_> {
        StepExecutor {
            rules: &self.rules,
            state_dir: &self.state_dir,
            context: self,
            hosts: &self.hosts,
            system: &self.system,
        }
    }

    /// Starts an agent whose conversation can be resumed without a prompt. `markers` are files that configure
    /// `AGENT_SCRIPT`.
    fn new(markers: &[&str]) -> StepTestContext {
        let tmux = ScratchServer::new();
        tmux.write_script("claude", AGENT_SCRIPT);
        for marker in markers {
            fs::write(tmux.home.join(marker), "").unwrap();
        }
        let command = format!("env SECRET=sesame PATH={}:/usr/bin:/bin claude", tmux.home.display());
        let pane = tmux.start_session("api", &[&command]);
        let transcript = tmux.home.join("one.jsonl");
        fs::write(&transcript, "{\"type\":\"user\",\"message\":{\"content\":\"Make the tea\"}}\n").unwrap();
        let mut rules = Rules::load_built_in();
        rules.settings.term_grace = SignedDuration::from_millis(100);
        rules.settings.launch_settle = SignedDuration::ZERO;
        rules.settings.launch_timeout = SignedDuration::try_from(TEST_TIMEOUT).unwrap();
        rules.settings.tmux_timeout = rules.settings.launch_timeout;
        rules.settings.typing_timeout = rules.settings.launch_timeout;
        let terminal = TerminalId {
            socket: tmux.socket.clone(),
            server: tmux.to_server().list_panes().unwrap().server,
            id: pane.clone(),
        };
        let mut facts = Facts::default();
        facts.set(Fact::Name, "api");
        facts.set(Fact::Agent, "claude");
        facts.set(Fact::Generation, 1);
        facts.set(Fact::Conversation, "one");
        facts.set(Fact::Cwd, tmux.home.to_str());
        let request = StepRequest {
            job_id: JobId(1),
            action: "respawn-resume".into(),

            target: SessionIdentity {
                key: terminal.to_session_key(),
                agent: "claude".into(),
                terminal: Some(terminal),
                transcript: Some(transcript),
                ..SessionIdentity::default()
            },
            facts,
            reason: "It was wedged.".into(),
            inherited_handoff: None,

            ..StepRequest::default()
        };
        let hosts = Hosts::new(&rules.settings, Some(&tmux.socket), &tmux.home);
        let mut context = StepTestContext {
            hosts,
            state_dir: tmux.home.join("st'até \t$(x)!#{y};"),
            tmux,
            rules,
            pane,
            request,
            system: System::real(),
        };
        context.request.target.process = context.wait_for_agent(1);
        context
    }

    fn list_started_pids(&self) -> Vec<u32> {
        let log = fs::read_to_string(self.tmux.home.join("starts")).unwrap_or_default();
        log.lines().map(|pid| pid.parse().unwrap()).collect()
    }

    /// Waits for the agent of start number `start`, counted from 1, and asserts that it is the latest start.
    fn wait_for_agent(&self, start: usize) -> ProcessId {
        let find_running = || {
            OS_PROCESSES
                .read_stat(*self.list_started_pids().get(start - 1)?)
                .filter(|stat| OS_PROCESSES.read_argv_lossy(stat.id.pid) == ["claude"])
        };
        let agent = wait_for(TEST_TIMEOUT, find_running).expect("the agent did not start").id;
        assert_eq!(self.list_started_pids().len(), start);
        agent
    }

    fn read_arguments(&self) -> String {
        fs::read_to_string(self.tmux.home.join("arguments")).unwrap()
    }

    fn respawn_with_launcher(&self, phase: StepPhase, launcher: &[&str]) -> StepOutcome {
        let Action::Respawn(action) = &self.rules.actions[&self.request.action] else { panic!("not a respawn") };
        let executor = self.create_executor();
        let operation = RespawnOperation {
            action: action.clone(),
            phase: RespawnPhase::new(phase, false),
            first_prompt: FirstPrompt::StandBy,
            is_resumable: true,
            refusal: None,
        };
        let request =
            StepRequest { operation: StepOperation::Respawn(operation.clone().into()), ..self.request.clone() };
        let respawner =
            Respawner::new(&executor, &operation, &request, launcher.iter().map(Into::into).collect()).unwrap();
        respawner.execute_phase().unwrap_or_else(|error| StepOutcome::Failed(classify_error(&error)))
    }

    fn run_respawn(&self, phase: StepPhase) -> StepOutcome {
        self.respawn_with_launcher(
            phase,
            &[std::env::current_exe().unwrap().to_str().unwrap(), SINGLE_THREAD_FLAG, LAUNCHER_TEST_NAME],
        )
    }

    fn expect_success(&self, phase: StepPhase) -> StepResult {
        match self.run_respawn(phase) {
            StepOutcome::Done(result) => result,
            other => panic!("{other:?}\n{}", self.tmux.run_tmux(&["capture-pane", "-p", "-t", &self.pane])),
        }
    }

    fn expect_failure(&self, phase: StepPhase, code: FailureCode, cause: &str) {
        let outcome = self.run_respawn(phase);
        assert_matches!(&outcome, StepOutcome::Failed(failure) if failure.code == code && failure.message.contains(cause));
    }

    fn get_remain_on_exit(&self) -> String {
        self.tmux.run_tmux(&["show-options", "-pqv", "-t", &self.pane, "remain-on-exit"])
    }

    fn get_launch_directory(&self) -> PathBuf {
        PrivateDirectory::for_launch(&self.state_dir, &self.request.target.key).unwrap().0
    }
}

impl Drop for StepTestContext {
    fn drop(&mut self) {
        for process in stop::list_process_trees(
            &self.rules,
            &[self.request.target.terminal.as_ref().unwrap().server],
            OS_PROCESSES,
        )
        .iter()
        .skip(1)
        {
            OS_PROCESSES.send_signal(*process, Signal::KILL);
        }
    }
}

#[test]
#[ignore = "tmux tier"]
fn respawn_keeps_the_full_session_in_the_resume_dialog() {
    let context = StepTestContext::new(&[]);
    fs::write(context.tmux.home.join("asks"), "").unwrap();
    context.expect_success(StepPhase::Prepare);

    let result = context.expect_success(StepPhase::Perform);

    assert_matches!(result.effect, StepEffect::Respawned(RespawnResult { failure: None, .. }));
    assert_eq!(fs::read_to_string(context.tmux.home.join("keys")).unwrap(), "\x1b[B\n");
}

#[test]
#[ignore = "tmux tier"]
fn pane_root_agent_is_restarted_once_even_if_it_ignores_sigterm() {
    let context = StepTestContext::new(&["stubborn"]);
    let old = stop::list_process_trees(&context.rules, &[context.request.target.process], OS_PROCESSES);
    let handoff = context.expect_success(StepPhase::Prepare).effect.get_handoff().map(Path::to_owned);
    assert_eq!(context.run_respawn(StepPhase::Finish), StepOutcome::NotStarted);
    assert!(old.len() == 2 && old.iter().copied().all(|process| OS_PROCESSES.is_alive(process)));

    let result = context.expect_success(StepPhase::Perform);
    let expected = RespawnResult { handoff, is_restarted: true, ..RespawnResult::default() };
    assert_eq!(result.effect, StepEffect::Respawned(expected));
    assert!(!old.into_iter().any(|process| OS_PROCESSES.is_alive(process)));
    let new = context.wait_for_agent(2);
    assert_eq!(context.read_arguments(), "sesame\n--permission-mode\ndefault\n--resume\none\n");
    assert_eq!(context.get_remain_on_exit(), "");

    assert_eq!(context.expect_success(StepPhase::Finish), result);
    assert_eq!(context.wait_for_agent(2), new);
    assert_eq!(
        fs::metadata(context.get_launch_directory().join(LAUNCH_FILE)).unwrap().permissions().mode() & 0o777,
        0o600
    );
    delete_launch(&context.state_dir, &context.request.target.key);
    assert!(!context.get_launch_directory().exists());
}

#[test]
#[ignore = "tmux tier"]
fn agent_that_exited_after_the_request_is_not_restarted() {
    let context = StepTestContext::new(&[]);
    save_launch(&context.state_dir, &context.request.target, OS_PROCESSES).unwrap();
    context.tmux.run_tmux(&["set", "-p", "-t", &context.pane, "remain-on-exit", "on"]);
    stop::terminate_processes(
        &[context.request.target.process],
        context.request.target.process,
        &context.rules,
        &context.system,
    )
    .unwrap();

    assert_eq!(
        (context.run_respawn(StepPhase::Perform), context.list_started_pids().len()),
        (StepOutcome::NotStarted, 1)
    );
}

#[test]
#[ignore = "tmux tier"]
fn plan_in_format_1_is_launched() {
    let context = StepTestContext::new(&[]);
    let old = context.request.target.process;
    let file = PlanFile::new(PrivateDirectory(context.get_launch_directory()), JobId(1));
    save_launch(&context.state_dir, &context.request.target, OS_PROCESSES).unwrap();
    let plan = serde_json::json!({
        "victims": [old], "origin": "Pane", "remain_on_exit": "", "argv": ["claude", "go on"],
        "handoff": context.expect_success(StepPhase::Prepare).effect.get_handoff().map(Path::to_owned), "fresh": true, "prompted": true,
    });
    fs::write(file.get_path(), plan.to_string()).unwrap();
    context.tmux.run_tmux(&["set", "-p", "-t", &context.pane, "remain-on-exit", "on"]);
    OS_PROCESSES.send_signal(old, Signal::KILL);
    assert!(context.system.wait_for_exit(&[old], TEST_TIMEOUT));

    assert_eq!(context.expect_success(StepPhase::Finish).effect.as_respawn().unwrap().failure, None);

    assert!(OS_PROCESSES.is_alive(context.wait_for_agent(2)) && context.read_arguments() == "sesame\ngo on\n");
}

#[test]
#[ignore = "tmux tier"]
fn pane_is_retained_if_the_new_agent_exits_immediately() {
    let mut context = StepTestContext::new(&[]);
    context.rules.settings.launch_settle = context.rules.settings.launch_timeout;
    fs::write(context.tmux.home.join("quit"), "").unwrap();
    context.tmux.start_session("other", &["cat"]);
    context.expect_failure(StepPhase::Perform, FailureCode::AgentExited, "exited after its launch");
    assert!(context.tmux.get_pane_state(&context.pane).is_dead);
}

/// Returns a context in which the agent was terminated and the launcher exited without claiming the plan, as on a full
/// disk.
fn create_unfinished_restart() -> StepTestContext {
    let mut context = StepTestContext::new(&[]);
    let launcher = context.tmux.home.join("launcher");
    let test_binary = std::env::current_exe().unwrap();
    let enable_file = context.tmux.home.join("enabled");
    let script = format!(
        "[ -e '{}' ] && exec '{}' {SINGLE_THREAD_FLAG} {LAUNCHER_TEST_NAME} \"$1\"",
        enable_file.display(),
        test_binary.display()
    );
    context.tmux.write_script("launcher", &script);
    // The agent must exit on SIGTERM, because `launch_timeout` also limits the wait after SIGKILL.
    context.rules.settings.term_grace = SignedDuration::try_from(TEST_TIMEOUT).unwrap();
    context.rules.settings.launch_timeout = SignedDuration::from_secs(1);
    let outcome = context.respawn_with_launcher(StepPhase::Perform, &[launcher.to_str().unwrap()]);
    assert_matches!(&outcome, StepOutcome::Unfinished(failure) if failure.code == FailureCode::AgentNotStarted);
    fs::write(enable_file, "").unwrap();
    context
}

#[test]
#[ignore = "tmux tier"]
fn failed_launch_is_retried_by_a_later_pass() {
    let mut context = create_unfinished_restart();
    context.rules.settings.launch_timeout = SignedDuration::try_from(TEST_TIMEOUT).unwrap();
    context.expect_success(StepPhase::Finish);
    assert!(OS_PROCESSES.is_alive(context.wait_for_agent(2)));
    assert_eq!(context.get_remain_on_exit(), "");
}

#[test]
#[ignore = "tmux tier"]
fn launch_is_cancelled_permanently_once_its_pane_is_lost() {
    for tmux_args in [&["respawn-pane", "-k", "echo in2use; cat"][..], &["kill-pane"]] {
        let context = create_unfinished_restart();
        context.tmux.start_session("other", &["cat"]);
        context.tmux.run_tmux(&[&[tmux_args[0], "-t", &context.pane], &tmux_args[1..]].concat());
        if tmux_args != ["kill-pane"] {
            context.tmux.wait_for_text(&context.pane, "in2use");
        }
        context.expect_failure(StepPhase::Finish, FailureCode::TerminalLost, "closed or runs another program");
        assert!(
            format!("{:#}", launch_plan(&context.get_launch_directory().join("1.ticket")))
                .ends_with("claimed or cancelled")
        );
        context.expect_failure(StepPhase::Finish, FailureCode::LaunchCancelled, "did not start");
        assert_eq!((context.list_started_pids().len(), context.tmux.run_tmux(&["list-buffers"]).as_str()), (1, ""));
    }
}

#[test]
#[ignore = "tmux tier"]
fn reap_flushes_first_and_finishes_only_if_it_was_started() {
    let context = StepTestContext::new(&["stubborn"]);
    let targets = stop::list_process_trees(&context.rules, &[context.request.target.process], OS_PROCESSES);
    let executor = context.create_executor();
    let reap = |phase| {
        executor.execute_step(&StepRequest {
            action: "reap".into(),
            operation: StepOperation::Reap(phase),
            ..context.request.clone()
        })
    };
    assert_matches!(reap(StepPhase::Prepare), StepOutcome::Done(StepResult { effect: StepEffect::Prepared { handoff, .. }, .. }) if handoff.is_file());
    assert_eq!(reap(StepPhase::Finish), StepOutcome::NotStarted);
    assert!(targets.iter().copied().all(|process| OS_PROCESSES.is_alive(process)));
    assert_matches!([reap(StepPhase::Perform), reap(StepPhase::Finish)], [StepOutcome::Done(_), StepOutcome::Done(_)]);
    assert!(!targets.into_iter().any(|process| OS_PROCESSES.is_alive(process)));
}

#[test]
fn write_deletes_temporary_files_of_dead_writers_only() {
    let directory = tempfile::tempdir().unwrap();
    let temporary_files =
        [i32::MAX as u32, std::process::id()].map(|pid| directory.path().join(format!(".genesis-draft-{pid}-a")));
    for path in &temporary_files {
        fs::write(path, "half").unwrap();
    }
    PrivateDirectory(directory.path().into()).write_bytes("whole", b"").unwrap();
    assert_eq!(temporary_files.map(|path| path.exists()), [false, true]);
}

fn run_script(script: &str, timeout: SignedDuration, facts: &Facts) -> Result<StepOutcome> {
    let command = ["sh", "-c", script, "{session.name}"]
        .map(|argument| Template::new(argument, &LetScope::new()).unwrap())
        .into();
    run::run_command(
        &Rules::load_built_in(),
        &RunAction { command, timeout, env: vec!["CARGO_PKG_NAME".into()] },
        facts,
        Path::new("/"),
    )
}

#[test]
fn run_command_receives_facts_as_data_and_only_the_listed_variables() {
    let directory = tempfile::tempdir().unwrap();
    let mut facts = Facts::default();
    facts.set(Fact::Name, "a; $(b)");
    facts.set(Fact::Cwd, directory.path().to_str());
    run_script(
        "cat > facts; echo \"$0|$CARGO_PKG_NAME|$CARGO_PKG_VERSION\" > seen",
        SignedDuration::from_mins(1),
        &facts,
    )
    .unwrap();
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    assert_eq!(read("seen"), "a; $(b)|genesis-rules|\n");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&read("facts")).unwrap()["session.name"], "a; $(b)");

    let get_error = |script, timeout| match run_script(script, timeout, &facts).unwrap() {
        StepOutcome::Failed(failure) => failure.message,
        outcome => panic!("expected a failure, got {outcome:?}"),
    };
    assert_eq!(
        get_error("echo no luck >&2; exit 3", SignedDuration::from_mins(1)),
        "`sh -c 'echo no luck >&2; exit 3' 'a; $(b)'` exited with code 3: no luck"
    );
    assert_eq!(
        get_error("sleep 60", SignedDuration::from_millis(50)),
        "`sh -c 'sleep 60' 'a; $(b)'` timed out after 50ms"
    );
    assert_eq!(
        get_error("echo from $CARGO_PKG_NAME; false", SignedDuration::from_mins(1)),
        "`sh -c 'echo from $CARGO_PKG_NAME; false' 'a; $(b)'` exited with code 1: from [masked]"
    );
}
