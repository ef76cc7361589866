//! Renders the status digest as text.

use super::work::WorkSummary;
use super::{AuditTally, ContextHistory, RespawnSummary, StatusDigest};
use crate::audit::AuditRow;
use crate::cli::output::{self, ACTIVE, BOLD, DIM, ERROR, SUCCESS, WARNING, apply_style, sanitize_line};
use crate::cli::width;
use crate::database::ContextSample;
use crate::decide::WorkStatus;
use crate::facts::{RuleId, format_approximate_duration};
use crate::facts::{SignedDuration, Time, format_count};

const SPARKLINE_BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARKLINE_WIDTH: i32 = 30;

impl StatusDigest {
    pub fn render_text(&self, max_width: usize) -> String {
        let wrap =
            |text: &str, indent: usize| width::wrap_text(&format!("{:indent$}{text}", ""), max_width, indent + 2);
        let format_table =
            |rows: Vec<Vec<String>>| output::format_table(rows).lines().map(|line| wrap(line, 2)).collect::<String>();
        let format_message = |tally: &AuditTally| wrap(&apply_style(DIM, &tally.latest.detail), 4);

        let mut attention_text = String::new();
        for item in &self.needs_person {
            attention_text +=
                &wrap(&format!("{}  {}", apply_style(BOLD, &item.session), sanitize_line(item.doings.join("; "))), 2);
            attention_text.extend(
                self.escalated.iter().rfind(|tally| tally.belongs_to_session(&item.session)).map(format_message),
            );
        }
        let is_resolved = |tally: &&AuditTally| {
            !tally.is_good_news && !self.needs_person.iter().any(|item| tally.belongs_to_session(&item.session))
        };
        let resolved_escalations = self.escalated.iter().filter(is_resolved).map(|tally| {
            format_table(vec![[format_row_prefix(&tally.latest), vec![tally.format_count()]].concat()])
                + &format_message(tally)
        });
        let recovered = self.recovered.iter().map(|row| {
            let duration = row
                .took
                .map(|seconds| format!("in {}", format_approximate_duration(SignedDuration::from_secs(seconds))));
            [format_row_prefix(row), Vec::from_iter(duration)].concat()
        });
        let dry_run = self.dry_run.iter().map(|tally| {
            [
                format_row_prefix(&tally.latest),
                vec![sanitize_line(tally.latest.action.as_deref().unwrap_or_default()), tally.format_count()],
            ]
            .concat()
        });
        let respawns = self.respawns.iter().map(|respawn| {
            format_table(vec![format_prefix(respawn.at, &respawn.session, &respawn.rule)])
                + &respawn.format_references()
        });
        let sections = [
            (ERROR, "Needs you", attention_text),
            (BOLD, "The work", self.work.iter().map(|work| work.render_text(&wrap)).collect()),
            (WARNING, "Escalated earlier", resolved_escalations.collect()),
            (SUCCESS, "Recovered", format_table(recovered.collect())),
            (WARNING, "Nudged, and only replied", format_table(self.in_vain.iter().map(format_row_prefix).collect())),
            (ACTIVE, "Dry runs would have done", format_table(dry_run.collect())),
            (ACTIVE, "New conversations", respawns.collect()),
            (
                ACTIVE,
                "Context",
                format_table(self.context.iter().map(|history| self.format_context_row(history)).collect()),
            ),
        ];

        let mut text = wrap(&self.format_headline(), 0);
        text.extend(self.faults.iter().map(|fault| wrap(&apply_style(ERROR, fault), 0)));
        text.extend(self.notes.iter().map(|note| wrap(&apply_style(WARNING, note), 0)));
        for (style, title, body) in sections.iter().filter(|(_, _, body)| !body.is_empty()) {
            text += &format!("\n{}\n{body}", apply_style(style.bold(), title));
        }
        text
    }

    fn format_headline(&self) -> String {
        let by_state = self.work.chunk_by(|a, b| a.standing == b.standing);
        let work: String =
            by_state.map(|group| format!("{} {}, ", group.len(), group[0].standing.get_style_and_label().1)).collect();
        let attention_summary = match self.needs_person.len() {
            0 => "no session needs you".into(),
            1 => "1 session needs you".into(),
            count => format!("{count} sessions need you"),
        };
        format!(
            "Since {}: {work}{attention_summary}, {} recovered.",
            output::format_time(self.since),
            format_count(self.recovered.len(), "stall")
        )
    }

    fn format_context_row(&self, ContextHistory { session, samples }: &ContextHistory) -> Vec<String> {
        let format_percent = |sample: Option<&ContextSample>| format!("{:>3}%", sample.map_or(0, |sample| sample.used));
        vec![
            apply_style(BOLD, session),
            render_sparkline(samples, self.since, self.now),
            format_percent(samples.last()),
            apply_style(DIM, format!("peak {}", format_percent(samples.iter().max_by_key(|sample| sample.used)))),
        ]
    }
}

impl WorkStatus {
    fn get_style_and_label(self) -> (anstyle::Style, &'static str) {
        match self {
            WorkStatus::CutOff => (ERROR, "cut off"),
            WorkStatus::StoppedEarly => (WARNING, "stopped early"),
            WorkStatus::Working => (ACTIVE, "still working"),
            WorkStatus::Finished => (SUCCESS, "finished"),
        }
    }
}

impl WorkSummary {
    fn render_text(&self, wrap: &dyn Fn(&str, usize) -> String) -> String {
        const MAX_ITEMS: usize = 3;
        const MAX_ITEM_CHARS: usize = 300;
        let (style, standing) = self.standing.get_style_and_label();
        let since = self.since.map(|time| {
            format!(
                " {} {}",
                if self.standing == WorkStatus::Working { "since" } else { "at" },
                output::format_time(time)
            )
        });
        let counts = [(&self.open_tasks, "open task"), (&self.commits, "commit")];
        let counts = counts
            .into_iter()
            .filter(|(items, _)| !items.is_empty())
            .map(|(items, noun)| format_count(items.len(), noun));
        let metrics: String =
            counts.chain(self.cost.map(|cost| format!("${cost:.2}"))).map(|metric| format!(", {metric}")).collect();
        let header = format!(
            "{}  {}{}{metrics}",
            apply_style(BOLD, &self.session),
            apply_style(style, standing),
            since.unwrap_or_default()
        );
        let lists = [
            ("cause", self.cause.as_slice()),
            ("said", self.last_words.as_slice()),
            ("goal", self.goal.as_slice()),
            ("task", &self.open_tasks),
            ("commit", &self.commits),
        ];
        let format_item = |label: &str, text: &String| {
            let single_line = Vec::from_iter(text.split_whitespace()).join(" ");
            wrap(
                &format!(
                    "{} {}",
                    apply_style(DIM, format!("{label}:")),
                    sanitize_line(console::truncate_str(&single_line, MAX_ITEM_CHARS, "…"))
                ),
                4,
            )
        };
        let lines =
            lists.iter().flat_map(|(label, items)| items.iter().take(MAX_ITEMS).map(|item| format_item(label, item)));
        wrap(&header, 2) + &lines.collect::<String>()
    }
}

impl AuditTally {
    fn belongs_to_session(&self, session: &str) -> bool {
        self.latest.session.as_deref() == Some(session)
    }

    fn format_count(&self) -> String {
        if self.count > 1 { format!("{} times", self.count) } else { String::new() }
    }
}

impl RespawnSummary {
    /// Formats the handoff path and the reopen command. The lines are not wrapped, so that they can be copied.
    fn format_references(&self) -> String {
        let references = [
            ("handoff", self.handoff.as_ref().map(|path| path.display().to_string())),
            ("reopen ", self.reopen.clone()),
        ];
        references
            .into_iter()
            .filter_map(|(label, value)| Some(format!("    {}  {}\n", apply_style(DIM, label), sanitize_line(value?))))
            .collect()
    }
}

fn format_row_prefix(row: &AuditRow) -> Vec<String> {
    format_prefix(row.ts, &row.session, &row.rule)
}

fn format_prefix(time: Time, session: &Option<String>, rule: &Option<RuleId>) -> Vec<String> {
    let session = session.as_deref().unwrap_or("genesis");
    vec![
        apply_style(DIM, output::format_time(time)),
        apply_style(BOLD, session),
        sanitize_line(rule.as_deref().unwrap_or_default()),
    ]
}

/// Renders `samples` between `since` and `now`. Each column shows its highest sample, or the previous value if it has
/// none. A full bar is 100% of the context window.
fn render_sparkline(samples: &[ContextSample], since: Time, now: Time) -> String {
    let step = (now - since) / SPARKLINE_WIDTH;
    let mut samples = samples.iter().peekable();
    let mut last_value = samples.next_if(|sample| sample.at <= since).map(|sample| sample.used);
    let render_column = |column: i32| {
        let mut peak = None;
        while let Some(sample) =
            samples.next_if(|sample| column == SPARKLINE_WIDTH || sample.at <= since + step * column)
        {
            last_value = Some(sample.used);
            peak = peak.max(last_value);
        }
        peak.or(last_value).map_or('·', |used| SPARKLINE_BARS[usize::from(used.min(99)) * SPARKLINE_BARS.len() / 100])
    };
    (1..=SPARKLINE_WIDTH).map(render_column).collect()
}

#[cfg(test)]
mod tests {
    use super::super::AttentionItem;
    use super::*;
    use crate::audit::AuditKind;

    fn time_at_minute(minutes: i64) -> Time {
        Time::default() + SignedDuration::from_mins(minutes)
    }

    #[test]
    fn sparkline_shows_peaks_and_is_blank_before_the_first_sample() {
        let samples = [(50, 20), (101, 100), (102, 5), (300, 50)]
            .map(|(minute, used)| ContextSample { at: time_at_minute(minute), used });
        assert_eq!(
            render_sparkline(&samples, time_at_minute(0), time_at_minute(300)),
            format!("····▂▂▂▂▂▂█{}▅", "▁".repeat(18))
        );
        assert_eq!(render_sparkline(&samples[..1], time_at_minute(60), time_at_minute(90)), "▂".repeat(30));
    }

    #[test]
    fn digest_fits_80_columns() {
        let name = "payments-backend";
        let row = AuditRow {
            session: Some(name.into()),
            rule: Some("context-critical".into()),
            action: Some("respawn-fresh".into()),
            took: Some(75),
            ..AuditRow::new(time_at_minute(9), AuditKind::Escalated, "It fails on every request.\x1b[2J ".repeat(6))
        };
        let build_tallies = || vec![AuditTally { count: 3, latest: row.clone(), is_good_news: false }];
        let digest = StatusDigest {
            since: time_at_minute(0),
            now: time_at_minute(600),
            needs_person: vec![AttentionItem { session: name.into(), doings: vec!["wedge: gave up 2h ago".into()] }],
            escalated: build_tallies(),
            recovered: vec![row.clone()],
            in_vain: vec![row.clone()],
            work: Vec::new(),
            dry_run: build_tallies(),
            respawns: Vec::new(),
            context: vec![ContextHistory {
                session: name.into(),
                samples: vec![ContextSample { at: time_at_minute(0), used: 40 }],
            }],
            faults: Vec::new(),
            notes: Vec::new(),
        };
        let text = digest.render_text(80);
        assert!(text.lines().all(|line| width::measure_text(line) <= 80) && !text.contains("\x1b[2J"), "{text}");
        assert!(
            ["gave up 2h ago", "in 1m15s", "3 times", "40%"].iter().all(|expected| text.contains(expected)),
            "{text}"
        );
    }
}
