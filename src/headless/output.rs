//! The standard output of a turn. Its result is retained, because the caller receives only the last turn's result.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
use serde::Deserialize;

use crate::os::clock::Clock;
use crate::os::command::STANDARD_PATH;

/// How long after the client's exit the reader waits for end of file. A child of the client may keep the pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// Reads the stdout of one client process on another thread.
pub struct OutputReader {
    thread: JoinHandle<TurnOutput>,
    /// Dropping this pipe signals to the reader thread that the client has exited.
    exit_notifier: Option<PipeWriter>,
}

/// The part of a process's stdout that has not been forwarded when the process exits.
#[derive(Default)]
pub struct TurnOutput {
    /// The bytes that have not been forwarded.
    result: Vec<u8>,
    /// The pipe, if a child of the client still has it open.
    open_pipe: Option<PipeReader>,
    error: Option<io::Error>,
}

/// Splits output into bytes that can be forwarded immediately and bytes that may be the final result.
struct ResultSplitter {
    /// The `type` values of a line that ends a turn. If the list is empty, the output is not a stream and is retained
    /// entirely.
    result_types: Vec<String>,
    /// A line that ends a turn, followed by an incomplete line. Either may be absent.
    retained: Vec<u8>,
}

impl OutputReader {
    /// A line whose `type` is in `result_types` is forwarded only if the same process prints another line.
    pub fn spawn(pipe: PipeReader, result_types: Vec<String>, clock: Arc<dyn Clock>) -> io::Result<OutputReader> {
        let (exit_receiver, exit_notifier) = io::pipe()?;
        let thread = thread::Builder::new().spawn(move || {
            let mut splitter = ResultSplitter::new(result_types);
            match forward_output(pipe, &exit_receiver, &mut splitter, &*clock) {
                Ok(open_pipe) => TurnOutput { result: splitter.retained, open_pipe, error: None },
                Err(error) => TurnOutput { error: Some(error), ..TurnOutput::default() },
            }
        })?;
        Ok(OutputReader { thread, exit_notifier: Some(exit_notifier) })
    }

    pub fn notify_exit(&mut self) {
        self.exit_notifier = None;
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn join(self) -> TurnOutput {
        self.thread.join().unwrap_or_default()
    }
}

impl TurnOutput {
    /// Returns whether the caller's stdout has rejected a write.
    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Writes the result to stdout. Later output from the client's child processes follows it, as it would without
    /// genesis.
    pub fn print_result(self) -> io::Result<()> {
        if let Some(error) = self.error {
            return Err(error);
        }
        write_stdout(&self.result)?;
        let Some(pipe) = self.open_pipe else { return Ok(()) };
        Command::new("cat").env_clear().env("PATH", STANDARD_PATH).stdin(pipe).stderr(Stdio::null()).spawn().map(drop)
    }

    /// Discards the result of a superseded turn. The turn's child processes can still write without receiving SIGPIPE.
    pub fn discard_result(self) {
        if let Some(mut pipe) = self.open_pipe {
            thread::spawn(move || io::copy(&mut pipe, &mut io::sink()));
        }
    }
}

/// Forwards `pipe` to stdout until end of file, or until `DRAIN_TIMEOUT` after the exit. Returns `pipe` if it is still
/// open.
fn forward_output(
    pipe: PipeReader,
    exit_receiver: &PipeReader,
    splitter: &mut ResultSplitter,
    clock: &dyn Clock,
) -> io::Result<Option<PipeReader>> {
    let mut drain_deadline: Option<Instant> = None;
    loop {
        let mut descriptors = vec![PollFd::new(&pipe, PollFlags::IN)];
        if drain_deadline.is_none() {
            descriptors.push(PollFd::new(exit_receiver, PollFlags::IN));
        }
        let timeout = drain_deadline.map(|deadline| deadline.saturating_duration_since(clock.monotonic_now()));
        let timespec = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        retry_on_intr(|| poll(&mut descriptors, timespec.as_ref()))?;
        if descriptors.get(1).is_some_and(|exit| !exit.revents().is_empty()) {
            drain_deadline = Some(clock.monotonic_now() + DRAIN_TIMEOUT);
        }
        if !descriptors[0].revents().is_empty() {
            let mut chunk = Vec::new();
            if (&pipe).take(ioctl_fionread(&pipe)?).read_to_end(&mut chunk)? == 0 {
                return Ok(None);
            }
            write_stdout(&splitter.push_chunk(&chunk))?;
        }
        if timeout == Some(Duration::ZERO) {
            return Ok(Some(pipe));
        }
    }
}

/// Writes all of `bytes`, blocking even if stdout has `O_NONBLOCK`. A client may set that flag on a pipe that is both
/// stderr and stdout.
fn write_stdout(mut bytes: &[u8]) -> io::Result<()> {
    let stdout = io::stdout();
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::write(&stdout, bytes)) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

impl ResultSplitter {
    fn new(result_types: Vec<String>) -> ResultSplitter {
        ResultSplitter { result_types, retained: Vec::new() }
    }

    /// Returns the bytes to forward. An incomplete line is retained, since it would corrupt the next turn's first line.
    fn push_chunk(&mut self, chunk: &[u8]) -> Vec<u8> {
        let chunk_start = self.retained.len();
        self.retained.extend(chunk);
        let last_newline = memchr::memrchr(b'\n', chunk).filter(|_| !self.result_types.is_empty());
        let Some(newline_index) = last_newline.map(|index| chunk_start + index) else { return Vec::new() };
        let line_start = memchr::memrchr(b'\n', &self.retained[..newline_index]).map_or(0, |index| index + 1);
        let last_line = &self.retained[line_start..=newline_index];
        let result_length = if self.is_result(last_line) { last_line.len() } else { 0 };
        self.retained.drain(..newline_index + 1 - result_length).collect()
    }

    fn is_result(&self, line: &[u8]) -> bool {
        #[derive(Deserialize)]
        struct StreamEvent {
            r#type: String,
        }
        serde_json::from_slice(line).is_ok_and(|event: StreamEvent| self.result_types.contains(&event.r#type))
    }
}

#[cfg(test)]
mod tests {
    use super::ResultSplitter;

    const EVENT: &str = "{\"type\":\"user\",\"of\":{\"type\":\"result\"}}\ntext\n";
    const RESULT: &str = "{\"type\":\"result\"}\n";

    /// Returns the forwarded and the retained text, which must not depend on the chunk size.
    fn split_output(output: &str, result_types: &[&str]) -> [String; 2] {
        let [bytewise, whole] = [1, output.len()].map(|chunk_size| {
            let mut splitter = ResultSplitter::new(result_types.iter().map(ToString::to_string).collect());
            let forwarded = output.as_bytes().chunks(chunk_size).flat_map(|chunk| splitter.push_chunk(chunk)).collect();
            [forwarded, splitter.retained].map(|bytes| String::from_utf8(bytes).unwrap())
        });
        assert_eq!(bytewise, whole);
        whole
    }

    #[test]
    fn only_a_final_result_and_an_incomplete_line_are_retained() {
        assert_eq!(split_output(&[EVENT, RESULT].concat(), &["result"]), [EVENT, RESULT]);
        assert_eq!(split_output(&[EVENT, "{\"ty"].concat(), &["result"]), [EVENT, "{\"ty"]);
        let first_turns = [EVENT, RESULT, EVENT].concat();
        assert_eq!(split_output(&[&first_turns, RESULT].concat(), &["result"]), [&first_turns, RESULT]);
        assert_eq!(split_output(EVENT, &[]), ["", EVENT]);
    }
}
