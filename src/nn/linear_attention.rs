//! Linear attention. Each head sums up the past in a matrix of fixed size, its *state*, where ordinary attention has a
//! growing cache.
//!
//! For each token the state decays, gains the outer product of the key and the value, and is multiplied by the query.
//! Its columns are independent, so a strip of them is taken through all tokens while it is in the L1 cache.

use crate::error::{List, Result, ensure};
use crate::ops::tasks::{tasks_for, try_chunks};
use crate::ops::{elementwise, view};
use crate::simd::*;
use crate::tensor::{Buffer, DType, Tensor};
use seq_macro::seq;

/// The columns that are worked on at once: eight vectors.
const STRIP: usize = 32;
type Row = [f32; STRIP];

/// Tensors of `[batch, length, heads, size]`. The state has as many heads as the values. The other tensors may have
/// fewer, each shared by consecutive heads. The query may also have more, which then share a state.
pub struct LinearAttention<'a> {
    pub query: &'a Tensor,
    pub key: &'a Tensor,
    pub value: &'a Tensor,
    /// The logarithm of the factor that the state is multiplied by at each token: one for a head, or one for each
    /// element of its key.
    pub decay: Option<&'a Tensor>,
    /// The delta rule's learning rate, of size 1. With it a token adds `rate * (value - key . state)` in place of its
    /// value.
    pub rate: Option<&'a Tensor>,
    /// `[batch, heads, key size, value size]`
    pub state: Option<&'a Tensor>,
    pub scale: f32,
    /// Whether to give the state after every token too.
    pub keeps_states: bool,
}

/// A dense float32 operand.
struct Tokens(Tensor);

impl Tokens {
    /// The row of a token for head number `head` of `heads`.
    #[inline(never)]
    fn row(&self, token: usize, head: usize, heads: usize) -> &[f32] {
        let (own, size) = (self.0.shape()[2], self.0.shape()[3]);
        &self.0.values()[(token * own + head / (heads / own)) * size..][..size]
    }
}

impl LinearAttention<'_> {
    /// Gives the result `[batch, length, heads, value size]`, and the states `[batch, count, heads, key size, value size]`.
    /// They are the first state and those after each token, or else only the last.
    pub fn forward(&self) -> Result<[Tensor; 2]> {
        let [batch, length, heads, value_size] = self.check()?;
        let (size, readers) = (self.key.shape()[3], self.query.shape()[2].div_ceil(heads));
        let (slots, matrix) = (if self.keeps_states { length + 1 } else { 1 }, size * value_size);
        let mut out = Tensor::uninit(DType::F32, &[batch, heads * readers, length, value_size])?;
        let mut states = Tensor::uninit(DType::F32, &[batch, heads, slots, size, value_size])?;
        let tokens = |x: &Tensor| x.dense_as(DType::F32).map(Tokens);
        let (query, key, value) = (tokens(self.query)?, tokens(self.key)?, tokens(self.value)?);
        let decay = self.decay.map(|decay| tokens(&elementwise::exp(decay)?)).transpose()?;
        let (rate, first) = (self.rate.map(tokens).transpose()?, self.state.map(tokens).transpose()?);

        // One head of one sequence.
        let run = |number: usize, out: &mut [f32], states: &mut [f32]| {
            let (item, head) = (number / heads, number % heads);
            let (mut strip, mut factors) = (Buffer::<Row>::zeroed(size)?, Buffer::<f32>::uninit(2 * size)?);
            let (kept, decayed_key) = factors.split_at_mut(size);
            kept.fill(1.0);
            for column in (0..value_size).step_by(STRIP) {
                let width = STRIP.min(value_size - column);
                let mut save = |slot: usize, strip: &[Row]| {
                    for (saved, row) in states[slot * matrix..].chunks_exact_mut(value_size).zip(strip) {
                        saved[column..][..width].copy_from_slice(&row[..width]);
                    }
                };
                for (place, row) in strip.iter_mut().enumerate() {
                    *row =
                        padded(first.as_ref().map_or(&[], |all| {
                            &all.0.values()[number * matrix + place * value_size + column..][..width]
                        }));
                }
                for position in 0..length {
                    if self.keeps_states {
                        save(position, &strip);
                    }
                    let token = item * length + position;
                    let (key, mut added) =
                        (key.row(token, head, heads), padded(&value.row(token, head, heads)[column..][..width]));
                    match decay.as_ref().map(|decay| decay.row(token, head, heads)) {
                        Some(&[share]) => kept.fill(share),
                        Some(shares) => kept.copy_from_slice(shares),
                        None => {}
                    }
                    if let Some(rate) = &rate {
                        decayed_key.copy_from_slice(key);
                        super::gates::multiply(decayed_key, kept);
                        let (recalled, rate) = (recall(&strip, decayed_key, 1.0), rate.row(token, head, heads)[0]);
                        seq!(I in 0..8 {
                            let change = (load(&added[4 * I..]) - load(&recalled[4 * I..])) * rate;
                            store(&mut added[4 * I..], change);
                        });
                    }
                    update(&mut strip, kept, key, &added);
                    for reader in 0..readers {
                        let result =
                            recall(&strip, query.row(token, head * readers + reader, heads * readers), self.scale);
                        out[(reader * length + position) * value_size + column..][..width]
                            .copy_from_slice(&result[..width]);
                    }
                }
                save(slots - 1, &strip);
            }
            Ok(())
        };
        let (count, lens) = (batch * heads, [readers * length * value_size, slots * matrix]);
        let share = count.div_ceil(tasks_for(3 * (count * matrix) as u64 * length as u64)).max(1);
        let slices = [(out.values_mut::<f32>(), share * lens[0]), (states.values_mut(), share * lens[1])];
        try_chunks(count.div_ceil(share), slices, |task, [out, states]| {
            let mut own = states.chunks_exact_mut(lens[1]).enumerate();
            own.try_for_each(|(index, states)| run(task * share + index, &mut out[index * lens[0]..], states))
        })?;
        Ok([view::transpose(&out, 1, 2)?, view::transpose(&states, 1, 2)?])
    }

    /// Checks that the operands fit each other, and returns the shape of the values.
    fn check(&self) -> Result<[usize; 4]> {
        let shape_of = |x: &Tensor| <[usize; 4]>::try_from(x.shape()).unwrap_or_default();
        let (shape @ [batch, length, heads, value_size], [_, _, query_heads, size]) =
            (shape_of(self.value), shape_of(self.query));
        let fits = |x: Option<&Tensor>, heads: usize, sizes: [usize; 2]| {
            x.map(shape_of).is_none_or(|own| {
                own[..2] == [batch, length] && heads.is_multiple_of(own[2]) && sizes.contains(&own[3])
            })
        };
        ensure!(
            heads.min(query_heads).min(size).min(value_size) > 0
                && query_heads.max(heads).is_multiple_of(heads)
                && fits(Some(self.query), query_heads.max(heads), [size; 2])
                && fits(Some(self.key), heads, [size; 2])
                && fits(self.decay, heads, [1, size])
                && fits(self.rate, heads, [1; 2])
                && self.state.is_none_or(|state| state.shape() == [batch, heads, size, value_size]),
            Shape,
            "the key, decay, rate or state does not fit query {} and value {}, as [batch, length, heads, size]",
            List(self.query.shape()),
            List(self.value.shape())
        );
        Ok(shape)
    }
}

#[inline(never)]
fn padded(values: &[f32]) -> Row {
    let mut row = [0.0; STRIP];
    row[..values.len()].copy_from_slice(values);
    row
}

/// The sum of the rows under `weights`, times `scale`.
#[inline(never)]
fn recall(strip: &[Row], weights: &[f32], scale: f32) -> Row {
    let mut sums = seq!(_ in 0..8 { [#(splat(0f32),)*] });
    for (row, &weight) in strip.iter().zip(weights) {
        let weight = splat(weight);
        seq!(I in 0..8 { sums[I] = load(&row[4 * I..]).mul_add(weight, sums[I]); });
    }
    let mut result = [0.0; STRIP];
    seq!(I in 0..8 { store(&mut result[4 * I..], sums[I] * scale); });
    result
}

/// `strip[i] = kept[i] * strip[i] + key[i] * added`
#[inline(never)]
fn update(strip: &mut [Row], kept: &[f32], key: &[f32], added: &Row) {
    let added = seq!(I in 0..8 { [#(load(&added[4 * I..]),)*] });
    for ((row, &kept), &key) in strip.iter_mut().zip(kept).zip(key) {
        let (kept, key) = (splat(kept), splat(key));
        seq!(I in 0..8 {
            let value = added[I].mul_add(key, load(&row[4 * I..]) * kept);
            store(&mut row[4 * I..], value);
        });
    }
}
