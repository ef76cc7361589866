//! Runs a command inside the calling process, on injected services and with its output captured.

use std::cell::RefCell;
use std::io::{self, Write};

use clap::Parser;

use super::Cli;
use super::output::{EXIT_ERROR, strip_styles};
use crate::driver::RuleCompiler;
use crate::host::HostFactory;
use crate::os::System;

/// Replaces this machine's clock, process table and hosts, and the function that compiles the rules.
#[derive(Clone)]
pub struct InjectedServices {
    pub system: System,
    pub create_hosts: HostFactory,
    pub compile_rules: RuleCompiler,
}

pub struct CapturedOutput {
    pub exit_code: u8,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Clone, Copy)]
pub(super) enum OutputStream {
    Stdout,
    Stderr,
}

thread_local! {
    /// A buffer for each `OutputStream`, while this thread runs `run_with_services`. Only a command's own thread prints.
    static BUFFERS: RefCell<Option<[Vec<u8>; 2]>> = const { RefCell::new(None) };
}

/// Runs the command line `argv`, which starts with the program's name. The output is what a pipe would receive.
pub fn run_with_services(argv: &[String], services: InjectedServices) -> CapturedOutput {
    let mut cli = match Cli::try_parse_from(argv) {
        Ok(cli) => cli,
        Err(error) => {
            return CapturedOutput { exit_code: EXIT_ERROR, stdout: String::new(), stderr: error.to_string() };
        }
    };
    cli.services = Some(services);
    BUFFERS.set(Some(Default::default()));
    let exit_code = cli.run_and_report_error();
    let [stdout, stderr] =
        BUFFERS.take().unwrap_or_default().map(|bytes| strip_styles(&String::from_utf8_lossy(&bytes)));
    CapturedOutput { exit_code, stdout, stderr }
}

pub(super) fn is_output_captured() -> bool {
    BUFFERS.with_borrow(Option::is_some)
}

/// Returns the buffer for `stream` if this thread's output is captured, and otherwise `real_stream`.
pub(super) fn select_writer(stream: OutputStream, real_stream: impl FnOnce() -> Box<dyn Write>) -> Box<dyn Write> {
    if is_output_captured() { Box::new(BufferWriter(stream)) } else { real_stream() }
}

struct BufferWriter(OutputStream);

impl Write for BufferWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BUFFERS
            .with_borrow_mut(|buffers| buffers.as_mut().ok_or(io::ErrorKind::BrokenPipe)?[self.0 as usize].write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
