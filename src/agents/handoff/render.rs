//! Renders the text of a handoff. Sections are ordered by importance, and all observed text is quoted.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::budget;
use super::instruction::Instruction;
use super::reference::format_reference;
use super::summary::{FailedCommand, HandoffSummary};
use super::text::{sanitize_text, strip_controls, truncate_middle};
use crate::rules::handoff::SectionConfig;
use crate::rules::{HandoffConfig, Rules, SecretMasker};

/// The content of a handoff that does not come from the summary. It is stored, so a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HandoffContext {
    pub reason: Vec<String>,
    /// The summary's background work by status: still running, still scheduled, ended with a process, or unknown.
    pub background: Vec<String>,
    pub schedules: Vec<String>,
    pub ended: Vec<String>,
    pub uncertain: Vec<String>,
    pub git: Vec<String>,
    pub screen: Option<String>,
}

impl HandoffContext {
    pub fn mask(mut self, secrets: &SecretMasker) -> HandoffContext {
        // The other lists come from a summary, and are already masked.
        for text in self.reason.iter_mut().chain(&mut self.git).chain(&mut self.screen) {
            *text = sanitize_text(secrets, text);
        }
        self
    }
}

/// The maximum size of a handoff in bytes, and the path of the file that has the full text.
pub type HandoffBudget<'a> = (usize, &'a Path);

#[derive(Clone, Copy, PartialEq)]
pub enum HandoffAudience<'a> {
    /// A file that rules can export. All of it is masked.
    Export,
    /// A conversation of the agent that already had the user's text, which is therefore not masked.
    Successor { record_name: &'a str },
}

/// A section with its quoted items, ready to be formatted.
struct QuotedSection<'a> {
    section: &'a SectionConfig,
    quotes: Vec<String>,
    omitted_count: usize,
}

pub fn render_handoff(
    rules: &Rules,
    summary: &HandoffSummary,
    context: &HandoffContext,
    audience: HandoffAudience,
    budget: Option<HandoffBudget>,
) -> String {
    let config = &rules.handoff;
    let mut header = format!("{}\n", config.intro);
    if let HandoffAudience::Successor { record_name } = audience {
        header += &format!("\n{}\n", format_reference(record_name));
    }
    let full_text = format_sections(config, &header, &build_sections(rules, summary, context, audience));
    let Some((max_bytes, path)) = budget.filter(|(max_bytes, _)| full_text.len() > *max_bytes) else {
        return full_text;
    };

    header += &format!("\n{} {}\n", config.cut_notice, path.display());
    let heading_size =
        |part: &QuotedSection| part.section.title.len() + config.left_out.len() + "\n## \n\n 1000000\n\n".len();
    let parts = build_sections(rules, summary, context, audience);
    let headings_size: usize = parts.iter().filter(|part| part.count_bytes() > 0).map(heading_size).sum();
    let capacity = max_bytes.saturating_sub(header.len() + headings_size);
    let excess = parts.iter().map(QuotedSection::count_bytes).sum::<usize>().saturating_sub(capacity);

    let mut reduced = summary.clone();
    let mut requests = reduced.instructions.split_off(reduced.instructions.len().min(1));
    reduced.dropped_instruction_count += budget::drop_acknowledgements(config, &mut requests, excess);
    reduced.instructions.extend(requests);
    let mut parts = build_sections(rules, &reduced, context, audience);
    let sizes: Vec<_> = parts.iter().map(|part| (part.count_bytes(), part.section.share)).collect();
    for (part, share) in parts.iter_mut().zip(budget::allocate_shares(&sizes, capacity)) {
        part.omitted_count += budget::shrink_items(config, &mut part.quotes, share);
    }
    format_sections(config, &header, &parts)
}

fn build_sections<'a>(
    rules: &'a Rules,
    summary: &HandoffSummary,
    context: &HandoffContext,
    audience: HandoffAudience,
) -> Vec<QuotedSection<'a>> {
    let config = &rules.handoff;
    let sections = &rules.handoff.sections;
    let build_masked = |section, items: &[String]| {
        QuotedSection::new(config, section, items, |text| sanitize_text(&rules.secrets, text))
    };
    let build_user_section = |section, items: &[String]| match audience {
        HandoffAudience::Export => build_masked(section, items),
        HandoffAudience::Successor { .. } => QuotedSection::new(config, section, items, strip_controls),
    };
    let instructions: Vec<String> = summary.instructions.iter().map(|instruction| instruction.format(config)).collect();
    let (initial_prompt, requests) = instructions.split_at(instructions.len().min(1));
    let mut requests = build_user_section(&sections.requests, requests);
    requests.omitted_count += summary.dropped_instruction_count;
    let failures: Vec<String> = summary.failures.iter().map(|failure| format_failure(config, failure)).collect();
    vec![
        build_masked(&sections.reason, &context.reason),
        build_user_section(&sections.mission, initial_prompt),
        requests,
        build_user_section(&sections.goal, summary.goal.as_slice()),
        build_masked(&sections.tasks, &summary.tasks),
        build_masked(&sections.background, &context.background),
        build_masked(&sections.schedules, &context.schedules),
        build_masked(&sections.ended, &context.ended),
        build_masked(&sections.uncertain, &context.uncertain),
        build_masked(&sections.reply, &summary.closing_replies),
        build_masked(&sections.failures, &failures),
        build_masked(&sections.summary, &summary.compaction_summary),
        build_masked(&sections.files, &summary.files),
        build_masked(&sections.commands, &summary.commands),
        build_masked(&sections.git, &context.git),
        build_masked(&sections.records, &summary.transcript_paths),
        build_masked(&sections.screen, context.screen.as_slice()),
    ]
}

fn format_failure(config: &HandoffConfig, failure: &FailedCommand) -> String {
    let text = format!("$ {}\n{}", failure.command, failure.output);
    if failure.is_old { truncate_middle(config, &text, config.old_item_bytes) } else { text }
}

fn format_sections(config: &HandoffConfig, header: &str, parts: &[QuotedSection]) -> String {
    parts.iter().fold(header.to_owned(), |text, part| text + &part.format(config))
}

/// Formats `items` as one masked section. Returns an empty string if there are no items.
pub fn format_masked_section(rules: &Rules, section: &SectionConfig, items: &[String]) -> String {
    QuotedSection::new(&rules.handoff, section, items, |text| sanitize_text(&rules.secrets, text))
        .format(&rules.handoff)
}

/// Formats `instructions` as one unmasked section for the agent. Returns an empty string if there are none.
pub fn quote_instructions<'a>(
    config: &HandoffConfig,
    section: &SectionConfig,
    instructions: impl Iterator<Item = &'a Instruction>,
) -> String {
    let items: Vec<String> = instructions.map(|instruction| instruction.format(config)).collect();
    QuotedSection::new(config, section, &items, strip_controls).format(config)
}

impl<'a> QuotedSection<'a> {
    fn new(
        config: &HandoffConfig,
        section: &'a SectionConfig,
        items: &[String],
        sanitize: impl Fn(&str) -> String,
    ) -> Self {
        let omitted_count = section.items.map_or(0, |max_count| items.len().saturating_sub(max_count));
        let items = items[omitted_count..].iter().map(|item| sanitize(item)).filter(|item| !item.is_empty());
        let quote = |item: String| {
            let limit = section.chars.and_then(|char_count| item.char_indices().nth(char_count));
            let max_bytes = limit.map_or(usize::MAX, |(offset, _)| offset);
            format!("> {}", truncate_middle(config, &item, max_bytes).replace('\n', "\n> "))
        };
        QuotedSection { section, quotes: items.map(quote).collect(), omitted_count }
    }

    fn count_bytes(&self) -> usize {
        self.quotes.iter().map(|quote| budget::measure_item(quote)).sum()
    }

    fn format(&self, config: &HandoffConfig) -> String {
        let separator = if self.quotes.iter().any(|quote| quote.contains('\n')) { "\n\n" } else { "\n" };
        let notice = (self.omitted_count > 0).then(|| format!("{} {}", config.left_out, self.omitted_count));
        let body: Vec<String> = notice.into_iter().chain(self.quotes.iter().cloned()).collect();
        if body.is_empty() {
            String::new()
        } else {
            format!("\n## {}\n\n{}\n", self.section.title, body.join(separator))
        }
    }
}
