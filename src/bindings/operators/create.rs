//! Making tensors.

use crate::bindings::{
    Arg, RawArg, Sizes,
    data::Data,
    macros::{choices, operators},
};
use crate::error::Result;
use crate::ops::{convert, create, random, view};
use crate::tensor::{Buffer, DType, Scalar, Tensor};

/// Any whole number or bigint; without one, a random seed.
struct Seed(u64);

impl Arg for Seed {
    fn read(value: &RawArg) -> Result<Self> {
        let whole = Scalar::read(value)?.to_int().ok_or_else(|| value.refuse("a whole number of at most 64 bits"))?;
        Ok(Self(whole as u64))
    }
}

fn seed_or_random(seed: Option<Seed>) -> u64 {
    seed.map_or_else(random::fresh_seed, |seed| seed.0)
}

#[derive(Clone, Copy, PartialEq)]
enum Indexing {
    Ij,
    Xy,
}

choices!(Indexing { "ij" => Ij, "xy" => Xy });

fn like(x: &Tensor, value: Scalar, dtype: Option<DType>) -> Result<Tensor> {
    create::full(x.shape(), value, dtype.unwrap_or(x.dtype()))
}

/// The dtype that `tensor()` would give these scalars together.
fn default_dtype(scalars: &[Scalar]) -> DType {
    scalars.iter().fold(DType::Bool, |dtype, scalar| match (dtype, scalar.default_dtype()) {
        (DType::I64, _) | (_, DType::I64) => DType::I64,
        (_, other) => dtype.promote(other),
    })
}

operators! {
    /// Copies a TypedArray, nested arrays, a scalar, `{ data, shape, dtype }` or `{ data, dims, type }` into a tensor.
    /// The dtype defaults to the TypedArray's; for plain values to float32, bool or, with bigints, int64.
    /// A value that an integer dtype cannot hold is a `value` error.
    function tensor(data: Data; shape: Option<Sizes>, dtype: Option<DType>) -> Tensor {
        data.into_shaped(dtype, shape.as_deref())
    }

    /// Copies little-endian bytes into a tensor as they are. Without `shape` the tensor has one dim.
    function from_bytes(bytes: Buffer; dtype: DType, shape: Option<Sizes>) -> Tensor {
        convert::from_bytes(bytes, dtype, shape.as_deref())
    }

    /// A tensor of zeros.
    function zeros(shape: Sizes; dtype: DType = DType::F32) -> Tensor { Tensor::zeros(dtype, &shape) }

    /// A tensor of ones.
    function ones(shape: Sizes; dtype: DType = DType::F32) -> Tensor { create::full(&shape, Scalar::Bool(true), dtype) }

    /// A tensor filled with `value`, whose type gives the default dtype as in `tensor()`.
    function full(shape: Sizes, value: Scalar; dtype: Option<DType>) -> Tensor {
        create::full(&shape, value, dtype.unwrap_or(value.default_dtype()))
    }

    /// Zeros in the shape and dtype of `input`; for a quantized one, float32.
    function zeros_like(input: Tensor; dtype: Option<DType>) -> Tensor { Tensor::zeros(dtype.unwrap_or(input.dtype()), input.shape()) }

    /// Ones in the shape and dtype of `input`; for a quantized one, float32.
    function ones_like(input: Tensor; dtype: Option<DType>) -> Tensor { like(&input, Scalar::Bool(true), dtype) }

    /// `value` in the shape and dtype of `input`; for a quantized one, float32.
    function full_like(input: Tensor, value: Scalar; dtype: Option<DType>) -> Tensor { like(&input, value, dtype) }

    /// The coordinates of every point of a grid, from a list for each dim. Nothing is copied. With `"xy"` the first list
    /// runs along the columns and the second along the rows, as in an image.
    function meshgrid(tensors: Vec<Tensor>; indexing: Indexing = Indexing::Ij) -> Vec<Tensor> {
        view::meshgrid(tensors, indexing == Indexing::Xy)
    }

    /// The `n` x `n` identity matrix.
    function eye(n: usize; dtype: DType = DType::F32) -> Tensor { create::eye(n, dtype) }

    /// The values from `start` up to but not including `end`, `step` apart; with one argument, from 0 up to it.
    function arange(start: Scalar, end: Option<Scalar>; step: Option<Scalar>, dtype: Option<DType>) -> Tensor {
        let (start, end) = end.map_or((Scalar::Number(0.0), start), |end| (start, end));
        let step = step.unwrap_or(Scalar::Number(1.0));
        create::arange(start, end, step, dtype.unwrap_or(default_dtype(&[start, end, step])))
    }

    /// `steps` evenly spaced values from `start` to `end`, both included.
    function linspace(start: Scalar, end: Scalar, steps: usize; dtype: Option<DType>) -> Tensor {
        create::linspace(start, end, steps, dtype.unwrap_or(default_dtype(&[start, end])))
    }

    /// Uniform random floats in [0, 1). One seed gives the same values on every machine.
    function rand(shape: Sizes; dtype: DType = DType::F32, seed: Option<Seed>) -> Tensor {
        random::uniform(&shape, dtype, seed_or_random(seed))
    }

    /// Random floats from the standard normal distribution.
    function randn(shape: Sizes; dtype: DType = DType::F32, seed: Option<Seed>) -> Tensor {
        random::normal(&shape, dtype, seed_or_random(seed))
    }

    /// Uniform random integers from `low` up to but not including `high`.
    function randint(low: Scalar, high: Scalar, shape: Sizes; dtype: DType = DType::I64, seed: Option<Seed>) -> Tensor {
        random::integers(low, high, &shape, dtype, seed_or_random(seed))
    }

    /// The whole numbers from 0 up to but not including `n`, in random order.
    function randperm(n: usize; dtype: DType = DType::I64, seed: Option<Seed>) -> Tensor {
        random::permutation(n, dtype, seed_or_random(seed))
    }

    /// Draws `n` int64 positions of the last dim for each row, with chances in proportion to its elements, which need
    /// not add up to 1. Without `replacement`, none is drawn twice.
    method multinomial(x: Tensor, n: usize; replacement: bool = false, seed: Option<Seed>) -> Tensor {
        random::multinomial(&x, n, replacement, seed_or_random(seed))
    }
}
