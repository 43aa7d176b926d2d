//! `fromPacked` with any scheme, shape and bytes.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tensorlet::quant::{self, Calibration, FORMATS, Geometry, ScaleDtype::*, Scheme, Store};
use tensorlet::tensor::{Buffer, Shape};

fn sizes(input: &mut Unstructured) -> Result<Shape> {
    let size = |input: &mut Unstructured| {
        Ok(match input.arbitrary::<u8>()? {
            byte @ ..200 => usize::from(byte % 40),
            byte @ ..250 => 32 * usize::from(byte % 17),
            _ => input.arbitrary::<u32>()? as usize,
        })
    };
    (0..input.int_in_range(0..=4)?).map(|_| size(input)).collect()
}

fn scheme(input: &mut Unstructured) -> Result<Scheme> {
    let mut scheme = Scheme::new(input.choose_iter(FORMATS.iter())?);
    if input.arbitrary()? {
        scheme.block = if input.ratio(3, 4)? { Some(sizes(input)?) } else { None };
        scheme.scale_dtype = *input.choose(&[F32, F16, BF16, UE8M0, UE4M3])?;
        scheme.tensor_scale = input.arbitrary()?;
        scheme.store = *input.choose(&[Store::U32, Store::Native, Store::PackedNative])?;
        scheme.packed_dim = input.int_in_range(-5..=4)?;
        scheme.calibration = *input.choose(&[Calibration::MinMax, Calibration::AbsMean])?;
    }
    Ok(scheme)
}

fn check(mut input: Unstructured) -> Result<()> {
    let (scheme, shape) = (scheme(&mut input)?, sizes(&mut input)?);
    let mut bytes = input.take_rest().to_vec();
    // Bytes of the wrong length are refused at once, so most cases get the right one.
    if let Some(geometry) = Geometry::new(scheme.clone(), &shape).ok().filter(|_| bytes.len() % 16 != 15) {
        bytes = bytes.iter().chain(&[0]).copied().cycle().take(geometry.byte_len.min(1 << 14)).collect();
    }
    let Ok(tensor) = quant::from_packed(scheme, &shape, Buffer::from_slice(&bytes).unwrap()) else {
        return Ok(());
    };
    let values = tensor.dense().unwrap();
    assert_eq!(values.shape(), &shape[..]);

    // What it packs to opens again, to the same values.
    let stored = Buffer::from_slice(quant::to_bytes(&tensor).unwrap().bytes()).unwrap();
    let again = quant::from_packed(quant::scheme(&tensor).unwrap(), &shape, stored).unwrap().dense().unwrap();
    assert!(values.values::<f32>().iter().zip(again.values::<f32>()).all(|(a, b)| a == b || a.is_nan() && b.is_nan()));
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(Unstructured::new(bytes)).ok();
});
