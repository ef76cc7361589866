//! The `Terminal` implementation for a tmux pane.
//!
//! A file cannot be updated atomically with sending a key, so pane options record what was sent.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::panes::OWNER_OPTION;
use super::server::{self, TmuxServer, into_stdout, quote_arguments};
use crate::facts::{JobId, ProcessId, SignedDuration, TerminalId, TerminalState};
use crate::host::interface::{HostError, Terminal, TerminalInput};
use crate::os::process::OS_PROCESSES;

/// The pane option that holds the job id and the position of the last input sent under a claim.
const POSITION_OPTION: &str = "@genesis-typed";
/// The pane option that holds the value to which `remain-on-exit` is restored on release.
const SAVED_REMAIN_OPTION: &str = "@genesis-remain";
const UNSET: &str = "unset";
const PRINT_DONE_COMMAND: &str = "display-message -p done";
/// tmux 3.7 to 3.8b refuse `send-keys` if its target client is read-only, and pick an attached client by default.
/// A name that matches no client leaves the command without one.
const NO_TARGET_CLIENT: &str = "-c genesis-no-client";
/// A format that is true on a server whose `send-keys` has no `-c`, which came with tmux 3.4.
const LACKS_CLIENT_FLAG: &str = "#{m/r:^(3[.][23]|next-3[.][234])([^0-9]|$),#{version}}";

pub struct TmuxPane {
    pane: TerminalId,
    timeout: SignedDuration,
    /// The job for which this process has claimed the keyboard.
    claimed_job: Option<JobId>,
}

impl TmuxPane {
    pub fn new(pane: TerminalId, timeout: SignedDuration) -> Self {
        TmuxPane { pane, timeout, claimed_job: None }
    }

    /// Returns the pane's server if it is still running. A later server on the same socket reuses the ids for other
    /// panes.
    fn get_server(&self) -> Result<TmuxServer<'_>, server::TmuxError> {
        let server = TmuxServer::new(&self.pane.socket, self.timeout);
        OS_PROCESSES.is_alive(self.pane.server).then_some(server).ok_or(server::TmuxError::NoServer)
    }

    fn run_command<Argument: AsRef<OsStr>>(&self, command: &str, args: &[Argument]) -> Result<String, HostError> {
        let leading_args = [command, "-t", &self.pane.id].map(OsStr::new);
        let args: Vec<&OsStr> = leading_args.into_iter().chain(args.iter().map(Argument::as_ref)).collect();
        self.run_line(format!("{} ; {PRINT_DONE_COMMAND}", quote_arguments(&args)))
    }

    /// Runs one script `line` and returns its stdout. The call is shared, so only the output of the line's last command
    /// shows success.
    fn run_line(&self, line: String) -> Result<String, HostError> {
        let (stdout, stderr) = self.get_server()?.run_in_shared_batch(line)?;
        Ok(stdout.strip_suffix("done\n").ok_or(server::TmuxError::Failed(stderr))?.trim_end().into())
    }

    /// Runs `commands` atomically if the tmux format `condition` is true.
    fn run_if(&self, condition: &str, commands: &[String]) -> Result<String, HostError> {
        self.run_line(self.build_conditional(condition, commands))
    }

    fn build_conditional(&self, condition: &str, commands: &[String]) -> String {
        let then = format!("{} ; {PRINT_DONE_COMMAND}", commands.join(" ; "));
        quote_arguments(&["if-shell", "-Ft", &self.pane.id, condition, &then, PRINT_DONE_COMMAND])
    }

    fn build_set_option_command(&self, option_and_value: &str) -> String {
        format!("set-option -pt '{}' {option_and_value}", self.pane.id)
    }

    fn get_buffer_name(&self) -> String {
        format!("genesis-{}", self.pane.to_session_key())
    }
}

fn format_owner_id(job: JobId) -> String {
    format!("{}-{job}", std::process::id())
}

impl Terminal for TmuxPane {
    fn id(&self) -> &TerminalId {
        &self.pane
    }

    fn read_state(&self) -> Option<TerminalState> {
        self.get_server().ok()?.inspect_pane(&self.pane.id).ok()?.0.panes.swap_remove(&self.pane.id)
    }

    fn is_closed(&self) -> bool {
        !self.get_server().is_ok_and(|server| {
            server.list_panes().ok().is_none_or(|panes| panes.has_unattributed_line || panes.is_listed(&self.pane.id))
        })
    }

    fn capture_screen(&self) -> Option<String> {
        self.get_server().ok()?.inspect_pane(&self.pane.id).ok()?.1
    }

    fn capture_scrollback(&self) -> Option<String> {
        let start = format!("-S-{}", crate::host::MAX_SCROLLBACK_ROWS);
        self.get_server().ok()?.run_command(&["capture-pane", "-pe", &start, "-t", &self.pane.id]).ok()
    }

    fn send_input(&self, input: TerminalInput, position: Option<u32>) -> Result<bool, HostError> {
        let id = self.pane.id.as_str();
        let buffer = self.get_buffer_name();
        let mut commands = Vec::new();
        // A paste into a dead pane crashes the server of tmux 3.3.
        let mut actual = "#{pane_dead}#{pane_in_mode}#{pane_synchronized}#{pane_input_off}".to_owned();
        let mut expected = "0000".to_owned();
        if let Some(job) = self.claimed_job {
            actual += &format!("#{{{OWNER_OPTION}}}");
            expected += &format_owner_id(job);
            commands.extend(
                position.map(|position| self.build_set_option_command(&format!("{POSITION_OPTION} {job}:{position}"))),
            );
        }
        commands.push("display-message -p sent".into());
        let condition = format!("#{{==:{actual},{expected}}}");
        let text = match input {
            TerminalInput::Paste(text) => text,
            TerminalInput::Keys(keys) => {
                let [without_client, with_client] = ["", NO_TARGET_CLIENT].map(|flags| {
                    let send_keys = format!("send-keys {flags} -t '{id}' '{}'", keys.join("' '"));
                    self.build_conditional(&condition, &[&[send_keys], &commands[..]].concat())
                });
                // tmux parses only the branch that it takes.
                let line = quote_arguments(&["if-shell", "-F", LACKS_CLIENT_FLAG, &without_client, &with_client]);
                return Ok(self.run_line(line)? == "sent");
            }
        };
        commands.insert(0, format!("paste-buffer -dp -b {buffer} -t '{id}'"));
        // The text is passed on stdin, so that it appears neither on a command line nor in tmux's command log.
        let (then, otherwise) = (commands.join(" ; "), format!("delete-buffer -b {buffer}"));
        let args = ["load-buffer", "-b", &buffer, "-", ";", "if-shell", "-Ft", id, &condition, &then, &otherwise];
        Ok(into_stdout(self.get_server()?.run_client(&args, text)?)?.trim_end() == "sent")
    }

    fn claim_input(&mut self, job: JobId) -> Result<u32, HostError> {
        let show_command = format!("show-options -pqv -t '{}' {POSITION_OPTION}", self.pane.id);
        let last_sent = self.run_if(
            "1",
            &[self.build_set_option_command(&format!("{OWNER_OPTION} {}", format_owner_id(job))), show_command],
        )?;
        self.claimed_job = Some(job);
        Ok(last_sent.strip_prefix(&format!("{job}:")).and_then(|position| position.parse().ok()).unwrap_or(0))
    }

    fn keep_open(&self, job: JobId) -> Result<(), HostError> {
        let current_value = self.run_command("show-options", &["-pqv", "remain-on-exit"])?;
        let save_option =
            format!("-oq {SAVED_REMAIN_OPTION} {}", if current_value.is_empty() { UNSET } else { &current_value });
        let options = [&save_option, "remain-on-exit on", &format!("{OWNER_OPTION} {}", format_owner_id(job))];
        self.run_if("1", &options.map(|option| self.build_set_option_command(option))).map(drop)
    }

    /// A pane whose process has died in the meantime stays open, with its final output.
    fn release_claim(&self, owner: Option<&str>) -> Result<(), HostError> {
        // A running owner may be a genesis process that uses another database.
        let pid = owner.and_then(|owner| owner.split('-').next()?.parse().ok());
        if pid.is_some_and(|pid| pid != std::process::id() && OS_PROCESSES.read_stat(pid).is_some()) {
            return Ok(());
        }
        let build_restore_command = |(value, option): (&str, String)| {
            format!(
                "if-shell -Ft '{}' '#{{==:#{{{SAVED_REMAIN_OPTION}}},{value}}}' \"{}\"",
                self.pane.id,
                self.build_set_option_command(&option)
            )
        };
        let values =
            ["on", "off", "failed", "key", "failed-key"].map(|value| (value, format!("remain-on-exit {value}")));
        let mut commands =
            Vec::from_iter(values.into_iter().chain([(UNSET, "-u remain-on-exit".into())]).map(build_restore_command));
        commands.extend(
            [SAVED_REMAIN_OPTION, OWNER_OPTION, POSITION_OPTION]
                .map(|option| self.build_set_option_command(&format!("-u {option}"))),
        );
        // A genesis process that was killed may have loaded a buffer without pasting it.
        commands.push(format!("set-buffer -b {0} x ; delete-buffer -b {0}", self.get_buffer_name()));
        self.run_if(&owner.map_or("1".into(), |owner| format!("#{{==:#{{{OWNER_OPTION}}},{owner}}}")), &commands)
            .map(drop)
    }

    fn restart_process(&self, command: &[OsString]) -> Result<(), HostError> {
        self.run_command("respawn-pane", command).map(drop)
    }

    fn open_adjacent(&self, job: JobId) -> Result<TerminalId, HostError> {
        let session = self.run_command("display-message", &["-p", "#{session_id}"])?;
        let window = format!("'{session}:=genesis-{job}'");
        let commands = [
            format!("new-window -dS -t '{session}:' -n genesis-{job} false"),
            format!("set-option -pt {window} remain-on-exit on"),
            // The pane stays open after a crash, as the agent's original shell would have.
            format!("set-option -pt {window} {SAVED_REMAIN_OPTION} failed"),
            format!("display-message -pt {window} '#{{pane_id}}'"),
        ];
        Ok(TerminalId { id: self.run_if("1", &commands)?, ..self.pane.clone() })
    }

    fn reopen(&self, job: JobId, session: &str, up_directory: Option<&Path>) -> Result<TerminalId, HostError> {
        let server = TmuxServer::new(&self.pane.socket, self.timeout);
        // `up` closes its panes itself, and a wrapper's exit status may not reflect how its agent exited.
        let id = server.open_empty_pane(
            session,
            &format!("genesis-{job}"),
            up_directory,
            (SAVED_REMAIN_OPTION, if up_directory.is_some() { "on" } else { "failed" }),
        )?;
        Ok(TerminalId { id, server: server.list_panes()?.server, socket: self.pane.socket.clone() })
    }

    fn get_launch_parent(&self) -> ProcessId {
        TmuxServer::new(&self.pane.socket, self.timeout)
            .list_panes()
            .map_or_else(|_| OS_PROCESSES.get_current_id(), |pane_list| pane_list.server)
    }

    fn set_title(&self, title: &str) -> Result<(), HostError> {
        self.run_command("rename-window", &["--", &title.replace('#', "##")]).map(drop)
    }
}
