//! The sixteen values of 4-bit codes that are looked up.

/// The values as floats, and as the 16-bit integers that the kernels multiply.
#[derive(Clone, Copy, Default)]
pub struct CodeTable {
    pub values: [f32; 16],
    /// The low and the high byte of each `value / unit`.
    pub bytes: [[u8; 16]; 2],
    /// A power of two, so that a table of small whole numbers loses nothing. Others keep 14 bits or more.
    pub unit: f32,
}

impl CodeTable {
    /// `None` unless the values are of a size that keeps the kernels' sums finite.
    pub fn new(values: &[f32; 16]) -> Option<Self> {
        let largest = crate::quant::vectors::peak(values);
        if !(1e-6..1e4).contains(&largest) {
            return None;
        }
        let unit = f32::from_bits(largest.to_bits() & f32::INFINITY.to_bits()) / 16384.0;
        let mut bytes = [[0; 16]; 2];
        for (code, value) in values.iter().enumerate() {
            [bytes[0][code], bytes[1][code]] = ((value / unit).round_ties_even() as i16).to_le_bytes();
        }
        Some(Self { values: *values, bytes, unit })
    }
}
