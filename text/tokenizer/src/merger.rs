//! The loop of byte-pair encoding: the two neighbours with the lowest rank are joined, the leftmost first, until no two
//! can be.
use crate::queue::Queue;
use std::ops::Range;

const NONE: u32 = u32::MAX;
/// Up to this many symbols, looking through all of them for the lowest rank is faster than a queue.
const SHORT_WORD: usize = 40;
/// A longer word is merged in windows of this many symbols, which fit in the processor's cache.
const WINDOW: usize = 8192;

/// A part of a word.
#[derive(Clone, Copy)]
pub struct Symbol {
    pub id: u32,
    /// Its bytes in the word, for models that go by the spelling.
    pub start: u32,
    pub end: u32,
}

/// The result of merging two adjacent symbols.
#[derive(Clone, Copy)]
pub struct Join {
    pub rank: u32,
    pub id: u32,
}

const NO_JOIN: Join = Join { rank: NONE, id: NONE };

struct Node {
    symbol: Symbol,
    previous: u32,
    next: u32,
    with_next: Join,
}

/// The rank and the position of the next join.
#[inline(always)]
fn lowest(nodes: &[Node]) -> Option<(u32, u32)> {
    // As one number, they are compared without a branch.
    let keys = nodes.iter().zip(0..).map(|(node, position)| u64::from(node.with_next.rank) << 32 | position);
    let key = keys.fold(u64::MAX, u64::min);
    Some(((key >> 32) as u32, key as u32)).filter(|&(rank, _)| rank != NONE)
}

/// Keeps its buffers from word to word.
#[derive(Default)]
pub struct Merger {
    symbols: Vec<Symbol>,
    merged: Vec<Symbol>,
    nodes: Vec<Node>,
    queue: Queue,
}

impl Merger {
    pub fn clear(&mut self) {
        self.symbols.clear();
    }

    #[inline(always)]
    pub fn push(&mut self, symbol: Symbol) {
        self.symbols.push(symbol);
    }

    /// Merges the symbols that were pushed, and gives those that are left.
    pub fn merge(&mut self, join: impl Fn(Symbol, Symbol) -> Option<Join>) -> &[Symbol] {
        let mut window = WINDOW;
        while !self.merge_in_windows(window, &join) {
            window *= 4;
        }
        &self.merged
    }

    /// Each window starts with a token from well before the end of the last, and has to make that token again. Then any
    /// two neighbours in the result have been merged side by side without a join across them, and so the whole word has
    /// none either. Gives `false` if the windows are too short for that.
    fn merge_in_windows(&mut self, window: usize, join: &impl Fn(Symbol, Symbol) -> Option<Join>) -> bool {
        self.merged.clear();
        let (mut start, mut first_length) = (0, None);
        loop {
            let end = self.symbols.len().min(start + window);
            self.merge_range(start..end, join);
            if first_length.is_some_and(|length| length != self.nodes[0].next) {
                return false;
            }
            let kept = if end == self.symbols.len() { end - start } else { window - window / 16 };
            let mut position = 0;
            while let Some(node) = self.nodes.get(position).filter(|node| node.next as usize <= kept) {
                self.merged.push(node.symbol);
                position = node.next as usize;
            }
            if end == self.symbols.len() {
                return true;
            }
            if position < window / 2 {
                return false;
            }
            start += position;
            first_length = Some(self.nodes[position].next - position as u32);
        }
    }

    /// Leaves the tokens of these symbols in `nodes`, each at the position of its first symbol.
    fn merge_range(&mut self, range: Range<usize>, join: &impl Fn(Symbol, Symbol) -> Option<Join>) {
        let Self { symbols, nodes, queue, .. } = self;
        nodes.clear();
        for (&symbol, index) in symbols[range].iter().zip(0u32..) {
            nodes.push(Node {
                symbol,
                previous: index.checked_sub(1).unwrap_or(NONE),
                next: index + 1,
                with_next: NO_JOIN,
            });
        }
        let is_short = nodes.len() <= SHORT_WORD;
        let offer = |nodes: &mut [Node], queue: &mut Queue, left: u32| {
            let Some(node) = nodes.get(left as usize) else { return };
            let joined = nodes.get(node.next as usize).and_then(|right| join(node.symbol, right.symbol));
            nodes[left as usize].with_next = joined.unwrap_or(NO_JOIN);
            if !is_short && let Some(Join { rank, .. }) = joined {
                queue.push(rank, left);
            }
        };
        for left in 0..nodes.len() as u32 {
            offer(nodes, queue, left);
        }
        while let Some((queued_rank, left)) = if is_short { lowest(nodes) } else { queue.pop() } {
            let Join { rank, id } = nodes[left as usize].with_next;
            // The neighbours may have changed since this was queued.
            if rank != queued_rank {
                continue;
            }
            let right = nodes[left as usize].next as usize;
            nodes[right].with_next = NO_JOIN;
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
    }
}
