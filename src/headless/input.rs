//! The standard input of a turn. The caller's stdin is retained, so that the first turn can be retried.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::process::{ChildStdin, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::facts::Time;
use crate::os::clock::Clock;

#[derive(Clone)]
pub enum TurnInput {
    /// The caller's terminal, which the client inherits.
    Terminal,
    /// The caller's regular file, which the client inherits and reads from `offset`.
    File {
        file: Arc<File>,
        offset: u64,
    },
    /// The caller's pipe or socket, which is copied to the client.
    Stream(Arc<RetainedStream>),
    Prompt(String),
}

pub struct RetainedStream {
    clock: Arc<dyn Clock>,
    source: File,
    /// All bytes read from `source` so far. The lock is held while a read blocks.
    retained: Mutex<Vec<u8>>,
    byte_count: AtomicU64,
    first_read_at: OnceLock<Time>,
    read_error: Mutex<Option<io::Error>>,
}

impl TurnInput {
    pub fn from_stdin(clock: Arc<dyn Clock>) -> io::Result<TurnInput> {
        let mut source = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        if source.is_terminal() {
            return Ok(TurnInput::Terminal);
        }
        if source.metadata()?.is_file() {
            return Ok(TurnInput::File { offset: source.stream_position()?, file: source.into() });
        }
        let stream = RetainedStream {
            clock,
            source,
            retained: Mutex::default(),
            byte_count: AtomicU64::new(0),
            first_read_at: OnceLock::new(),
            read_error: Mutex::default(),
        };
        Ok(TurnInput::Stream(stream.into()))
    }

    /// Returns the stdin for a new process, positioned at the start of the input.
    pub fn open_stdio(&self) -> io::Result<Stdio> {
        match self {
            TurnInput::Terminal => Ok(Stdio::inherit()),
            TurnInput::File { file, offset } => {
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(*offset))?;
                Ok(file.into())
            }
            TurnInput::Stream(_) | TurnInput::Prompt(_) => Ok(Stdio::piped()),
        }
    }

    /// Writes the input to `pipe` on another thread. A write error means that the client has stopped reading.
    pub fn spawn_writer(&self, mut pipe: ChildStdin) {
        let input = self.clone();
        thread::spawn(move || match input {
            TurnInput::Prompt(text) => pipe.write_all(text.as_bytes()),
            TurnInput::Stream(stream) => stream.copy_to(pipe),
            TurnInput::Terminal | TurnInput::File { .. } => Ok(()),
        });
    }

    /// Returns the size of the input, or for a stream the size of what has been read.
    pub fn count_bytes(&self) -> u64 {
        match self {
            TurnInput::Terminal => 0,
            TurnInput::File { file, offset } => {
                file.metadata().map_or(0, |metadata| metadata.len()).saturating_sub(*offset)
            }
            TurnInput::Stream(stream) => stream.byte_count.load(Ordering::Relaxed),
            TurnInput::Prompt(text) => text.len() as u64,
        }
    }

    /// Returns whether the first byte of a stream arrived after `time`.
    pub fn has_arrived_after(&self, time: Time) -> bool {
        matches!(self, TurnInput::Stream(stream) if stream.first_read_at.get() > Some(&time))
    }

    /// Returns the error that truncated the input, which the client saw as an ordinary end of file.
    pub fn take_read_error(&self) -> Option<io::Error> {
        let TurnInput::Stream(stream) = self else { return None };
        stream.read_error.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl RetainedStream {
    fn copy_to(&self, mut pipe: ChildStdin) -> io::Result<()> {
        let mut retained = self.retained.lock().unwrap_or_else(PoisonError::into_inner);
        pipe.write_all(&retained)?;
        let mut buffer = vec![0; 64 << 10];
        loop {
            match (&self.source).read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(count) => {
                    self.first_read_at.get_or_init(|| self.clock.now());
                    retained.extend(&buffer[..count]);
                    self.byte_count.store(retained.len() as u64, Ordering::Relaxed);
                    pipe.write_all(&buffer[..count])?;
                }
                // The caller may have set `O_NONBLOCK`.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    retry_on_intr(|| poll(&mut [PollFd::new(&self.source, PollFlags::IN)], None))?;
                }
                // `nohup` replaces stdin with a write-only descriptor, so an error at offset 0 truncates nothing.
                Err(error) => {
                    let truncation = (!retained.is_empty()).then_some(error);
                    *self.read_error.lock().unwrap_or_else(PoisonError::into_inner) = truncation;
                    return Ok(());
                }
            }
        }
    }
}
