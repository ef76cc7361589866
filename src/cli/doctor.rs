//! `genesis doctor`: checks the setup and prints the findings.

use anyhow::Result;

use super::output::EXIT_REFUSED;
use super::output::{self, BOLD, DIM, ERROR, PLAIN, SUCCESS, WARNING, apply_style, sanitize_line};
use crate::driver::Paths;
use crate::facts::format_count;
use crate::setup::doctor::{self, Diagnosis, Finding, FindingLevel};

const OUTPUT_WIDTH: usize = 80;
/// The width of the status symbol and the subject.
const LABEL_WIDTH: usize = 13;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Only send a test message, to this channel or to all
    #[arg(long, value_name = "NAME")]
    notify: Option<Option<String>>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &Paths, args: &DoctorArgs) -> Result<u8> {
    let diagnosis = match &args.notify {
        Some(channel) => doctor::send_test_message(paths, channel.as_deref())?,
        None => doctor::run_diagnostics(paths)?,
    };
    if args.json { output::print_json(&diagnosis) } else { output::print_text(&render_diagnosis(&diagnosis)) }?;
    Ok(if diagnosis.problems == 0 { 0 } else { EXIT_REFUSED })
}

fn render_diagnosis(diagnosis: &Diagnosis) -> String {
    let mut text: String = diagnosis.checks.iter().map(render_finding).collect();
    for group in &diagnosis.sessions {
        text.push('\n');
        text.extend(
            wrap_paragraph(&group.names.join(", "), OUTPUT_WIDTH, "").iter().map(|line| apply_style(BOLD, line) + "\n"),
        );
        text.extend(group.findings.iter().map(render_finding));
        if group.findings.is_empty() {
            text += &format!("{} Every rule can fire.\n", apply_style(SUCCESS, "✓"));
        }
    }
    let mut findings = diagnosis.checks.iter().chain(diagnosis.sessions.iter().flat_map(|group| &group.findings));
    let summary = match diagnosis.problems {
        0 if findings.any(|finding| finding.subject == "pause") => {
            apply_style(WARNING, "No problems found, but a pause is in force.")
        }
        0 => apply_style(SUCCESS, "No problems found."),
        count => apply_style(BOLD, format!("{} to fix.", format_count(count, "problem"))),
    };
    format!("{text}\n{summary}\n")
}

fn render_finding(finding: &Finding) -> String {
    let symbol = match finding.level {
        FindingLevel::Ok => apply_style(SUCCESS, "✓"),
        FindingLevel::Note => apply_style(WARNING, "·"),
        FindingLevel::Problem => apply_style(ERROR, "✗"),
    };
    let rules = (!finding.rules.is_empty()).then(|| format!("Rules affected: {}", finding.rules.join(", ")));
    let fix = finding.cure.as_ref().map(|fix| format!("→ {fix}"));
    let paragraphs = [(PLAIN, Some(finding.detail.clone()), ""), (DIM, rules, "  "), (PLAIN, fix, "  ")];
    let lines = paragraphs.into_iter().flat_map(|(style, text, indent)| {
        text.into_iter()
            .flat_map(|paragraph| wrap_paragraph(&paragraph, OUTPUT_WIDTH - LABEL_WIDTH, indent))
            .map(move |line| apply_style(style, line))
    });
    let body = lines.collect::<Vec<_>>().join(&format!("\n{:LABEL_WIDTH$}", ""));
    format!("{symbol} {:1$}{body}\n", finding.subject, LABEL_WIDTH - 2)
}

/// Wraps `text` to `width`. Paths, rule ids and commands in backticks are not split, so that they can be copied.
fn wrap_paragraph(text: &str, width: usize, indent: &str) -> Vec<String> {
    let options = textwrap::Options::new(width)
        .subsequent_indent(indent)
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    // `apply_style` converts the no-break spaces back to ASCII spaces.
    let protect_code_span =
        |(index, part): (usize, &str)| if index % 2 == 1 { part.replace(' ', "\u{a0}") } else { part.into() };
    let protected_text =
        sanitize_line(text).split('`').enumerate().map(protect_code_span).collect::<Vec<_>>().join("`");
    textwrap::wrap(&protected_text, options).into_iter().map(Into::into).collect()
}
