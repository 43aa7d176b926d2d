//! The joins that wait in a long word. It has many positions for each rank, so those wait in a list that is sorted when
//! their rank is due. That keeps the time linear.
use crate::maps::PairMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

const END: u32 = u32::MAX;

/// Gives ranks and positions, lowest first.
#[derive(Default)]
pub struct Queue {
    due: u32,
    /// The positions of the rank that is due, last first.
    batch: Vec<u32>,
    /// What was pushed with a rank up to the one that is due.
    overdue: BinaryHeap<Reverse<(u32, u32)>>,
    /// The higher ranks that have a list.
    later: BinaryHeap<Reverse<u32>>,
    /// For a rank, its newest entry in `links`.
    heads: PairMap,
    /// A position, and the entry before it in its list.
    links: Vec<(u32, u32)>,
}

impl Queue {
    #[inline(always)]
    pub fn push(&mut self, rank: u32, position: u32) {
        if rank <= self.due {
            return self.overdue.push(Reverse((rank, position)));
        }
        let [head, _] = self.heads.entry(rank, 0, [END, 0]);
        if *head == END {
            self.later.push(Reverse(rank));
        }
        let before = std::mem::replace(head, self.links.len() as u32);
        self.links.push((position, before));
    }

    /// Moves on to the next rank. If there is none, the queue is ready for another word.
    fn advance(&mut self) -> Option<()> {
        let Some(Reverse(rank)) = self.later.pop() else {
            self.due = 0;
            self.links.clear();
            return None;
        };
        self.due = rank;
        let mut link = std::mem::replace(&mut self.heads.entry(rank, 0, [END, 0])[0], END);
        while let Some(&(position, before)) = self.links.get(link as usize) {
            self.batch.push(position);
            link = before;
        }
        // Joins go from left to right, so a list is nearly always in order.
        if !self.batch.is_sorted_by(|a, b| a >= b) {
            self.batch.sort_unstable();
            self.batch.reverse();
        }
        Some(())
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<(u32, u32)> {
        if self.overdue.is_empty() && self.batch.is_empty() {
            self.advance()?;
        }
        let of_batch = self.batch.last().map(|&position| (self.due, position));
        if self.overdue.peek().is_some_and(|Reverse(overdue)| of_batch.is_none_or(|of_batch| *overdue < of_batch)) {
            return self.overdue.pop().map(|Reverse(entry)| entry);
        }
        self.batch.pop();
        of_batch
    }
}
