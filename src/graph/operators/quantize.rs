//! Between floats and integer codes: a value is `(code - zero point) * scale`.

use super::Binary;
use crate::error::{List, Result, ensure};
use crate::graph::{Info, Infos, Inputs, Operator, Outputs, same};
use crate::ops::reduce::{self, Extreme, ReduceDims};
use crate::ops::{elementwise, view};
use crate::quant::Affine;
use crate::tensor::{Buffer, DType, Layout, Scalar, Shape, Tensor};

/// Which elements share a scale, where there is more than one.
#[derive(Clone, Copy, PartialEq)]
pub struct Granularity {
    pub axis: isize,
    /// How many consecutive positions along the axis share a scale. With 0, the scales are a list with one for each
    /// position.
    pub block: usize,
}

impl Granularity {
    /// Scales or zero points in a shape that broadcasts to `shape`.
    pub fn spread(self, parameter: &Tensor, shape: &[usize]) -> Result<Tensor> {
        if parameter.numel() == 1 {
            return view::reshape_to(parameter, &[]);
        }
        let axis = self.checked_axis(parameter, shape)?;
        if self.block == 0 {
            let trailing = axis + 1..shape.len();
            return Ok(parameter.with_layout(trailing.fold(parameter.layout().clone(), |own, _| own.inserted(1, 1, 0))));
        }
        let mut repeated = Shape::from_slice(parameter.shape());
        let block = self.block.min(shape[axis]);
        repeated[axis] = repeated[axis].saturating_mul(block);
        let blocks = parameter.with_layout(parameter.layout().inserted(axis + 1, block, 0));
        let whole = view::reshape_to(&blocks, &repeated)?;
        Ok(whole.with_layout(whole.layout().narrowed(axis, 0, shape[axis])))
    }

    /// Checks the shape of the scales or zero points, and returns the resolved axis.
    fn checked_axis(self, parameter: &Tensor, shape: &[usize]) -> Result<usize> {
        let (axis, mut wanted) = (view::existing_dim(self.axis, shape.len())?, Shape::from_slice(shape));
        match self.block {
            0 => wanted = Shape::from_slice(&shape[axis..=axis]),
            block => wanted[axis] = shape[axis].div_ceil(block),
        }
        let (given, fits) = (List(parameter.shape()), parameter.shape() == &wanted[..]);
        ensure!(fits, Shape, "scales and zero points must have one element or shape {}, not {given}", List(&wanted));
        Ok(axis)
    }
}

/// `[x, scale, zero point?]`. Halfway cases go to the even code.
#[derive(Clone, Copy, PartialEq)]
pub struct Quantize {
    pub granularity: Granularity,
    pub dtype: DType,
    pub least_code: f64,
    pub greatest_code: f64,
}

impl Quantize {
    fn apply(self, x: &Tensor, scale: &Tensor, zero_point: Option<&Tensor>) -> Result<Tensor> {
        let spread = |parameter: &Tensor| self.granularity.spread(&parameter.cast(DType::F32)?, x.shape());
        let mut codes = elementwise::round(&Binary::Div.apply(&x.cast(DType::F32)?, &spread(scale)?)?)?;
        if let Some(zero_point) = zero_point {
            codes = Binary::Add.apply(&codes, &spread(zero_point)?)?;
        }
        elementwise::clamp(&codes, Some(&self.least_code.into()), Some(&self.greatest_code.into()))?.cast(self.dtype)
    }
}

impl Operator for Quantize {
    fn name(&self) -> &str {
        "QuantizeLinear"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        Ok(self.apply(inputs.tensor(0)?, inputs.tensor(1)?, inputs.optional(2)?)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = Info { dtype: Some(self.dtype), ..inputs[0].outline() };
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

/// Quantizes to uint8, with one scale and zero point chosen to cover the input's range and 0. The outputs are the
/// codes, the scale and the zero point.
#[derive(PartialEq)]
pub struct DynamicQuantize;

impl Operator for DynamicQuantize {
    fn name(&self) -> &str {
        "DynamicQuantizeLinear"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let x = inputs.tensor(0)?.cast(DType::F32)?;
        let bound = |which: Extreme| match x.numel() {
            0 => Ok(0.0),
            _ => reduce::extreme(&x, ReduceDims::dims_from(0), which).map(|bound| bound.values::<f32>()[0]),
        };
        let (least, most) = (bound(Extreme::Smallest)?.min(0.0), bound(Extreme::Largest)?.max(0.0));
        let step = if most == least { 1.0 } else { (most - least) / 255.0 };
        let zero_point = Tensor::from_slice(&[(-least / step).round_ties_even() as u8], &[])?;
        let scale = Tensor::from_slice(&[step], &[])?;
        let quantize = Quantize {
            granularity: Granularity { axis: 0, block: 0 },
            dtype: DType::U8,
            least_code: 0.0,
            greatest_code: 255.0,
        };
        Ok(vec![quantize.apply(&x, &scale, Some(&zero_point))?, scale, zero_point].into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        for (output, dtype) in outputs.iter_mut().zip([DType::U8, DType::F32, DType::U8]) {
            *output = Info { dtype: Some(dtype), shape: Some(Vec::new()), ints: None };
        }
        outputs[0].shape = inputs[0].shape.clone();
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }
}

/// `[codes, scale, zero point?]` as float32.
#[derive(Clone, Copy, PartialEq)]
pub struct Dequantize {
    pub granularity: Granularity,
    /// How many bits the codes need.
    pub bits: u32,
    /// Whether the result stays packed, as a quantized tensor whose rows are dim 0. The `packed_weights` pass sets it,
    /// after transposing the weight as its reader needs. Until then a weight is not folded, which would expand it to
    /// float32.
    pub packs: bool,
}

impl Dequantize {
    /// A quantized tensor of the same values, if each scale belongs to one row.
    fn packed(self, codes: &Tensor, scale: &Tensor, zero_point: Option<&Tensor>) -> Result<Option<Tensor>> {
        let (shape, is_blocked) = (codes.shape(), self.granularity.block > 0 && scale.numel() > 1);
        if !self.packs || !matches!(codes.dtype(), DType::I8 | DType::U8) || codes.numel() == 0 || shape.len() < 2 {
            return Ok(None);
        }
        for parameter in [Some(scale), zero_point].into_iter().flatten().filter(|parameter| parameter.numel() != 1) {
            let axis = self.granularity.checked_axis(parameter, shape)?;
            let suits =
                if is_blocked { (axis, shape.len()) == (1, 2) } else { (axis, self.granularity.block) == (0, 0) };
            if !suits {
                return Ok(None);
            }
        }
        let (rows, cols) = (shape[0], codes.numel() / shape[0]);
        let block = if is_blocked { self.granularity.block.min(cols) } else { cols };
        let by_block = |parameter: &Tensor| {
            let matrix = view::reshape(parameter, &[parameter.numel().min(rows) as isize, -1])?;
            matrix.with_layout(matrix.layout().broadcast_to(&[rows, cols.div_ceil(block)])?).dense_as(DType::F32)
        };
        let (scales, zero_points) = (by_block(scale)?, zero_point.map(by_block).transpose()?);
        let matrix = Affine {
            rows,
            cols,
            bits: self.bits,
            signed: codes.dtype() == DType::I8,
            codes: &[],
            row_bytes: cols.div_ceil(8 / self.bits as usize),
            block,
            scales: scales.values(),
            zero_points: zero_points.as_ref().map(Tensor::values),
            table: None,
        };
        if shape.len() == 2
            && let Some(columns) = view::transpose(codes, 0, 1)?.dense_bytes()
            && let Some(packed) = (Affine { codes: columns, ..matrix }).columns_to_tensor()?
        {
            return Ok(Some(packed));
        }
        let bytes = codes.dense()?;
        let narrow = (self.bits < 8).then(|| pack(bytes.bytes(), cols, self.bits)).transpose()?;
        let matrix = Affine { codes: narrow.as_deref().unwrap_or(bytes.bytes()), ..matrix };
        Ok(Some(matrix.to_tensor()?.with_layout(Layout::contiguous(shape))))
    }
}

/// Packs rows that have a byte for each code into `bits` for each, the first code in the low bits.
fn pack(codes: &[u8], cols: usize, bits: u32) -> Result<Buffer> {
    let (per_byte, mask) = (8 / bits as usize, (1 << bits) - 1);
    let mut packed = Buffer::uninit(codes.len() / cols * cols.div_ceil(per_byte))?;
    for (byte, group) in packed.iter_mut().zip(codes.chunks(cols).flat_map(|row| row.chunks(per_byte))) {
        *byte = group.iter().rev().fold(0, |byte, code| byte << bits | code & mask);
    }
    Ok(packed)
}

impl Operator for Dequantize {
    fn name(&self) -> &str {
        "DequantizeLinear"
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let (codes, scale, zero_point) = (inputs.tensor(0)?, inputs.tensor(1)?, inputs.optional(2)?);
        if let Some(packed) = self.packed(codes, scale, zero_point)? {
            return Ok(packed.into());
        }
        let spread = |parameter: &Tensor| self.granularity.spread(&parameter.cast(DType::F32)?, codes.shape());
        let mut values = codes.cast(DType::F32)?;
        if let Some(zero_point) = zero_point.filter(|_| inputs.scalar(2).ok().map(Scalar::to_f64) != Some(0.0)) {
            values = Binary::Sub.apply(&values, &spread(zero_point)?)?;
        }
        Ok(Binary::Mul.apply(&values, &spread(scale)?)?.into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        outputs[0] = Info { dtype: Some(DType::F32), ..inputs[0].outline() };
        Some(())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        same(self, other)
    }

    fn folds(&self, has_weights: bool) -> bool {
        !has_weights || self.packs
    }
}
