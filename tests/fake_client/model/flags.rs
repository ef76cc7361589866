//! The fake client's command line.

use std::path::PathBuf;

use clap::Parser;

/// A subset of the real client's flags, with the same parsing: `--add-dir` consumes a prompt that follows it.
#[derive(Parser)]
#[command(args_override_self = true)]
pub struct ClientFlags {
    pub prompt: Option<String>,
    #[arg(long, default_value = "claude-opus-5-6")]
    pub model: String,
    #[arg(long, short)]
    pub resume: Option<String>,
    #[arg(long = "continue", short = 'c')]
    pub continues_latest: bool,
    #[arg(long)]
    pub session_id: Option<String>,
    #[arg(long, num_args = 1..)]
    pub add_dir: Vec<String>,
    #[arg(long)]
    pub append_system_prompt: Option<String>,
    #[arg(long)]
    pub permission_mode: Option<String>,
    #[arg(long)]
    pub settings: Option<String>,
    #[arg(long)]
    pub verbose: bool,
    #[arg(long, num_args = 1..)]
    pub mcp_config: Vec<PathBuf>,
    /// Changes to the directory with this name.
    #[arg(long, short)]
    pub worktree: Option<PathBuf>,
    /// Represents a flag that genesis does not know.
    #[arg(long)]
    pub hidden: Option<String>,
    #[arg(long)]
    pub hidden_switch: bool,
    #[arg(long)]
    pub agent_id: Option<String>,
}
