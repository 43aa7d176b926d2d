//! `Pack` and `Unpack`. Each group of codes is read as the digits of one number, and a row's numbers are stored one
//! after another with no padding bits.

use super::{Node, OperatorTable};
use crate::error::{Result, ensure, fail};
use crate::formats::onnx::ElementType;
use crate::graph::{Id, Info, Rule};
use crate::ops::view;
use crate::tensor::{DType, Shape, Tensor};

pub const OPERATORS: OperatorTable = &[("Pack", pack), ("Unpack", unpack)];

#[derive(Clone, Copy)]
struct Packing {
    axis: isize,
    radix: u64,
    /// The codes in a group.
    digits: usize,
    /// The bits that a group takes.
    bits: u32,
}

impl Packing {
    fn read(node: &mut Node) -> Result<Self> {
        let (radix, digits) =
            match (node.optional_int("bits")?, node.optional_int("radix")?, node.optional_int("group_size")?) {
                (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
                (None, Some(radix @ 2..=256), Some(digits @ 1..=62)) if radix.checked_pow(digits as u32).is_some() => {
                    (radix as u64, digits as usize)
                }
                _ => fail!(
                    Format,
                    "give either bits from 1 to 8, or a radix from 2 to 256 and a group_size that fits 63 bits"
                ),
            };
        Ok(Self { axis: node.axis(-1)?, radix, digits, bits: (radix.pow(digits as u32) - 1).ilog2() + 1 })
    }

    /// The elements of `dtype` that so many codes take.
    fn words(self, codes: usize, dtype: DType) -> usize {
        let words = (codes.div_ceil(self.digits) as u64 * u64::from(self.bits)).div_ceil(8 * dtype.width() as u64);
        words.min(i32::MAX as u64) as usize
    }

    /// Turns the bytes of each row along the axis into those of a zeroed row of `len` elements of `dtype`.
    fn map_rows(self, x: &Tensor, len: usize, dtype: DType, convert: fn(Self, &[u8], &mut [u8])) -> Result<Tensor> {
        let rows = view::transpose(x, self.axis, -1)?.dense()?;
        let mut shape = Shape::from_slice(rows.shape());
        let row_bytes = std::mem::replace(&mut shape[x.rank() - 1], len).saturating_mul(x.dtype().width());
        let mut result = Tensor::zeros(dtype, &shape)?;
        if result.numel() > 0 {
            for (from, to) in rows.bytes().chunks(row_bytes).zip(result.bytes_mut().chunks_mut(len * dtype.width())) {
                convert(self, from, to);
            }
        }
        view::transpose(&result, self.axis, -1)
    }

    /// The bytes from the one in which a group starts, and the bit in it.
    fn start_of(self, group: usize) -> (usize, u32) {
        let bit = group as u64 * u64::from(self.bits);
        ((bit / 8) as usize, (bit % 8) as u32)
    }

    fn pack_row(self, codes: &[u8], packed: &mut [u8]) {
        for (group, digits) in codes.chunks(self.digits).enumerate() {
            let number =
                digits.iter().rev().fold(0, |number, &digit| number * self.radix + u64::from(digit) % self.radix);
            let (start, shift) = self.start_of(group);
            packed[start..]
                .iter_mut()
                .zip((u128::from(number) << shift).to_le_bytes())
                .for_each(|(byte, own)| *byte |= own);
        }
    }

    fn unpack_row(self, packed: &[u8], codes: &mut [u8]) {
        for (group, digits) in codes.chunks_mut(self.digits).enumerate() {
            let (start, shift) = self.start_of(group);
            let bits = packed[start..].iter().take(9).rev().fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
            let mut number = (bits >> shift) as u64 & ((1 << self.bits) - 1);
            for digit in digits {
                (*digit, number) = ((number % self.radix) as u8, number / self.radix);
            }
        }
    }
}

fn require_words(dtype: DType) -> Result<()> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), Dtype, "packed codes are uint8 or uint32, not {dtype}");
    Ok(())
}

fn pack(node: &mut Node) -> Result<Vec<Id>> {
    let (packing, element) = (Packing::read(node)?, node.element_attribute("output_type")?);
    let dtype = element.and_then(ElementType::dtype).unwrap_or(DType::U8);
    require_words(dtype)?;
    node.function(1, Rule::Known(vec![Info::ranked(Some(dtype), node.input_info(0).rank())]), move |inputs| {
        let codes = inputs.tensor(0)?;
        ensure!(codes.dtype() == DType::U8, Dtype, "the codes must be uint8, not {}", codes.dtype_name());
        let count = codes.shape()[view::existing_dim(packing.axis, codes.rank())?];
        Ok(packing.map_rows(codes, packing.words(count, dtype), dtype, Packing::pack_row)?.into())
    })
}

fn unpack(node: &mut Node) -> Result<Vec<Id>> {
    let packing = Packing::read(node)?;
    node.function(2, Rule::Known(vec![Info::ranked(Some(DType::U8), node.input_info(0).rank())]), move |inputs| {
        let (words, count) = (inputs.tensor(0)?, inputs.size(1)?);
        require_words(words.dtype())?;
        let (given, wanted) =
            (words.shape()[view::existing_dim(packing.axis, words.rank())?], packing.words(count, words.dtype()));
        ensure!(given == wanted, Shape, "{count} codes take {wanted} words, not {given}");
        Ok(packing.map_rows(words, count, DType::U8, Packing::unpack_row)?.into())
    })
}
