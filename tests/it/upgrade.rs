//! State that a released version stored is loaded completely, and its pending work continues.
//!
//! `fixtures/state-format-1` is a state directory of the first release, with its database as SQL and without its launch
//! files. `api` has recovered and is paused, the job for `web` is blocked by a draft, and the channel `pager` has an
//! undelivered message.

mod format_2;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::{FakeAnswer, FakeClient, IMMEDIATE_RULES, TestContext, get_fixture_path, parse_json_lines};

const RULES: &str = r#"
[notify.pager]
kind = "command"
command = ["sh", "-c", "cat >> $HOME/paged"]
gather = "0s"
[rule.tell]
when = 'session.name == "api" and session.generation == 2'
do = ["escalate"]
stage = "live"
[delivery]
keep_for = "36500d"
"#;

fn read_sessions(connection: &Connection) -> Vec<Value> {
    let mut query = connection.prepare("SELECT value FROM sessions ORDER BY key").unwrap();
    let texts = query.query_map([], |row| row.get::<_, String>(0)).unwrap();
    texts.map(|text| serde_json::from_str(&text.unwrap()).unwrap()).collect()
}

/// Copies the fixture to the state directory, and replaces its stale process ids and paths with those of `agents`.
fn install_state_fixture(context: &TestContext, agents: [&FakeClient; 2]) {
    context
        .run_genesis(&["tick", "--state", "seen", "--rules", &context.create_directory("no-rules").to_string_lossy()])
        .assert_success();
    let live_sessions = read_sessions(&Connection::open(context.get_path("seen/genesis.db")).unwrap());
    let (fixture_directory, fixture_database) =
        (get_fixture_path("state-format-1"), Connection::open_in_memory().unwrap());
    fixture_database.execute_batch(&std::fs::read_to_string(fixture_directory.join("genesis.sql")).unwrap()).unwrap();

    let mut replacements = Vec::new();
    for ((old, live), agent) in read_sessions(&fixture_database).iter().zip(&live_sessions).zip(agents) {
        let to_text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        let (old_identity, live_identity) = (&old["identity"], &live["identity"]);
        replacements.extend(
            ["key", "process", "transcript"]
                .map(|field| (to_text(&old_identity[field]), to_text(&live_identity[field]))),
        );
        replacements.extend(
            ["server", "socket"]
                .map(|field| (to_text(&old_identity["pane"][field]), to_text(&live_identity["terminal"][field]))),
        );
        replacements.push((to_text(&old["past"]["conversation"]), agent.list_launches().remove(0).conversation));
    }
    let apply_replacements =
        |text: &str| replacements.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new));
    for file in
        walkdir::WalkDir::new(&fixture_directory).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        let name = apply_replacements(file.path().strip_prefix(&fixture_directory).unwrap().to_str().unwrap());
        context
            .write_file(&format!("state/{name}"), apply_replacements(&std::fs::read_to_string(file.path()).unwrap()));
    }
    let connection = Connection::open(context.get_path("state/genesis.db")).unwrap();
    connection.execute_batch(&context.read_file("state/genesis.sql")).unwrap();
}

#[test]
fn state_directory_of_format_1_loads_completely_and_continues() {
    let context = TestContext::with_rules(&format!("{IMMEDIATE_RULES}{RULES}"));
    let [api, web] = ["api", "web"].map(|name| context.build_fake_client(name).start());
    api.inject_wedge();
    web.run_turn("Style the login page", FakeAnswer::Done);
    web.inject_wedge();
    web.type_draft("half a thought");
    install_state_fixture(&context, [&api, &web]);
    let (files_before, rows) =
        (context.read_files("state"), parse_json_lines::<Value>(&context.read_file("state/events.jsonl")));

    // Read-only commands report the complete state, and do not modify it.
    assert_eq!((context.read_audit().0, context.read_history().len()), (rows.clone(), 3));
    let status = context.run_genesis(&["status"]).assert_success().stdout;
    assert!(status.contains("paused") && status.contains("respawn-fresh waits for person"), "{status}");
    assert!(context.run_genesis(&["rollout"]).assert_success().stdout.contains("2 confirmed, 1 acted, 1 recovered"));
    assert_eq!(context.read_files("state"), files_before);

    context.run_tick();
    assert!(context.read_file("home/paged").contains("api has a new conversation."));
    assert_eq!(context.read_audit().0[rows.len()..].iter().map(|row| &row["kind"]).collect::<Vec<_>>(), ["sent"]);
    assert_eq!(
        (&context.read_facts("api")["session.generation"], &context.read_facts("web")["error.repeats"]),
        (&json!(2), &json!(1))
    );

    context.tmux().press_key(&web.pane, "C-u");
    context.tick_until_audited("web", "recovered");
    assert_eq!(
        context.read_audit().filter_by_session("web").list_kinds(),
        ["detected", "confirmed", "parked", "acted", "recovered"]
    );
    assert!(
        web.wait_for_first_prompt(1).contains("Style the login page")
            && context.read_history_entries("web")[0]["job"] == 3
    );
    api.assert_untouched();
    assert_eq!(parse_json_lines::<Value>(&context.read_file("state/events.jsonl")), context.read_audit().0);
}

#[test]
fn tick_fails_and_names_a_relay_whose_program_could_not_read_the_new_format() {
    let context = TestContext::new();
    // The test process acts as the relay, because its program is not this genesis.
    let relay = genesis::os::process::OS_PROCESSES.get_current_id();
    let socket = genesis::host::run::build_terminal_id("state".as_ref(), relay, "run").socket;
    context.write_file(socket.to_str().unwrap(), "");
    let dump = std::fs::read_to_string(get_fixture_path("state-format-1/genesis.sql")).unwrap();
    Connection::open(context.get_path("state/genesis.db")).unwrap().execute_batch(&dump).unwrap();

    let stderr = context.run_genesis(&["tick"]).assert_exit_code(2).stderr;

    let program = std::env::current_exe().unwrap().canonicalize().unwrap();
    assert!(stderr.contains(&format!("pid {}", relay.pid)) && stderr.contains(program.to_str().unwrap()), "{stderr}");
    assert_eq!(context.read_history().len(), 3);
    assert!(!context.get_path("state/damaged").exists());
}
