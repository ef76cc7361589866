//! Batches the tmux commands of concurrent threads, because each call costs the server time for every pane that it has.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::server::{TmuxError, TmuxServer, into_stdout};

/// Arguments cost a busy server half as much as a script does, but must fit in one message of 16 KiB.
const MAX_ARGUMENT_BYTES: usize = 16_000;

/// The stdout of each script line, and the combined stderr.
type BatchOutput = Result<(Vec<String>, String), TmuxError>;

impl TmuxServer<'_> {
    /// Runs the script `lines` in one call. A line that fails does not stop the next.
    pub(super) fn run_batch(&self, lines: Vec<String>) -> BatchOutput {
        // The separator is random for each call, so that no pane can print it.
        let separator = format!("end{:016x}", RandomState::new().hash_one(()));
        let commands =
            lines.iter().map(|line| ["if-shell", "-F", "1", line, ";", "display-message", "-p", &separator, ";"]);
        let args: Vec<&str> = commands.flatten().collect();
        let output = if args.iter().map(|argument| argument.len() + 1).sum::<usize>() <= MAX_ARGUMENT_BYTES {
            self.run_client(&args, "")?
        } else {
            let script: String = lines.iter().map(|line| format!("{line}\ndisplay-message -p {separator}\n")).collect();
            // A script that a kill has truncated lacks `%endif`, so tmux rejects all of it.
            self.run_script(&format!("%if 1\n{script}%endif\n"))?
        };
        let text = String::from_utf8_lossy(&output.stdout);
        let mut parts: Vec<String> = text.split(&format!("{separator}\n")).map(String::from).collect();
        parts.pop();
        if parts.len() != lines.len() {
            into_stdout(output)?;
            return Err(TmuxError::Failed("the output of a command batch is truncated".into()));
        }
        Ok((parts, String::from_utf8_lossy(&output.stderr).trim().into()))
    }

    /// Runs `line` in one batch with the lines of other threads. Returns its stdout, and the stderr of the batch.
    pub(super) fn run_in_shared_batch(&self, line: String) -> Result<(String, String), TmuxError> {
        static BATCHERS: Mutex<BTreeMap<PathBuf, Arc<Batcher<BatchOutput>>>> = Mutex::new(BTreeMap::new());
        let mut batchers = BATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
        let batcher = Arc::clone(batchers.entry(self.socket.into()).or_default());
        drop(batchers);
        let select_output = |output: &BatchOutput, index: usize| {
            output.as_ref().map(|(parts, errors)| (parts[index].clone(), errors.clone())).map_err(TmuxError::clone)
        };
        batcher.submit_request(line, |lines| self.run_batch(lines), select_output)
    }
}

struct Batcher<T> {
    /// The requests for the next call, and the cell for its result.
    next_batch: Mutex<(Vec<String>, Arc<OnceLock<T>>)>,
    call_lock: Mutex<()>,
}

impl<T> Default for Batcher<T> {
    fn default() -> Self {
        Batcher { next_batch: Mutex::default(), call_lock: Mutex::default() }
    }
}

impl<T> Batcher<T> {
    /// Adds `request` to the next call, so that the result is never older than the request. `select` receives the
    /// result and the request's index in the call.
    fn submit_request<R>(
        &self,
        request: String,
        call: impl FnOnce(Vec<String>) -> T,
        select: impl FnOnce(&T, usize) -> R,
    ) -> R {
        let lock_next_batch = || self.next_batch.lock().unwrap_or_else(PoisonError::into_inner);
        let (result, index) = {
            let (requests, result) = &mut *lock_next_batch();
            requests.push(request);
            (Arc::clone(result), requests.len() - 1)
        };
        let result = result.get_or_init(|| {
            let _call_guard = self.call_lock.lock();
            let (requests, _) = std::mem::take(&mut *lock_next_batch());
            call(requests)
        });
        select(result, index)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::os::wait_until;

    #[test]
    fn requests_during_a_call_are_batched_into_the_next() {
        let batcher = &Batcher::<Vec<String>>::default();
        let select = |requests: &Vec<String>, index: usize| format!("{} of {}", requests[index], requests.len());
        let results = std::thread::scope(|threads| {
            let mut later_threads = Vec::new();
            let block_first_call = |requests| {
                later_threads.extend(["b", "c"].map(|request| {
                    threads.spawn(move || batcher.submit_request(request.into(), |requests| requests, select))
                }));
                assert!(wait_until(Duration::from_mins(1), || batcher.next_batch.lock().unwrap().0.len() == 2));
                requests
            };
            let first = batcher.submit_request("a".into(), block_first_call, select);
            Vec::from_iter([first].into_iter().chain(later_threads.into_iter().map(|thread| thread.join().unwrap())))
        });
        assert_eq!(results, ["a of 1", "b of 2", "c of 2"]);
    }
}
