//! Computes when the next pass is due, for `tick`, `watch`, `attend` and `run`. It reads no clock and does no I/O.
//!
//! A pass is due at the engine's deadline, after an event, or at a regular interval. The remaining polls cover changes
//! that cause no event, such as a reply from the model.

use std::time::{Duration, Instant};

use crate::facts::Time;
use crate::os::to_timeout;

/// The poll interval while a session has pending work. It is also the minimum interval between the passes of a `run`.
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
pub const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The interval at which `watch` checks the agent in its adjacent pane for a start or a failure.
pub const AGENT_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long passes repeat after a wake-up, because a hook runs before the client has drawn or recorded the event.
const WAKE_REPEAT_DURATION: Duration = Duration::from_millis(1500);
const WAKE_REPEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A stalled agent prints nothing, so a pass is due when output has stopped for this long.
const OUTPUT_DEBOUNCE: Duration = Duration::from_millis(400);
/// A deadline has a resolution of a millisecond, and the pass must not start before it.
const DEADLINE_MARGIN: Duration = Duration::from_millis(2);

pub struct PassTimer {
    created_at: Instant,
    last_pass_at: Instant,
    /// No pass starts before this, except one at `interval_due_at`.
    throttled_until: Instant,
    interval_due_at: Option<Instant>,
    /// The earliest time that an event, a deadline or a poll has requested.
    requested_at: Option<Instant>,
    last_output_at: Option<Instant>,
    /// The time of the latest wake-up, and for how long passes repeat after it.
    last_wake: Option<(Instant, Duration)>,
}

impl PassTimer {
    /// Creates a timer for which no pass is due.
    pub fn new(now: Instant) -> PassTimer {
        PassTimer {
            created_at: now,
            last_pass_at: now,
            throttled_until: now,
            interval_due_at: None,
            requested_at: None,
            last_output_at: None,
            last_wake: None,
        }
    }

    pub fn get_due_at(&self) -> Option<Instant> {
        let silence_at = self.last_output_at.map(|output_at| output_at + OUTPUT_DEBOUNCE);
        let requested_at = self.requested_at.into_iter().chain(silence_at).min();
        let throttled_at = requested_at.map(|requested_at| requested_at.max(self.throttled_until));
        throttled_at.into_iter().chain(self.interval_due_at).min()
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.get_due_at().is_some_and(|due_at| due_at <= now)
    }

    pub fn get_age(&self, now: Instant) -> Duration {
        now - self.created_at
    }

    /// Makes a pass due at `due_at`, or as soon afterwards as the throttle allows.
    pub fn request_pass(&mut self, due_at: Instant) {
        self.requested_at = Some(self.requested_at.map_or(due_at, |requested_at| requested_at.min(due_at)));
    }

    /// Makes a pass due at `now`, regardless of the throttle.
    pub fn force_pass(&mut self, now: Instant) {
        self.interval_due_at = Some(now);
    }

    /// Records a pass of this process, and clears all requests. Requested passes take at most a quarter of the time, so
    /// that the hooks of a large fleet cannot saturate a core.
    pub fn record_pass(&mut self, started_at: Instant, finished_at: Instant) {
        self.clear_requests(started_at, finished_at + ((finished_at - started_at) * 3).min(POLL_INTERVAL));
    }

    /// Records that another process has been asked for a pass, and schedules the next within `max_interval`.
    pub fn record_delegated_pass(&mut self, now: Instant, max_interval: Duration) {
        self.clear_requests(now, now + POLL_INTERVAL);
        // The interval starts short. An agent can be resumed only after a pass has observed its launch and its
        // transcript, and its output may never stop.
        self.set_interval((self.get_age(now) / 2).max(POLL_INTERVAL).min(max_interval));
    }

    fn clear_requests(&mut self, pass_at: Instant, throttled_until: Instant) {
        self.last_pass_at = pass_at;
        self.throttled_until = throttled_until;
        self.interval_due_at = None;
        self.requested_at = None;
        self.last_output_at = None;
    }

    /// Makes a pass due `interval` after the start of the last, regardless of the throttle.
    pub fn set_interval(&mut self, interval: Duration) {
        self.interval_due_at = Some(self.last_pass_at + interval.max(MIN_POLL_INTERVAL));
    }

    /// Requests a pass `interval` after the start of the last.
    pub fn request_poll(&mut self, interval: Duration) {
        self.request_pass(self.last_pass_at + interval);
    }

    /// Requests a pass at the engine's `deadline`. `wall_now` and `now` are the current time on the two clocks.
    pub fn set_deadline(&mut self, deadline: Time, wall_now: Time, now: Instant) {
        if deadline > wall_now {
            self.request_pass(now + to_timeout(deadline.duration_since(wall_now)) + DEADLINE_MARGIN);
        } else {
            // A rule can have an effect in every pass, which must not cause a busy loop.
            self.request_poll(POLL_INTERVAL);
        }
    }

    pub fn record_output(&mut self, now: Instant) {
        self.last_output_at = Some(now);
    }

    /// Records a submitted prompt, whose pass later output does not postpone. A client without a transcript shows the
    /// prompt only until its output scrolls it off the screen.
    pub fn record_prompt(&mut self, now: Instant) {
        self.request_pass(now + OUTPUT_DEBOUNCE);
    }

    /// Records a wake-up, which requests a pass. If `repeats`, further passes follow for a short time.
    pub fn record_wake(&mut self, now: Instant, repeats: bool) {
        self.last_wake = Some((now, if repeats { WAKE_REPEAT_DURATION } else { Duration::ZERO }));
        self.request_pass(now);
    }

    /// Requests the poll that follows a recent wake-up. Polls continue for up to `stay_for` while `has_pending_work`.
    pub fn poll_after_wake(&mut self, now: Instant, stay_for: Duration, has_pending_work: impl FnOnce() -> bool) {
        let Some((woken_at, repeat_duration)) = self.last_wake else { return };
        if now - woken_at < repeat_duration {
            self.request_poll(WAKE_REPEAT_INTERVAL);
        } else if now - woken_at < stay_for && has_pending_work() {
            self.request_poll(POLL_INTERVAL);
        }
    }
}

/// Returns the interval at which to poll for the result of a step that finished `elapsed` ago.
pub fn get_result_poll_interval(elapsed: Duration) -> Duration {
    (elapsed / 4).clamp(MIN_POLL_INTERVAL, POLL_INTERVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct TimerFixture {
        timer: PassTimer,
        origin: Instant,
    }

    impl TimerFixture {
        fn new() -> TimerFixture {
            let origin = Instant::now();
            TimerFixture { timer: PassTimer::new(origin), origin }
        }

        fn to_instant(&self, milliseconds: u64) -> Instant {
            self.origin + Duration::from_millis(milliseconds)
        }

        fn get_due_milliseconds(&self) -> Option<u128> {
            self.timer.get_due_at().map(|due_at| (due_at - self.origin).as_millis())
        }
    }

    #[test]
    fn deadline_advances_the_next_pass_and_never_postpones_it() {
        for (deadline_milliseconds, expected) in [(300, 302), (9000, 5000), (0, 1000), (-50, 1000)] {
            let mut fixture = TimerFixture::new();
            fixture.timer.set_interval(Duration::from_secs(5));
            let deadline = Time::from_millisecond(deadline_milliseconds).unwrap();

            fixture.timer.set_deadline(deadline, Time::UNIX_EPOCH, fixture.origin);

            assert_eq!(fixture.get_due_milliseconds(), Some(expected));
        }
    }

    #[test]
    fn requested_pass_is_throttled_by_the_duration_of_the_last() {
        for (duration, expected) in [(10, 40), (2000, 3000)] {
            let mut fixture = TimerFixture::new();
            let finished_at = fixture.to_instant(duration);
            fixture.timer.record_pass(fixture.origin, finished_at);

            fixture.timer.request_pass(finished_at);

            assert_eq!(fixture.get_due_milliseconds(), Some(expected));
        }
    }

    #[test]
    fn polls_follow_a_wake_up_and_continue_only_for_pending_work() {
        for (pass_time, has_pending_work, expected) in
            [(1000, false, Some(1500)), (1500, false, None), (1500, true, Some(2500)), (60_000, true, None)]
        {
            let mut fixture = TimerFixture::new();
            fixture.timer.record_wake(fixture.origin, true);
            let now = fixture.to_instant(pass_time);
            fixture.timer.record_pass(now, now);

            fixture.timer.poll_after_wake(now, Duration::from_mins(1), || has_pending_work);

            assert_eq!(fixture.get_due_milliseconds(), expected);
        }
    }

    #[test]
    fn output_postpones_its_own_pass_but_not_that_of_a_prompt() {
        let mut fixture = TimerFixture::new();
        fixture.timer.record_output(fixture.to_instant(100));
        fixture.timer.record_output(fixture.to_instant(200));
        assert_eq!(fixture.get_due_milliseconds(), Some(600));

        fixture.timer.record_prompt(fixture.to_instant(300));
        fixture.timer.record_output(fixture.to_instant(500));
        assert_eq!(fixture.get_due_milliseconds(), Some(700));
    }

    #[test]
    fn new_agent_with_continuous_output_is_observed_before_the_interval() {
        for (age, expected_interval) in [(0, 1000), (6000, 3000), (3_600_000, 30_000)] {
            let mut fixture = TimerFixture::new();

            fixture.timer.record_delegated_pass(fixture.to_instant(age), Duration::from_secs(30));

            assert_eq!(fixture.get_due_milliseconds(), Some(u128::from(age) + expected_interval));
        }
    }
}
