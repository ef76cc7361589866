//! Checks of the source code: no module outside `agents` names a client, the modules inside it form no cycle, and the
//! pure layers import only lower ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

use super::RULES;

/// The production code of one file, without its comments and tests.
struct SourceFile {
    /// The path below `src`.
    path: String,
    code: String,
}

fn read_source_files() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let test_module = Regex::new(r"#\[cfg\(test\)\]\nmod \w+ \{").unwrap();
    let mut files = Vec::new();
    for entry in WalkDir::new(&root) {
        let full_path = entry.unwrap().into_path();
        let path = full_path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        if path.ends_with(".rs") && !path.ends_with("tests.rs") && !path.contains("/tests/") {
            let text = fs::read_to_string(&full_path).unwrap();
            let lines = test_module.split(&text).next().unwrap().lines();
            let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
            files.push(SourceFile { path, code });
        }
    }
    files
}

/// Returns a pattern for the names, environment variables, commands and file keys of the built-in clients.
fn build_client_pattern() -> Regex {
    /// Strings of the clients' file formats, which are in no `[agent.NAME]` table.
    const FORMAT_KEYS: [&str; 8] = [
        "role",
        "assistant",
        "tool_use",
        "tool_result",
        "sessionId",
        "subagents",
        "trusted_hash",
        "hookSpecificOutput",
    ];
    let mut names = Vec::new();
    let mut literals = Vec::from_iter(FORMAT_KEYS.map(String::from));
    for (id, agent) in &RULES.agents {
        names.extend([id].into_iter().chain(&agent.providers).map(|name| regex::escape(name)));
        let commands = [&agent.typing.compact, &agent.handover.goal, &agent.handover.rename].into_iter().flatten();
        literals.extend(commands.chain(&agent.handover.new).cloned());
        literals.extend(agent.account_env.iter().chain(&agent.tool_variable).cloned());
        literals.extend(agent.command.permissions.iter().map(|flags| flags.bypass_mode.clone()));
        literals.extend(agent.typing.interrupt.iter().filter(|key| *key != "Escape").cloned());
        literals.push(agent.typing.get_insert_key().into());
    }
    let literals = Vec::from_iter(literals.iter().map(|literal| regex::escape(literal))).join("|");
    // A name may be a part of an identifier in snake case.
    Regex::new(&format!(r#"(?i:(?:\b|_)(?:{})(?:\b|_))|"(?:{literals})""#, names.join("|"))).unwrap()
}

#[test]
fn client_pattern_matches_names_commands_and_file_keys() {
    let pattern = build_client_pattern();
    for code in ["ClientFileFormat::Codex", "is_claude", r#"row["role"]"#, r#"send("/clear")"#, r#"press(&["A"])"#] {
        assert!(pattern.is_match(code), "{code}");
    }
    assert!(!pattern.is_match("let pid = pipe.role;"));
}

#[test]
fn only_agents_and_the_agent_tables_name_a_client() {
    const ALLOWED_PREFIXES: [&str; 2] = ["agents/", "rules/agent/"];
    /// The list of built-in rule files, and two examples for the user.
    const ALLOWED_TEXTS: [&str; 3] = [".toml\",", "genesis run --name api -- claude", "as in `claude -p`"];
    let pattern = build_client_pattern();
    let mut violations = Vec::new();
    for file in read_source_files() {
        if ALLOWED_PREFIXES.iter().any(|prefix| file.path.starts_with(prefix)) {
            continue;
        }
        for line in file.code.lines() {
            if pattern.is_match(line) && !ALLOWED_TEXTS.iter().any(|text| line.contains(text)) {
                violations.push(format!("src/{}: {}", file.path, line.trim()));
            }
        }
    }
    assert!(violations.is_empty(), "move this into `agents` or an `[agent.NAME]` table: {violations:#?}");
}

/// Returns the module path of the file at `path`, such as `agents::handoff` for `agents/handoff/mod.rs`.
fn to_module_path(path: &str) -> Vec<&str> {
    path.trim_suffix(".rs").trim_suffix("/mod").split('/').collect()
}

/// Returns the absolute path of each item that `file` names by a path that starts with `crate` or `super`.
fn list_imported_paths(file: &SourceFile) -> Vec<Vec<&str>> {
    // The first alternative consumes a visibility, whose path is not an import.
    let pattern = Regex::new(r"pub\([^)]*\)|\b((?:crate|super)(?:::\w+)*)(?:::\{([^;]*)\};)?").unwrap();
    let mut paths = Vec::new();
    for captures in pattern.captures_iter(&file.code) {
        let Some(prefix) = captures.get(1).map(|group| group.as_str()) else { continue };
        let members = captures.get(2).map_or("", |group| group.as_str());

        for member in members.trim().trim_suffix(',').split(',') {
            let mut path = to_module_path(&file.path);
            for segment in prefix.split("::").chain(member.trim().split("::")) {
                match segment {
                    "crate" => path.clear(),
                    "super" => path.truncate(path.len() - 1),
                    "self" | "" => {}
                    name => path.push(name),
                }
            }
            paths.push(path);
        }
    }
    paths
}

/// Returns the modules in `files` that are in an import cycle or depend on one. A module depends on its submodules, and
/// a directory has the imports of all of its files.
fn find_cyclic_modules(files: &[SourceFile]) -> Vec<String> {
    let modules = BTreeSet::from_iter(files.iter().map(|file| to_module_path(&file.path)));
    let mut dependencies = BTreeMap::<String, BTreeSet<String>>::new();
    for file in files {
        let source = to_module_path(&file.path);
        for depth in 1..source.len() {
            dependencies.entry(source[..depth].join("::")).or_default().insert(source[..=depth].join("::"));
        }
        for path in list_imported_paths(file) {
            let Some(target) = modules.iter().rfind(|module| path.starts_with(module)) else { continue };
            // The edge joins the two outermost modules that differ.
            let depth = source.iter().zip(target).take_while(|(own, other)| own == other).count();
            if depth < source.len() {
                let targets = dependencies.entry(source[..=depth].join("::")).or_default();
                targets.insert(target[..target.len().min(depth + 1)].join("::"));
            }
        }
    }
    loop {
        let remaining = BTreeSet::from_iter(dependencies.keys().cloned());
        dependencies.retain(|_, targets| !targets.is_disjoint(&remaining));
        if dependencies.len() == remaining.len() {
            return dependencies.into_keys().collect();
        }
    }
}

#[test]
fn cycle_search_detects_an_import_from_a_sibling_or_a_parent() {
    for (code, is_cyclic) in [
        ("pub(super) fn run() {}", false),
        ("pub(in crate::outer) fn run() {}", false),
        ("use super::second::Item;", true),
        ("use crate::outer::{second, Item};", true),
        ("use super::Item;", true),
    ] {
        let sources = [("outer/mod.rs", ""), ("outer/first.rs", code), ("outer/second.rs", "use super::first::run;")];
        let files = sources.map(|(path, code)| SourceFile { path: path.into(), code: code.into() });
        assert_eq!(!find_cyclic_modules(&files).is_empty(), is_cyclic, "{code}");
    }
}

#[test]
fn modules_of_agents_have_no_import_cycle() {
    let mut files = read_source_files();
    files.retain(|file| file.path.starts_with("agents/"));
    assert!(!files.is_empty());
    assert_eq!(find_cyclic_modules(&files), Vec::<String>::new());
}

#[test]
fn pure_layers_import_only_lower_layers() {
    /// Each may import those before it.
    const LAYERS: [&str; 8] = ["facts", "expr", "rules", "step", "derive", "audit", "engine", "decide"];
    let files = read_source_files();
    for layer in ["derive", "audit", "engine", "decide"] {
        let allowed_layers = &LAYERS[..=LAYERS.iter().position(|name| *name == layer).unwrap()];
        let layer_files = Vec::from_iter(files.iter().filter(|file| to_module_path(&file.path)[0] == layer));
        assert!(!layer_files.is_empty(), "`{layer}` has no source files");
        for file in layer_files {
            for path in list_imported_paths(file) {
                assert!(allowed_layers.contains(&path[0]), "{} imports `{}`", file.path, path.join("::"));
            }
        }
    }
}
