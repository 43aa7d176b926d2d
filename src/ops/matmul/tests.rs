//! Packed weights, epilogues and integer products against plain loops.

use super::{LinearTarget, integer_matmul, is_packed, linear_into, pack_weight};
use crate::ops::epilogue::{Activation, Epilogue};
use crate::quant::{Format, Scheme, quantize};
use crate::tensor::{DType, Layout, Tensor};
use fastrand::Rng;

pub fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.dense_as(DType::F32).unwrap().values().to_vec()
}

/// Whole numbers with 127 among every sixteen, which 8 bits hold exactly.
pub fn exact_activations(rows: usize, depth: usize, rng: &mut Rng) -> Vec<f32> {
    let value = |index: usize| if (index % depth).is_multiple_of(16) { 127 } else { rng.i32(-127..=127) };
    (0..rows * depth).map(value).map(|value| value as f32).collect()
}

/// For each output, its sum and the sum of its terms' magnitudes.
pub fn reference(x: &[f32], weights: &[f32], depth: usize) -> Vec<(f64, f64)> {
    let dot = |x: &[f32], weights: &[f32]| {
        let terms = x.iter().zip(weights).map(|(&x, &weight)| f64::from(x) * f64::from(weight));
        terms.fold((0.0, 0.0), |(sum, size), term: f64| (sum + term, size + term.abs()))
    };
    x.chunks(depth).flat_map(|x| weights.chunks(depth).map(move |weights| dot(x, weights))).collect()
}

#[test]
fn any_view_is_packed_with_its_values_and_finished_by_its_epilogue() {
    let mut rng = Rng::with_seed(2);
    for (outputs, depth) in [(1, 1), (3, 40), (9, 1), (43, 64), (150, 530)] {
        // Some are zero, and some subnormal as float16.
        let values: Vec<f32> =
            (0..outputs * depth).map(|_| (rng.f32() - 0.5) * [0.0, 1e-5, 1.0, 1.0][rng.usize(..4)]).collect();
        let rows_first = Tensor::from_slice(&values, &[outputs, depth]).unwrap();
        let mut weights = vec![quantize(&rows_first, Scheme::new(Format::named("q4s").unwrap())).unwrap()];
        weights.push(weights[0].with_layout(weights[0].layout().sliced(0, outputs - 1, outputs, -1)));
        for dtype in [DType::F32, DType::F16, DType::BF16, DType::F64] {
            let columns_first = Layout::contiguous(&[depth, outputs]).transposed(0, 1);
            weights.push(rows_first.copy_as(dtype, columns_first).unwrap());
            let plain = rows_first.cast(dtype).unwrap();
            weights.push(plain.with_layout(plain.layout().sliced(1, depth - 1, depth, -1)));
            weights.push(plain);
        }
        for weight in weights {
            let (packed, values) = (pack_weight(&weight).unwrap(), floats(&weight));
            let name = format!("{} {:?} by {:?}", weight.dtype_name(), weight.shape(), weight.layout().strides);
            assert!(floats(&packed) == values, "{name}");
            assert!(packed.dtype() == weight.dtype() || weight.dtype() == DType::F64, "{name}");
            assert!(outputs < 43 || (is_packed(&packed) && packed.is_quantized() == weight.is_quantized()), "{name}");
            for rows in [1, 9, 62] {
                let x = exact_activations(rows, depth, &mut rng);
                let [bias, residual]: [Vec<f32>; 2] =
                    [outputs, rows * outputs].map(|len| (0..len).map(|_| 99.0 * rng.f32()).collect());
                let epilogue = Epilogue { residual: Some(&residual), activation: Some(Activation::LeakyRelu(0.5)) };
                let out = &mut vec![f32::NAN; rows * outputs];
                linear_into(&x, &mut [LinearTarget { weight: &packed, bias: Some(&bias), epilogue, out }]).unwrap();
                for (index, (sum, size)) in reference(&x, &values, depth).into_iter().enumerate() {
                    let sum = sum + f64::from(bias[index % outputs]) + f64::from(residual[index]);
                    let error = (f64::from(out[index]) - sum.max(sum / 2.0)).abs();
                    assert!(error <= 2e-6 * (size + 200.0), "{name}: output {index} of {rows} rows is off by {error}");
                }
            }
        }
    }
}

#[test]
fn integer_products_are_exact() {
    let mut rng = Rng::with_seed(3);
    for (rows, depth, cols) in [(1, 1, 1), (5, 7, 3), (61, 130, 21), (2, 4099, 40)] {
        let mut draw = |len: usize| (0..len).map(|_| rng.u8(..)).collect::<Vec<u8>>();
        let (a, a_zero) = (draw(2 * rows * depth), draw(rows));
        let [b, b_zero] = [3 * depth * cols, cols].map(|len| bytemuck::cast_slice::<u8, i8>(&draw(len)).to_vec());
        let product = integer_matmul(
            &Tensor::from_slice(&a, &[2, 1, rows, depth]).unwrap(),
            Some(&Tensor::from_slice(&a_zero, &[rows]).unwrap()),
            &Tensor::from_slice(&b, &[3, depth, cols]).unwrap(),
            Some(&Tensor::from_slice(&b_zero, &[cols]).unwrap()),
        );
        let product = product.unwrap();
        assert_eq!(product.shape(), [2, 3, rows, cols]);
        for (index, &found) in product.values::<i32>().iter().enumerate() {
            let (batch, row, col) = (index / (rows * cols), index / cols % rows, index % cols);
            let left = |step: usize| i32::from(a[(batch / 3 * rows + row) * depth + step]) - i32::from(a_zero[row]);
            let right = |step: usize| i32::from(b[(batch % 3 * depth + step) * cols + col]) - i32::from(b_zero[col]);
            assert_eq!(found, (0..depth).map(|step| left(step) * right(step)).sum::<i32>());
        }
    }
}
