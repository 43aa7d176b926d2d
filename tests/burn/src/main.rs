//! Quantizes with Burn's CPU back end and prints its bytes. From the root of the checkout:
//! `cargo run --manifest-path tests/burn/Cargo.toml > tests/fixtures/burn.json`

use burn_backend::ops::{FloatTensorOps, QTensorOps};
use burn_backend::quantization::{Calibration, QuantScheme, QuantStore, QuantValue, ScaleDtype};
use burn_backend::quantization::{compute_q_params, compute_range};
use burn_backend::{FloatDType, TensorData, try_read_sync};
use burn_flex::{Flex, FlexTensor};
use serde_json::{Value, json};

const FORMATS: [(&str, QuantValue); 9] = [
    ("q8f", QuantValue::Q8F),
    ("q8s", QuantValue::Q8S),
    ("q4f", QuantValue::Q4F),
    ("q4s", QuantValue::Q4S),
    ("q2f", QuantValue::Q2F),
    ("q2s", QuantValue::Q2S),
    ("e4m3", QuantValue::E4M3),
    ("e5m2", QuantValue::E5M2),
    ("e2m1", QuantValue::E2M1),
];

const SCALES: [(&str, ScaleDtype); 5] = [
    ("float32", ScaleDtype::F32),
    ("float16", ScaleDtype::F16),
    ("bfloat16", ScaleDtype::BF16),
    ("ue8m0", ScaleDtype::UE8M0),
    ("ue4m3", ScaleDtype::UE4M3),
];

/// Shape, block (empty for one scale in all) and packed dim.
const LAYOUTS: [(&[usize], &[u8], usize); 7] = [
    (&[2, 32], &[32], 1),
    (&[3, 7], &[], 1),
    (&[4, 8], &[2, 4], 0),
    (&[4, 2, 6], &[2, 1, 3], 0),
    (&[2, 6, 3], &[3], 1),
    (&[3, 18], &[6], 1),
    (&[16, 3], &[16, 1], 0),
];

/// Eighths, so that means are exact and ties are common; a stretch of zeros; tiny, ordinary and huge values.
fn input(magnitude: f32) -> Vec<f32> {
    (0..64).map(|i| if (18..24).contains(&i) { 0.0 } else { ((i * 37 % 113) - 56) as f32 / 8.0 * magnitude }).collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// FNV-1a, which keeps the fixture small.
fn digest(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

fn main() {
    let inputs = [1.0, 1.0 / 65536.0, 262144.0, 0.37].map(input);
    let mut cases: Vec<Value> = Vec::new();
    for (dtype, value) in FORMATS {
        for (shape, block, dim) in LAYOUTS {
            for variant in 0..4 {
                let turn = cases.len();
                let (scale_name, scale_dtype) = SCALES[turn % SCALES.len()];
                let from_last = shape.len() - 1 - dim;
                let (store_name, store) = match variant {
                    0 => ("native", QuantStore::Native),
                    1 if dtype == "e2m1" => ("packedNative", QuantStore::PackedNative(from_last)),
                    _ => ("u32", QuantStore::PackedU32(from_last)),
                };
                // Burn puts a tensor scale only over these two, and not with absMean.
                let narrow = matches!(scale_dtype, ScaleDtype::F16 | ScaleDtype::UE4M3);
                let tensor_scale = narrow && !block.is_empty() && turn % 2 == 1;
                let abs_mean = variant == 2 && scale_dtype == ScaleDtype::F32 && block == [32];
                let input = if abs_mean { 0 } else { turn / 3 % inputs.len() };

                let mut scheme = QuantScheme::default().with_value(value).with_store(store);
                scheme = if block.is_empty() {
                    scheme.per_tensor(scale_dtype)
                } else {
                    scheme.per_block(block, scale_dtype)
                };
                if tensor_scale {
                    scheme = scheme.per_tensor(ScaleDtype::F32);
                }
                let values = inputs[input][..shape.iter().product()].to_vec();
                let x = FlexTensor::from_data(TensorData::new(values, shape.to_vec()));
                let q = if abs_mean {
                    let (min, max) = compute_range::<Flex>(&scheme, x.clone(), &Calibration::AbsMean);
                    Flex::quantize(x, &scheme, compute_q_params::<Flex>(&scheme, min, max))
                } else {
                    Flex::quantize_dynamic(x, &scheme)
                };
                let packed = try_read_sync(Flex::q_into_data(q.clone())).unwrap().unwrap();
                let decoded =
                    try_read_sync(Flex::float_into_data(Flex::dequantize(q, FloatDType::F32))).unwrap().unwrap();

                let mut options = json!({ "scaleDtype": scale_name, "store": store_name, "packedDim": dim });
                options["block"] = if block.is_empty() { json!("tensor") } else { json!(block) };
                if tensor_scale {
                    options["tensorScale"] = json!(true);
                }
                if abs_mean {
                    options["calibration"] = json!("absMean");
                }
                cases.push(json!([dtype, shape, options, input, hex(packed.as_bytes()), digest(decoded.as_bytes())]));
            }
        }
    }
    let lines: Vec<String> = cases.iter().map(Value::to_string).collect();
    println!("{{\"inputs\":{},\n\"cases\":[\n{}\n]}}", json!(inputs), lines.join(",\n"));
}
