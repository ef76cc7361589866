//! `genesis run` on a terminal that accepts no output, and with an agent whose output is pathological.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::Child;

use pty_process::blocking::{Pts, Pty};
use sysinfo::{Pid, ProcessesToUpdate, System};

use crate::support::TestContext;
use crate::support::process::{self, Signal};

/// `genesis run` on a pseudo-terminal whose output is read only on request.
struct RelayProcess {
    child: Child,
    pty: Pty,
    _pts: Pts,
    output: Vec<u8>,
}

impl RelayProcess {
    fn start(context: &TestContext, script: &str) -> RelayProcess {
        let (pty, pts) = pty_process::blocking::open().unwrap();
        rustix::io::ioctl_fionbio(&pty, true).unwrap();
        let duplicate_pts = || File::from(pts.as_fd().try_clone_to_owned().unwrap());
        let mut command = context.build_command(&["run", "--", &context.write_script("program", script)]);
        let child = command.stdin(duplicate_pts()).stdout(duplicate_pts()).stderr(duplicate_pts()).spawn().unwrap();
        RelayProcess { child, pty, _pts: pts, output: Vec::new() }
    }

    fn read_until(&mut self, context: &TestContext, marker: &str) {
        context.wait_until(&format!("the output ends with {marker:?}"), || {
            let mut buffer = [0; 1 << 16];
            let timeout = rustix::event::Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
            let pty = self.pty.as_fd().try_clone_to_owned().unwrap();
            let mut descriptors = [rustix::event::PollFd::new(&pty, rustix::event::PollFlags::IN)];
            while rustix::event::poll(&mut descriptors, Some(&timeout)) == Ok(1) {
                let length = self.pty.read(&mut buffer).unwrap();
                self.output.extend(&buffer[..length]);
            }
            self.output.ends_with(marker.as_bytes())
        });
    }

    fn get_resident_bytes(&self) -> u64 {
        let (mut system, pid) = (System::new().unwrap(), Pid::from_u32(self.child.id()));
        system.refresh_processes(ProcessesToUpdate::Some(&[pid]), true);
        system.process(pid).unwrap().memory()
    }

    fn wait_for_exit_code(&mut self, context: &TestContext) -> Option<i32> {
        context.wait_until("the relay has exited", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for RelayProcess {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            process::kill_tree(self.child.id());
            self.child.wait().unwrap();
        }
    }
}

#[test]
fn term_reaches_the_agent_while_the_terminal_accepts_no_output() {
    let context = TestContext::new();
    // A non-blocking `dd` fails once every buffer between it and the terminal is full.
    let script = "trap 'echo farewell; touch terminated; exit 7' TERM
        yes &
        full_count=0
        while [ $full_count -lt 10 ]; do
            if echo x | dd of=/dev/tty oflag=nonblock 2>/dev/null; then full_count=0; else full_count=$((full_count + 1)); fi
            sleep 0.05
        done
        touch blocked; wait";
    let mut relay = RelayProcess::start(&context, script);
    context.wait_until("the agent's output is blocked", || context.get_path("blocked").exists());

    process::send_signal(relay.child.id(), Signal::TERM);

    context.wait_until("the agent has handled TERM", || context.get_path("terminated").exists());
    assert_eq!(relay.wait_for_exit_code(&context), Some(7));
}

#[test]
fn a_terminal_that_resumes_reading_gets_all_output_and_passes_are_answered_meanwhile() {
    let context = TestContext::new();
    context.raise_timeouts();
    let mut relay = RelayProcess::start(&context, "seq 3000; touch started; seq 3001 100000; printf end");
    context.wait_until("the agent has started", || context.get_path("started").exists());

    for _ in 0..3 {
        assert_eq!(
            context.run_genesis(&["status", "--json"]).assert_success().parse_json()["faults"],
            serde_json::json!([])
        );
    }

    relay.read_until(&context, "end");
    let expected: String = (1..=100_000).map(|number| format!("{number}\r\n")).collect();
    assert!(relay.output == (expected + "end").as_bytes());
    assert_eq!(relay.wait_for_exit_code(&context), Some(0));
}

/// Asserts that the output of the shell command `flood` does not increase the relay's resident memory by 8 MiB.
#[track_caller]
fn assert_memory_is_bounded(flood: &str) {
    let context = TestContext::new();
    let script =
        format!("stty -echo; printf ready; read -r _; {flood}; printf flooded; read -r _; printf end; read -r _");
    let mut relay = RelayProcess::start(&context, &script);
    relay.read_until(&context, "ready");
    let initial_bytes = relay.get_resident_bytes();

    // The relay forwards the second marker only after it has parsed everything before the first.
    for marker in ["flooded", "end"] {
        rustix::io::write(&relay.pty, b"\r").unwrap();
        relay.read_until(&context, marker);
    }

    let growth_bytes = relay.get_resident_bytes().saturating_sub(initial_bytes);
    assert!(growth_bytes < 8 << 20, "resident memory grew by {growth_bytes} bytes");
}

#[test]
fn an_unterminated_osc_sequence_does_not_grow_the_relay() {
    assert_memory_is_bounded(r"printf '\033]0;'; head -c 16000000 /dev/zero | tr '\0' x");
}

#[test]
fn combining_characters_do_not_grow_the_relay() {
    // CSI b repeats the preceding character, U+0301.
    assert_memory_is_bounded(r"printf 'e\314\201'; for _ in $(seq 60); do printf '\033[65535b'; done");
}

#[test]
fn titles_and_hyperlinks_do_not_grow_the_relay() {
    let title = r"printf '\033]0;%s\007' $text; for _ in $(seq 400); do printf '\033[22t'; done";
    let links = r"for _ in $(seq 300); do printf '\033]8;;%s\007x' $text; done";
    assert_memory_is_bounded(&format!(r"text=$(head -c 40000 /dev/zero | tr '\0' x); {title}; {links}"));
}
