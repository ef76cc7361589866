//! The default tier, which `cargo test` runs: commands, scenarios, recordings, and smoke tests on tmux.

#[path = "../support/mod.rs"]
pub mod support;

mod actions;
mod check;
mod digest;
mod discard_conversation;
mod docs;
mod doctor;
mod false_positives;
mod faults;
mod handoff;
mod headless;
mod history;
mod hooks;
mod init;
mod init_other_clients;
mod init_schedule;
mod instructions;
mod job_effects;
mod kills;
mod limits;
mod lints;
mod manual_commands;
mod metrics;
mod notify;
mod open_work;
mod outcomes;
mod output;
mod permissions;
mod probes;
mod reaper;
mod recovery;
mod replay;
mod reports;
mod rollout;
mod rule_files;
mod scenarios;
mod scheduled_tasks;
mod scheduler;
mod schemas;
mod smoke;
mod stored_secrets;
mod transcript_files;
mod upgrade;
mod vetoes;
mod work;
