//! Fits lists of texts into a byte budget. Short texts are not truncated, and the caller must report the dropped items.

use std::borrow::{Borrow, BorrowMut};
use std::collections::HashSet;

use super::instruction::Instruction;
use super::text::truncate_middle;
use crate::rules::HandoffConfig;

/// The size below which no text is truncated.
const MIN_ITEM_BYTES: usize = 400;

/// Returns the size of `item` in bytes, including its separator.
pub fn measure_item(item: &str) -> usize {
    item.len() + 2
}

/// Frees up to `excess` bytes without truncating the user's text: drops bare acknowledgements and then old proposals,
/// oldest first. Returns the number of dropped instructions.
pub fn drop_acknowledgements(config: &HandoffConfig, instructions: &mut Vec<Instruction>, mut excess: usize) -> usize {
    let original_count = instructions.len();
    let is_acknowledgement = |instruction: &Instruction| {
        let is_bare = instruction.subject.is_none() && instruction.attachments.is_empty();
        is_bare && config.acknowledgement.is_match(&instruction.text)
    };
    instructions.retain(|instruction| {
        let is_dropped = excess > 0 && instruction.proposal.is_none() && is_acknowledgement(instruction);
        if is_dropped {
            excess = excess.saturating_sub(measure_item(&instruction.text));
        }
        !is_dropped
    });
    let mut old_count = count_old_proposals(config, instructions);
    instructions.retain_mut(|instruction| {
        let Some(proposal) = instruction.proposal.take_if(|_| excess > 0 && old_count > 0) else { return true };
        old_count -= 1;
        excess = excess.saturating_sub(measure_item(&proposal) + config.labels.reply.len());
        !is_acknowledgement(instruction)
    });
    original_count - instructions.len()
}

fn count_old_proposals(config: &HandoffConfig, instructions: &[Instruction]) -> usize {
    let proposal_count = instructions.iter().filter(|instruction| instruction.proposal.is_some()).count();
    proposal_count.saturating_sub(config.recent_proposals)
}

/// Shortens old proposals, removes repeated attachments, and fits `instructions` into `keep_bytes`. Returns the number
/// of instructions that it dropped.
pub fn limit_instructions(config: &HandoffConfig, instructions: &mut Vec<Instruction>) -> usize {
    let old_count = count_old_proposals(config, instructions);
    for proposal in instructions.iter_mut().filter_map(|instruction| instruction.proposal.as_mut()).take(old_count) {
        *proposal = truncate_middle(config, proposal, config.old_item_bytes);
    }
    let mut long_attachments = HashSet::new();
    for instruction in instructions.iter_mut() {
        instruction.attachments.retain(|text| text.len() < MIN_ITEM_BYTES || long_attachments.insert(text.clone()));
    }
    let total_bytes: usize = instructions.iter().map(|instruction| measure_item(&instruction.format(config))).sum();
    let Some(excess) = total_bytes.checked_sub(config.keep_bytes) else { return 0 };
    let dropped_count = drop_acknowledgements(config, instructions, excess);
    for instruction in instructions.iter_mut() {
        let is_undelivered = instruction.is_undelivered;
        *instruction = Instruction { is_undelivered, ..Instruction::new(instruction.id, instruction.format(config)) };
    }
    dropped_count + shrink_items(config, instructions, config.keep_bytes)
}

/// Fits `items` into `max_bytes`: drops items that are repeated later, then truncates the longest, and finally drops
/// items from the middle. Returns the number of dropped items.
pub fn shrink_items<T: BorrowMut<String>>(config: &HandoffConfig, items: &mut Vec<T>, max_bytes: usize) -> usize {
    let sum_sizes = |items: &[T], max_item_bytes: usize| {
        items.iter().map(|item| measure_borrowed_item(item).min(max_item_bytes)).sum::<usize>()
    };
    let Some(mut excess) = sum_sizes(items, usize::MAX).checked_sub(max_bytes).filter(|excess| *excess > 0) else {
        return 0;
    };
    let mut later_items = HashSet::<&String>::new();
    let mut is_repeated: Vec<bool> = items.iter().rev().map(|item| !later_items.insert(item.borrow())).collect();
    let is_dropped = |item: &mut T| {
        let is_dropped = is_repeated.pop() == Some(true) && excess > 0;
        excess = excess.saturating_sub(if is_dropped { measure_borrowed_item(&*item) } else { 0 });
        is_dropped
    };
    let mut dropped_count = items.extract_if(.., is_dropped).count();

    // Both ends are kept: the first items define the work, and the last items give its current state.
    let kept_count = find_largest(items.len(), |count| {
        sum_sizes(&items[..count / 2], MIN_ITEM_BYTES)
            + sum_sizes(&items[items.len() - count.div_ceil(2)..], MIN_ITEM_BYTES)
            <= max_bytes
    });
    dropped_count += items.drain(kept_count / 2..items.len() - kept_count.div_ceil(2)).count();
    let max_item_bytes = find_largest(max_bytes, |limit| sum_sizes(items, limit) <= max_bytes);
    for text in items.iter_mut().map(T::borrow_mut) {
        *text = truncate_middle(config, text, max_item_bytes.saturating_sub(measure_item("")));
    }
    dropped_count
}

/// Divides `capacity` among `lists`, each a pair of size and weight. A list that needs less than its share leaves the
/// remainder to the others.
pub fn allocate_shares(lists: &[(usize, usize)], capacity: usize) -> Vec<usize> {
    let get_shares = |level: usize| lists.iter().map(move |(size, weight)| level.saturating_mul(*weight).min(*size));
    get_shares(find_largest(capacity, |level| get_shares(level).sum::<usize>() <= capacity)).collect()
}

fn measure_borrowed_item(item: &impl Borrow<String>) -> usize {
    measure_item(item.borrow())
}

/// Returns the largest number up to `max_value` for which `fits` is true, or 0, by binary search.
fn find_largest(max_value: usize, fits: impl Fn(usize) -> bool) -> usize {
    let mut low = 0;
    let mut high = max_value;
    while low < high {
        let middle = high - (high - low) / 2;
        if fits(middle) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    low
}
