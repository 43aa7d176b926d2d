//! Sorts rows of one- and two-byte elements by counting, straight into the results.
#![expect(unsafe_code)]

use super::entries::{counts_to_places, entry, key_of, position_of};

/// The shortest row that pays for the counters.
pub const SHORTEST_ROW: usize = 48;

const FETCHED_ROW: usize = 1 << 16;

/// A sort of `WIDTH`-byte elements, whose order is that of the low `WIDTH` bytes of `keys ^ flip`.
/// Single bytes are their own keys. `spare`, `values` and `indices` have space for the row.
#[inline(never)]
pub fn sort<const WIDTH: usize>(
    elements: &[u8],
    keys: &[u32],
    flip: u32,
    spare: &mut [u64],
    values: &mut [u8],
    indices: &mut [u64],
) {
    let (elements, values) = (elements.as_chunks::<WIDTH>().0, values.as_chunks_mut::<WIDTH>().0);
    let len = elements.len();
    assert!(len <= spare.len().min(values.len()).min(indices.len()) && (WIDTH == 1 || len <= keys.len()));
    // Results are written in an order that no prefetcher can follow, so bring a row that fits the cache into it first.
    if len <= FETCHED_ROW {
        indices.iter_mut().step_by(8).for_each(|index| *index = 0);
    }
    let mut places = [[0u32; 256]; WIDTH];
    let take = |places: &mut [u32; 256], digit: u32| {
        let place = &mut places[usize::from(digit as u8)];
        *place += 1;
        (*place - 1) as usize
    };
    // SAFETY: positions are below `len`, and so are places, as the same digits were counted.
    unsafe {
        let key = |at: usize| match WIDTH {
            1 => u32::from(elements.get_unchecked(at)[0]) ^ flip,
            _ => keys.get_unchecked(at) ^ flip,
        };
        macro_rules! each_position {
            ($at:ident => $body:block) => {
                let mut first = 0;
                while first + 4 <= len {
                    seq_macro::seq!(STEP in 0..4 { let $at = first + STEP; $body });
                    first += 4;
                }
                for $at in first..len $body
            };
        }
        each_position!(at => {
            let key = key(at);
            take(&mut places[0], key);
            if WIDTH == 2 {
                take(&mut places[WIDTH - 1], key >> 8);
            }
        });
        places.iter_mut().for_each(counts_to_places);
        if WIDTH == 2 {
            each_position!(at => {
                let key = key(at);
                *spare.get_unchecked_mut(take(&mut places[0], key)) = entry(key >> 8, at);
            });
        }
        each_position!(at => {
            let (digit, position) = match WIDTH {
                1 => (key(at), at),
                _ => (key_of(*spare.get_unchecked(at)), position_of(*spare.get_unchecked(at))),
            };
            let value = *elements.get_unchecked(position);
            let place = take(&mut places[WIDTH - 1], digit);
            *values.get_unchecked_mut(place) = value;
            *indices.get_unchecked_mut(place) = position as u64;
        });
    }
}
