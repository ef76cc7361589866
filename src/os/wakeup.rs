//! A self-pipe, by which a thread or a signal handler interrupts another thread's `poll`.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Readable from a call of `notify` until the next call of `clear`. Clones share one pipe.
#[derive(Clone)]
pub struct WakeupPipe {
    reader: Arc<UnixStream>,
    writer: Arc<UnixStream>,
}

impl WakeupPipe {
    pub fn new() -> io::Result<WakeupPipe> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(WakeupPipe { reader: Arc::new(reader), writer: Arc::new(writer) })
    }

    /// Installs a handler that notifies the pipe whenever the process receives `signal`.
    pub fn notify_on_signal(&self, signal: i32) -> io::Result<()> {
        signal_hook::low_level::pipe::register(signal, self.writer.try_clone()?).map(drop)
    }

    pub fn notify(&self) {
        // A full pipe is already readable.
        log_unless_would_block((&*self.writer).write(b"w"));
    }

    pub fn clear(&self) {
        log_unless_would_block((&*self.reader).read(&mut [0; 4096]));
    }

    /// Blocks until the pipe is readable, a signal arrives, or `timeout` of real time has elapsed. Returns whether the
    /// pipe is readable.
    pub(super) fn poll_readable(&self, timeout: Duration) -> bool {
        poll(&mut [PollFd::new(self, PollFlags::IN)], Timespec::try_from(timeout).ok().as_ref()) == Ok(1)
    }
}

impl AsFd for WakeupPipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

fn log_unless_would_block(result: io::Result<usize>) {
    if let Err(error) = result
        && error.kind() != ErrorKind::WouldBlock
    {
        tracing::warn!("I/O on a wake-up pipe failed: {error}");
    }
}
