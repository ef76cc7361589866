//! The alias lines in a shell's startup file that make a plain `claude` run under `genesis run`.

use std::env;
use std::path::{Path, PathBuf};

use super::{GenesisInvocation, UserDirectories};

const MARKER: &str = "# written by genesis init";

/// Returns the startup file of the user's shell, or `None` if the shell is unsupported.
pub fn find_startup_file(home: &UserDirectories) -> Option<PathBuf> {
    let get_zsh_directory =
        || env::var_os("ZDOTDIR").filter(|value| !value.is_empty()).map_or(home.home_directory.clone(), PathBuf::from);
    Some(match Path::new(&env::var_os("SHELL")?).file_name()?.to_str()? {
        "bash" => home.home_directory.join(".bashrc"),
        "zsh" => get_zsh_directory().join(".zshrc"),
        "fish" => home.config_directory.join("fish/config.fish"),
        _ => return None,
    })
}

fn is_genesis_line(line: &str) -> bool {
    line.trim_end().ends_with(MARKER)
}

pub fn has_aliases(text: &str) -> bool {
    text.lines().any(is_genesis_line)
}

pub fn remove_aliases(text: &str) -> String {
    text.split_inclusive('\n').filter(|line| !is_genesis_line(line)).collect()
}

/// Returns `text` with an alias for each of `programs`, except those for which the user has defined an alias or a
/// function.
pub fn add_aliases(text: &str, genesis: &GenesisInvocation, programs: &[&str]) -> String {
    let user_text = remove_aliases(text);
    let is_user_defined = |program: &&str| {
        user_text.lines().any(|line| {
            let mut tokens = line.split([' ', '\t', '=', '(']).filter(|token| !token.is_empty());
            match tokens.next() {
                Some("alias" | "function" | "abbr") => tokens.find(|token| !token.starts_with('-')) == Some(program),
                first => first == Some(program) && line.contains("()"),
            }
        })
    };
    // bash, zsh and fish all accept this quoting.
    let format_alias = |program: &str| {
        format!(
            "alias {program}='{}' {MARKER}\n",
            genesis.format_command_line(&["run", "--", program]).replace('\'', r#"'"'"'"#)
        )
    };
    let aliases: String =
        programs.iter().copied().filter(|program| !is_user_defined(program)).map(format_alias).collect();
    let separator = if user_text.is_empty() || user_text.ends_with('\n') || aliases.is_empty() { "" } else { "\n" };
    [&user_text, separator, &aliases].concat()
}
