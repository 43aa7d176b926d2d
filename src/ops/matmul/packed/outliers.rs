//! Outliers: activations so much larger than the rest of their row that, under one scale, their neighbours would round
//! to zero.
//!
//! They are taken out before the row is rounded, and multiplied as floats with their column of the weight.
#![expect(unsafe_code)]

use crate::quant::panels::form::{
    CHUNK, CodeKind, CodeWords, FORMS, HALF_BITS, HALF_GAIN, LINE, ROWS, WordTerm, code_mask, terms,
};
use crate::quant::panels::{PanelLayout, QuantPanels};
use crate::simd::*;
use crate::tensor::StackBuffer;
use seq_macro::seq;

/// `[column, value]`. The column is an integer stored in the float's bits.
pub type Outlier = [f32; 2];

/// The most outliers in a row. Any more are rounded with their neighbours.
pub fn capacity(depth: usize) -> usize {
    depth / 16 * 2 + 6
}

/// The root mean square of normally distributed values over their mean magnitude.
const RMS_PER_MEAN: f32 = 1.25;

/// The magnitude above which a value is an outlier, if the row has any. `sum` is that of all its magnitudes.
#[inline(always)]
pub fn threshold(row: &[f32], largest: f32, sum: f32) -> Option<f32> {
    // The ratio to the other values' root mean square at which a single large value makes their rounding error 0.7% of
    // their share of the result.
    let ratio = (0.55 * (row.len() as f32).sqrt()).clamp(4.0, MOST_RATIO);
    let reach = ratio * RMS_PER_MEAN * sum;
    if largest <= reach / row.len() as f32 {
        return None;
    }
    // Zeros lose nothing by rounding, and do not make the other values large.
    let count = count_nonzero(row).max(LEAST_COUNT);
    let first_guess = reach / count as f32;
    (largest > first_guess).then(|| refine(row, count, ratio, first_guess)).filter(|&threshold| largest > threshold)
}

/// The limit on that ratio. In a long row, the errors from several values just under the threshold would add up.
const MOST_RATIO: f32 = 12.0;

/// The mean is taken over at least this many values, even if some are zeros. Among fewer, an outlier would dominate it.
const LEAST_COUNT: usize = 32;

#[inline(never)]
fn count_nonzero(row: &[f32]) -> usize {
    let (vectors, rest) = row.as_chunks::<4>();
    let zeros =
        vectors.iter().fold(splat(0i32), |zeros, vector| zeros - load(vector).simd_eq(splat(0.0f32)).to_vector());
    row.len() - zeros.reduce_sum() as usize - rest.iter().filter(|&&value| value == 0.0).count()
}

/// Outliers inflate the mean, and so hide smaller ones. This measures the row again without them until that settles.
#[inline(never)]
fn refine(row: &[f32], count: usize, ratio: f32, mut threshold: f32) -> f32 {
    let mut previous = threshold;
    for _ in 0..8 {
        let (above, sum, squares) = measure(row, threshold);
        if above > capacity(row.len()) {
            return previous;
        }
        let count = count.saturating_sub(above) as f32;
        let lower = ratio * RMS_PER_MEAN * sum / count;
        if lower > 0.75 || sum == 0.0 {
            // Heavy tails have a larger root mean square than their mean suggests.
            return threshold * (ratio * (squares / count).sqrt()).max(1.0);
        }
        (previous, threshold) = (threshold, threshold * lower);
    }
    previous
}

/// How many magnitudes are above `bound`, and the sum and the sum of squares of the others, in units of it.
#[inline(never)]
fn measure(row: &[f32], bound: f32) -> (usize, f32, f32) {
    let (inverse, one) = (splat(1.0 / bound.max(f32::MIN_POSITIVE)), constant!(f32, 1.0));
    let (groups, rest) = row.as_chunks::<16>();
    let mut last = [0.0; 16];
    last.iter_mut().zip(rest).for_each(|(padded, &value)| *padded = value);
    let (mut above, mut sum, mut squares) = (splat(0i32), splat(0.0f32), splat(0.0f32));
    for group in groups.iter().chain([&last]) {
        seq!(I in 0..4 {
            let magnitude = load(&group[4 * I..]).abs() * inverse;
            let is_above = magnitude.simd_gt(one).to_vector();
            let kept~I = (magnitude.bitcast::<I32>() & !is_above).bitcast::<F32>();
            above -= is_above;
        });
        sum += (kept0 + kept1) + (kept2 + kept3);
        squares += kept0.mul_add(kept0, kept1 * kept1) + kept2.mul_add(kept2, kept3 * kept3);
    }
    (above.reduce_sum() as usize, sum.reduce_sum(), squares.reduce_sum())
}

/// Moves the values above `threshold` to `outliers` while that has space, and leaves zeros. `column` is that of
/// `values[0]`. Returns how many it moved.
#[inline(never)]
pub fn take(values: &mut [f32], column: usize, threshold: f32, outliers: &mut [Outlier]) -> usize {
    let (threshold, mut count) = (splat(threshold), 0);
    for (index, values) in values.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let mut found = 0;
        seq!(I in 0..4 { found |= load(&values[4 * I..]).abs().simd_gt(threshold).to_bitmask() << (4 * I); });
        while found != 0 && count < outliers.len() {
            let place = found.trailing_zeros() as usize % 16;
            outliers[count] =
                [f32::from_bits((column + 16 * index + place) as u32), std::mem::take(&mut values[place])];
            (found, count) = (found & (found - 1), count + 1);
        }
    }
    count
}

/// One column of one panel.
pub struct Column {
    number: usize,
    header: *const u8,
    chunk: *const u8,
    /// Which of the header's scales it has.
    group: usize,
}

/// The type of [`add_outlier`].
pub type AddOutlier = unsafe fn(&QuantPanels, &Column, f32, &mut [[f32; ROWS]]);

/// Adds `value` times the column to `results`, each of which belongs to the next panel.
///
/// # Safety
/// The column must lie in panels of this form, and there must be a panel for each of `results`.
#[inline(never)]
pub unsafe fn add_outlier<const FORM: usize>(
    panels: &QuantPanels,
    column: &Column,
    value: f32,
    results: &mut [[f32; ROWS]],
) {
    let (form, panel_layout) = (const { FORMS[FORM] }, &panels.panel_layout);
    let steps: &[[WordTerm; 3]; 8] = &const { seq!(STEP in 0..8 { [#(terms(FORMS[FORM].bits, STEP),)*] }) };
    let mask = constant!(u32, bits code_mask(FORMS[FORM].bits) as u64);
    let half_bits = constant!(i32, bits HALF_BITS as u64);
    // Bytes without a bias are signed, and flipping their top bit gives them one.
    let sign = if form.bits == 8 && panel_layout.bias == 0 { 128 } else { 0 };
    let (centre, sign) = (splat(panels.centre + sign), splat(sign));
    let (tensor_scale, value) = (splat(panels.tensor_scale), splat(value));
    let gain = if form.gain() == 1.0 { splat(1.0f32) } else { constant!(f32, HALF_GAIN as f64) };
    let (terms, byte) = (steps[column.number / 4 % 8], column.number as u32 % 4);
    let group = if form.halved || form.nested_groups() > 0 { column.group } else { 0 };
    let (mut header, mut chunk) = (column.header, column.chunk);
    for results in results {
        let results = results.as_mut_ptr();
        for_each_quad(
            form.bits == 8,
            #[inline(always)]
            |quad| unsafe {
                let read =
                    |term: WordTerm| U32::read(chunk.add(term.word * LINE + 16 * quad)) >> (term.shift + 8 * byte);
                let mut codes = read(terms[0]);
                if !form.bits.is_power_of_two() {
                    terms[1..].iter().filter(|term| term.owned != 0).for_each(|&term| codes ^= read(term));
                }
                let codes = codes & mask;
                let mut weights = match form.codes {
                    CodeKind::Integer => ((codes.bitcast::<I32>() ^ sign) - centre).to_float(),
                    _ => F32::from_fn(TOKEN, |lane| panels.table.values[codes[lane] as usize % 16]),
                };
                weights *= form.factors(header, group, quad, false, half_bits);
                if form.offsets {
                    weights += form.factors(header, group, quad, true, half_bits);
                }
                let sums = results.add(4 * quad);
                store_at(sums, (weights * gain * tensor_scale).mul_add(value, load_at(sums)));
            },
        );
        (header, chunk) = (header.wrapping_add(panel_layout.panel_bytes), chunk.wrapping_add(panel_layout.panel_bytes));
    }
}

/// Visits the four vectors of a panel's rows. Unrolling every form would make the download larger, and 8-bit image models
/// have by far the most outliers.
#[inline(always)]
fn for_each_quad(is_unrolled: bool, visit: impl Fn(usize)) {
    if is_unrolled {
        seq!(QUAD in 0..4 { visit(QUAD); });
    } else {
        for quad in 0..4 {
            visit(quad);
        }
    }
}

/// Finds the columns of a weight's outliers, for the kernel of its form.
pub struct OutlierAdder<'a> {
    panels: &'a QuantPanels,
    kernel: AddOutlier,
    header_bytes: usize,
    chunk_bytes: usize,
    group_len: usize,
}

impl<'a> OutlierAdder<'a> {
    /// `kernel` is the one for the panels' form.
    #[inline(always)]
    pub fn new(panels: &'a QuantPanels, kernel: AddOutlier) -> Self {
        let form = panels.panel_layout.form();
        Self {
            panels,
            kernel,
            header_bytes: form.header_bytes(),
            chunk_bytes: form.chunk_bytes(),
            group_len: form.group(),
        }
    }

    /// Adds an outlier's products to a row's results, for the panels from number `first` on.
    #[inline(always)]
    pub fn add(&self, [number, value]: Outlier, first: usize, results: &mut [[f32; ROWS]]) {
        let Self { panels, kernel, header_bytes, chunk_bytes, group_len } = *self;
        let PanelLayout { chunks_per_block, panel_bytes, .. } = panels.panel_layout;
        let number = number.to_bits() as usize;
        assert!(number < panels.row_len && (first + results.len()) * panel_bytes <= panels.bytes().len());
        let (block, panel) =
            (number / CHUNK / chunks_per_block, panels.bytes().as_ptr().wrapping_add(first * panel_bytes));
        let column = Column {
            number,
            header: panel.wrapping_add(block * (header_bytes + chunks_per_block * chunk_bytes)),
            chunk: panel.wrapping_add((block + 1) * header_bytes + number / CHUNK * chunk_bytes),
            group: (number - block * chunks_per_block * CHUNK) >> group_len.trailing_zeros(),
        };
        // SAFETY: the column and the panels were just checked.
        unsafe { kernel(panels, &column, value, results) };
    }
}

const KEPT_COLUMNS: usize = 32;

pub type ColumnScratch = StackBuffer<{ 4 * KEPT_COLUMNS * (ROWS + 1) }>;

/// A small cache of the columns of a panel that have been decoded for outliers. Most rows have their outliers in the
/// same few columns.
pub struct OutlierColumns<'a> {
    adder: &'a OutlierAdder<'a>,
    panel: usize,
    /// A bit for each place that holds a column.
    filled: u32,
    numbers: &'a mut [u32; KEPT_COLUMNS],
    weights: &'a mut [[f32; ROWS]; KEPT_COLUMNS],
}

impl<'a> OutlierColumns<'a> {
    #[inline(always)]
    pub fn new(scratch: &'a mut ColumnScratch, adder: &'a OutlierAdder<'a>, panel: usize) -> Self {
        let (weights, numbers) = scratch.take::<f32>(KEPT_COLUMNS * (ROWS + 1)).split_at_mut(KEPT_COLUMNS * ROWS);
        let numbers = &mut bytemuck::cast_slice_mut(numbers).as_chunks_mut().0[0];
        Self { adder, panel, filled: 0, numbers, weights: &mut weights.as_chunks_mut().0.as_chunks_mut().0[0] }
    }

    /// The weights that an outlier's value is multiplied by, to give the very bits that [`add_outlier`] does.
    #[inline(always)]
    pub fn get(&mut self, column: f32) -> &[f32; ROWS] {
        let place = column.to_bits() as usize % KEPT_COLUMNS;
        let weights = &mut self.weights[place];
        if self.filled >> place & 1 == 0 || self.numbers[place] != column.to_bits() {
            (self.filled, self.numbers[place]) = (self.filled | 1 << place, column.to_bits());
            // Start from -0, the one value to which adding any weight gives exactly that weight.
            seq!(QUAD in 0..4 { store(&mut weights[4 * QUAD..], constant!(f32, -0.0)); });
            self.adder.add([column, 1.0], self.panel, std::slice::from_mut(weights));
        }
        weights
    }
}
