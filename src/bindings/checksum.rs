//! The checksum of the model cache's entries, for js/files.

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;
use xxhash_rust::xxh3::Xxh3Default;

/// XXH3 of 64 bits.
#[wasm_bindgen]
pub fn checksum(bytes: &Uint8Array) -> u64 {
    let mut hasher = Xxh3Default::new();
    each_block(bytes, &mut |block| hasher.update(block));
    hasher.digest()
}

/// The bytes pass through the stack, so this needs no memory and works when that is full.
#[inline(never)]
pub(super) fn each_block(bytes: &Uint8Array, take: &mut dyn FnMut(&[u8])) {
    let mut block = [0; 1 << 15];
    let len = bytes.length();
    for start in (0..len).step_by(block.len()) {
        let end = len.min(start + block.len() as u32);
        let block = &mut block[..(end - start) as usize];
        bytes.subarray(start, end).copy_to(block);
        take(block);
    }
}
