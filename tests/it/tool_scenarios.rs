//! Tool calls in scenarios.

use crate::support::TestContext;
use crate::support::recipes::read_outside_src_recipe;

#[test]
fn path_is_normalized_as_in_a_real_hook_and_needs_a_tool_that_has_one() {
    let context = TestContext::new();
    context.write_rules("recipe", read_outside_src_recipe());
    let run_scenario = |tool: &str| {
        let entries = ["/srv/project/src/a.rs", "./src/a.rs", "src/../Cargo.toml"]
            .map(|path| format!("{{ at: 0s, hook: {{ event: before_tool, tool: {tool}, path: {path} }} }}"));
        let scenario = format!(
            "name: paths\nrule: outside-src\nsessions: [{{ name: api, like: healthy }}]\ntimeline: [{}]\n\
             expect: [{{ kind: acted, count: 1 }}, {{ kind: acted, detail: '`Cargo.toml`' }}]",
            entries.join(", ")
        );
        context.write_file("paths.yaml", scenario);
        context.run_genesis(&["test", "paths.yaml"])
    };

    run_scenario("Edit").assert_success();

    let output = run_scenario("edit").assert_exit_code(2);
    assert!((output.stdout + &output.stderr).contains("the tool `edit` has no such `path`"));
}
