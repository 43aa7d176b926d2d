//! The loop of byte-pair encoding: the two neighbours with the lowest rank are joined, the leftmost first, until no two
//! can be.
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

const NONE: u32 = u32::MAX;
/// Up to this many symbols, a heap alone is the faster queue.
const SHORT_WORD: usize = 128;

/// A part of a word.
#[derive(Clone, Copy)]
pub struct Symbol {
    pub id: u32,
    /// Its bytes in the word, for models that go by the spelling.
    pub start: u32,
    pub end: u32,
}

/// What two neighbours make.
#[derive(Clone, Copy)]
pub struct Join {
    pub rank: u32,
    pub id: u32,
}

struct Node {
    symbol: Symbol,
    previous: u32,
    next: u32,
    with_next: Option<Join>,
}

/// Gives ranks and positions, lowest first. A long word has many positions for each rank, which wait in lists and are
/// sorted when their rank is due. That keeps the time linear.
#[derive(Default)]
struct Queue {
    /// Ranks up to this one go into the heap.
    due: u32,
    heap: BinaryHeap<Reverse<(u32, u32)>>,
    /// The positions of the rank that is due, last first.
    batch: Vec<u32>,
    later: BTreeMap<u32, Vec<u32>>,
}

impl Queue {
    fn push(&mut self, rank: u32, position: u32) {
        if rank <= self.due {
            self.heap.push(Reverse((rank, position)));
        } else {
            self.later.entry(rank).or_default().push(position);
        }
    }

    fn pop(&mut self) -> Option<(u32, u32)> {
        if self.heap.is_empty() && self.batch.is_empty() {
            (self.due, self.batch) = self.later.pop_first()?;
            self.batch.sort_unstable();
            self.batch.reverse();
        }
        let of_batch = self.batch.last().map(|&position| (self.due, position));
        if self.heap.peek().is_some_and(|Reverse(of_heap)| of_batch.is_none_or(|of_batch| *of_heap < of_batch)) {
            return self.heap.pop().map(|Reverse(entry)| entry);
        }
        self.batch.pop();
        of_batch
    }
}

/// Keeps its buffers from word to word.
#[derive(Default)]
pub struct Merger {
    nodes: Vec<Node>,
    queue: Queue,
}

impl Merger {
    pub fn clear(&mut self) {
        self.nodes.clear();
    }

    pub fn push(&mut self, symbol: Symbol) {
        let index = self.nodes.len() as u32;
        self.nodes.push(Node {
            symbol,
            previous: index.checked_sub(1).unwrap_or(NONE),
            next: index + 1,
            with_next: None,
        });
    }

    /// Merges the symbols that were pushed, and gives those that are left.
    pub fn merge(&mut self, join: impl Fn(Symbol, Symbol) -> Option<Join>) -> impl Iterator<Item = Symbol> {
        let Self { nodes, queue } = self;
        let offer = |nodes: &mut [Node], queue: &mut Queue, left: u32| {
            let Some(node) = nodes.get(left as usize) else { return };
            let joined = nodes.get(node.next as usize).and_then(|right| join(node.symbol, right.symbol));
            nodes[left as usize].with_next = joined;
            if let Some(Join { rank, .. }) = joined {
                queue.push(rank, left);
            }
        };
        queue.due = if nodes.len() <= SHORT_WORD { u32::MAX } else { 0 };
        for left in 0..nodes.len() as u32 {
            offer(nodes, queue, left);
        }
        while let Some((rank, left)) = queue.pop() {
            // The neighbours may have changed since this was queued.
            let Some(Join { id, .. }) = nodes[left as usize].with_next.filter(|now| now.rank == rank) else { continue };
            let right = nodes[left as usize].next as usize;
            nodes[right].with_next = None;
            let (end, next) = (nodes[right].symbol.end, nodes[right].next);
            let node = &mut nodes[left as usize];
            (node.symbol.id, node.symbol.end, node.next) = (id, end, next);
            let previous = node.previous;
            if let Some(after) = nodes.get_mut(next as usize) {
                after.previous = left;
            }
            offer(nodes, queue, previous);
            offer(nodes, queue, left);
        }
        let nodes = &*nodes;
        std::iter::successors(nodes.first(), |node| nodes.get(node.next as usize)).map(|node| node.symbol)
    }
}
