//! The kernel: a matrix product whose left rows are scattered runs of channels, found through a table of pointers.
//!
//! Each output is one chain of multiply-adds whatever the tile's shape, so it does not depend on how work is split.
#![expect(unsafe_code)]

use super::panels::PANEL;
use crate::simd::*;
use crate::tensor::copy::copy_run;
use seq_macro::seq;
use std::ops::Range;

/// V8 has 15 vector registers on x64. Six rows fill them, and an unfused product needs one more.
pub const TILE_ROWS: usize = if cfg!(target_feature = "relaxed-simd") { 6 } else { 5 };

/// `out[targets[row] + col] = bias[col] + sum of sources[run, row][shift + i] * panels[runs[run] + i, col]`
#[derive(Clone, Copy)]
pub struct IndirectProduct<'a> {
    /// `[runs, pitch]`
    pub sources: *const *const f32,
    pub pitch: usize,
    pub shift: usize,
    /// Where the weights of each run start in a panel.
    pub runs: &'a [usize],
    /// The values in a run, at least one.
    pub depth: usize,
    pub panels: *const f32,
    pub panel_stride: usize,
    pub cols: usize,
    /// Readable to the end of the last panel.
    pub bias: *const f32,
    pub out: *mut f32,
    pub targets: *const usize,
}

/// A kernel. Its arguments are the product, the first row, and the number of whole panels.
type ConvTileFn = unsafe fn(&IndirectProduct, usize, usize);

/// `TILES[n - 1]` computes `n` rows. With few rows it takes several panels at once, so that it has enough independent
/// sums to keep the processor busy.
const TILES: [ConvTileFn; TILE_ROWS] = [
    tile::<1, 4>,
    tile::<2, 2>,
    tile::<3, 1>,
    tile::<4, 1>,
    tile::<5, 1>,
    #[cfg(target_feature = "relaxed-simd")]
    tile::<6, 1>,
];

impl IndirectProduct<'_> {
    /// # Safety
    /// The pointers must be valid for these rows, and nothing else may use their outputs.
    #[inline(never)]
    pub unsafe fn multiply(&self, mut rows: Range<usize>) {
        while !rows.is_empty() {
            let left = rows.len();
            // The last tiles share their rows evenly, as a tile of under four rows is slower.
            let count = if left > 3 * TILE_ROWS { TILE_ROWS } else { left.div_ceil(left.div_ceil(TILE_ROWS)) };
            unsafe {
                TILES[count - 1](self, rows.start, self.cols / PANEL);
                if !self.cols.is_multiple_of(PANEL) {
                    self.last_columns(rows.start, count);
                }
            }
            rows.start += count;
        }
    }

    /// Computes the last, partial panel into a scratch tile, and copies out the columns that exist.
    #[inline(never)]
    unsafe fn last_columns(&self, row: usize, count: usize) {
        const TARGETS: [usize; 6] = seq!(I in 0..6 { [#(I * PANEL,)*] });
        let (done, mut sums) = (self.cols / PANEL * PANEL, [[0f32; PANEL]; TILE_ROWS]);
        unsafe {
            let last = IndirectProduct {
                sources: self.sources.wrapping_add(row),
                panels: self.panels.add(done / PANEL * self.panel_stride),
                bias: self.bias.add(done),
                out: sums.as_mut_ptr().cast(),
                targets: TARGETS.as_ptr(),
                ..*self
            };
            TILES[count - 1](&last, 0, 1);
            for (number, sums) in sums[..count].iter().enumerate() {
                let target = self.out.add(*self.targets.add(row + number) + done);
                copy_run(sums.as_ptr().cast(), target.cast(), 4 * (self.cols - done));
            }
        }
    }
}

#[inline(never)]
#[allow(unconditional_panic, reason = "the panels past the fourth are in branches that are never taken")]
unsafe fn tile<const ROWS: usize, const PANELS: usize>(product: &IndirectProduct, first_row: usize, panels: usize) {
    macro_rules! each {
        ($I:ident < $limit:ident $body:block) => {
            seq!(N in 0..6 { if const { $limit > N } { let $I: usize = N; $body } })
        };
    }
    let zero = splat(0f32);
    let mut first = 0;
    while first < panels {
        // Where too few panels are left, the last is computed again.
        let number = |panel: usize| if panel == 0 { first } else { (first + panel).min(panels - 1) };
        // Spelled out, because a repeat expression leaves loops behind that fill unused memory.
        let mut sums = seq!(_ in 0..6 { [#([[zero, zero], [zero, zero], [zero, zero], [zero, zero]],)*] });
        // SAFETY: the caller guarantees the bounds of the product.
        unsafe {
            each!(panel < PANELS {
                let bias = product.bias.add(number(panel) * PANEL);
                let bias = [load_at(bias), load_at(bias.add(4))];
                each!(row < ROWS { sums[row][panel] = bias; });
            });
            let mut sources = product.sources.wrapping_add(first_row);
            for &run in product.runs {
                let mut rows = [std::ptr::null(); 6];
                each!(row < ROWS { rows[row] = *sources.add(row); });
                let (mut at, end) = (product.shift, product.shift + product.depth);
                let mut weights = product.panels.add(first * product.panel_stride + run);
                loop {
                    each!(panel < PANELS {
                        let step = weights.add((number(panel) - first) * product.panel_stride);
                        let (low, high) = (load_at(step), load_at(step.add(4)));
                        each!(row < ROWS {
                            let (value, sum) = (splat::<f32>(*rows[row].add(at)), &mut sums[row][panel]);
                            *sum = [value.mul_add(low, sum[0]), value.mul_add(high, sum[1])];
                        });
                    });
                    (at, weights) = (at + 1, weights.wrapping_add(PANEL));
                    if at == end {
                        break;
                    }
                }
                sources = sources.wrapping_add(product.pitch);
            }
            let (out, targets) = (product.out, product.targets.add(first_row));
            each!(row < ROWS { each!(panel < PANELS {
                let target = out.add(*targets.add(row) + number(panel) * PANEL);
                store_at(target, sums[row][panel][0]);
                store_at(target.add(4), sums[row][panel][1]);
            }); });
        }
        first += PANELS;
    }
}
