//! onnxruntime's weights in blocks of 2, 4 or 8 bits. Each becomes a quantized tensor of exactly its values.

use super::movement::reshaped;
use super::{Node, OperatorTable};
use crate::error::{Result, ensure, fail};
use crate::formats::onnx::ElementType;
use crate::graph::operators::{Binary, Dequantize, Gather, Granularity, MatMul, Transpose};
use crate::graph::{Dim, Id, Info, Infos, Inputs, Operator, Outputs, same, saturate};
use crate::quant::{Affine, NF4};
use crate::tensor::{Buffer, DType, Tensor, checked_numel};

pub const OPERATORS: OperatorTable = &[
    ("com.microsoft.GatherBlockQuantized", gather_blocks),
    ("com.microsoft.MatMulBnb4", matmul_bnb4),
    ("com.microsoft.MatMulNBits", matmul_nbits),
];

fn bytes_of(codes: &Tensor) -> Result<Tensor> {
    ensure!(codes.dtype() == DType::U8, Dtype, "packed codes must be uint8, not {}", codes.dtype());
    codes.dense()
}

fn matrix_info(rows: usize, cols: usize) -> Info {
    Info { dtype: Some(DType::F32), shape: Some(vec![Dim::Fixed(rows as i64), Dim::Fixed(cols as i64)]), ints: None }
}

/// `[codes, scales, zero points?]`, each flat, as a matrix. Every row starts on a byte.
#[derive(PartialEq)]
struct Blocks {
    rows: usize,
    cols: usize,
    bits: usize,
    block: usize,
}

impl Blocks {
    fn read(node: &mut Node, [rows, cols]: [usize; 2], bits: usize, block: usize, places: [usize; 3]) -> Result<Id> {
        ensure!(matches!(bits, 2 | 4 | 8), Format, "bits = {bits} is not supported");
        ensure!(checked_numel(&[rows, cols])? > 0 && block > 0, Format, "the matrix and its blocks cannot be empty");
        // Flatten them. An embedding table and the output layer that is tied to it then have equal inputs, and share
        // one packed weight.
        let mut inputs = [node.input(places[0])?, node.input(places[1])?, node.optional(places[2])];
        for input in inputs.iter_mut().filter(|input| **input != Id::ABSENT) {
            *input = reshaped(node, *input, &[-1])?;
        }
        Ok(node.add(Self { rows, cols, bits, block }, &inputs))
    }

    /// Zero points are floats, or are packed as the codes are. Without any, the middle code is zero.
    fn zero_points(&self, stored: Option<&Tensor>, blocks: usize) -> Result<Tensor> {
        if let Some(floats) = stored.filter(|stored| stored.dtype().is_float()) {
            return floats.dense_as(DType::F32);
        }
        let Some(packed) = stored.map(bytes_of).transpose()? else {
            return Tensor::from_slice(&[f32::from(1u8 << (self.bits - 1))], &[]);
        };
        let mut points = Tensor::uninit(DType::F32, &[self.rows, blocks])?;
        let (per_byte, mask) = (8 / self.bits, u8::MAX >> (8 - self.bits));
        let (row_bytes, given) = (blocks.div_ceil(per_byte), packed.numel());
        ensure!(
            given == self.rows * row_bytes,
            Shape,
            "the zero points take {} bytes, not {given}",
            self.rows * row_bytes
        );
        for (row, bytes) in points.values_mut::<f32>().chunks_mut(blocks).zip(packed.bytes().chunks(row_bytes)) {
            let mut bit = 0;
            for point in row {
                *point = (bytes[bit / 8] >> (bit % 8) & mask).into();
                bit += self.bits;
            }
        }
        Ok(points)
    }
}

impl Operator for Blocks {
    fn name(&self) -> &str {
        "MatMulNBits"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let Self { rows, cols, bits, block } = *self;
        let (codes, scales) = (bytes_of(inputs.tensor(0)?)?, inputs.tensor(1)?.dense_as(DType::F32)?);
        let (blocks, given) = (cols.div_ceil(block), scales.numel());
        ensure!(given == rows * blocks, Shape, "there must be {} scales, not {given}", rows * blocks);
        ensure!(codes.numel().is_multiple_of(rows), Shape, "the codes do not make {rows} equal rows");
        let zero_points = self.zero_points(inputs.optional(2)?, blocks)?;
        let matrix = Affine {
            rows,
            cols,
            bits: bits as u32,
            signed: false,
            codes: codes.bytes(),
            row_bytes: codes.numel() / rows,
            block,
            scales: scales.values(),
            zero_points: Some(zero_points.values()),
            table: None,
        };
        Ok(matrix.to_tensor()?.into())
    }

    fn infer(&self, _: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = matrix_info(self.rows, self.cols);
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

/// `x . weight^T`
fn product(node: &mut Node, weight: Id) -> Result<Id> {
    let inputs = [node.input(0)?, node.add(Transpose(None), &[weight])];
    Ok(node.add(MatMul, &inputs))
}

fn matmul_nbits(node: &mut Node) -> Result<Vec<Id>> {
    // This attribute permits a less precise product, but does not require one.
    node.allow(&["accuracy_level"]);
    ensure!(!node.flag("weight_prepacked", false)?, Format, "weight_prepacked is not supported");
    ensure!(!node.has_input(4), Format, "the input g_idx is not supported");
    let shape = [node.size("N", None)?, node.size("K", None)?];
    let (bits, block) = (node.size("bits", Some(4))?, node.size("block_size", None)?);
    let weight = Blocks::read(node, shape, bits, block, [1, 2, 3])?;
    let (product, bias) = (product(node, weight)?, node.optional(5));
    if bias == Id::ABSENT { Ok(vec![product]) } else { node.emit(Binary::Add, &[product, bias]) }
}

fn gather_blocks(node: &mut Node) -> Result<Vec<Id>> {
    let (axis, quantized_axis) = (saturate(node.int("gather_axis", 0)?), saturate(node.int("quantize_axis", 1)?));
    let (bits, block) = (node.size("bits", Some(4))?, node.size("block_size", Some(128))?);
    let (codes, indices) = (node.input(0)?, node.input(1)?);
    node.set_element(0, node.element(2));
    let table = match node.element(0) {
        Some(element @ (ElementType::Int4 | ElementType::Uint4 | ElementType::Int2 | ElementType::Uint2)) => {
            let (granularity, inputs) =
                (Granularity { axis: quantized_axis, block }, [codes, node.input(2)?, node.optional(3)]);
            node.add(Dequantize { granularity, bits: element.bits() as u32, packs: false }, &inputs)
        }
        Some(ElementType::Plain(DType::U8)) => {
            // Several codes share a byte along the last dim.
            let info = node.info(codes);
            let sizes = info.shape.as_ref().and_then(|shape| shape.iter().map(|size| size.fixed()).collect());
            let (Some(mut sizes), true): (Option<Vec<i64>>, _) = (sizes, info.axis(quantized_axis) == info.axis(-1))
            else {
                fail!(Format, "uint8 data must have a known shape, and be quantized along its last axis");
            };
            let cols = sizes.pop().unwrap_or(0).saturating_mul(8) / bits.max(1) as i64;
            let rows = sizes.iter().fold(1i64, |rows, &size| rows.saturating_mul(size));
            let matrix = Blocks::read(node, [rows, cols].map(|size| saturate(size) as usize), bits, block, [0, 2, 3])?;
            sizes.push(cols);
            reshaped(node, matrix, &sizes)?
        }
        _ => fail!(Format, "the data must be uint8, or integers of 2 or 4 bits"),
    };
    node.emit(Gather { axis }, &[table, indices])
}

/// bitsandbytes' 4-bit floats, with the sign in the top bit.
const FP4: [f32; 16] = {
    let magnitudes = [0.0, 1.0 / 192.0, 2.0 / 3.0, 1.0, 1.0 / 3.0, 0.5, 1.0 / 6.0, 0.25];
    let [a, b, c, d, e, f, g, h] = magnitudes;
    [a, b, c, d, e, f, g, h, -a, -b, -c, -d, -e, -f, -g, -h]
};

/// `[codes, scales]` as a matrix. The first code of a byte is in its high bits, and blocks run on from row to row.
#[derive(PartialEq)]
struct TableBlocks {
    rows: usize,
    cols: usize,
    block: usize,
    table: &'static [f32; 16],
}

impl Operator for TableBlocks {
    fn name(&self) -> &str {
        "MatMulBnb4"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let Self { rows, cols, block, table } = *self;
        let (stored, scales) = (bytes_of(inputs.tensor(0)?)?, inputs.tensor(1)?.dense_as(DType::F32)?);
        let (stored, scales, count) = (stored.bytes(), scales.values::<f32>(), rows * cols);
        let fits = stored.len() == count.div_ceil(2) && scales.len() == count.div_ceil(block);
        ensure!(fits, Shape, "the codes and scales do not make a matrix [{rows}, {cols}] in blocks of {block}");
        let row_bytes = cols.div_ceil(2);
        let mut codes = Buffer::<u8>::uninit(rows * row_bytes)?;
        for (row, bytes) in codes.chunks_mut(row_bytes).enumerate() {
            let (first, from) = (row * cols, &stored[row * cols / 2..]);
            for (at, byte) in bytes.iter_mut().enumerate() {
                *byte = match first % 2 {
                    0 => from[at].rotate_left(4),
                    _ => from[at] & 0xf | from.get(at + 1).map_or(0, |next| next & 0xf0),
                };
            }
        }
        // The longest span that no row and no block cuts. A block is a power of two.
        let span = block.min(1 << cols.trailing_zeros());
        let mut by_span = Buffer::<f32>::uninit(count / span)?;
        by_span.iter_mut().enumerate().for_each(|(at, scale)| *scale = scales[at * span / block]);
        let (codes, scales, table) = (&codes[..], &by_span[..], Some(table));
        let matrix = Affine {
            rows,
            cols,
            bits: 4,
            signed: false,
            codes,
            row_bytes,
            block: span,
            scales,
            zero_points: None,
            table,
        };
        Ok(matrix.to_tensor()?.into())
    }

    fn infer(&self, _: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = matrix_info(self.rows, self.cols);
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

fn matmul_bnb4(node: &mut Node) -> Result<Vec<Id>> {
    // This attribute only matters for gradients.
    node.allow(&["training_mode"]);
    let (rows, cols, block) = (node.size("N", None)?, node.size("K", None)?, node.size("block_size", None)?);
    ensure!(checked_numel(&[rows, cols])? > 0, Format, "the matrix cannot be empty");
    ensure!(block.is_power_of_two(), Format, "block_size must be a power of two, not {block}");
    let table = match node.required_int("quant_type")? {
        0 => &FP4,
        1 => &NF4.values,
        other => fail!(Format, "quant_type = {other} is not supported"),
    };
    let inputs = [node.input(1)?, node.input(2)?];
    let mut weight = node.add(TableBlocks { rows, cols, block, table }, &inputs);
    if !node.flag("transB", true)? {
        weight = node.add(Transpose(None), &[weight]);
    }
    Ok(vec![product(node, weight)?])
}
