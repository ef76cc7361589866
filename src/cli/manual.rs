//! `genesis completions` and `genesis man`, both generated from the clap definition.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use super::output;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to generate completions for
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write the main page, and one for each command, into this directory
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn print_completions(args: &CompletionsArgs, mut command: Command) -> Result<u8> {
    // The script is buffered, because the generator panics when it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "genesis", &mut script);
    output::print_text(str::from_utf8(&script)?)?;
    Ok(0)
}

pub fn write_man_pages(args: &ManArgs, command: Command) -> Result<u8> {
    match &args.output {
        Some(directory) => fs::create_dir_all(directory)
            .and_then(|()| clap_mangen::generate_to(command, directory))
            .with_context(|| format!("{} cannot be written", directory.display()))?,
        None => clap_mangen::Man::new(command).render(&mut std::io::stdout().lock())?,
    }
    Ok(0)
}
