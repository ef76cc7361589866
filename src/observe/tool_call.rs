//! Converts the input of a tool call to the values of `event.path` and `event.command`.

use std::fs;
use std::path::{Component, Path, PathBuf};

use indexmap::IndexSet;

use crate::agents::handoff::truncate_middle;
use crate::rules::Rules;

/// `PATH_MAX` on Linux. No file has a longer path.
const MAX_PATH_BYTES: usize = 4096;
const MAX_COMMAND_BYTES: usize = 32 << 10;
/// `MAXSYMLINKS` on Linux.
const MAX_SYMLINK_COUNT: u32 = 40;

/// Returns the value of `event.command` for `command`.
pub fn format_tool_command(rules: &Rules, command: &str) -> String {
    format_fact_text(rules, command, MAX_COMMAND_BYTES)
}

/// Returns the values of `event.path` for `paths`, which are absolute or relative to `call_directory`. A file inside
/// `project_directory` is given relative to it, and any other by its absolute path.
pub fn resolve_tool_paths(
    rules: &Rules,
    paths: &[String],
    call_directory: &Path,
    project_directory: &Path,
) -> Vec<String> {
    let project_directory = resolve_symlinks(project_directory, &mut 0);
    let resolve_path = |path: &String| {
        let path = normalize_lexically(&call_directory.join(path));
        let path = if path.as_os_str().len() > MAX_PATH_BYTES { path } else { resolve_symlinks(&path, &mut 0) };
        format_tool_path(rules, &path, &project_directory)
    };
    paths.iter().map(resolve_path).collect::<IndexSet<_>>().into_iter().collect()
}

/// Like `resolve_tool_paths` for one `path` in `project_directory`, without access to the file system.
pub fn normalize_tool_path(rules: &Rules, path: &str, project_directory: &Path) -> String {
    format_tool_path(rules, &normalize_lexically(&project_directory.join(path)), project_directory)
}

fn format_tool_path(rules: &Rules, path: &Path, project_directory: &Path) -> String {
    let relative_path = path.strip_prefix(project_directory).unwrap_or(path).to_string_lossy();
    format_fact_text(rules, if relative_path.is_empty() { "." } else { &relative_path }, MAX_PATH_BYTES)
}

/// Masks and truncates `text`. Control characters are replaced, because removing an escape sequence would hide its
/// content from the rules.
fn format_fact_text(rules: &Rules, text: &str, max_bytes: usize) -> String {
    let is_control = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    truncate_middle(&rules.handoff, &rules.secrets.mask_text(text).replace(is_control, "\u{fffd}"), max_bytes)
}

/// Removes each `..` with the component before it, as the clients do before they open a file.
fn normalize_lexically(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    normalized
}

/// Like `fs::canonicalize`, but the file need not exist, nor the target of a symlink. `symlink_count` counts the
/// dangling symlinks that were followed.
fn resolve_symlinks(path: &Path, symlink_count: &mut u32) -> PathBuf {
    let existing_prefix = path.ancestors().find_map(|ancestor| Some((ancestor, ancestor.canonicalize().ok()?)));
    let Some((prefix, directory)) = existing_prefix else { return path.into() };
    let mut missing_components = path.components().skip(prefix.components().count());
    let Some(name) = missing_components.next() else { return directory };
    let entry = directory.join(name);
    match fs::read_link(&entry) {
        Ok(target) if *symlink_count < MAX_SYMLINK_COUNT => {
            *symlink_count += 1;
            resolve_symlinks(&directory.join(target).join(PathBuf::from_iter(missing_components)), symlink_count)
        }
        _ => normalize_lexically(&entry.join(PathBuf::from_iter(missing_components))),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn path_is_relative_to_the_project_after_resolving_parent_components_and_symlinks() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        for name in ["app/src", "app/docs", "app2/src"] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        for (link, target) in [
            ("alias", "app"),
            ("app/src/docs", "../docs"),
            ("app/src/dangling", "../new/file"),
            ("app/src/chained", "dangling"),
            ("app/src/outside", "../../app2"),
            ("app/src/loop", "loop"),
        ] {
            symlink(target, root.join(link)).unwrap();
        }
        let to_absolute = |path: &str| root.join(path).to_str().unwrap().to_owned();
        let rules = Rules::load_built_in();
        for (path, expected) in [
            ("a.rs", "src/a.rs"),
            ("./new//directory/a.rs", "src/new/directory/a.rs"),
            ("../README.md", "README.md"),
            ("missing/../../README.md", "README.md"),
            ("..", "."),
            ("docs/a.md", "docs/a.md"),
            ("docs/../a.rs", "src/a.rs"),
            ("dangling", "new/file"),
            ("chained/a", "new/file/a"),
            ("loop", "src/loop"),
            ("\x1b[2J", "src/\u{fffd}[2J"),
            (&to_absolute("app/src/a.rs"), "src/a.rs"),
            ("outside/src/a.rs", &to_absolute("app2/src/a.rs")),
            ("../../app2/src/a.rs", &to_absolute("app2/src/a.rs")),
        ] {
            let resolved = resolve_tool_paths(&rules, &[path.into()], &root.join("alias/src"), &root.join("alias"));
            assert_eq!(resolved, [expected], "{path}");
        }
        let long_paths = ["x/../".repeat(100_000) + "a", "x/".repeat(100_000)];
        let resolved = resolve_tool_paths(&rules, &long_paths, &root, &root);
        assert!(resolved[0] == "a" && resolved[1].starts_with("x/x/") && resolved[1].len() <= MAX_PATH_BYTES);
    }

    #[test]
    fn long_command_is_masked_and_keeps_both_ends() {
        let command = format!("login --password hunter2 <<END\n{}\nEND\ngit push", "é ".repeat(50_000));

        let text = format_tool_command(&Rules::load_built_in(), &command);

        assert!(text.starts_with("login --password [masked] <<END\n") && text.ends_with("END\ngit push"));
        assert!(text.len() <= MAX_COMMAND_BYTES);
    }
}
