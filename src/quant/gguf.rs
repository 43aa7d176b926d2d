//! The block formats of GGUF. A block holds its own scales and its codes. A code's bits may be split between two
//! *planes*: a 5-bit code has its low four bits in one array and its fifth bit in another.
//!
//! `d` and `dmin` are ggml's names for a block's float16 scale and minimum. The `_k` formats and `iq4_xs` divide a
//! block into *groups*, each with small integers that multiply those two.
#![expect(unsafe_code)]

use super::vectors::*;
use crate::simd::*;
use crate::tensor::Scratch;
use half::f16;
use seq_macro::seq;

/// Where the low bits, or the high bits, of a block's codes lie.
pub struct Plane {
    bits: u32,
    /// Whether the plane is a plain bitmask with one bit for each code. Otherwise sixteen consecutive codes lie in
    /// sixteen bytes, at the same shift in each.
    is_bitmask: bool,
    /// For each sixteen codes, the offset of their bytes and the shift of their field.
    places: [(u8, u8); 16],
}

impl Plane {
    /// A plane of `bits` for each code, from byte `offset` on. The first `span` codes are the lowest field of `span`
    /// bytes, the next `span` codes the field above, and so on until those bytes are full.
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

/// Where the codes of a block lie.
pub(super) struct CodeLayout {
    pub values: usize,
    pub bytes: usize,
    pub zero: i8,
    pub low: Plane,
    pub high: Plane,
}

impl CodeLayout {
    /// Unpacks to signed codes, a byte each, as many whole blocks as fit both slices. Each format inlines it, to make
    /// the shifts constant.
    #[inline(always)]
    pub fn unpack(&self, bytes: &[u8], out: &mut [u8]) {
        let (low, high) = (&self.low, &self.high);
        let (low_mask, zero) = (held(u8::MAX >> (8 - low.bits)), held(self.zero as u8));
        let high_mask = held((((1u32 << high.bits) - 1) << low.bits) as u8);
        let spreading = std::hint::black_box(load(&[0, u64::MAX / 0xff])).to_bytes();
        let bit_of_lane = held(0x8040_2010_0804_0201u64).to_bytes();
        let (mut block, mut codes) = (bytes.as_ptr(), out.as_mut_ptr());
        for _ in 0..(out.len() / self.values).min(bytes.len() / self.bytes) {
            // SAFETY: the blocks fit both slices, and every plane is followed by sixteen bytes of its block.
            let read = |at: u8| unsafe { load_at(block.add(at.into())) };
            seq!(I in 0..16 {
                let index: usize = I;
                let ((low_at, low_shift), (high_at, high_shift)) = (low.places[index], high.places[index]);
                if 16 * index < self.values {
                    let mut bits = shift_down(read(low_at), low_shift.into());
                    if low.bits < 8 {
                        bits &= low_mask;
                    }
                    if high.is_bitmask {
                        let own = read(high_at).swizzle_dyn(spreading) & bit_of_lane;
                        bits |= own.simd_eq(bit_of_lane).to_vector().to_bytes() & high_mask;
                    } else if high.bits > 0 {
                        let (from, to) = (u32::from(high_shift), low.bits);
                        bits |= shift_up(shift_down(read(high_at), from.saturating_sub(to)), to.saturating_sub(from)) & high_mask;
                    }
                    unsafe { store_at(codes.add(16 * index), if self.zero == 0 { bits } else { bits - zero }) };
                }
            });
            (block, codes) = (block.wrapping_add(self.bytes), codes.wrapping_add(self.values));
        }
    }
}

/// How a block stores the integer scale and minimum of each of its groups.
#[derive(Clone, Copy, PartialEq)]
pub enum GroupScales {
    /// The block is one group.
    None,
    /// Sixteen bytes at 0: a scale in the low half and a minimum in the high one.
    Nibbles,
    /// Twelve bytes at 96: the low four bits of sixteen scales, then their high two bits. 32 means zero.
    SixBits,
    /// Twelve bytes at 4: eight scales and eight minima of six bits.
    SixBitPairs,
    /// Six bytes at 2: the high two bits of eight scales, then their low four bits. 32 means zero.
    EightSixBits,
    /// Sixteen signed bytes at 192.
    Bytes,
}

/// The byte offsets of `d` and `dmin` in a block, and how its groups' scales are stored.
pub struct Scales {
    pub d: usize,
    pub dmin: Option<usize>,
    pub fields: GroupScales,
}

/// A GGUF format, whose blocks hold `values` codes in `bytes` bytes.
pub struct Gguf {
    pub values: usize,
    pub bytes: usize,
    /// The codes that share a scale.
    pub group: usize,
    /// The stored code that means zero. Subtracting it gives the signed code.
    pub zero: i8,
    pub has_min: bool,
    low: Plane,
    high: Plane,
    pub(super) scales: Scales,
    /// [`CodeLayout::unpack`] for this format.
    pub(super) unpack: Unpack,
}

type Unpack = fn(&[u8], &mut [u8]);

/// A block's scales, unpacked. `scales` and `mins` have an entry for each group, and arbitrary ones after those. A
/// format with one group adds `dmin` to each value, and one with several subtracts `dmin * mins[group]`.
#[derive(Clone, Copy, Default)]
pub struct BlockHeader {
    pub d: f16,
    pub dmin: f16,
    pub scales: [i8; 16],
    pub mins: [u8; 16],
}

/// Multiplying a byte by this repeats it in each byte of a word.
const BYTES: u32 = 0x0101_0101;

/// Writes sixteen signed bytes times `factor`.
#[inline(always)]
fn write_scaled(out: &mut [f32], factor: f32, integers: U8) {
    let (factor, floats) = (splat(factor), integers_to_floats(integers));
    four!(|i| store(&mut out[4 * i..], floats[i] * factor));
}

impl Gguf {
    pub(super) const fn new(
        CodeLayout { values, bytes, zero, low, high }: CodeLayout,
        scales: Scales,
        unpack: Unpack,
    ) -> Self {
        let group = if matches!(scales.fields, GroupScales::None | GroupScales::SixBitPairs | GroupScales::EightSixBits)
        {
            32
        } else {
            16
        };
        Self { values, bytes, group, zero, has_min: scales.dmin.is_some(), low, high, scales, unpack }
    }

    /// The offset of a block's codes, if the block has one plane and one group.
    pub(super) fn sole_plane(&self) -> Option<usize> {
        (self.values == self.group && self.high.bits == 0).then_some(self.low.places[0].0.into())
    }

    /// The inverse of [`CodeLayout::unpack`], into planes that are still zero.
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

    /// Writes `d` and `dmin`, given as float16 bits, into each block. For formats with one group in a block.
    pub(super) fn set_halves(&self, scales: &[u16], mins: &[u16], bytes: &mut [u8]) {
        for (at, halves) in [(Some(self.scales.d), scales), (self.scales.dmin, mins)] {
            let Some(mut at) = at else { continue };
            for half in halves {
                [bytes[at], bytes[at + 1]] = half.to_le_bytes();
                at += self.bytes;
            }
        }
    }

    #[inline(always)]
    pub(super) fn header(&self, block: &[u8]) -> BlockHeader {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]);
        let sixteen = |at: usize| load(&block[at..]);
        let (nibble, top_pair) = (constant!(u8, bits 15), constant!(u8, bits 48));
        let (scales, mins) = match self.scales.fields {
            GroupScales::None => (splat(0u8), splat(0u8)),
            GroupScales::Nibbles => (sixteen(0) & nibble, shift_down(sixteen(0), 4) & nibble),
            GroupScales::SixBits => {
                let high = u32::from_le_bytes(four!(|i| block[104 + i]));
                let low = sixteen(88).bitcast::<U64>().zip_high(shift_down(sixteen(88), 4).bitcast::<U64>());
                let high = load(&[high << 4, high << 2, high, high >> 2]).to_bytes();
                (((low.to_bytes() & nibble) | (high & top_pair)) - constant!(u8, bits 32), splat(0u8))
            }
            GroupScales::SixBitPairs => {
                // The first four scales and minima have a byte each, whose top bits complete the last four.
                let (first, both) = (sixteen(4), splat(u32::from_le_bytes(four!(|i| block[12 + i]))));
                let low = both.zip_low(both >> 4).to_bytes();
                let last = (low & nibble) | (shift_down(first, 2) & top_pair);
                let all = (first & (nibble | top_pair)).bitcast::<U32>().zip_low(last.bitcast::<U32>());
                (all.to_bytes(), all.bitcast::<U64>().zip_high(all.bitcast::<U64>()).to_bytes())
            }
            GroupScales::EightSixBits => {
                let (low, _) = (sixteen(4) & nibble).interleave(shift_down(sixteen(4), 4) & nibble);
                // Each two bits are moved to the top of a lane of their own.
                let high = (splat(half(2).to_bits()) * load(&[1u16 << 14, 1 << 12, 1 << 10, 256, 64, 16, 4, 1])) >> 10;
                ((low | (high.narrow(high) & top_pair)) - constant!(u8, bits 32), splat(0u8))
            }
            GroupScales::Bytes => (sixteen(192), splat(0u8)),
        };
        let (scales, mins) = (scales.to_array(), mins.to_array());
        let dmin = self.scales.dmin.map_or(f16::ZERO, half);
        BlockHeader { d: half(self.scales.d), dmin, scales: bytemuck::cast(scales), mins }
    }

    pub(super) fn set_header(&self, header: &BlockHeader, block: &mut [u8]) {
        let mut put =
            |at: usize, words: &[u32]| block[at..][..4 * words.len()].copy_from_slice(bytemuck::cast_slice(words));
        let (scales, mins): ([u32; 4], [u32; 4]) = (bytemuck::cast(header.scales), bytemuck::cast(header.mins));
        let nibbles = |low: u32, high: u32| (low & (15 * BYTES)) | ((high & (15 * BYTES)) << 4);
        match self.scales.fields {
            GroupScales::None => {}
            GroupScales::Nibbles => put(0, &four!(|i| nibbles(scales[i], mins[i]))),
            GroupScales::SixBits => {
                let high =
                    (0..4).fold(0, |high, i| high | ((((scales[i] >> 4) ^ (2 * BYTES)) & (3 * BYTES)) << (2 * i)));
                put(96, &[nibbles(scales[0], scales[2]), nibbles(scales[1], scales[3]), high]);
            }
            GroupScales::SixBitPairs => {
                let first = |words: [u32; 4]| words[0] | ((words[1] & (48 * BYTES)) << 2);
                put(4, &[first(scales), first(mins), nibbles(scales[1], mins[1])]);
            }
            GroupScales::EightSixBits => {
                let (mut high, mut low) = (0, 0);
                for (group, &scale) in header.scales[..8].iter().enumerate() {
                    let bits = (scale + 32) as u32;
                    (high, low) = (high | bits >> 4 << (2 * group), low | (bits & 15) << (4 * group));
                }
                put(0, &[high << 16, low]);
            }
            GroupScales::Bytes => put(192, &scales),
        }
        block[self.scales.d..][..2].copy_from_slice(&header.d.to_le_bytes());
        if let Some(at) = self.scales.dmin {
            block[at..][..2].copy_from_slice(&header.dmin.to_le_bytes());
        }
    }

    /// The scales and minima of the whole blocks of `bytes`: value = scale * code - min.
    /// Both outputs need space for sixteen more.
    pub(super) fn all_factors(&self, bytes: &[u8], scales: &mut [f32], mins: &mut [f32]) {
        let count = bytes.len() / self.bytes;
        if self.scales.fields == GroupScales::None {
            self.read_halves(bytes, self.scales.d, 1.0, &mut scales[..count.next_multiple_of(8)]);
            if let Some(at) = self.scales.dmin {
                self.read_halves(bytes, at, -1.0, &mut mins[..count.next_multiple_of(8)]);
            }
            return;
        }
        let (groups, mut scratch) = (self.values / self.group, Scratch::uninit());
        let (ds, dmins) = scratch.take(2 * count.next_multiple_of(8)).split_at_mut(count.next_multiple_of(8));
        self.read_halves(bytes, self.scales.d, 1.0, ds);
        self.read_halves(bytes, self.scales.dmin.unwrap_or(0), 1.0, dmins);
        for (index, block) in bytes.chunks_exact(self.bytes).enumerate() {
            let header = self.header(block);
            write_scaled(&mut scales[index * groups..][..16], ds[index], load(&header.scales).to_bytes());
            if self.has_min {
                write_scaled(&mut mins[index * groups..][..16], dmins[index], load(&header.mins));
            }
        }
    }

    /// Reads the float16 at offset `at` of each block, times `sign`. The length of `out` is a multiple of 8, and the
    /// last block's value is repeated to fill it.
    #[inline(never)]
    fn read_halves(&self, bytes: &[u8], at: usize, sign: f32, out: &mut [f32]) {
        let (step, last, mut first) = (self.bytes, bytes[self.bytes..].len() + at, at);
        for out in out.as_chunks_mut::<8>().0 {
            // SAFETY: no offset is past that of the last block's half.
            let half = |block: usize| unsafe {
                bytes.as_ptr().add(last.min(first + block * step)).cast::<u16>().read_unaligned()
            };
            let (low, high) = halves::widen_f16(U16::load_array(TOKEN, seq!(I in 0..8 { [#(half(I),)*] })));
            store(out, low * sign);
            store(&mut out[4..], high * sign);
            first += 8 * step;
        }
    }
}
