//! Renders the sessions as a table, or as two-line cards if the terminal is too narrow for a table.

use super::output::{DIM, apply_style, format_headings};
use super::width;

const COLUMN_GAP: &str = "  ";
const BAR_WIDTH: usize = 10;
/// On a narrow terminal, session names are truncated to this width.
const TRUNCATED_NAME_WIDTH: usize = 16;
/// Other columns are omitted until the activity column has this width.
const MIN_ACTIVITY_WIDTH: usize = 24;

/// The cells of one session. Each string is already styled, and is empty if it has no value.
#[derive(Default)]
pub struct SessionCells {
    pub name: String,
    pub agent: String,
    pub state: String,
    pub state_duration: String,
    /// The percentage of the context window in use, and its style.
    pub context_usage: Option<(f64, anstyle::Style)>,
    pub cost: String,
    pub generation: String,
    pub error: String,
    pub activity: String,
    /// Whether `activity` only reports that nothing is in progress.
    pub has_no_activity: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum TableElement {
    Name,
    Agent,
    State,
    StateDuration,
    Context,
    Cost,
    Generation,
    Error,
    Activity,
    /// `ContextBar` and `FullNames` are not columns, but can be omitted to save width in the same way.
    ContextBar,
    FullNames,
}

const COLUMNS: [(TableElement, &str); 9] = [
    (TableElement::Name, "SESSION"),
    (TableElement::Agent, "AGENT"),
    (TableElement::State, "STATE"),
    (TableElement::StateDuration, "FOR"),
    (TableElement::Context, "CONTEXT"),
    (TableElement::Cost, "COST"),
    (TableElement::Generation, "GEN"),
    (TableElement::Error, "ERROR"),
    (TableElement::Activity, "GENESIS"),
];
const OMISSION_ORDER: [TableElement; 6] = [
    TableElement::Agent,
    TableElement::ContextBar,
    TableElement::FullNames,
    TableElement::Generation,
    TableElement::Cost,
    TableElement::StateDuration,
];

pub fn render_sessions(sessions: &[SessionCells], max_width: usize) -> String {
    (0..=OMISSION_ORDER.len())
        .find_map(|count| render_table(sessions, &OMISSION_ORDER[..count], max_width))
        .unwrap_or_else(|| sessions.iter().map(|session| session.render_card(max_width)).collect())
}

/// Renders the table without the `omitted` elements. Returns `None` if it exceeds `max_width`.
fn render_table(sessions: &[SessionCells], omitted: &[TableElement], max_width: usize) -> Option<String> {
    let mut lines = vec![String::new(); sessions.len() + 1];
    let mut used_width = 0;
    let mut last_column_offset = 0;
    for (element, title) in COLUMNS.into_iter().filter(|(element, _)| !omitted.contains(element)) {
        let mut cells: Vec<String> = sessions.iter().map(|session| session.format_cell(element, omitted)).collect();
        if cells.iter().all(String::is_empty) {
            continue;
        }
        cells = [format_headings(&[title]), cells].concat();
        let column_width = cells.iter().map(|cell| width::measure_text(cell)).max().unwrap_or_default();
        last_column_offset = used_width;
        used_width += if element == TableElement::Activity {
            column_width.min(MIN_ACTIVITY_WIDTH)
        } else {
            column_width + COLUMN_GAP.len()
        };
        let is_numeric = matches!(element, TableElement::StateDuration | TableElement::Cost | TableElement::Generation);
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padding = " ".repeat(column_width - width::measure_text(&cell));
            *line += &if is_numeric { padding + &cell + COLUMN_GAP } else { cell + &padding + COLUMN_GAP };
        }
    }
    (used_width <= max_width)
        .then(|| lines.iter().map(|line| width::wrap_text(line.trim_end(), max_width, last_column_offset)).collect())
}

impl SessionCells {
    fn format_cell(&self, element: TableElement, omitted: &[TableElement]) -> String {
        match element {
            TableElement::Name if omitted.contains(&TableElement::FullNames) => {
                width::truncate_text(&self.name, TRUNCATED_NAME_WIDTH)
            }
            TableElement::Name | TableElement::FullNames => self.name.clone(),
            TableElement::Agent => self.agent.clone(),
            TableElement::State => self.state.clone(),
            TableElement::StateDuration => self.state_duration.clone(),
            TableElement::Context if omitted.contains(&TableElement::ContextBar) => self.format_percentage(3),
            TableElement::Context | TableElement::ContextBar => self.format_percentage(3) + &self.format_bar(),
            TableElement::Cost => self.cost.clone(),
            TableElement::Generation => self.generation.clone(),
            TableElement::Error => self.error.clone(),
            TableElement::Activity => self.activity.clone(),
        }
    }

    fn format_percentage(&self, digits: usize) -> String {
        self.context_usage.map(|(used, style)| apply_style(style, format!("{used:digits$.0}%"))).unwrap_or_default()
    }

    fn format_bar(&self) -> String {
        let Some((used, style)) = self.context_usage else { return String::new() };
        let filled_width = ((used / 100.0 * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
        format!(
            " {}{}",
            apply_style(style, "█".repeat(filled_width)),
            apply_style(DIM, "░".repeat(BAR_WIDTH - filled_width))
        )
    }

    /// Renders the name and state on one line, and the activity on a second. Without activity, the second line adds the
    /// cost and generation.
    fn render_card(&self, max_width: usize) -> String {
        let condition = if self.error.is_empty() { &self.state } else { &self.error };
        let summary = join_non_empty([condition.clone(), self.format_percentage(0)], " ");
        let name = width::truncate_text(
            &self.name,
            max_width.saturating_sub(width::measure_text(&summary) + 1).max(max_width / 3),
        );
        let padding =
            " ".repeat(max_width.saturating_sub(width::measure_text(&name) + width::measure_text(&summary)).max(1));

        let mut second_line = format!("{COLUMN_GAP}{}", self.activity);
        let generation =
            if matches!(&*self.generation, "" | "1") { String::new() } else { format!("gen {}", self.generation) };
        for metric in [&self.cost, &generation].into_iter().filter(|metric| self.has_no_activity && !metric.is_empty())
        {
            let extended_line = format!("{second_line}{}{metric}", apply_style(DIM, " · "));
            if width::measure_text(&extended_line) <= max_width {
                second_line = extended_line;
            }
        }
        [name + &padding + &summary, second_line].map(|line| width::truncate_text(&line, max_width) + "\n").concat()
    }
}

fn join_non_empty(parts: [String; 2], separator: &str) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::output::{BOLD, ERROR, PLAIN, strip_styles};

    fn render_example(max_width: usize) -> String {
        let healthy = SessionCells {
            name: apply_style(BOLD, "api"),
            agent: "claude".into(),
            state: "busy".into(),
            state_duration: "4m".into(),
            context_usage: Some((42.0, PLAIN)),
            cost: "$1.50".into(),
            generation: "2".into(),
            activity: "supervised".into(),
            has_no_activity: true,
            ..SessionCells::default()
        };
        let wedged = SessionCells {
            name: apply_style(BOLD, "日本語のとても長いセッション名"),
            agent: "claude".into(),
            state: "idle".into(),
            error: apply_style(ERROR, "poisoned"),
            activity: apply_style(ERROR, "wedge: respawn-fresh waits for person"),
            ..SessionCells::default()
        };
        strip_styles(&render_sessions(&[healthy, wedged], max_width))
    }

    #[test]
    fn lines_fit_the_terminal_and_piped_output_is_not_truncated() {
        for max_width in 1..150 {
            assert!(
                render_example(max_width).lines().all(|line| width::measure_text(line) <= max_width),
                "at {max_width}:\n{}",
                render_example(max_width)
            );
        }
        let piped_output = render_example(width::UNLIMITED);
        assert!(
            piped_output.contains("42% ████░░░░░░")
                && piped_output.contains("waits for person")
                && !piped_output.contains('…')
        );
    }

    #[test]
    fn narrow_terminal_omits_columns_and_then_renders_cards() {
        let render_titles = |max_width| {
            render_example(max_width).lines().next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
        };
        assert_eq!(render_titles(200), "SESSION AGENT STATE FOR CONTEXT COST GEN ERROR GENESIS");
        assert_eq!(render_titles(80), "SESSION STATE FOR CONTEXT COST ERROR GENESIS");
        let cards =
            "api             busy 42%\n  supervised · $1.50\n日本語のとても… poisoned\n  wedge: respawn-fresh …\n";
        assert_eq!(render_example(24), cards);
    }
}
