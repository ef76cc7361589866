//! Confines a panic to the session, step or channel in which it occurs.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ScopedJoinHandle;

static IS_SILENCED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The source location of this thread's latest panic. Only a panic hook is told it.
    static LOCATION: Cell<Option<String>> = const { Cell::new(None) };
}

/// A panic that was caught. `message` can quote any text, so it must be masked before it is recorded.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}: {message}", self.format_summary())]
pub struct CaughtPanic {
    /// The file, line and column.
    pub location: String,
    pub message: String,
}

impl CaughtPanic {
    fn from_payload(payload: Box<dyn Any + Send>) -> CaughtPanic {
        let payload = match payload.downcast::<CaughtPanic>() {
            Ok(resumed) => return *resumed,
            Err(payload) => payload,
        };
        let literal = payload.downcast_ref::<&str>().copied();
        let message = literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        CaughtPanic {
            location: LOCATION.take().unwrap_or_else(|| "an unknown location".into()),
            message: message.unwrap_or("no message").into(),
        }
    }

    /// Describes the panic without its message. The text is equal for every occurrence of the same bug.
    pub fn format_summary(&self) -> String {
        format!("genesis panicked at {}", self.location)
    }
}

/// Calls `operation` and catches a panic. After a panic, data that `operation` borrowed mutably may be partly updated.
pub fn catch_panic<T>(operation: impl FnOnce() -> T) -> Result<T, CaughtPanic> {
    install_hook();
    panic::catch_unwind(AssertUnwindSafe(operation)).map_err(CaughtPanic::from_payload)
}

/// Returns the result of `thread`, which runs `catch_panic`. If that has caught a panic, continues the panic on the
/// current thread with its original location.
pub fn join_or_resume<T>(thread: ScopedJoinHandle<'_, Result<T, CaughtPanic>>) -> T {
    match thread.join() {
        Ok(Ok(value)) => value,
        Ok(Err(caught)) => panic::resume_unwind(Box::new(caught)),
        Err(payload) => panic::resume_unwind(payload),
    }
}

/// Stops panics from being printed to stderr.
pub fn silence_panics() {
    install_hook();
    IS_SILENCED.store(true, Ordering::Relaxed);
}

fn install_hook() {
    static INSTALLATION: Once = Once::new();
    INSTALLATION.call_once(|| {
        let print_panic = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            LOCATION.set(info.location().map(ToString::to_string));
            if !IS_SILENCED.load(Ordering::Relaxed) {
                print_panic(info);
            }
        }));
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caught_panic_has_its_message_and_location() {
        let pid = std::process::id();
        let line = line!() + 1;
        let panics = [catch_panic(|| panic!("literal")), catch_panic(|| panic!("pid {pid}"))].map(Result::unwrap_err);

        assert!(panics.iter().all(|panic| panic.location.starts_with(&format!("{}:{line}:", file!()))), "{panics:?}");
        assert_eq!(panics.map(|panic| panic.message), ["literal".to_owned(), format!("pid {pid}")]);
    }

    #[test]
    fn panic_in_a_parallel_map_keeps_its_location() {
        let line = line!() + 1;
        let map_item = |item: u32| if item == 99 { panic!("item {item}") } else { Some(item) };

        let panic = catch_panic(|| crate::os::filter_map_parallel((0..100).collect(), map_item)).unwrap_err();

        assert!(panic.location.starts_with(&format!("{}:{line}:", file!())), "{panic}");
        assert_eq!(panic.message, "item 99");
    }
}
