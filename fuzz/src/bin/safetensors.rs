#![no_main]

use safetensors::{Dtype, SafeTensors};

/// Where the reference library reads the file too, it must find the same tensors.
fn check(file: &[u8]) {
    let (Some(ours), Ok(theirs)) = (tensorlet_fuzz::check_file(file), SafeTensors::deserialize(file)) else {
        return;
    };
    // Repeated names are refused on the JavaScript side.
    if ours.len() > theirs.len() {
        return;
    }
    assert_eq!(ours.len(), theirs.len());
    for (name, shape, bytes) in ours {
        let tensor = theirs.tensor(&name).unwrap();
        assert_eq!(shape, tensor.shape());
        assert!(bytes == tensor.data() || matches!(tensor.dtype(), Dtype::BOOL | Dtype::F8_E4M3 | Dtype::F8_E5M2));
    }
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    check(file);
    // Most changes to the JSON change its length, so also try the file with that put right.
    let Some(rest) = file.get(8..) else { return };
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<serde_json::Value>();
    if let Some(Ok(_)) = values.next() {
        let end = values.byte_offset();
        let length = end + rest[end..].iter().take_while(|&&byte| byte == b' ').count();
        check(&[&(length as u64).to_le_bytes(), rest].concat());
    }
});
