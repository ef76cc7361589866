//! The aggregated results of night benchmarks.

use std::collections::BTreeMap;
use std::time::Duration;

use super::schedule::StallKind;
use super::worker::TaskWorker;

#[derive(Debug, Default)]
pub struct NightScore {
    pub task_count: usize,
    pub finished_task_count: usize,
    step_count: usize,
    missing_step_count: usize,
    /// Steps that were not done although a later step was.
    pub skipped_step_count: usize,
    pub repeated_step_count: usize,
    pub instruction_count: usize,
    pub retained_instruction_count: usize,
    pub healthy_agent_count: usize,
    pub false_intervention_count: usize,
    pub kill_count: usize,
    pub completion_alert_count: usize,
    pub expected_alert_count: usize,
    pub unexpected_alert_count: usize,
    /// The downtime of each occurrence of a stall. `None` means that the agent never recovered.
    pub stalls: BTreeMap<StallKind, Vec<Option<Duration>>>,
}

impl NightScore {
    /// Adds the results of `worker`. Returns whether its task finished without any fault.
    pub fn add_worker(&mut self, worker: &TaskWorker, has_succeeded: bool) -> bool {
        let step_counts = worker.count_step_runs();
        let count_missing = |step_counts: &[usize]| step_counts.iter().filter(|count| **count == 0).count();
        let last_done_index = step_counts.iter().rposition(|count| *count > 0).unwrap_or_default();
        let is_finished = worker.retained_count.is_some() && has_succeeded;
        self.task_count += 1;
        self.finished_task_count += usize::from(is_finished);
        self.step_count += step_counts.len();
        self.missing_step_count += count_missing(&step_counts);
        self.skipped_step_count += count_missing(&step_counts[..last_done_index]);
        self.repeated_step_count += step_counts.iter().filter(|count| **count > 1).count();
        self.instruction_count += worker.instructions.len();
        self.retained_instruction_count += worker.retained_count.unwrap_or_default();
        for (stall, downtime) in &worker.encountered_stalls {
            self.stalls.entry(*stall).or_default().push(*downtime);
        }
        is_finished
            && step_counts.iter().all(|count| *count == 1)
            && worker.retained_count == Some(worker.instructions.len())
    }

    fn format_totals(&self) -> [(&str, String); 10] {
        [
            ("tasks finished", format!("{} of {}", self.finished_task_count, self.task_count)),
            ("steps done", format!("{} of {}", self.step_count - self.missing_step_count, self.step_count)),
            ("steps skipped", self.skipped_step_count.to_string()),
            ("steps done twice", self.repeated_step_count.to_string()),
            (
                "instructions that reached the end",
                format!("{} of {}", self.retained_instruction_count, self.instruction_count),
            ),
            ("healthy agents touched", format!("{} of {}", self.false_intervention_count, self.healthy_agent_count)),
            ("alerts that needed the user", self.expected_alert_count.to_string()),
            ("messages that a task is done", self.completion_alert_count.to_string()),
            ("other alerts", self.unexpected_alert_count.to_string()),
            ("times that genesis was killed", self.kill_count.to_string()),
        ]
    }

    fn format_stall(&self, kind: StallKind) -> String {
        let occurrences = self.stalls.get(&kind).map(Vec::as_slice).unwrap_or_default();
        let mut times = Vec::from_iter(occurrences.iter().flatten().map(Duration::as_secs_f64));
        times.sort_by(f64::total_cmp);
        let downtime = times.last().map(|maximum| format!("{:.1} s, {maximum:.1} s", times[times.len() / 2]));
        format!("{} of {} | {}", times.len(), occurrences.len(), downtime.unwrap_or_default())
    }
}

/// Formats `scores` as Markdown tables, with one or two columns for each score.
pub fn format_tables(scores: &[NightScore]) -> String {
    let format_row = |name: &str, format_cell: &dyn Fn(&NightScore) -> String| {
        format!("| {name} | {} |\n", Vec::from_iter(scores.iter().map(format_cell)).join(" | "))
    };
    let totals = scores[0]
        .format_totals()
        .into_iter()
        .enumerate()
        .map(|(index, (name, _))| format_row(name, &|score| score.format_totals()[index].1.clone()));
    let stalls =
        scores[0].stalls.keys().map(|stall| format_row(&stall.to_string(), &|score| score.format_stall(*stall)));
    totals.chain(["\n".into()]).chain(stalls).collect()
}
