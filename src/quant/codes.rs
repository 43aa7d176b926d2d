//! Moves codes between their packed form and one signed byte each.

use super::vectors::*;
use super::{Geometry, Store};
use crate::simd::*;
use crate::tensor::Scratch;
use crate::tensor::copy::copy_short;

impl Geometry {
    /// The bits of storage that one code takes. Not for GGUF.
    #[inline]
    pub(super) fn stored_bits(&self) -> u32 {
        if self.scheme.store == Store::Native { 8 } else { self.scheme.format.bits }
    }

    /// The size of a *unit*, the least that can be unpacked by itself (a byte, or a GGUF block), as `(codes, bytes)`.
    /// `codes` is a power of two.
    #[inline]
    pub(super) fn unit(&self) -> (usize, usize) {
        self.scheme.format.gguf().map_or((8 >> self.stored_bits().ilog2(), 1), |gguf| (gguf.values, gguf.bytes))
    }

    /// Finds the code of element `start`. Returns the byte offset of its unit, its index in that unit, and the number
    /// of codes from there to the row's padding, which is `usize::MAX` if rows have none.
    #[inline]
    pub(super) fn locate(&self, start: usize) -> (usize, usize, usize) {
        let (codes, bytes) = self.unit();
        let shift = codes.trailing_zeros();
        let padded = self.row_len & (codes - 1) != 0 || (self.row_len >> shift) * bytes != self.row_bytes;
        let (row, column, rest) = if padded {
            (start / self.row_len, start % self.row_len, self.row_len - start % self.row_len)
        } else {
            (0, start, usize::MAX)
        };
        (row * self.row_bytes + (column >> shift) * bytes, column & (codes - 1), rest)
    }

    pub(super) fn read_codes(&self, bytes: &[u8], mut start: usize, out: &mut [i8]) {
        let mut out: &mut [u8] = bytemuck::cast_slice_mut(out);
        let step = self.step();
        let mut scratch = Scratch::uninit();
        while !out.is_empty() {
            let (mut at, skip, rest) = self.locate(start);
            let (mut len, out_len) = (out.len().min(rest), out.len());
            let padded = (len + step - 1) & !(step - 1);
            if skip == 0 && padded <= out_len {
                // What runs past the end of a row is overwritten by the next.
                self.unpack(&bytes[at..], &mut out[..padded]);
                while rest == self.row_len && len + padded <= out_len {
                    at += self.row_bytes;
                    self.unpack(&bytes[at..], &mut out[len..][..padded]);
                    len += rest;
                }
            } else if skip == 0 && len >= step {
                len &= !(step - 1);
                self.unpack(&bytes[at..], &mut out[..len]);
            } else {
                let codes = scratch.take(step);
                self.unpack(&bytes[at..], codes);
                len = len.min(step - skip);
                out[..len].copy_from_slice(&codes[skip..][..len]);
            }
            (start, out) = (start + len, &mut out[len..]);
        }
    }

    /// ORs `codes` into `bytes` from element `start` on, so the codes there must still be zero. `bytes` may be the
    /// storage from any row on, and `start` then counts from that row. For GGUF, `start` must begin a block.
    pub(super) fn write_codes(&self, bytes: &mut [u8], start: usize, codes: &[i8]) {
        let mut codes: &[u8] = bytemuck::cast_slice(codes);
        if codes.is_empty() {
            return;
        }
        let ((unit, unit_bytes), step) = (self.unit(), self.step());
        let (is_gguf, shift) = (self.scheme.format.gguf().is_some(), unit.trailing_zeros());
        let (mut at, mut skip, mut rest) = self.locate(start);
        let mut next_row = if rest == usize::MAX { 0 } else { (start / self.row_len + 1) * self.row_bytes };
        let mut scratch = Scratch::uninit();
        while !codes.is_empty() {
            let mut len = codes.len().min(rest);
            if skip == 0 && len >= step {
                len &= !(step - 1);
                self.pack(&codes[..len], &mut bytes[at..]);
            } else {
                // Zeros around the codes leave their neighbours' bits as they are.
                len = len.min(step - skip);
                let (padded, packed) = scratch.take::<u8>(step + 16).split_at_mut(step);
                padded.as_chunks_mut::<16>().0.iter_mut().for_each(|vector| store(vector, held(0u8)));
                copy_short(&codes[..len], &mut padded[skip..][..len]);
                if is_gguf {
                    self.pack(padded, &mut bytes[at..]);
                } else {
                    self.pack(padded, packed);
                    match bytes[at..].first_chunk_mut::<16>() {
                        Some(place) => *place = (load(place) | load(packed)).to_array(),
                        None => bytes[at..].iter_mut().zip(packed).for_each(|(byte, bits)| *byte |= *bits),
                    }
                }
            }
            (at, skip, rest) = if len == rest {
                next_row += self.row_bytes;
                (next_row - self.row_bytes, 0, self.row_len)
            } else {
                (at + ((skip + len) >> shift) * unit_bytes, 0, rest - len)
            };
            codes = &codes[len..];
        }
    }

    /// The codes that the kernels take at a time: a GGUF block, or a vector of bytes.
    #[inline]
    pub(super) fn step(&self) -> usize {
        self.unit().0 * if self.scheme.format.gguf().is_some() { 1 } else { 16 }
    }

    /// The bits of a code that are stored. As in Burn, an integer code is sign-extended to fill a byte of its own, and
    /// other codes are not.
    #[inline]
    fn code_mask(&self) -> u8 {
        let format = self.scheme.format;
        u8::MAX >> (8 - if format.has_bit_patterns() { format.bits } else { self.stored_bits() })
    }

    /// Unpacks codes until `out` is full. Its length is a multiple of [`Geometry::step`]. Codes past the end of `bytes`
    /// are arbitrary.
    pub(super) fn unpack(&self, bytes: &[u8], out: &mut [u8]) {
        if let Some(gguf) = self.scheme.format.gguf() {
            return (gguf.unpack)(bytes, out);
        }
        let (vectors, rest) = bytes.as_chunks::<16>();
        let (within, past) = out.split_at_mut(out.len().min(vectors.len().saturating_mul(self.step())));
        self.unpack_vectors(vectors, within);
        if !past.is_empty() {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            self.unpack_vectors(&[padded], past);
        }
    }

    fn unpack_vectors(&self, vectors: &[[u8; 16]], out: &mut [u8]) {
        // This sign-extends: flipping a field's sign bit adds half its range, which is subtracted once the field has a
        // whole byte.
        match self.stored_bits() {
            8 => unpack_fields(vectors, 8, 0, 0, out),
            4 => unpack_fields(vectors, 4, 0x88, 8, out),
            _ => unpack_fields(vectors, 2, 0xaa, 2, out),
        }
    }

    /// Packs whole GGUF blocks, or codes that fill whole vectors.
    fn pack(&self, codes: &[u8], bytes: &mut [u8]) {
        if let Some(gguf) = self.scheme.format.gguf() {
            return gguf.pack(codes, bytes);
        }
        #[inline(always)]
        fn join(first: U8, second: U8, bits: u32) -> U8 {
            let mask = splat((1u8 << bits) - 1);
            let joined =
                |fields: U8| (fields & mask).bitcast::<U16>() | ((fields & mask).bitcast::<U16>() >> (8 - bits));
            joined(first).narrow(joined(second))
        }
        let out = bytes.as_chunks_mut::<16>().0.iter_mut();
        match self.stored_bits() {
            8 => {
                let mask = splat(self.code_mask());
                out.zip(codes.as_chunks::<16>().0).for_each(|(out, codes)| store(out, load(codes) & mask));
            }
            4 => out
                .zip(codes.as_chunks::<32>().0)
                .for_each(|(out, codes)| store(out, join(load(codes), load(&codes[16..]), 4))),
            _ => out.zip(codes.as_chunks::<64>().0).for_each(|(out, codes)| {
                let [a, b, c, d] = four!(|i| load(&codes[16 * i..]));
                store(out, join(join(a, b, 2), join(c, d, 2), 4));
            }),
        }
    }
}
