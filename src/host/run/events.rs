//! The event sources of a `genesis run` process besides terminal I/O: signals, and requests on its socket.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::BorrowedFd;
use rustix::process::Signal;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::protocol;
use crate::os::clock::Clock;
use crate::os::wakeup::WakeupPipe;

/// The signals that end the session. They are forwarded to the agent, which is not restarted.
pub const TERMINATING_SIGNALS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
/// The timeout for a stalled caller, and for a request that the relay has not taken.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

type PendingRequest<Request, Response> = (Request, Instant, SyncSender<Response>);

pub struct RunEvents<Request, Response> {
    socket: PathBuf,
    clock: Arc<dyn Clock>,
    wakeup_pipe: WakeupPipe,
    signals: Vec<(Signal, Arc<AtomicBool>)>,
    request_sender: Sender<PendingRequest<Request, Response>>,
    request_receiver: Receiver<PendingRequest<Request, Response>>,
}

impl<Request: DeserializeOwned + Send + 'static, Response: Serialize + Send + 'static> RunEvents<Request, Response> {
    pub fn new(socket: PathBuf, signals: &[Signal], clock: Arc<dyn Clock>) -> io::Result<Self> {
        let wakeup_pipe = WakeupPipe::new()?;
        let signals: Vec<(Signal, Arc<AtomicBool>)> = signals.iter().map(|signal| (*signal, Arc::default())).collect();
        for (signal, flag) in &signals {
            signal_hook::flag::register(signal.as_raw(), Arc::clone(flag))?;
            wakeup_pipe.notify_on_signal(signal.as_raw())?;
        }
        let (request_sender, request_receiver) = mpsc::channel();
        Ok(RunEvents { socket, clock, wakeup_pipe, signals, request_sender, request_receiver })
    }

    /// Binds the socket unless it exists. A separate thread serves the callers, so that none can block the terminal.
    pub fn ensure_listening(&self) -> io::Result<()> {
        if self.socket.exists() {
            return Ok(());
        }
        let listener = protocol::bind_socket(&self.socket)?;
        let requests = self.request_sender.clone();
        let wakeup_pipe = self.wakeup_pipe.clone();
        let clock = Arc::clone(&self.clock);
        let serve = move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let result = protocol::serve_request(&stream, REQUEST_TIMEOUT, |request| {
                    let (response_sender, response_receiver) = mpsc::sync_channel(1);
                    requests.send((request, clock.monotonic_now(), response_sender)).ok()?;
                    wakeup_pipe.notify();
                    response_receiver.recv_timeout(REQUEST_TIMEOUT * 2).ok()
                });
                if let Err(error) = result {
                    tracing::debug!("cannot serve a request: {error}");
                }
            }
        };
        thread::Builder::new().spawn(serve).map(drop)
    }

    /// Blocks until one of `files` is ready, an event arrives, or `deadline`. Returns which files are ready, and
    /// whether there are events.
    pub fn wait_for_readiness<const N: usize>(
        &self,
        files: [Option<(BorrowedFd, PollFlags)>; N],
        deadline: Instant,
    ) -> ([bool; N], bool) {
        let poll_fds = files.iter().flatten().map(|(file, flags)| PollFd::new(file, *flags));
        let mut polled: Vec<PollFd> = poll_fds.chain([PollFd::new(&self.wakeup_pipe, PollFlags::IN)]).collect();
        let timeout = Timespec::try_from(deadline.saturating_duration_since(self.clock.monotonic_now())).ok();
        if let Err(error) = poll(&mut polled, timeout.as_ref()) {
            tracing::trace!("poll was interrupted: {error}");
        }
        let mut ready = polled.iter().map(|poll_fd| !poll_fd.revents().is_empty());
        let files = files.each_ref().map(|file| file.is_some() && ready.next() == Some(true));
        let has_events = ready.next() == Some(true);
        if has_events {
            self.wakeup_pipe.clear();
        }
        (files, has_events)
    }

    pub fn take_signals(&self) -> Vec<Signal> {
        self.signals.iter().filter(|(_, flag)| flag.swap(false, Ordering::SeqCst)).map(|(signal, _)| *signal).collect()
    }

    /// Returns the next request, and a function that sends its response. A request older than `REQUEST_TIMEOUT` is
    /// dropped, because its caller's observation is stale.
    pub fn take_request(&self) -> Option<(Request, impl FnOnce(Response) + use<Request, Response>)> {
        let (request, _, response_sender) = self
            .request_receiver
            .try_iter()
            .find(|(_, received_at, _)| self.clock.elapsed_since(*received_at) < REQUEST_TIMEOUT)?;
        let send_response = move |response| {
            if response_sender.send(response).is_err() {
                tracing::debug!("a request timed out before its response was ready");
            }
        };
        Some((request, send_response))
    }
}

impl<Request, Response> Drop for RunEvents<Request, Response> {
    fn drop(&mut self) {
        protocol::remove_socket(&self.socket);
    }
}
