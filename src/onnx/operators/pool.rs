//! Pools, and the inverse of a maximum's.

use super::convolution::{AutoPad, WindowAttributes};
use super::{Node, OperatorTable};
use crate::error::{List, Result, ensure};
use crate::graph::{Dim, Id, Info, Infos, Inputs, Operator, Outputs, Rule};
use crate::ops::reduce::{Extreme, ReduceDims, extreme, mean, norm};
use crate::ops::resample::{PoolDim, PoolKind, max_positions, pool_dims};
use crate::ops::{index, view};
use crate::tensor::{DType, Shape, Tensor, checked_numel};

pub const OPERATORS: OperatorTable = &[
    ("AveragePool", average_pool),
    ("GlobalAveragePool", |node| global(node, |x, over| mean(x, over, None))),
    ("GlobalLpPool", global_lp_pool),
    ("GlobalMaxPool", |node| global(node, |x, over| extreme(x, over, Extreme::Largest))),
    ("LpPool", lp_pool),
    ("MaxPool", max_pool),
    ("MaxUnpool", max_unpool),
];

/// `[x]`: the pooled values, and for a maximum their positions too.
struct PoolOperator {
    kind: PoolKind,
    window: WindowAttributes,
    ceil_mode: bool,
    /// Whether positions count down the columns of a plane.
    by_columns: bool,
}

fn read_window(node: &mut Node) -> Result<WindowAttributes> {
    let window = WindowAttributes::read(node)?;
    ensure!(!window.kernel.is_empty(), Format, "the attribute kernel_shape is missing");
    Ok(window)
}

impl PoolOperator {
    fn read(node: &mut Node, kind: PoolKind) -> Result<Self> {
        let window = read_window(node)?;
        ensure!(window.kernel.len() <= 3, Format, "pools over {} dims are not supported", window.kernel.len());
        // Automatic padding settles the number of outputs by itself.
        let ceil_mode = node.flag("ceil_mode", false)? && window.auto_pad == AutoPad::Explicit;
        Ok(Self { kind, window, ceil_mode, by_columns: false })
    }

    fn emit(self, node: &mut Node) -> Result<Vec<Id>> {
        let x = node.input(0)?;
        let positions = self.kind == PoolKind::Max && node.wants(1);
        Ok(node.graph().add_node(std::rc::Rc::new(self), &[x], 1 + usize::from(positions)))
    }

    fn dims(&self, sizes: &[usize]) -> Result<Vec<PoolDim>> {
        let WindowAttributes { kernel, strides, dilations, .. } = &self.window;
        let dim = |(dim, padding): (usize, &[isize; 2])| PoolDim {
            kernel: kernel[dim],
            stride: strides.get(dim).copied().unwrap_or(1),
            dilation: dilations.get(dim).copied().unwrap_or(1),
            padding: padding.map(isize::unsigned_abs),
        };
        Ok(self.window.padding(sizes, kernel)?.iter().enumerate().map(dim).collect())
    }

    fn output_shape(&self, x: &[Dim]) -> Option<Vec<Dim>> {
        let sizes = x.get(2..).filter(|sizes| sizes.len() == self.window.kernel.len())?;
        let mut shape = x[..2].to_vec();
        match sizes.iter().map(|size| usize::try_from(size.fixed()?).ok()).collect::<Option<Shape>>() {
            Some(sizes) => {
                for (dim, &size) in self.dims(&sizes).ok()?.iter().zip(&sizes) {
                    shape.push(Dim::Fixed(dim.outputs(size, self.ceil_mode).ok()? as i64));
                }
            }
            None => shape.resize(x.len(), Dim::UNKNOWN),
        }
        Some(shape)
    }
}

fn check_rank(x: &Tensor, kernel: &[usize]) -> Result<()> {
    let (rank, shape) = (kernel.len() + 2, List(x.shape()));
    ensure!(x.rank() == rank, Shape, "the input must have {rank} dims for this kernel_shape, not shape {shape}");
    Ok(())
}

impl Operator for PoolOperator {
    fn name(&self) -> &str {
        match self.kind {
            PoolKind::Max => "MaxPool",
            PoolKind::Average { .. } => "AveragePool",
            PoolKind::Norm(_) => "LpPool",
        }
    }

    fn run(&self, inputs: &mut Inputs) -> Result<Outputs> {
        let x = inputs.tensor(0)?;
        check_rank(x, &self.window.kernel)?;
        if self.kind != PoolKind::Max {
            check_float(x)?;
        }
        let dims = self.dims(&x.shape()[2..])?;
        let pooled = pool_dims(x, self.kind, &dims, self.ceil_mode)?;
        if inputs.output_count < 2 {
            return Ok(pooled.into());
        }
        let positions = max_positions(x, &pooled, &dims, self.ceil_mode, self.by_columns)?;
        Ok(vec![pooled, positions].into())
    }

    fn infer(&self, inputs: &Infos, outputs: &mut [Info]) -> Option<()> {
        let shape = inputs[0].shape.as_deref().and_then(|shape| self.output_shape(shape));
        for (output, dtype) in outputs.iter_mut().zip([inputs[0].dtype, Some(DType::I64)]) {
            *output = Info { dtype, shape: shape.clone(), ints: None };
        }
        Some(())
    }
}

fn check_float(x: &Tensor) -> Result<()> {
    ensure!(x.dtype().is_float(), Dtype, "the input must hold floats, not {}", x.dtype());
    Ok(())
}

fn average_pool(node: &mut Node) -> Result<Vec<Id>> {
    let count_include_pad = node.flag("count_include_pad", false)?;
    PoolOperator::read(node, PoolKind::Average { count_include_pad })?.emit(node)
}

fn max_pool(node: &mut Node) -> Result<Vec<Id>> {
    let by_columns = node.flag("storage_order", false)?;
    node.set_element(1, None);
    PoolOperator { by_columns, ..PoolOperator::read(node, PoolKind::Max)? }.emit(node)
}

fn read_power(node: &mut Node) -> Result<f64> {
    let power = node.int("p", 2)?;
    ensure!(power > 0, Format, "p must be positive, not {power}");
    Ok(power as f64)
}

fn lp_pool(node: &mut Node) -> Result<Vec<Id>> {
    let power = read_power(node)?;
    PoolOperator::read(node, PoolKind::Norm(power))?.emit(node)
}

fn global_lp_pool(node: &mut Node) -> Result<Vec<Id>> {
    let power = read_power(node)?;
    global(node, move |x, over| norm(x, over, power))
}

fn global(node: &mut Node, reduce: impl Fn(&Tensor, ReduceDims) -> Result<Tensor> + 'static) -> Result<Vec<Id>> {
    let infer = |inputs: &Infos, outputs: &mut [Info]| {
        outputs[0].dtype = inputs[0].dtype;
        let mut shape = inputs[0].shape.clone()?;
        shape.get_mut(2..)?.fill(Dim::Fixed(1));
        outputs[0].shape = Some(shape);
        Some(())
    };
    node.function(1, Rule::Custom(infer), move |inputs| {
        let x = inputs.tensor(0)?;
        Ok(reduce(x, spatial_dims(x)?)?.into())
    })
}

fn spatial_dims(x: &Tensor) -> Result<ReduceDims> {
    check_float(x)?;
    ensure!(x.rank() > 2, Shape, "the input must be [batch, channels] and spatial dims, not {}", List(x.shape()));
    ReduceDims::new(x, &(2..x.rank() as isize).collect::<Vec<_>>(), true)
}

fn max_unpool(node: &mut Node) -> Result<Vec<Id>> {
    let window = read_window(node)?;
    ensure!(
        window.dilations.is_empty() && window.auto_pad == AutoPad::Explicit,
        Format,
        "it has no dilations or auto_pad"
    );
    node.function(3, Rule::SameRank, move |inputs| {
        let (x, positions) = (inputs.tensor(0)?, inputs.tensor(1)?);
        check_rank(x, &window.kernel)?;
        let (given, wanted) = (List(positions.shape()), List(x.shape()));
        ensure!(positions.shape() == x.shape(), Shape, "the indices have shape {given}, not the input's {wanted}");
        let shape = if inputs.optional(2)?.is_some() { inputs.shape(2)? } else { unpooled_shape(x.shape(), &window)? };
        ensure!(shape.len() == x.rank(), Shape, "output_shape {} does not have {} dims", List(&shape), x.rank());
        let flat = |tensor: &Tensor| view::reshape_to(tensor, &[tensor.numel()]);
        let zeros = Tensor::zeros(x.dtype(), &[checked_numel(&shape)?])?;
        Ok(view::reshape_to(&index::scatter(&zeros, 0, &flat(positions)?, &flat(x)?.into(), None)?, &shape)?.into())
    })
}

/// The smallest input that a pool would turn into `pooled`.
fn unpooled_shape(pooled: &[usize], window: &WindowAttributes) -> Result<Shape> {
    let mut shape = Shape::from_slice(pooled);
    for (dim, [before, after]) in window.padding(&pooled[2..], &window.kernel)?.into_iter().enumerate() {
        let stride = window.strides.get(dim).map_or(1, |&stride| stride as i64);
        let size = (pooled[dim + 2] as i64 - 1) * stride + window.kernel[dim] as i64 - before as i64 - after as i64;
        ensure!((0..=i32::MAX.into()).contains(&size), Shape, "the output cannot have a size of {size}");
        shape[dim + 2] = size as usize;
    }
    Ok(shape)
}
