//! Makes one float32 panel of filters: `[tap, input channel, output channel]`, for eight output channels.
#![expect(unsafe_code)]

use crate::ops::conv::lanes::load_pixels;
use crate::simd::*;
use seq_macro::seq;

/// The output channels in a panel. Past a group's last channel, a panel repeats it.
pub const PANEL: usize = 8;

/// Fills a panel from up to eight filters of `[inputs, taps]`.
#[inline(never)]
pub fn interleave(rows: &[f32], inputs: usize, taps: usize, panel: &mut [f32]) {
    let (depth, tap_stride) = (inputs * taps, panel.len() / taps);
    assert!(rows.len() >= depth && tap_stride >= inputs * PANEL);
    let row = |number: usize| rows[(number * depth).min(rows.len() - depth)..].as_ptr();
    let (low, high) = ([row(0), row(1), row(2), row(3)], [row(4), row(5), row(6), row(7)]);
    let (start, wrap) = (panel.as_mut_ptr(), taps * tap_stride);
    let mut place = 0;
    // After an input's last tap comes the next input's first.
    let mut next_target = || {
        let target = start.wrapping_add(place);
        place += tap_stride;
        place = if place >= wrap { place - wrap + PANEL } else { place };
        target
    };
    let mut at = 0;
    // SAFETY: each row has `depth` values, and the panel has a place for each.
    unsafe {
        while at + 4 <= depth {
            let (low, high) = (load_pixels(low, at), load_pixels(high, at));
            seq!(I in 0..4 {
                let target = next_target();
                store_at(target, low[I]);
                store_at(target.add(4), high[I]);
            });
            at += 4;
        }
        for at in at..depth {
            let target = next_target();
            for lane in 0..PANEL {
                *target.add(lane) = *row(lane).add(at);
            }
        }
    }
}

/// Fills a float32 panel from a panel of 8-bit codes.
#[inline(never)]
pub fn widen(codes: &[u8], [zeros, scales]: &[[f32; PANEL]; 2], panel: &mut [f32]) {
    let (zeros, scales) = ([load(zeros), load(&zeros[4..])], [load(scales), load(&scales[4..])]);
    for (codes, weights) in codes.as_chunks::<PANEL>().0.iter().zip(panel.as_chunks_mut::<PANEL>().0) {
        // SAFETY: there are eight codes.
        let (low, high) = unsafe { u8::load_widened(codes.as_ptr()) }.widen();
        store(weights, (low.to_float::<F32>() - zeros[0]) * scales[0]);
        store(&mut weights[4..], (high.to_float::<F32>() - zeros[1]) * scales[1]);
    }
}
