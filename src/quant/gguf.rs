//! GGUF's blocks. Each holds its own scales, and its codes in one or two planes of bits.

use super::vectors::*;
use crate::simd::*;
use half::f16;

/// Some bits of every code in a block.
pub struct Plane {
    bits: u32,
    /// One bit a code in the codes' order, instead of a field in each of sixteen bytes.
    is_bitmask: bool,
    /// For each sixteen codes, the offset of their bytes and the shift of their field.
    places: [(u8, u8); 16],
}

impl Plane {
    /// `span` bytes hold as many codes in their lowest field, the next ones in the field above, and so on.
    pub(super) const fn new((offset, bits, span): (usize, u32, usize)) -> Self {
        let mut places = [(0, 0); 16];
        let mut index = 0;
        while index < 16 && bits > 0 {
            let (code, fields) = (16 * index, 8 / bits as usize);
            let byte = offset + code / (span * fields) * span + code % span;
            places[index] = (byte as u8, (code / span % fields) as u8 * bits as u8);
            index += 1;
        }
        Self { bits, is_bitmask: span == 1, places }
    }
}

/// How a block stores the integer scale and minimum of each of its groups.
#[derive(Clone, Copy, PartialEq)]
pub enum Fields {
    /// The block is one group.
    None,
    /// Sixteen bytes at 0: a scale in the low half and a minimum in the high one.
    Nibbles,
    /// Twelve bytes at 96: the low four bits of sixteen scales, then their high two bits. 32 means zero.
    SixBits,
    /// Twelve bytes at 4: eight scales and eight minima of six bits.
    SixBitPairs,
    /// Sixteen signed bytes at 192.
    Bytes,
}

pub struct Scales {
    pub d: usize,
    pub dmin: Option<usize>,
    pub fields: Fields,
}

pub struct Gguf {
    pub values: usize,
    pub bytes: usize,
    /// The codes that share a scale.
    pub group: usize,
    /// What the stored bits exceed the signed code by.
    pub zero: i8,
    pub has_min: bool,
    low: Plane,
    high: Plane,
    pub(super) scales: Scales,
}

/// All of a block but its codes. `scales` and `mins` are for the `_k` formats; the others add `dmin` to each value.
#[derive(Clone, Copy, Default)]
pub struct Header {
    pub d: f16,
    pub dmin: f16,
    pub scales: [i8; 16],
    pub mins: [u8; 16],
}

/// One in each byte of a word.
const BYTES: u32 = 0x0101_0101;

impl Gguf {
    pub(super) const fn new(values: usize, bytes: usize, zero: i8, low: Plane, high: Plane, scales: Scales) -> Self {
        let group = if matches!(scales.fields, Fields::None | Fields::SixBitPairs) { 32 } else { 16 };
        Self { values, bytes, group, zero, has_min: scales.dmin.is_some(), low, high, scales }
    }

    /// Where the codes of a block start, if they lie in one plane that one scale serves.
    pub(super) fn sole_plane(&self) -> Option<usize> {
        (self.values == self.group && self.high.bits == 0).then_some(self.low.places[0].0.into())
    }

    /// Signed codes, for as many whole blocks as both slices have.
    #[inline(never)]
    pub(super) fn unpack(&self, bytes: &[u8], out: &mut [u8]) {
        let (low, high) = (&self.low, &self.high);
        let (low_mask, zero) = (splat(u8::MAX >> (8 - low.bits)), splat(self.zero as u8));
        let high_mask = splat((((1u32 << high.bits) - 1) << low.bits) as u8);
        let spreading = std::hint::black_box(U8::from_fn(TOKEN, |lane| lane as u8 / 8));
        let bit_of_lane = std::hint::black_box(splat(0x8040_2010_0804_0201u64)).bitcast::<U8>();
        let blocks = (out.len() / self.values).min(bytes.len() / self.bytes);
        for index in 0..self.values / 16 {
            let ((low_at, low_shift), (high_at, high_shift)) = (low.places[index & 15], high.places[index & 15]);
            let (mut block, mut codes) = (bytes.as_ptr(), out.as_mut_ptr().wrapping_add(16 * index));
            macro_rules! each_block {
                (|$bytes:ident| $high_bits:expr) => {
                    for _ in 0..blocks {
                        // SAFETY: `blocks` fit both slices, and every plane is followed by sixteen bytes of its block.
                        unsafe {
                            let $bytes = load_at(block.add(high_at.into()));
                            let low_bits = shift_down(load_at(block.add(low_at.into())), low_shift.into()) & low_mask;
                            store_at(codes, (low_bits | $high_bits) - zero);
                        }
                        (block, codes) = (block.wrapping_add(self.bytes), codes.wrapping_add(self.values));
                    }
                };
            }
            if high.bits == 0 {
                each_block!(|_unused| splat(0u8));
            } else if high.is_bitmask {
                each_block!(|bytes| (bytes.swizzle_dyn(spreading) & bit_of_lane)
                    .simd_eq(bit_of_lane)
                    .to_vector()
                    .bitcast::<U8>()
                    & high_mask);
            } else {
                each_block!(|bytes| shift_up(shift_down(bytes, high_shift.into()), low.bits) & high_mask);
            }
        }
    }

    /// The inverse of [`Gguf::unpack`], into planes that are still zero.
    pub(super) fn pack(&self, codes: &[u8], bytes: &mut [u8]) {
        let zero = splat(self.zero as u8);
        for (plane, below) in [(&self.low, 0), (&self.high, self.low.bits)] {
            let mask = splat(((1u32 << plane.bits) - 1) as u8);
            for index in 0..if plane.bits == 0 { 0 } else { self.values / 16 } {
                let (at, shift) = plane.places[index & 15];
                let (mut from, mut to) = (16 * index, usize::from(at));
                while from < codes.len() {
                    let (field, place) =
                        (shift_down(load(&codes[from..]) + zero, below) & mask, &mut bytes[to..][..16]);
                    if plane.is_bitmask {
                        [place[0], place[1]] = (field.simd_eq(mask).to_bitmask() as u16).to_le_bytes();
                    } else {
                        let merged = load(place) | shift_up(field, shift.into());
                        store(place, merged);
                    }
                    (from, to) = (from + self.values, to + self.bytes);
                }
            }
        }
    }

    /// Sets the scale and the minimum of each block of a format without sub-blocks.
    pub(super) fn set_halves(&self, scales: &[u16], mins: &[u16], bytes: &mut [u8]) {
        for (at, halves) in [(Some(self.scales.d), scales), (self.scales.dmin, mins)] {
            let Some(mut at) = at else { continue };
            for half in halves {
                [bytes[at], bytes[at + 1]] = half.to_le_bytes();
                at += self.bytes;
            }
        }
    }

    #[inline]
    pub(super) fn header(&self, block: &[u8]) -> Header {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]);
        let words = |at: usize| load(&block[at..]).bitcast::<U32>().to_array();
        let (scales, mins): ([u32; 4], [u32; 4]) = match self.scales.fields {
            Fields::None => Default::default(),
            Fields::Nibbles => (four!(|i| words(0)[i] & (15 * BYTES)), four!(|i| (words(0)[i] >> 4) & (15 * BYTES))),
            Fields::SixBits => {
                let [_, first, second, high] = words(92);
                let low = [first, second, first >> 4, second >> 4];
                let stored = four!(|i| (low[i] & (15 * BYTES)) | (((high >> (2 * i)) & (3 * BYTES)) << 4));
                (bytemuck::cast((load(&stored).bitcast::<U8>() - 32).to_array()), [0; 4])
            }
            Fields::SixBitPairs => {
                let [_, scales, mins, both] = words(0);
                let eight = |first: u32, low: u32| {
                    [first & (63 * BYTES), (low & (15 * BYTES)) | ((first >> 2) & (48 * BYTES)), 0, 0]
                };
                (eight(scales, both), eight(mins, both >> 4))
            }
            Fields::Bytes => (words(192), [0; 4]),
        };
        let dmin = self.scales.dmin.map_or(f16::ZERO, half);
        Header { d: half(self.scales.d), dmin, scales: bytemuck::cast(scales), mins: bytemuck::cast(mins) }
    }

    pub(super) fn set_header(&self, header: &Header, block: &mut [u8]) {
        let mut put =
            |at: usize, words: &[u32]| block[at..][..4 * words.len()].copy_from_slice(bytemuck::cast_slice(words));
        let (scales, mins): ([u32; 4], [u32; 4]) = (bytemuck::cast(header.scales), bytemuck::cast(header.mins));
        let nibbles = |low: u32, high: u32| (low & (15 * BYTES)) | ((high & (15 * BYTES)) << 4);
        match self.scales.fields {
            Fields::None => {}
            Fields::Nibbles => put(0, &four!(|i| nibbles(scales[i], mins[i]))),
            Fields::SixBits => {
                let high =
                    (0..4).fold(0, |high, i| high | ((((scales[i] >> 4) ^ (2 * BYTES)) & (3 * BYTES)) << (2 * i)));
                put(96, &[nibbles(scales[0], scales[2]), nibbles(scales[1], scales[3]), high]);
            }
            Fields::SixBitPairs => {
                let first = |words: [u32; 4]| words[0] | ((words[1] & (48 * BYTES)) << 2);
                put(4, &[first(scales), first(mins), nibbles(scales[1], mins[1])]);
            }
            Fields::Bytes => put(192, &scales),
        }
        block[self.scales.d..][..2].copy_from_slice(&header.d.to_le_bytes());
        if let Some(at) = self.scales.dmin {
            block[at..][..2].copy_from_slice(&header.dmin.to_le_bytes());
        }
    }

    /// A scale and a minimum for each group of one block: value = scale * code - min.
    #[inline(always)]
    fn sixteen_factors(&self, header: &Header) -> [[F32; 4]; 2] {
        let both = halves::widen_f16(
            splat(u32::from(header.d.to_bits()) | (u32::from(header.dmin.to_bits()) << 16)).bitcast(),
        )
        .0;
        let (d, dmin) = (splat(both[0]), splat(both[1]));
        if self.scales.fields == Fields::None {
            let min = if self.has_min { -dmin } else { dmin };
            return [four!(|_i| d), four!(|_i| min)];
        }
        let (scales, mins) =
            (integers_to_floats(load(&header.scales).bitcast()), integers_to_floats(load(&header.mins)));
        [four!(|i| scales[i] * d), four!(|i| mins[i] * dmin)]
    }

    /// The scales and minima of the whole blocks of `bytes`. Both outputs need room for sixteen more.
    pub(super) fn all_factors(&self, bytes: &[u8], scales: &mut [f32], mins: &mut [f32]) {
        let blocks = bytes.chunks_exact(self.bytes);
        if self.scales.fields != Fields::None {
            let groups = self.values / self.group;
            for (index, block) in blocks.enumerate() {
                let [block_scales, block_mins] = self.sixteen_factors(&self.header(block));
                four!(|i| store(&mut scales[index * groups..][..16][4 * i..], block_scales[i]));
                four!(|i| store(&mut mins[index * groups..][..16][4 * i..], block_mins[i]));
            }
            return;
        }
        let count = blocks.len();
        for (at, sign, out) in [(Some(self.scales.d), 1.0, scales), (self.scales.dmin, -1.0, mins)] {
            let Some(at) = at else { continue };
            for (index, out) in out.as_chunks_mut::<8>().0[..count.div_ceil(8)].iter_mut().enumerate() {
                let (first, last) = (8 * index * self.bytes + at, (count - 1) * self.bytes + at);
                // SAFETY: no offset is past that of the last block's half.
                let half = |block: usize| unsafe {
                    bytes.as_ptr().add(last.min(first + block * self.bytes)).cast::<u16>().read_unaligned()
                };
                let (low, high) =
                    halves::widen_f16(U16::load_array(TOKEN, seq_macro::seq!(I in 0..8 { [#(half(I),)*] })));
                store(out, low * sign);
                store(&mut out[4..], high * sign);
            }
        }
    }
}
