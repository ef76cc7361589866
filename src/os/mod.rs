//! Files, processes, and commands with timeouts. This module does not depend on agents or rules.

pub mod clock;
pub mod command;
pub mod file;
pub mod panic;
pub mod process;
pub mod shell;
pub mod signals;
mod system;
pub mod terminal;
pub mod wakeup;

use std::time::Duration;

use jiff::tz::TimeZone;

use clock::REAL_CLOCK;
pub use system::System;

/// Converts a signed `duration` from the rules to a timeout. A negative value becomes zero.
pub fn to_timeout(duration: jiff::SignedDuration) -> Duration {
    duration.try_into().unwrap_or_default()
}

/// Returns the offset of the local time zone from UTC at `time`.
pub fn get_utc_offset(time: jiff::Timestamp) -> jiff::SignedDuration {
    get_local_time_zone().to_offset(time).into()
}

pub fn get_local_time_zone() -> TimeZone {
    resolve_time_zone(std::env::var("TZ").ok().as_deref()).unwrap_or(TimeZone::UTC)
}

/// Returns the time zone of a process whose `TZ` variable is `tz`. jiff's `TimeZone::system` covers only the current
/// process, and scans every zone to find its name.
pub fn resolve_time_zone(tz: Option<&str>) -> Option<TimeZone> {
    match tz.map_or("/etc/localtime", |value| value.trim_start_matches(':')) {
        "" => Some(TimeZone::UTC),
        path if path.starts_with('/') && !std::path::Path::new(path).is_file() => Some(TimeZone::UTC),
        path if path.starts_with('/') => TimeZone::tzif(path, &file::read_bytes(path.as_ref(), 1 << 20).ok()?).ok(),
        name => TimeZone::get(name).or_else(|_| TimeZone::posix(name)).ok(),
    }
}

/// Like `Clock::wait_for`, in real time. This is for tests, and for waits on the kernel.
pub fn wait_for<T>(timeout: Duration, probe: impl FnMut() -> Option<T>) -> Option<T> {
    REAL_CLOCK.wait_for(timeout, probe)
}

/// Like `Clock::wait_until`, in real time. This is for tests, and for waits on the kernel.
pub fn wait_until(timeout: Duration, condition: impl FnMut() -> bool) -> bool {
    REAL_CLOCK.wait_until(timeout, condition)
}

/// Returns whether systemd reports that the machine is shutting down. Returns false without systemd.
pub fn is_shutting_down() -> bool {
    let query_systemd = || {
        command::run_with_timeout(
            std::process::Command::new("systemctl").arg("is-system-running"),
            &[],
            Duration::from_secs(2),
        )
    };
    std::path::Path::new("/run/systemd/system").exists()
        && query_systemd().is_ok_and(|output| output.stdout.starts_with(b"stopping"))
}

/// A parallel `filter_map` that preserves the order of `items`. No thread is started for a short list.
pub fn filter_map_parallel<T: Send, R: Send>(mut items: Vec<T>, map_item: impl Fn(T) -> Option<R> + Sync) -> Vec<R> {
    const MIN_CHUNK_SIZE: usize = 32;
    const MAX_THREADS: usize = 4;
    let chunk_size = items.len().div_ceil(MAX_THREADS).max(MIN_CHUNK_SIZE);
    let map_chunk = |items: Vec<T>| Vec::from_iter(items.into_iter().filter_map(&map_item));
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        while items.len() > chunk_size {
            let chunk = items.split_off(items.len() - chunk_size);
            threads.push(scope.spawn(move || panic::catch_panic(|| map_chunk(chunk))));
        }
        let mut results = map_chunk(items);
        for thread in threads.into_iter().rev() {
            results.extend(panic::join_or_resume(thread));
        }
        results
    })
}
