//! A state directory of format 2 is loaded completely, and its pending work continues.
//!
//! `fixtures/state-format-2` has the directory, with its database as SQL, the rules that were in use, and the output of
//! `history --json` in that release. Its paths start with `/scratch`. The sessions are in these states:
//!
//! - `api` was started by `up --until`, has recovered, and is paused.
//! - `cli` has hook readings, a pending episode, and a charge of a dry run.
//! - `db` has a running restart, whose process was killed after it had written the plan.
//! - `docs` has a job that a latched limit blocks. Its notification is in the outbox of the channel `pager`.
//! - `web` has a job that a draft blocks.

use std::collections::BTreeMap;
use std::fs;

use jiff::civil::DateTime;
use jiff::{SignedDuration, Timestamp};
use regex::{Captures, Regex};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::{FakeAnswer, FakeClient, TestContext, get_fixture_path, parse_json_lines, process};

/// The first whole second after the last commit of the fixture.
const FIXTURE_TIME: &str = "2027-01-09T17:13:17Z";
/// The fields of a launch file that describe the machine and the test's own programs.
const MACHINE_FIELDS: [&str; 5] = ["executable", "folder", "environment", "confinement", "server_confinement"];

fn read_fixture(name: &str) -> String {
    fs::read_to_string(get_fixture_path("state-format-2").join(name)).unwrap()
}

/// Returns the stored sessions by name.
fn read_sessions(database: &Connection) -> BTreeMap<String, Value> {
    let mut query = database.prepare("SELECT value ->> 'name', value FROM sessions").unwrap();
    let rows = query.query_map([], |row| Ok((row.get(0)?, row.get::<_, String>(1)?))).unwrap();
    rows.map(Result::unwrap).map(|(name, text)| (name, serde_json::from_str(&text).unwrap())).collect()
}

/// Maps the paths, process ids and times of the fixture to those of the running test.
struct Relocation {
    replacements: Vec<(String, String)>,
    time_offset: SignedDuration,
}

impl Relocation {
    fn new(context: &TestContext, live_sessions: &BTreeMap<String, Value>) -> Self {
        let fixture_database = Connection::open_in_memory().unwrap();
        fixture_database.execute_batch(&read_fixture("state/genesis.sql")).unwrap();
        let to_text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        let mut replacements = Vec::new();
        for (name, stored_session) in read_sessions(&fixture_database) {
            for pointer in [
                "/identity/terminal",
                "/identity/key",
                "/identity/process",
                "/identity/transcript",
                "/history/conversation",
            ] {
                let stored_value = stored_session.pointer(pointer).unwrap();
                let live_value = live_sessions[&name].pointer(pointer).unwrap();
                replacements.push((to_text(stored_value), to_text(live_value)));
            }
        }
        replacements.push(("/scratch/".into(), context.get_path_string("")));
        let elapsed = Timestamp::now().duration_since(FIXTURE_TIME.parse().unwrap());
        Self { replacements, time_offset: SignedDuration::from_secs(elapsed.as_secs()) }
    }

    fn apply_to(&self, text: &str) -> String {
        let times = Regex::new(r"(?<iso>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)|\b(?<milliseconds>17995\d{8})\b").unwrap();
        let shifted = times.replace_all(text, |captures: &Captures| match captures.name("iso") {
            Some(time) => (time.as_str().parse::<DateTime>().unwrap() + self.time_offset).to_string(),
            None => (captures["milliseconds"].parse::<i128>().unwrap() + self.time_offset.as_millis()).to_string(),
        });
        self.replacements.iter().fold(shifted.into_owned(), |text, (stored, live)| text.replace(stored, live))
    }
}

/// Copies the fixture to the state directory, as if it had been written for the running agents a moment ago.
fn install_fixture(context: &TestContext) -> Relocation {
    let live_sessions = read_sessions(&Connection::open(context.get_path("live/genesis.db")).unwrap());
    let relocation = Relocation::new(context, &live_sessions);
    let fixture_directory = get_fixture_path("state-format-2/state");
    for entry in walkdir::WalkDir::new(&fixture_directory).into_iter().map(Result::unwrap) {
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(&fixture_directory).unwrap().to_str().unwrap();
            let path = format!("state/{}", relocation.apply_to(name));
            context.write_file(&path, relocation.apply_to(&fs::read_to_string(entry.path()).unwrap()));
        }
    }
    let database = Connection::open(context.get_path("state/genesis.db")).unwrap();
    database.execute_batch(&context.read_file("state/genesis.sql")).unwrap();
    database.pragma_update(None, "journal_mode", "wal").unwrap();

    let launch_path = format!("launch/{}/launch.json", live_sessions["db"]["identity"]["key"].as_str().unwrap());
    let read_launch =
        |directory: &str| serde_json::from_str::<Value>(&context.read_file(&format!("{directory}/{launch_path}")));
    let live_launch = read_launch("live").unwrap();
    let mut launch = read_launch("state").unwrap();
    for field in MACHINE_FIELDS {
        launch[field] = live_launch[field].clone();
    }
    context.write_file(&format!("state/{launch_path}"), launch.to_string());
    relocation
}

/// Starts the agents in the states that the fixture has recorded. The state directory `live` gets their identities.
fn start_agents(context: &TestContext) -> [FakeClient<'_>; 5] {
    let agents = ["api", "cli", "db", "docs", "web"].map(|name| context.build_fake_client(name).start());
    let [api, cli, db, docs, web] = &agents;
    api.run_turn("Add the orders endpoint", FakeAnswer::Done);
    cli.run_turn("Add a --verbose flag", FakeAnswer::Done);
    db.run_turn("Migrate the orders table", FakeAnswer::Done);
    docs.run_turn("Write the install guide", FakeAnswer::Done);
    web.run_turn("Style the login page", FakeAnswer::Done);
    context.run_genesis(&["tick", "--state", "live"]).assert_success();

    db.run_turn("Go on", FakeAnswer::new_unknown_error("API Error: 418 I am a teapot"));
    docs.inject_wedge();
    web.inject_wedge();
    web.type_draft("half a thought");
    agents
}

/// `cargo test-slow` runs these.
mod slow {
    use super::*;

    #[test]
    #[ignore = "takes too long for the default tier"]
    fn a_state_directory_of_format_2_is_loaded_completely_and_its_work_continues() {
        let context = TestContext::with_rules(&read_fixture("rules.toml"));
        // The takeover of `db`'s restart waits `term_grace` for an exit, but this test's agent has received no SIGTERM yet.
        context.write_rules("grace", "[settings]\nterm_grace = '1s'");
        let [api, cli, db, docs, web] = start_agents(&context);
        let relocation = install_fixture(&context);
        let stored_rows = parse_json_lines::<Value>(&context.read_file("state/events.jsonl"));
        let stored_history: Vec<Value> =
            serde_json::from_str(&relocation.apply_to(&read_fixture("history.json"))).unwrap();
        let list_new_kinds = |session: &str| {
            let rows = context.read_audit().0.split_off(stored_rows.len());
            // The fixture has its own rule for an unknown error, which acts first.
            let is_relevant = |row: &Value| row["session"] == session && row["rule"] != "unknown-error";
            rows.into_iter().filter(is_relevant).map(|row| row["kind"].clone()).collect::<Vec<_>>()
        };

        assert_eq!(context.read_audit().0, stored_rows);
        assert_eq!(context.read_history(), stored_history);
        let status = context.run_genesis(&["status"]).assert_success().stdout;
        for expected in ["paused", "review: escalate in 23h", "running restart", "limit.breaker", "waits for person"] {
            assert!(status.contains(expected), "{expected:?} is missing from:\n{status}");
        }
        assert!(
            context.run_genesis(&["rollout"]).assert_success().stdout.contains("4 confirmed, 2 acted, 2 recovered")
        );

        // The running restart is taken over from its plan.
        context.write_file("home/online", "");
        let replaced_pid = db.get_pid();
        context.tick_until_audited("db", "recovered");
        assert!(db.wait_for_first_prompt(1).contains("Migrate the orders table"));
        assert!(!process::is_alive(replaced_pid));
        assert_eq!(db.list_launches().len(), 2);
        assert_eq!(list_new_kinds("db"), ["acted", "recovered"]);

        // The pause, the latch and the veto still block, and the pending episode stays open.
        for agent in [&api, &cli, &docs, &web] {
            agent.assert_untouched();
        }
        assert_eq!(list_new_kinds("cli"), [] as [Value; 0]);
        assert_eq!(context.read_facts("cli")["session.cost"], json!(1.25));
        assert_eq!(context.read_facts("api")["session.generation"], json!(2));

        context.tick_until("the stored notification is delivered", || context.get_path("home/paged").exists());
        assert_eq!(context.read_file("home/paged").lines().filter(|line| line.contains("limit.breaker")).count(), 1);

        // The blocked jobs continue under their stored ids.
        context.tmux().press_key(&web.pane, "C-u");
        context.tick_until_audited("web", "recovered");
        assert_eq!(list_new_kinds("web"), ["acted", "recovered"]);
        assert_eq!(context.read_history_entries("web")[0]["job"], 5);
        context.run_genesis(&["resume", "docs"]).assert_success();
        context.tick_until("docs has recovered again", || list_new_kinds("docs").contains(&json!("recovered")));
        assert_eq!(parse_json_lines::<Value>(&context.read_file("state/events.jsonl")), context.read_audit().0);
    }
}
