//! Every format under every way an engine may implement the relaxed dot product, against a plain loop.

use super::multiply;
use crate::quant::{FORMATS, Geometry, Header, Kind, Packed, ScaleDtype, Scheme, panels::Panels};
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
            Kind::Gguf(_) => schemes.push((default, 1280)),
            Kind::Integer { .. } if format.name.ends_with('f') => schemes.extend([
                (block(16), 77),
                (block(48), 240),
                (block(32), 77),
                (block(512), 1536),
                (block(128), 448),
                (block(1280), 1280),
                (Scheme { scale_dtype: ScaleDtype::F16, ..default.clone() }, 96),
            ]),
            Kind::Float(_) if format.bits == 4 => schemes.extend([(block(16), 96), (block(32), 77), (block(256), 512)]),
            Kind::Float(_) => schemes.extend([(block(32), 77), (block(320), 640)]),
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
            packed.set_header(block, &Header { d, dmin, scales, mins });
        }
    }
    packed.into_tensor().unwrap()
}

fn decoded(weight: &Tensor) -> Vec<f32> {
    weight.dense().unwrap().values().to_vec()
}

fn product(x: &[f32], weight: &Tensor) -> Vec<f32> {
    let mut out = vec![f32::NAN; x.len() / weight.shape()[1] * weight.shape()[0]];
    assert!(multiply(x, weight, None, &mut out).unwrap());
    out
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
            let (rows, outputs) = (9, 30);
            let weight = weight(&scheme, outputs, depth, &mut rng);
            let (values, bytes) = (decoded(&weight), crate::quant::to_bytes(&weight).unwrap().dense().unwrap());
            let activation = |index: usize| match (index / depth, index % depth % 16) {
                (0, _) | (2.., 0) => 127.0,
                (1, _) => -127.0,
                _ => rng.i32(-127..=127) as f32,
            };
            let x: Vec<f32> = (0..rows * depth).map(activation).collect();

            let together = product(&x, &weight);
            assert!(weight.encoding::<Panels>().is_some(), "{name}");
            // So many rows take other kernels.
            assert_eq!(product(&x.repeat(4), &weight), together.repeat(4), "{name}");
            for (x, results) in x.chunks(depth).zip(together.chunks(outputs)) {
                assert_eq!(product(x, &weight), results, "{name}");
                for (values, &result) in values.chunks(depth).zip(results) {
                    let terms = || x.iter().zip(values).map(|(&x, &value)| f64::from(x) * f64::from(value));
                    let error = (f64::from(result) - terms().sum::<f64>()).abs();
                    assert!(error <= 2e-6 * terms().map(f64::abs).sum::<f64>(), "{name}: {result} is off by {error}");
                }
            }
            let bits = |values: &[f32]| bytemuck::cast_slice::<_, u32>(values).to_vec();
            assert!(bits(&decoded(&weight)) == bits(&values), "{name}");
            assert!(crate::quant::to_bytes(&weight).unwrap().dense().unwrap().bytes() == bytes.bytes(), "{name}");
        }
    }
}
