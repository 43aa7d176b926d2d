//! The weights with which linear and cubic interpolation blend neighbouring inputs.

use super::enlarge::Enlargement;
use super::windows::Windows;
use crate::error::Result;
use crate::tensor::{Buffer, DType, convert};

#[derive(Clone, Copy)]
pub struct Filter {
    /// The slope of Keys' cubic at a distance of 1. Without it the filter is linear.
    pub cubic: Option<f64>,
    /// The factor by which the filter is widened: 1, or more to antialias.
    pub stretch: f64,
    /// Whether taps outside the input are dropped. Otherwise they read the element at the edge.
    pub cuts_edges: bool,
}

impl Filter {
    fn weight(self, distance: f64) -> f64 {
        match (self.cubic, distance) {
            (None, _) => (1.0 - distance).max(0.0),
            (Some(a), ..1.0) => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            (Some(a), ..2.0) => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
            _ => 0.0,
        }
    }

    /// `center` places each output among the inputs. `enlarges_rows` says that this is the last dim, and that each
    /// center is less than 1 past the one before it.
    pub(super) fn windows(
        self,
        inputs: usize,
        outputs: usize,
        center: &dyn Fn(usize) -> f64,
        enlarges_rows: bool,
        dtype: DType,
    ) -> Result<Windows> {
        let (is_cubic, is_plain) = (self.cubic.is_some(), self.stretch == 1.0 && !self.cuts_edges);
        let radius = self.stretch * if is_cubic { 2.0 } else { 1.0 };
        let taps = ((2.0 * radius).ceil() as usize).saturating_add(1).min(inputs);
        let mut weights = Buffer::<f64>::zeroed(outputs.saturating_mul(taps))?;
        let last = (inputs - 1) as f64;
        let mut windows = Windows::listed(inputs, outputs, false, &mut |output| {
            let center = if is_plain && !is_cubic { center(output).max(0.0) } else { center(output) };
            let (mut place, mut end) = ((center - radius).floor() + 1.0, (center + radius).floor());
            if self.cuts_edges {
                (place, end) = (place.max(0.0), end.min(last));
            }
            let input_at = |place: f64| (place as usize).min(inputs - 1);
            let range = input_at(place)..input_at(end) + 1;
            let (weights, mut total) = (&mut weights[output * taps..][..range.len()], 0.0);
            while place <= end {
                let weight = self.weight((place - center).abs() / self.stretch);
                weights[input_at(place) - range.start] += weight;
                (total, place) = (total + weight, place + 1.0);
            }
            if !is_plain && total != 0.0 {
                weights.iter_mut().for_each(|weight| *weight /= total);
            }
            range
        })?;
        let mut converted = Buffer::uninit_elements(weights.len(), dtype.width())?;
        convert(DType::F64, bytemuck::cast_slice(&weights), dtype, &mut converted);
        windows.taps = taps;
        if enlarges_rows && dtype == DType::F32 && inputs >= 4 {
            let (weights, taps) = (bytemuck::cast_slice(&converted), if is_cubic { 4 } else { 2 });
            windows.enlargement = Some(Enlargement::new(&windows, weights, taps)?);
        }
        windows.weights = Some(converted);
        Ok(windows)
    }
}
