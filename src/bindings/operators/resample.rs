//! Pools, interpolation and grid sampling.

use crate::bindings::macros::{choices, operators, typescript};
use crate::bindings::{Arg, ArgKind, RawArg, Sizes};
use crate::error::{Result, ensure, fail};
use crate::ops::grid_sample::{GridPaddingMode, GridSampleMode, GridSampleOptions, grid_sample};
use crate::ops::resample::{self, InterpolateMode, InterpolateOptions, PoolKind, PoolOptions, adaptive_average_pool};
use crate::tensor::Tensor;

choices!(InterpolateMode {
    "nearest" => Nearest, "nearest-exact" => NearestExact, "area" => Area,
    "linear" => Linear, "bilinear" => Bilinear, "trilinear" => Trilinear, "bicubic" => Bicubic,
});
choices!(GridSampleMode { "bilinear" => Bilinear, "nearest" => Nearest, "bicubic" => Bicubic });
choices!(GridPaddingMode { "zeros" => Zeros, "border" => Border, "reflection" => Reflection });

/// Values for the spatial dims, and whether they came as one bare value. That applies to every dim, while a list of one
/// is for one dim only.
struct PerDim<T>(Vec<T>, bool);

type OutputSize = PerDim<usize>;
type ScaleFactor = PerDim<f64>;

typescript!(
    "/** One size for all spatial dims, or one for each. */
export type OutputSize = number | readonly number[];
/** One factor for all spatial dims, or one for each. */
export type ScaleFactor = number | readonly number[];"
);

impl<T: Arg> Arg for PerDim<T> {
    fn read(value: &RawArg) -> Result<Self> {
        Ok(match value.number() {
            Some(_) => Self(vec![T::read(value)?], true),
            None => Self(Vec::read(value)?, false),
        })
    }
}

impl<T: Copy> PerDim<T> {
    fn for_each_dim(self, x: &Tensor) -> Vec<T> {
        let Self(values, is_bare) = self;
        if is_bare { values.repeat(x.rank().saturating_sub(2)) } else { values }
    }
}

struct PooledSize(Vec<Option<usize>>);

typescript!(
    "/** One size for all spatial dims, or one for each, where `null` keeps a dim as it is. */
export type PooledSize = number | readonly (number | null)[];"
);

impl Arg for PooledSize {
    fn read(value: &RawArg) -> Result<Self> {
        let sizes = match value.kind {
            ArgKind::Number(_) | ArgKind::BigInt => vec![Some(isize::read(value)?)],
            _ if value.items()?.is_some_and(|items| items.len() > 3) => {
                fail!(Value, "{} takes one number, or one for each of at most 3 spatial dims", value.name)
            }
            _ => Vec::<Option<isize>>::read(value)?,
        };
        ensure!(sizes.iter().flatten().all(|&size| size >= 0), Shape, "{} has a negative size", value.name);
        Ok(Self(sizes.into_iter().map(|size| size.map(isize::unsigned_abs)).collect()))
    }
}

#[inline(never)]
fn pool(
    rank: usize,
    kind: PoolKind,
    (x, kernel): (Tensor, Sizes),
    [stride, padding, dilation]: [Option<Sizes>; 3],
    ceil_mode: bool,
) -> Result<Tensor> {
    let options = PoolOptions {
        kernel: &kernel,
        stride: stride.as_deref().unwrap_or(&kernel),
        padding: padding.as_deref().unwrap_or(&[0]),
        dilation: dilation.as_deref().unwrap_or(&[1]),
        ceil_mode,
    };
    resample::pool(&x, rank, kind, &options)
}

operators! {
    /// The largest value in each window of `[batch, channels, length]` (the batch is optional).
    /// `stride` defaults to `kernel`.
    method max_pool1d(
        x: Tensor, kernel: Sizes;
        stride: Option<Sizes>, padding: Option<Sizes>, dilation: Option<Sizes>, ceil_mode: bool = false
    ) -> Tensor {
        pool(1, PoolKind::Max, (x, kernel), [stride, padding, dilation], ceil_mode)
    }

    /// The largest value in each window of `[batch, channels, height, width]` (the batch is optional).
    /// `stride` defaults to `kernel`.
    method max_pool2d(
        x: Tensor, kernel: Sizes;
        stride: Option<Sizes>, padding: Option<Sizes>, dilation: Option<Sizes>, ceil_mode: bool = false
    ) -> Tensor {
        pool(2, PoolKind::Max, (x, kernel), [stride, padding, dilation], ceil_mode)
    }

    /// The largest value in each window of `[batch, channels, depth, height, width]` (the batch is optional).
    /// `stride` defaults to `kernel`.
    method max_pool3d(
        x: Tensor, kernel: Sizes;
        stride: Option<Sizes>, padding: Option<Sizes>, dilation: Option<Sizes>, ceil_mode: bool = false
    ) -> Tensor {
        pool(3, PoolKind::Max, (x, kernel), [stride, padding, dilation], ceil_mode)
    }

    /// The mean of each window of `[batch, channels, length]` (the batch is optional).
    /// `stride` defaults to `kernel`.
    method avg_pool1d(
        x: Tensor, kernel: Sizes;
        stride: Option<Sizes>, padding: Option<Sizes>, ceil_mode: bool = false, count_include_pad: bool = true
    ) -> Tensor {
        pool(1, PoolKind::Average { count_include_pad }, (x, kernel), [stride, padding, None], ceil_mode)
    }

    /// The mean of each window of `[batch, channels, height, width]` (the batch is optional).
    /// `stride` defaults to `kernel`.
    method avg_pool2d(
        x: Tensor, kernel: Sizes;
        stride: Option<Sizes>, padding: Option<Sizes>, ceil_mode: bool = false, count_include_pad: bool = true
    ) -> Tensor {
        pool(2, PoolKind::Average { count_include_pad }, (x, kernel), [stride, padding, None], ceil_mode)
    }

    /// The mean of each window of `[batch, channels, depth, height, width]` (the batch is optional).
    /// `stride` defaults to `kernel`.
    method avg_pool3d(
        x: Tensor, kernel: Sizes;
        stride: Option<Sizes>, padding: Option<Sizes>, ceil_mode: bool = false, count_include_pad: bool = true
    ) -> Tensor {
        pool(3, PoolKind::Average { count_include_pad }, (x, kernel), [stride, padding, None], ceil_mode)
    }

    /// Averages `[batch, channels, length]` (the batch is optional) over windows that give `size` outputs.
    method adaptive_avg_pool1d(x: Tensor, size: PooledSize) -> Tensor { adaptive_average_pool(&x, 1, &size.0) }

    /// Averages `[batch, channels, height, width]` (the batch is optional) over windows that give `size` outputs.
    method adaptive_avg_pool2d(x: Tensor, size: PooledSize) -> Tensor { adaptive_average_pool(&x, 2, &size.0) }

    /// Averages `[batch, channels, depth, height, width]` (the batch is optional) over windows that give `size` outputs.
    method adaptive_avg_pool3d(x: Tensor, size: PooledSize) -> Tensor { adaptive_average_pool(&x, 3, &size.0) }

    /// Resizes the one to three dims after `[batch, channels]`, to `size` or by `scaleFactor`. `mode` defaults to
    /// "nearest". `antialias` widens the filter when shrinking, as image libraries do.
    method interpolate(
        x: Tensor;
        size: Option<OutputSize>, scale_factor: Option<ScaleFactor>, mode: Option<InterpolateMode>,
        align_corners: bool = false, antialias: bool = false
    ) -> Tensor {
        let (size, factors) = (size.map(|size| size.for_each_dim(&x)), scale_factor.map(|factor| factor.for_each_dim(&x)));
        let (size, scale_factor) = (size.as_deref(), factors.as_deref());
        let mode = mode.unwrap_or(InterpolateMode::Nearest);
        resample::interpolate(&x, &InterpolateOptions { size, scale_factor, mode, align_corners, antialias })
    }

    /// Samples `[batch, channels, height, width]` at the points of `grid`, `[batch, rows, columns, 2]`, each being x
    /// and y from -1 to 1. A volume takes x, y and z. `mode` defaults to "bilinear" and `paddingMode` to "zeros".
    method grid_sample(
        x: Tensor, grid: Tensor;
        mode: Option<GridSampleMode>, padding_mode: Option<GridPaddingMode>, align_corners: bool = false
    ) -> Tensor {
        let (mode, padding) = (mode.unwrap_or(GridSampleMode::Bilinear), padding_mode.unwrap_or(GridPaddingMode::Zeros));
        grid_sample(&x, &grid, GridSampleOptions { mode, padding, align_corners })
    }
}
