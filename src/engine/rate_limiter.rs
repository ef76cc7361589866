//! The slots that are in use in each rate limit counter.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::counter_key::{CounterKey, LimitName};
use crate::facts::{JobId, Time};
use crate::rules::Rate;

/// One rate that a step is counted against.
pub(super) struct LimitCounter {
    pub key: CounterKey,
    pub name: LimitName,
    pub rate: Rate,
    pub scope: LimitScope,
    pub is_latching: bool,
    pub is_refundable: bool,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum LimitScope {
    Session,
    Account,
    Fleet,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RateLimiter {
    #[serde(rename = "charges")]
    slots: BTreeMap<CounterKey, Vec<RateSlot>>,
    /// The keys of the counters that stay full until `genesis resume`.
    pub latched: BTreeSet<CounterKey>,
    /// When each counter last had a slot released.
    #[serde(rename = "refunded", skip_serializing_if = "BTreeMap::is_empty")]
    released_at: BTreeMap<CounterKey, Time>,
    /// One counter key for each released slot, until the decision assigns the slot to a waiting job.
    #[serde(skip)]
    pub(super) released_keys: Vec<CounterKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RateSlot {
    #[serde(rename = "at")]
    acquired_at: Time,
    #[serde(default)]
    step: StepId,
    #[serde(rename = "refunds", default)]
    is_refundable: bool,
}

/// A job's id and its `start_count` at the step.
type StepId = (JobId, usize);

impl RateLimiter {
    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.latched.is_empty()
    }

    pub(super) fn is_full(&self, counter_key: &CounterKey, rate: Rate, now: Time) -> bool {
        let slots = self.slots.get(counter_key).into_iter().flatten();
        self.latched.contains(counter_key)
            || slots.filter(|slot| now - slot.acquired_at < rate.period).count() >= rate.count
    }

    /// Iterates over the times at which the slots of `counter` and its latest release expire.
    pub(super) fn iter_expiries(&self, counter: &LimitCounter) -> impl Iterator<Item = Time> {
        let acquisitions = self.slots.get(&counter.key).into_iter().flatten().map(|slot| &slot.acquired_at);
        acquisitions.chain(self.released_at.get(&counter.key)).map(|time| *time + counter.rate.period)
    }

    pub(super) fn acquire_slot(&mut self, counter: &LimitCounter, step: StepId, now: Time) {
        let slots = self.slots.entry(counter.key.clone()).or_default();
        slots.retain(|slot| now - slot.acquired_at < counter.rate.period);
        slots.push(RateSlot { acquired_at: now, step, is_refundable: counter.is_refundable });
    }

    pub(super) fn cancel_slots(&mut self, step: StepId) {
        for slots in self.slots.values_mut() {
            slots.retain(|slot| slot.step != step);
        }
    }

    /// Releases the refundable slots of job `job_id`, whose intervention has worked.
    pub(super) fn release_slots(&mut self, job_id: JobId, now: Time) {
        for (counter_key, slots) in &mut self.slots {
            for _ in slots.extract_if(.., |slot| slot.is_refundable && slot.step.0 == job_id) {
                self.released_at.insert(counter_key.clone(), now);
                self.released_keys.push(counter_key.clone());
            }
        }
    }

    pub(super) fn has_recent_release(&self, counter_key: &CounterKey, rate: Rate, now: Time) -> bool {
        self.released_at.get(counter_key).is_some_and(|released_at| now - *released_at < rate.period)
    }

    /// Returns whether job `job_id` has a slot in the counter.
    pub(super) fn has_slot(&self, counter_key: &CounterKey, job_id: JobId) -> bool {
        self.slots.get(counter_key).is_some_and(|slots| slots.iter().any(|slot| slot.step.0 == job_id))
    }

    /// Resets the latched counters, and empties them so that they do not latch again at once.
    pub(super) fn reset_latches(&mut self) {
        for counter_key in std::mem::take(&mut self.latched) {
            self.slots.remove(&counter_key);
        }
    }

    /// Moves timestamps after `now` back to it. After the clock has gone back, they would occupy their slots too long.
    pub(super) fn clamp_timestamps(&mut self, now: Time) {
        for slot in self.slots.values_mut().flatten() {
            slot.acquired_at = slot.acquired_at.min(now);
        }
    }
}
