//! The hash tables that a tokenizer spends its time in. They are open-addressed and at most five eighths full.
//!
//! The standard `HashMap` probes a group of slots at once, which on wasm it has to emulate. It also takes several calls
//! for each look-up, and a vocabulary is loaded before the engine has optimized any of them.

/// 2^64 over the golden ratio. The high bits of a product with it depend on all bits of the other factor.
pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

fn slots_for(entries: usize) -> usize {
    (entries + entries * 3 / 5 + 8).next_power_of_two()
}

/// Keeps a file from choosing keys that collide.
fn random_seed() -> u64 {
    getrandom::u64().unwrap_or_default()
}

/// Where the search for a key starts, among a power of two of slots.
#[inline(always)]
fn home(hash: u64, slots: usize) -> usize {
    (hash >> (64 - slots.trailing_zeros())) as usize
}

/// No key is this pair.
const VACANT: u64 = u64::MAX;

/// From a pair of numbers to another.
pub struct PairMap {
    slots: Vec<(u64, [u32; 2])>,
    /// Four bits for each slot, of which each key sets one. Most searches are in vain, and end here, within the cache.
    filter: Vec<u32>,
    len: usize,
    seed: u64,
}

impl Default for PairMap {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

#[inline(always)]
fn key_of(left: u32, right: u32) -> u64 {
    u64::from(left) << 32 | u64::from(right)
}

impl PairMap {
    pub fn with_capacity(entries: usize) -> Self {
        Self::with_slots(slots_for(entries))
    }

    fn with_slots(count: usize) -> Self {
        Self { slots: vec![(VACANT, [0; 2]); count], filter: vec![0; count / 8], len: 0, seed: random_seed() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The key's bit in the filter. Its search starts at a quarter of that.
    #[inline(always)]
    fn bit_of(&self, key: u64) -> usize {
        let mixed = (key ^ self.seed).wrapping_mul(SPREAD);
        home((mixed ^ mixed >> 32).wrapping_mul(SPREAD), 4 * self.slots.len())
    }

    /// The slot that has the key, or the vacant one where it belongs.
    #[inline(always)]
    fn find(&self, key: u64, bit: usize) -> usize {
        let mut slot = bit / 4;
        while self.slots[slot].0 != key && self.slots[slot].0 != VACANT {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    #[inline(always)]
    pub fn get(&self, left: u32, right: u32) -> Option<[u32; 2]> {
        let key = key_of(left, right);
        let bit = self.bit_of(key);
        if self.filter[bit / 32] >> (bit % 32) & 1 == 0 {
            return None;
        }
        let (found, value) = self.slots[self.find(key, bit)];
        (found == key).then_some(value)
    }

    /// The value of a pair, which starts as `initial`.
    pub fn entry(&mut self, left: u32, right: u32, initial: [u32; 2]) -> &mut [u32; 2] {
        if self.len >= self.slots.len() / 8 * 5 {
            self.grow();
        }
        let key = key_of(left, right);
        let bit = self.bit_of(key);
        let slot = self.find(key, bit);
        if self.slots[slot].0 == VACANT {
            self.slots[slot] = (key, initial);
            self.filter[bit / 32] |= 1 << (bit % 32);
            self.len += 1;
        }
        &mut self.slots[slot].1
    }

    #[cold]
    fn grow(&mut self) {
        let mut larger = Self::with_slots(2 * self.slots.len());
        for ((left, right), value) in self.iter() {
            larger.entry(left, right, value);
        }
        *self = larger;
    }

    pub fn iter(&self) -> impl Iterator<Item = ((u32, u32), [u32; 2])> {
        let taken = self.slots.iter().filter(|(key, _)| *key != VACANT);
        taken.map(|&(key, value)| (((key >> 32) as u32, key as u32), value))
    }
}

/// From a token to its id.
pub struct Ids {
    entries: Vec<(&'static str, u32)>,
    /// An index into `entries` plus one, or 0 if vacant.
    slots: Vec<u32>,
    seed: u64,
}

/// Tokens are so short that the call behind `==` takes longer than this loop.
#[inline(always)]
fn is_joined(token: &[u8], left: &[u8], right: &[u8]) -> bool {
    let holds_at = |start: usize, part: &[u8]| (0..part.len()).all(|index| token[start + index] == part[index]);
    token.len() == left.len() + right.len() && holds_at(0, left) && holds_at(left.len(), right)
}

impl Ids {
    /// Of a token that is listed again, the last id counts.
    #[inline(never)]
    pub fn new(tokens: impl Iterator<Item = &'static str>, ids: &[u32]) -> Self {
        let (entries, slots) = (Vec::with_capacity(ids.len()), vec![0; slots_for(2 * ids.len())]);
        let mut table = Self { entries, slots, seed: random_seed() };
        for (token, &id) in tokens.zip(ids) {
            let slot = table.find(token.as_bytes(), &[]);
            match table.slots[slot] as usize {
                0 => {
                    table.entries.push((token, id));
                    table.slots[slot] = table.entries.len() as u32;
                }
                number => table.entries[number - 1].1 = id,
            }
        }
        table
    }

    /// The slot of the token that the two parts spell, or the vacant one where it belongs.
    #[inline(never)]
    fn find(&self, left: &[u8], right: &[u8]) -> usize {
        let step = |hash: u64, &byte: &u8| (hash.rotate_left(29) ^ u64::from(byte)).wrapping_mul(SPREAD);
        let mut slot = home(right.iter().fold(left.iter().fold(self.seed, step), step), self.slots.len());
        while let Some((token, _)) = self.entry_in(slot) {
            if is_joined(token.as_bytes(), left, right) {
                break;
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    #[inline(always)]
    fn entry_in(&self, slot: usize) -> Option<(&'static str, u32)> {
        self.entries.get((self.slots[slot] as usize).wrapping_sub(1)).copied()
    }

    #[inline(always)]
    pub fn get_joined(&self, left: &str, right: &str) -> Option<u32> {
        self.entry_in(self.find(left.as_bytes(), right.as_bytes())).map(|(_, id)| id)
    }

    #[inline(always)]
    pub fn get(&self, token: &str) -> Option<u32> {
        self.get_joined(token, "")
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u32)> {
        self.entries.iter().copied()
    }
}

const PAGE: usize = 256;

/// Remembers something about each character that has been seen.
pub struct CharacterMap<T>(Vec<Vec<Option<T>>>);

impl<T> Default for CharacterMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> CharacterMap<T> {
    #[inline(always)]
    pub fn get_or(&mut self, character: char, work_out: impl FnOnce() -> T) -> &T {
        let (page, index) = (character as usize / PAGE, character as usize % PAGE);
        if self.0.get(page).is_none_or(Vec::is_empty) {
            self.add_page(page);
        }
        match &mut self.0[page][index] {
            Some(known) => known,
            unseen => unseen.insert(work_out()),
        }
    }

    #[cold]
    fn add_page(&mut self, page: usize) {
        self.0.resize_with(self.0.len().max(page + 1), Vec::new);
        self.0[page] = vec![None; PAGE];
    }
}
