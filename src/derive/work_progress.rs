//! Tracks whether the turns since the user's last prompt have made progress. A reply alone is not progress.

use serde::{Deserialize, Serialize};

use crate::facts::{Fact, Facts, Time, UntilResult};
use crate::step::WorkCheckResult;

const MAX_QUOTED_CHARS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct WorkProgress {
    #[serde(rename = "latest")]
    latest_check: Option<WorkCheckResult>,
    /// The time of the latest tool call before `latest_check`.
    worked_at: Option<Time>,
    #[serde(rename = "checks")]
    check_count: u32,
    #[serde(rename = "stalls")]
    stall_count: u32,
    #[serde(rename = "unchanged")]
    unchanged_count: u32,
    reply_only_count: u32,
    /// Hashes of the work tree and of the command's output, newest first.
    #[serde(rename = "seen")]
    recent_hashes: Vec<u64>,
}

impl WorkProgress {
    pub fn is_empty(&self) -> bool {
        self.latest_check.is_none()
    }

    /// Applies the result of a `check` step. `worked_at` is the time of the latest tool call, or `None` for an agent
    /// without a transcript. A return to one of the last `max_hash_count` states is not progress.
    pub fn apply_check(&mut self, check: &WorkCheckResult, worked_at: Option<Option<Time>>, max_hash_count: usize) {
        let [before, after] = check.tree_hashes;
        let output = check.until.as_ref().map(|run| run.hash);
        match &self.latest_check {
            Some(last) if last.replied_at == check.replied_at => {}
            Some(last) => {
                let [has_changed, has_other_output] =
                    [before, output].map(|hash| hash.is_some_and(|hash| !self.recent_hashes.contains(&hash)));
                let has_closed_task = check
                    .open_task_count
                    .zip(last.open_task_count)
                    .is_some_and(|(current_count, previous_count)| current_count < previous_count);
                // Another agent may work in the same directory, and a command's output may differ on every run.
                let has_called_tool = worked_at.is_none_or(|called_at| called_at > self.worked_at);
                let has_worked = has_called_tool && (has_changed || has_closed_task);
                self.unchanged_count = if has_worked { 0 } else { self.unchanged_count + 1 };
                self.stall_count =
                    if has_worked || (has_called_tool && has_other_output) { 0 } else { self.stall_count + 1 };
                let is_reply_only = if worked_at.is_some() { !has_called_tool } else { !has_worked };
                self.reply_only_count = if is_reply_only { self.reply_only_count + 1 } else { 0 };
                self.check_count += 1;
            }
            None => self.check_count = 1,
        }
        self.recent_hashes.splice(..0, after.into_iter().chain(output));
        self.recent_hashes.truncate(max_hash_count);
        self.latest_check = Some(check.clone());
        self.worked_at = worked_at.flatten();
    }

    /// Returns the time of the reply that the latest check followed, if the `--until` command passed in that check.
    pub fn get_passing_reply_time(&self) -> Option<Time> {
        let check = self.latest_check.as_ref()?;
        check.replied_at.filter(|_| check.until.as_ref().is_some_and(|run| run.has_passed))
    }

    pub fn fill_facts(&self, facts: &mut Facts) {
        let current = self.latest_check.as_ref().filter(|check| check.replied_at == facts[Fact::RepliedAt].as_time());
        facts.set_if_unknown(Fact::Checked, current.is_some());
        facts.set_if_unknown(Fact::Checks, self.check_count);
        facts.set_if_unknown(Fact::Stalls, self.stall_count);
        facts.set_if_unknown(Fact::Unchanged, self.unchanged_count);
        facts.set_if_unknown(Fact::RepliesOnly, self.reply_only_count);
        if let Some(run) = current.and_then(|check| check.until.as_ref()) {
            facts.set(Fact::UntilResult, if run.has_passed { UntilResult::Passed } else { UntilResult::Failed });
        }
        facts.set_if_unknown(Fact::UntilResult, UntilResult::None);
        let run = self.latest_check.as_ref().and_then(|check| check.until.as_ref());
        facts.set_if_unknown(Fact::UntilCommand, run.map_or("", |run| &run.command));
        facts.set_if_unknown(Fact::UntilOutput, run.map_or("", |run| &run.output));
        let last_line =
            run.and_then(|run| run.output.lines().rfind(|line| !line.trim().is_empty())).unwrap_or_default();
        facts.set_if_unknown(Fact::UntilLastLine, String::from_iter(last_line.trim().chars().take(MAX_QUOTED_CHARS)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::step::UntilRun;

    #[test]
    fn changing_output_is_distinguished_from_a_changed_file() {
        let mut work = WorkProgress::default();
        let counts = [1, 1, 1, 2].into_iter().zip(100..).map(|(tree, round)| {
            let replied_at = Time::from_second(round).ok();
            let until =
                Some(UntilRun { command: String::new(), has_passed: false, hash: round as u64, output: String::new() });
            work.apply_check(
                &WorkCheckResult { replied_at, open_task_count: None, tree_hashes: [Some(tree); 2], until },
                Some(replied_at),
                16,
            );
            (work.stall_count, work.unchanged_count)
        });
        assert_eq!(Vec::from_iter(counts), [(0, 0), (0, 1), (0, 2), (0, 0)]);
    }

    #[test]
    fn return_to_an_earlier_state_is_progress_only_after_its_hash_is_evicted() {
        for (max_hash_count, expected_stall_count) in [(2, 1), (1, 0)] {
            let mut work = WorkProgress::default();
            for (tree_hash, second) in [1, 2, 1].into_iter().zip(100..) {
                let replied_at = Time::from_second(second).ok();
                let check =
                    WorkCheckResult { replied_at, tree_hashes: [Some(tree_hash); 2], ..WorkCheckResult::default() };
                work.apply_check(&check, None, max_hash_count);
            }
            assert_eq!(work.stall_count, expected_stall_count, "max_hash_count = {max_hash_count}");
        }
    }
}
