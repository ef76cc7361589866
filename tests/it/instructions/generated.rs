//! Generated conversations, compared with a model of which instructions are still in effect.
//!
//! `INSTRUCTION_SEEDS=FIRST..END` selects other seeds.

use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::json;

use crate::support::instructions::{hand_over, list_typed_lines};
use crate::support::transcript::{TranscriptWriter, generate_id};
use crate::support::{FakeAnswer, FakeClient, TestContext};

/// Prompts that recur in a conversation, so that neither text nor position identifies a row.
const PROMPTS: [&str; 6] =
    ["yes", "no", "continue", "Never touch migrations/", "Set token = next(stream)", "Use DB_PASSWORD=hunter2"];

/// Writes random turns, and tracks the instructions that are in effect.
struct ConversationGenerator {
    random: Rng,
    expected: Vec<String>,
    prompt_count: usize,
}

impl ConversationGenerator {
    fn generate_text(&mut self) -> String {
        self.prompt_count += 1;
        match self.random.bool() {
            true => format!("Instruction number {}", self.prompt_count),
            false => self.random.choice(PROMPTS).unwrap().into(),
        }
    }

    /// Generates the text of an instruction, and appends it to `expected`.
    fn generate_instruction(&mut self) -> String {
        let text = self.generate_text();
        self.expected.push(text.clone());
        text
    }

    fn write_turn(&mut self, transcript: &mut TranscriptWriter) {
        transcript.append_prompt(self.generate_instruction());
        for _ in 0..self.random.usize(..4) {
            match self.random.usize(..7) {
                0 => transcript.append_queued_message(&self.generate_instruction(), "human"),
                1 => transcript.append_queued_message(&self.generate_text(), "peer"),
                2 => transcript.append_answer("Proceed?", &self.generate_instruction()),
                3 => {
                    let text = self.generate_text();
                    let id = generate_id();
                    transcript.append_queue_operation("enqueue", Some(&text), Some(&id));
                    transcript.append_queue_operation("popAll", Some(&text), Some(&id));
                }
                4 => {
                    let parent_id = transcript.parent_id.clone();
                    let message = json!({"content": self.generate_text()});
                    transcript.append_row(json!({"type": "user", "isSidechain": true, "message": message}));
                    transcript.parent_id = parent_id;
                }
                // The result of a parallel call is on a side branch, and still counts.
                5 => {
                    let parent_id = transcript.parent_id.clone();
                    transcript.append_answer("Which one?", &self.generate_instruction());
                    transcript.parent_id = parent_id;
                }
                _ => transcript.append_tool_call("Bash", json!({"command": "make"}), Ok("ok"), json!({})),
            }
        }
        transcript.append_reply("Done.");
    }

    fn write_conversation(&mut self, transcript: &mut TranscriptWriter) {
        // For each turn that a rewind can undo: the id of the row before it, and the instruction count before it.
        let mut checkpoints = Vec::new();
        for _ in 0..self.random.usize(1..8) {
            match self.random.usize(..8) {
                0 | 1 if !checkpoints.is_empty() => {
                    let index = self.random.usize(..checkpoints.len());
                    let (parent_id, instruction_count) = checkpoints.split_off(index).remove(0);
                    transcript.parent_id = parent_id;
                    self.expected.truncate(instruction_count);
                }
                // Simulates a prompt that the user cancels with Esc before any output.
                2 => {
                    let parent_id = transcript.parent_id.clone();
                    transcript.append_prompt(self.generate_text());
                    transcript.parent_id = parent_id;
                }
                3 => {
                    transcript.append_compaction();
                    checkpoints.clear();
                }
                4 => transcript.clock_offset = SignedDuration::from_hours(self.random.i64(0..3)),
                _ => {}
            }
            checkpoints.push((transcript.parent_id.clone(), self.expected.len()));
            self.write_turn(transcript);
        }
        // A prompt that is still queued when the conversation ends.
        if self.random.usize(..4) == 0 {
            transcript.append_queue_operation("enqueue", Some(&self.generate_instruction()), Some(&generate_id()));
        }
    }
}

/// Exits `agent`, and resumes its conversation in the new session `name`.
fn resume_in_new_session<'a>(context: &'a TestContext, agent: &FakeClient, name: &str) -> FakeClient<'a> {
    let conversation = agent.list_launches().pop().unwrap().conversation;
    agent.exit();
    context.build_fake_client(name).args(&["--resume", &conversation]).start()
}

fn check_seed(context: &TestContext, seed: u64) {
    let mut generator = ConversationGenerator { random: Rng::with_seed(seed), expected: Vec::new(), prompt_count: 0 };
    let mut name = format!("seed-{seed}");
    let mut agent = context.build_fake_client(&name).start();
    agent.run_turn(&generator.generate_instruction(), FakeAnswer::Done);
    for generation in 1..=generator.random.usize(1..6) {
        generator.write_conversation(&mut TranscriptWriter::open(context, &agent.find_transcript()));
        if generator.random.usize(..3) == 0 {
            name = format!("seed-{seed}-{generation}");
            agent = resume_in_new_session(context, &agent, &name);
        }

        let handoff = hand_over(context, &name, &agent);

        assert_eq!(list_typed_lines(&handoff), generator.expected, "seed {seed}, generation {generation}");
        context.wait_until("the successor has replied", || agent.capture_screen().contains("Done."));
    }
    agent.exit();
}

#[test]
fn successor_receives_exactly_the_effective_instructions_in_order() {
    let context = TestContext::with_fake_system("[limit.respawn]\nenabled = false");
    // This pane keeps the server running between seeds.
    context.fake_system().start_idle_session("shell");
    let seeds = std::env::var("INSTRUCTION_SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").expect("INSTRUCTION_SEEDS is a range");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        check_seed(&context, seed);
    }
}
