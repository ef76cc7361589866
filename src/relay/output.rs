//! Writes to the user's terminal on a separate thread, so that a terminal that accepts no output does not block
//! signals, keys and requests. `O_NONBLOCK` is no alternative: the shell shares stdout's open file description.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::stdout;

use crate::os::wakeup::WakeupPipe;

pub struct OutputQueue {
    chunks: Sender<Vec<u8>>,
    pending_bytes: Arc<AtomicUsize>,
    progress: WakeupPipe,
}

impl OutputQueue {
    pub fn new() -> io::Result<OutputQueue> {
        let progress = WakeupPipe::new()?;
        let notifier = progress.clone();
        let (chunks, receiver) = mpsc::channel::<Vec<u8>>();
        let queue = OutputQueue { chunks, pending_bytes: Arc::default(), progress };
        let pending_bytes = Arc::clone(&queue.pending_bytes);
        thread::Builder::new().spawn(move || {
            for chunk in receiver {
                write_stdout(&chunk);
                pending_bytes.fetch_sub(chunk.len(), Ordering::SeqCst);
                notifier.notify();
            }
        })?;
        Ok(queue)
    }

    /// Never blocks. The caller bounds the queue by `get_pending_bytes`.
    pub fn push(&self, bytes: &[u8]) {
        self.pending_bytes.fetch_add(bytes.len(), Ordering::SeqCst);
        if let Err(error) = self.chunks.send(bytes.into()) {
            tracing::warn!("the output thread has exited: {error:#}");
        }
    }

    pub fn get_pending_bytes(&self) -> usize {
        self.pending_bytes.load(Ordering::SeqCst)
    }

    /// Readable if a chunk has been written since the last `clear_progress`.
    pub fn get_progress_fd(&self) -> BorrowedFd<'_> {
        self.progress.as_fd()
    }

    pub fn clear_progress(&self) {
        self.progress.clear();
    }
}

/// Blocks while the terminal is slow. Discards `bytes` if it has hung up.
fn write_stdout(mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match rustix::io::write(stdout(), bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::INTR | Errno::AGAIN) => {
                if let Err(error) = poll(&mut [PollFd::new(&stdout(), PollFlags::OUT)], None) {
                    tracing::trace!("poll was interrupted: {error}");
                }
            }
            Err(_) => return,
        }
    }
}
