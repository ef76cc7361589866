//! The tree that the rows of a transcript form, and which of its branches the client has abandoned.
//!
//! A *segment* is a row that starts a step of the conversation, such as a prompt, together with its descendants up to
//! the next such row. A rewind removes whole segments. The results of parallel tool calls also branch, but stay in
//! their segment. The live branch is the one that has the last segment of the file.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::row::{RowEvent, TranscriptRow};
use crate::facts::hash_text;

#[derive(Clone, Copy)]
enum ParentLink {
    Id(u64),
    /// The row starts the conversation.
    Root,
    /// The row continues the history, from a row that it does not name.
    Unknown,
}

#[derive(Clone, Copy)]
struct BranchNode {
    parent: ParentLink,
    starts_segment: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum BranchRelation {
    Ancestor,
    /// The last segment, or a row that descends from it.
    Descendant,
    /// The row is in a live segment, on a side branch.
    Sibling,
    Abandoned,
}

pub struct BranchTree<'a> {
    /// The start of each prompt that genesis sends.
    marker: &'a str,
    /// The nodes by the hash of their row id, in file order.
    nodes: IndexMap<u64, BranchNode>,
    has_parent_ids: bool,
}

impl<'a> BranchTree<'a> {
    pub fn new(marker: &'a str) -> Self {
        BranchTree { marker, nodes: IndexMap::new(), has_parent_ids: false }
    }

    /// Adds `row`. A row that is recorded again keeps its first position.
    pub fn insert(&mut self, row: &TranscriptRow) {
        let Some(id) = row.id else { return };
        let parent = match row.parent {
            Some(parent_id) => ParentLink::Id(hash_text(parent_id)),
            // If a client resumes without its history, genesis's next prompt has no parent. The user withdrew nothing.
            None if row.event == RowEvent::Compacted || row.text.starts_with(self.marker) => ParentLink::Unknown,
            None => ParentLink::Root,
        };
        self.has_parent_ids |= row.parent.is_some();
        self.nodes.entry(hash_text(id)).or_insert(BranchNode { parent, starts_segment: row.starts_segment() });
    }

    /// Returns the index of the parent of the row at `index`. If the link is broken, the previous row of the file is
    /// the parent.
    fn find_parent_index(&self, index: usize) -> Option<usize> {
        match self.nodes[index].parent {
            ParentLink::Id(id) => self.nodes.get_index_of(&id).or(index.checked_sub(1)),
            ParentLink::Unknown => index.checked_sub(1),
            ParentLink::Root => None,
        }
    }

    /// Returns the hashes of the ids of the rows in abandoned segments. Rows may have been written before their
    /// parents.
    pub fn find_abandoned_rows(&self) -> HashSet<u64> {
        let last_segment = self.nodes.values().rposition(|node| node.starts_segment);
        let Some(last_segment) = last_segment.filter(|_| self.has_parent_ids) else { return HashSet::new() };
        let mut relations = vec![None; self.nodes.len()];
        relations[last_segment] = Some(BranchRelation::Descendant);
        let mut index = last_segment;
        while let Some(parent) = self.find_parent_index(index).filter(|parent| relations[*parent].is_none()) {
            relations[parent] = Some(BranchRelation::Ancestor);
            index = parent;
        }
        for start in 0..self.nodes.len() {
            self.classify_path(start, &mut relations);
        }
        let rows = self.nodes.keys().zip(relations);
        rows.filter(|(_, relation)| *relation == Some(BranchRelation::Abandoned)).map(|(id, _)| *id).collect()
    }

    /// Fills `relations` for the row at `start` and for its ancestors.
    fn classify_path(&self, start: usize, relations: &mut [Option<BranchRelation>]) {
        let mut path = Vec::new();
        let mut next = Some(start);
        while let Some(index) = next.filter(|index| relations[*index].is_none()) {
            // The provisional value ends the walk if the links form a cycle.
            relations[index] = Some(BranchRelation::Descendant);
            path.push(index);
            next = self.find_parent_index(index);
        }
        let mut relation = next.and_then(|index| relations[index]).unwrap_or(BranchRelation::Sibling);
        for index in path.into_iter().rev() {
            relation = match relation {
                BranchRelation::Ancestor | BranchRelation::Sibling if self.nodes[index].starts_segment => {
                    BranchRelation::Abandoned
                }
                BranchRelation::Ancestor => BranchRelation::Sibling,
                inherited => inherited,
            };
            relations[index] = Some(relation);
        }
    }
}
