//! Deformable convolution: each tap reads the input at an offset of its own. The taps are gathered with the channels
//! last, and one product for each group weighs them.
#![expect(unsafe_code)]

use super::conv::{ConvDim, ConvGeometry, ConvOptions, ConvSettings};
use super::elementwise::add;
use super::matmul::matmul;
use super::shape::{PadMode, pad};
use super::view::{permute, reshape_to, transpose};
use crate::error::{List, Result, ensure, fail};
use crate::simd::*;
use crate::tensor::{DType, Tensor, checked_numel};
use crate::{dispatch, parallel};
use bytemuck::cast_slice_mut;

/// The width of the border of zeros around an image. A tap far outside is clamped into it, to where both its neighbours
/// are zeros.
const BORDER: usize = 2;

pub struct Deformation<'a> {
    /// `[batch, groups * taps * spatial dims, ...outputs]`, in pixels. The channels of a group share their offsets.
    pub offsets: &'a Tensor,
    /// A factor for each tap: `[batch, groups * taps, ...outputs]`.
    pub mask: Option<&'a Tensor>,
    pub groups: usize,
}

/// torchvision's form, in which the groups of both kinds follow from the shapes.
pub fn deform_conv2d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    offsets: &Tensor,
    mask: Option<&Tensor>,
    mut options: ConvOptions,
) -> Result<Tensor> {
    let (&[_, channels, _, _], &[_, inputs, height, width], &[_, shifts, _, _]) =
        (x.shape(), weight.shape(), offsets.shape())
    else {
        let shapes = (List(x.shape()), List(weight.shape()), List(offsets.shape()));
        fail!(Shape, "input {}, weight {} and offset {} must each have 4 dims", shapes.0, shapes.1, shapes.2);
    };
    options.groups = (channels / inputs.max(1)).max(1);
    let (settings, padding) = options.resolve(2, x.shape(), weight.shape())?;
    let groups = (shifts / 2 / height.max(1) / width.max(1)).max(1);
    deform_conv(x, weight, bias, Deformation { offsets, mask, groups }, &settings, &padding)
}

/// Over two or three spatial dims, for each of which `settings` and `padding` have an entry.
pub fn deform_conv(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    deformation: Deformation,
    settings: &ConvSettings,
    padding: &[[isize; 2]],
) -> Result<Tensor> {
    ensure!((4..=5).contains(&x.rank()), Shape, "the input must have 4 or 5 dims, not shape {}", List(x.shape()));
    settings.channels(weight.shape(), bias)?;
    let (geometry, shape) = ConvGeometry::new(x.shape(), weight.shape(), settings, padding)?;
    let (Deformation { offsets, mask, groups }, dtype) = (deformation, x.dtype().promote(weight.dtype()).or_float());
    let (batch, channels, outputs, computed) = (shape[0], x.shape()[1], &shape[2..], dtype.compute());
    let (rank, taps, points) = (outputs.len(), checked_numel(&weight.shape()[2..])?, checked_numel(outputs)?);
    ensure!(
        groups > 0 && channels.is_multiple_of(groups),
        Shape,
        "{channels} channels do not divide into {groups} groups"
    );
    for (name, given, per_tap) in [("offsets", Some(offsets), rank), ("mask", mask, 1)] {
        let wanted = [&[batch, groups.saturating_mul(taps).saturating_mul(per_tap)], outputs].concat();
        let given = given.map_or(&wanted[..], Tensor::shape);
        ensure!(given == wanted, Shape, "the {name} must have shape {}, not {}", List(&wanted), List(given));
    }
    let (inputs, filters) = (geometry.inputs, geometry.outputs);
    let mut patches = Tensor::zeros(computed, &[batch, points, taps, settings.groups, inputs])?;
    let channels_last = permute(&x.cast(computed)?, if rank == 2 { &[0, 2, 3, 1] } else { &[0, 2, 3, 4, 1] })?;
    let mut widths = [BORDER as isize; 8];
    widths[..2].fill(0);
    let pixels = pad(&channels_last, &widths[..2 + 2 * rank], PadMode::Constant, None)?;
    let (offsets, mask) = (offsets.dense_as(DType::F64)?, mask.map(|mask| mask.dense_as(DType::F64)).transpose()?);
    let (offsets, mask) = (offsets.values(), mask.as_ref().map(Tensor::values));
    let sampler = PatchSampler { geometry: &geometry, pixels: &pixels, offsets, mask, groups, rank };
    let (gather, patch_len) = (dispatch!(float, computed, T => gather::<T>), taps * channels);
    let cost = patch_len.saturating_add(taps.saturating_mul(32));
    parallel::rows(patches.bytes_mut(), patch_len.saturating_mul(computed.width()), cost, &|first, patches| {
        gather(&sampler, first, patches)
    });

    let patches = reshape_to(&permute(&patches, &[0, 3, 1, 2, 4])?, &[batch, settings.groups, points, taps * inputs])?;
    let weight =
        permute(&reshape_to(&weight.cast(computed)?, &[settings.groups, filters, inputs, taps])?, &[0, 3, 2, 1])?;
    let mut result = matmul(&patches, &reshape_to(&weight, &[settings.groups, taps * inputs, filters])?)?;
    if let Some(bias) = bias {
        result = add(&result, &reshape_to(bias, &[settings.groups, 1, filters])?.into())?;
    }
    reshape_to(&transpose(&result, 2, 3)?, &shape)?.dense_as(dtype)
}

struct PatchSampler<'a> {
    geometry: &'a ConvGeometry,
    /// With the channels last, and a border.
    pixels: &'a Tensor,
    offsets: &'a [f64],
    mask: Option<&'a [f64]>,
    groups: usize,
    rank: usize,
}

/// Where a tap reads: the pixel before that position, counted from the border's start, and the fraction of a pixel past
/// it. A NaN offset gives a NaN fraction.
#[inline(always)]
fn split(dim: &ConvDim, output: usize, tap: usize, offset: f64) -> (usize, f64) {
    let (place, last) = ((dim.source(output, tap) + BORDER as isize) as f64 + offset, (dim.input + BORDER) as i32);
    let place = splat(place).pmax(splat(0.0)).pmin(splat(f64::from(last)))[0];
    (place as i32 as usize, place - place.floor())
}

/// Adds the taps of the outputs from `first` on to `patches`, which has `[taps, channels]` for each.
fn gather<T: FloatLane>(sampler: &PatchSampler, first: usize, patches: &mut [u8]) {
    let &PatchSampler { geometry, offsets, mask, groups, rank, .. } = sampler;
    let (pixels, channels) = (sampler.pixels.values::<T>(), sampler.pixels.shape()[rank + 1]);
    let ([layers, rows, cols], taps, points) = (&geometry.dims, geometry.taps(), geometry.output_plane());
    let (shared, row_pitch) = (channels / groups, (cols.input + 2 * BORDER) * channels);
    let (layer_pitch, image_pitch) =
        ((rows.input + 2 * BORDER) * row_pitch, sampler.pixels.layout().strides[0] as usize);
    for (number, patch) in cast_slice_mut::<_, T>(patches).chunks_exact_mut(taps * channels).enumerate() {
        let (image, point) = ((first + number) / points, (first + number) % points);
        let output = [point / cols.output / rows.output, point / cols.output % rows.output, point % cols.output];
        for group in 0..groups {
            let (mut deep, mut down, mut across) = (0, 0, 0);
            for tap in 0..taps {
                let entry = (image * groups + group) * taps + tap;
                let last_offset = ((entry + 1) * rank - 1) * points + point;
                let (col, right) = split(cols, output[2], across, offsets[last_offset]);
                let (row, lower) = split(rows, output[1], down, offsets[last_offset - points]);
                let corner = image * image_pitch + row * row_pitch + col * channels + group * shared;
                let factor = mask.map_or(1.0, |mask| mask[entry * points + point]);
                let sums = &mut patch[tap * channels + group * shared..][..shared];
                if rank == 2 {
                    blend(sums, &pixels[corner..], [row_pitch, channels], lower, right, factor);
                } else {
                    let (layer, behind) = split(layers, output[0], deep, offsets[last_offset - 2 * points]);
                    for (layer, share) in [(layer, 1.0 - behind), (layer + 1, behind)] {
                        let pixels = &pixels[corner + layer * layer_pitch..];
                        blend(sums, pixels, [row_pitch, channels], lower, right, factor * share);
                    }
                }
                across += 1;
                if across == cols.kernel {
                    (deep, down, across) = if down + 1 < rows.kernel { (deep, down + 1, 0) } else { (deep + 1, 0, 0) };
                }
            }
        }
    }
}

/// Bilinear interpolation: adds `factor` times the channels at the point that lies the fractions `lower` and `right`
/// past the first of `pixels`.
#[inline(always)]
fn blend<T: FloatLane>(sums: &mut [T], pixels: &[T], [down, across]: [usize; 2], lower: f64, right: f64, factor: f64) {
    let (len, top, bottom) = (sums.len(), factor * (1.0 - lower), factor * lower);
    let weight = |weight: f64| num_traits::cast::<_, T>(weight).unwrap_or(T::nan());
    let [a, b, c, d] =
        [weight(top * (1.0 - right)), weight(top * right), weight(bottom * (1.0 - right)), weight(bottom * right)];
    let (sums, pixels) = (sums.as_mut_ptr(), pixels[..down + across + len].as_ptr());
    let mut at = 0;
    // SAFETY: `sums` and all four pixels have `len` channels.
    unsafe {
        while at + T::LANES <= len {
            let (upper, lower) = (pixels.add(at), pixels.add(at + down));
            let sum = load_at(upper).mul_add(splat(a), load_at(sums.add(at)));
            let sum = load_at(upper.add(across)).mul_add(splat(b), sum);
            let sum = load_at(lower).mul_add(splat(c), sum);
            store_at(sums.add(at), load_at(lower.add(across)).mul_add(splat(d), sum));
            at += T::LANES;
        }
        while at < len {
            let (upper, lower) = (pixels.add(at), pixels.add(at + down));
            // Volatile, or the compiler would vectorize this short remainder too.
            sums.add(at).write_volatile(
                *sums.add(at) + *upper * a + *upper.add(across) * b + *lower * c + *lower.add(across) * d,
            );
            at += 1;
        }
    }
}
