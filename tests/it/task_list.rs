//! The cookbook's recipe for a list of tasks.

use std::fs;

use crate::support::TestContext;
use crate::support::recipes::run_task_list;

/// The real `genesis run` needs a client that writes a transcript to enforce `--until`, so `tests/clients` covers that.
/// Here a script records what it is given, and the first two tasks wait for each other.
const FAKE_RUN: &str = r#"printf '%s\n' "$@" > arguments; cat > prompt; echo "output of $3"
echo "start $3" >> ../order; until [ "$(grep -c start ../order)" -ge 2 ]; do sleep 0.01; done
echo "end $3" >> ../order; [ "$3" != broken ] || exit 255"#;

#[test]
fn tasks_run_two_at_a_time_with_literal_text_and_a_failure_stops_no_other() {
    let context = TestContext::new();
    context.create_repository();
    context.commit_files(&[("lib.rs", "")]);
    context.write_script("fake/genesis", FAKE_RUN);
    let variables = [format!("PATH={}:{}", context.get_path_string("fake"), context.build_system_path())];
    let prompt = r#"--don't "quote" $(touch injected) `id` \n {} *"#;
    let check = r#"test "$(cat 'a b')" = ok"#;
    let tasks =
        format!("broken\tfalse\tFail\nquotes\t{check}\t{prompt}\n\nquotes\ttrue\tAgain\nshort\ttrue\nlast\ttrue\tEnd");

    let (output, directory) = run_task_list(&context, &variables, &tasks);

    let output = output.assert_exit_code(1);
    let mut results = Vec::from_iter(output.stdout.lines());
    results.sort();
    assert_eq!(results, ["done last", "done quotes", "failed broken", "not-started quotes", "not-started short"]);
    let read_file = |path: &str| fs::read_to_string(directory.join(path)).unwrap();
    assert_eq!(read_file("quotes/prompt"), format!("{prompt}\n"));
    assert!(
        read_file("quotes/arguments").starts_with(&format!("run\n--name\nquotes\n--until\n{check}\n--\nclaude\n-p\n"))
    );
    assert_eq!(read_file("broken.log"), "output of broken\n");
    assert!(read_file("order").lines().nth(2).unwrap().starts_with("end "), "{}", read_file("order"));
    assert_eq!(context.run_git("project", &["worktree", "list"]).lines().count(), 4);
    assert_eq!(context.run_git("project", &["status", "--short"]), "");
}
