//! A store at the ragged end of a row.

use super::*;

/// Writes as many of the vector's lanes as fit in `values`.
#[inline(always)]
pub fn store_part<T: Lane>(values: &mut [T], vector: V<T>) {
    if values.len() >= T::LANES {
        return store(values, vector);
    }
    for (value, &lane) in values.iter_mut().zip(vector.as_slice()) {
        *value = lane;
    }
}
