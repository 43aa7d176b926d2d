//! Every format under every way an engine may implement the relaxed dot product, against a plain loop.

use super::super::tests::{exact_activations, floats, reference};
use super::{LinearTarget, multiply};
use crate::quant::panels::{QuantPanels, reordered};
use crate::quant::{Affine, BlockHeader, FORMATS, FormatKind, Geometry, Packed, ScaleDtype, Scheme};
use crate::simd::dot::{ByteDot, emulated::ENGINE, probe_byte_dot};
use crate::tensor::{Shape, Tensor};
use fastrand::Rng;
use half::f16;

const ENGINES: [ByteDot; 4] = [ByteDot::Missing, ByteDot::Signed, ByteDot::Unsigned, ByteDot::Saturating];

/// Each scheme that has kernels of its own, with a row length that suits it.
fn schemes() -> Vec<(Scheme, usize)> {
    let mut schemes = Vec::new();
    for format in FORMATS.iter() {
        let default = Scheme::new(format);
        let block = |len: usize| Scheme { block: Some(Shape::from_slice(&[len])), ..default.clone() };
        match format.kind {
            FormatKind::Gguf(_) => schemes.push((default, 1280)),
            FormatKind::Integer { .. } if format.name.ends_with('f') => schemes.extend([
                (block(16), 77),
                (block(48), 240),
                (block(32), 77),
                (block(512), 1536),
                (block(128), 448),
                (block(1280), 1280),
                (Scheme { scale_dtype: ScaleDtype::F16, ..default.clone() }, 96),
            ]),
            FormatKind::Float(_) | FormatKind::Table if format.bits == 4 => {
                schemes.extend([(block(16), 96), (block(32), 77), (block(256), 512)])
            }
            FormatKind::Float(_) => schemes.extend([(block(32), 77), (block(320), 640)]),
            _ => {}
        }
    }
    schemes
}

/// The first rows hold only the least code and only the greatest, which is where sums would overflow.
fn weight(scheme: &Scheme, rows: usize, depth: usize, rng: &mut Rng) -> Tensor {
    let format = scheme.format;
    let least = format
        .gguf()
        .map_or(-1 << (format.bits - 1), |gguf| if format.bits == 8 { -128 } else { -i32::from(gguf.zero) });
    let greatest = least + (1 << format.bits) - 1;
    // The code of e2m1's least value has every bit set.
    let extremes = [if format.float().is_some() { -1 } else { least }, greatest];
    let mut packed = Packed::zeroed(Geometry::new(scheme.clone(), &[rows, depth]).unwrap()).unwrap();
    let code = |index| match extremes.get(index / depth) {
        // Normal 8-bit floats, and a few subnormals.
        _ if format.float().is_some() && format.bits == 8 => {
            (if index % 300 == 5 { 1 } else { rng.u8(8..0x7c) } | rng.u8(..2) << 7) as i8
        }
        Some(&extreme) => extreme as i8,
        None => rng.i32(least..=greatest) as i8,
    };
    packed.write_codes(0, &(0..rows * depth).map(code).collect::<Vec<_>>());
    for block in 0..packed.geometry.scale_count {
        // Either sign, and subnormal as well.
        let mut half = || f16::from_bits(rng.u16(..0x3c00) | (rng.u16(..2) << 15));
        let (d, dmin) = (half(), half());
        if format.gguf().is_none() {
            packed.set_scale(block, d.to_f32().abs());
        } else {
            let (scales, mins) = (std::array::from_fn(|_| rng.i8(0..16)), std::array::from_fn(|_| rng.u8(..16)));
            packed.set_header(block, &BlockHeader { d, dmin, scales, mins });
        }
    }
    packed.into_tensor().unwrap()
}

fn product(x: &[f32], weight: &Tensor) -> Vec<f32> {
    let mut out = vec![f32::NAN; x.len() / weight.shape()[1] * weight.shape()[0]];
    assert!(
        multiply(x, &mut [LinearTarget { weight, bias: None, epilogue: Default::default(), out: &mut out }]).unwrap()
    );
    out
}

/// Checks each row, alone and among others, to within `tolerance` of its terms' magnitudes.
fn check(name: &str, x: &[f32], weight: &Tensor, values: &[f32], tolerance: f64) {
    let (depth, together) = (weight.shape()[1], product(x, weight));
    // So many rows take other kernels.
    assert_eq!(product(&x.repeat(4), weight), together.repeat(4), "{name}");
    assert_eq!(x.chunks(depth).flat_map(|x| product(x, weight)).collect::<Vec<_>>(), together, "{name}");
    for (&result, (sum, size)) in together.iter().zip(reference(x, values, depth)) {
        let error = (f64::from(result) - sum).abs();
        assert!(error <= tolerance * size, "{name}: {result} is off by {error}");
    }
}

/// Rows that round exactly: the largest values of either sign, any values, and one with outliers.
fn activations(depth: usize, rng: &mut Rng) -> Vec<f32> {
    let mut x = exact_activations(9, depth, rng);
    x[..depth].fill(127.0);
    x[depth..2 * depth].fill(-127.0);
    for (column, outlier) in
        [(1, 3e4), ((depth / 2) | 1, -7e4), ((depth - 2) | 1, 2e4), (rng.usize(..depth - 1) | 1, 5e4)]
    {
        x[2 * depth + column] = outlier;
    }
    x
}

#[test]
fn the_probe_tells_engines_apart() {
    for engine in ENGINES {
        ENGINE.set(engine);
        assert_eq!(probe_byte_dot(), engine);
    }
}

#[test]
fn activations_that_round_exactly_give_the_dequantized_product_on_every_engine() {
    let mut rng = Rng::with_seed(1);
    for engine in ENGINES {
        ENGINE.set(engine);
        for (scheme, depth) in schemes() {
            let name = format!("{} of {depth} on {engine:?}", scheme.format.name);
            let stored = weight(&scheme, if depth < 100 { 94 } else { 30 }, depth, &mut rng);
            let weight = reordered(&stored).expect(&name);
            let (values, bytes) = (floats(&stored), crate::quant::to_bytes(&stored).unwrap());
            // The kernels round this table to 16 bits.
            let tolerance = if matches!(scheme.format.kind, FormatKind::Table) { 2e-4 } else { 2e-6 };
            check(&name, &activations(depth, &mut rng), &weight, &values, tolerance);
            let bits = |values: &[f32]| bytemuck::cast_slice::<_, u32>(values).to_vec();
            assert!(bits(&floats(&weight)) == bits(&values), "{name}");
            assert!(crate::quant::to_bytes(&weight).unwrap().bytes() == bytes.bytes(), "{name}");
        }
    }
}

/// The tensor of `affine` with random scales, and its values by the definition.
fn affine_weight(affine: Affine, rng: &mut Rng) -> (Tensor, Vec<f32>) {
    let Affine { rows, cols, bits, signed, codes, row_bytes, block, zero_points, table, .. } = affine;
    let (blocks, are_halves) = (cols.div_ceil(block), rng.bool());
    let round = |scale: f32| if are_halves { f16::from_f32(scale).to_f32() } else { scale };
    let scales: Vec<f32> = (0..rows * blocks).map(|_| round(rng.f32() - 0.3)).collect();
    let value = |index: usize| {
        let (row, col) = (index / cols, index % cols);
        let (bit, block) = (col * bits as usize, row * blocks + col / block);
        let top = codes[row * row_bytes + bit / 8] >> (bit % 8) << (8 - bits);
        let code = if signed { f32::from(top as i8 >> (8 - bits)) } else { f32::from(top >> (8 - bits)) };
        table.map_or(code - zero_points.map_or(0.0, |all| all[block]), |table| table[code as usize]) * scales[block]
    };
    (Affine { scales: &scales, ..affine }.to_tensor().unwrap(), (0..rows * cols).map(value).collect())
}

const NO_AFFINE: Affine = Affine {
    rows: 21,
    cols: 0,
    bits: 8,
    signed: false,
    codes: &[],
    row_bytes: 0,
    block: 0,
    scales: &[],
    zero_points: None,
    table: None,
};

#[test]
fn affine_weights_keep_their_values_and_take_the_integer_kernels() {
    let mut rng = Rng::with_seed(4);
    let table: [f32; 16] = std::array::from_fn(|_| 2.0 * rng.f32() - 1.0);
    for (engine, bits) in ENGINES.into_iter().flat_map(|engine| [2, 4, 8].map(|bits| (engine, bits))) {
        ENGINE.set(engine);
        for (cols, block) in [(77usize, 16), (96, 32), (101, 32), (1100, 128), (515, 515), (64, 100), (77, 5), (9, 9)] {
            for kind in ["plain", "shared", "own", "fractional", "table"] {
                let (signed, row_bytes) =
                    (kind != "table" && rng.bool(), cols.div_ceil(8 / bits as usize) + rng.usize(..2));
                let mut codes: Vec<u8> = (0..21 * row_bytes).map(|_| rng.u8(..)).collect();
                codes[..row_bytes].fill(0);
                codes[row_bytes..2 * row_bytes].fill(u8::MAX);
                let mut zero = || (rng.i32(0..1 << bits) - (i32::from(signed) << (bits - 1))) as f32;
                let (shared, fraction) = (zero(), if kind == "fractional" { 0.25 } else { 0.0 });
                let count = 21 * cols.div_ceil(block);
                let zeros: Vec<f32> =
                    (0..count).map(|_| if kind == "shared" { shared } else { zero() + fraction }).collect();
                let zero_points = (!matches!(kind, "plain" | "table")).then_some(&zeros[..]);
                let table = (kind == "table" && bits == 4).then_some(&table);
                let affine =
                    Affine { cols, bits, signed, codes: &codes, row_bytes, block, zero_points, table, ..NO_AFFINE };
                let (weight, values) = affine_weight(affine, &mut rng);

                let name = format!("{kind} {bits} bits, {cols} by {block} on {engine:?}");
                assert!(floats(&weight) == values, "{name}");
                let part = weight.with_layout(weight.layout().narrowed(0, 20, 1).narrowed(1, 3, cols - 4));
                assert!(floats(&part) == values[20 * cols + 3..21 * cols - 1], "{name}");
                let has_kernels = block > 9 && kind != "fractional";
                assert_eq!(QuantPanels::of(&weight).is_some(), has_kernels, "{name}");
                // Where zero points are taken off afterwards, sums of larger terms cancel.
                if has_kernels {
                    let x = activations(cols, &mut rng);
                    let largest = values.iter().fold(0.0, |most: f32, value| most.max(value.abs()));
                    let (found, expected) = (product(&x, &weight), reference(&x, &values, cols));
                    for (index, (&result, (sum, _))) in found.iter().zip(expected).enumerate() {
                        let size: f32 = x[index / 21 * cols..][..cols].iter().map(|value| value.abs() * largest).sum();
                        let tolerance = if table.is_some() { 4e-5 } else { 2e-6 };
                        assert!(
                            (f64::from(result) - sum).abs() <= tolerance * f64::from(size),
                            "{name}: {result}, not {sum}"
                        );
                    }
                    assert_eq!(x.chunks(cols).flat_map(|x| product(x, &weight)).collect::<Vec<_>>(), found, "{name}");
                }
            }
        }
    }
}

#[test]
fn small_bytes_are_summed_in_16_bits_without_overflow() {
    ENGINE.set(ByteDot::Saturating);
    let (mut rng, cols) = (Rng::with_seed(5), 96);
    for (zero, most) in [(128u8, 74), (100, 40), (180, 10)] {
        let mut codes: Vec<u8> = (0..21 * cols).map(|_| rng.u8(zero - most..=zero + most)).collect();
        // The worst cases: codes that are all the same, and a pair that could saturate.
        codes[..cols].fill(zero + most);
        codes[cols..2 * cols].fill(zero - most);
        codes[2 * cols..3 * cols].fill(zero + 10);
        codes[2 * cols..][..2].fill(u8::MAX);
        let zero_points = Some(&[f32::from(zero); 21][..]);
        let affine = Affine { cols, codes: &codes, row_bytes: cols, block: cols, zero_points, ..NO_AFFINE };
        let (weight, values) = affine_weight(affine, &mut rng);
        assert!(QuantPanels::of(&weight).unwrap().norm.is_some());
        // Each row of the weight, as activations, makes the largest sum that it can.
        let mut x: Vec<f32> = codes.iter().map(|&code| f32::from(code) - f32::from(zero)).collect();
        x[2 * cols + 2..3 * cols].fill(20.0);
        check(&format!("around {zero}"), &x, &weight, &values, 0.02);
    }
}
