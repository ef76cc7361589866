//! The text with which the model has ended its turn, in the form in which it is cached.

use serde::{Deserialize, Serialize};

use super::question::find_question;
use crate::facts::{Fact, Facts};
use crate::rules::AgentConfig;

const MAX_REPLY_BYTES: usize = 2000;
const MAX_QUESTION_BYTES: usize = 800;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastReply {
    /// The end of the reply.
    pub text: String,
    pub question: Option<String>,
}

impl LastReply {
    /// `masked_text` must be the whole reply, because a truncated secret matches no pattern.
    pub fn new(agent: &AgentConfig, masked_text: &str) -> LastReply {
        let text = masked_text.trim();
        LastReply {
            text: keep_suffix(text, MAX_REPLY_BYTES).into(),
            question: find_question(text, &agent.request_phrases).map(shorten_question),
        }
    }

    /// Sets the facts of `reply`, which is `None` if it is unknown how the turn has ended.
    pub fn set_facts(reply: Option<&LastReply>, facts: &mut Facts) {
        let question = reply.and_then(|reply| reply.question.as_deref());
        facts.set(Fact::LastReply, reply.map(|reply| reply.text.as_str()));
        facts.set(Fact::AsksUser, question.is_some());
        facts.set(Fact::Question, question.unwrap_or_default());
    }
}

fn keep_suffix(text: &str, max_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
}

/// Keeps both ends of a long `question`, because its options may come before or after the sentence that asks.
fn shorten_question(question: &str) -> String {
    if question.len() <= MAX_QUESTION_BYTES {
        return question.into();
    }
    let prefix = &question[..question.floor_char_boundary(MAX_QUESTION_BYTES / 2)];
    format!("{prefix} … {}", keep_suffix(question, MAX_QUESTION_BYTES / 2))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::Rules;

    #[test]
    fn long_reply_keeps_its_end_and_both_ends_of_its_question() {
        let options = "- Änderung\n".repeat(400);
        let text = format!("The lexer is ported.\n\nWhich `db` do you want?\n{options}- SQLite\n");

        let reply = LastReply::new(&Rules::load_built_in().agents["claude"], &text);

        let question = reply.question.unwrap();
        assert!(question.starts_with("Which `db` do you want?") && question.ends_with("- SQLite"), "{question}");
        assert!(question.len() <= MAX_QUESTION_BYTES + " … ".len());
        assert!(reply.text.len() <= MAX_REPLY_BYTES && text.trim().ends_with(&reply.text));
    }
}
