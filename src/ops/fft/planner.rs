//! Chooses the algorithm for a length, and caches the latest plans.

use super::columns::Columns;
use super::complex::{is_smooth, table_bytes};
use super::lone::{Chirped, Decimated};
use super::plan::Plan;
use crate::dispatch;
use crate::error::Result;
use crate::tensor::DType;
use std::cell::RefCell;
use std::sync::Arc;

/// The latest plans are kept while they take about this many bytes together, as planning costs several transforms.
const KEPT_BYTES: usize = 8 << 20;
const KEPT_PLANS: usize = 8;
/// A shorter signal is too little work to spread over the lanes.
const SHORT: usize = 64;
/// Longer signals are spread over the lanes even if there are many, which takes a fraction of the memory.
const LONG: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Columns,
    /// For float32 only, like the next: with two lanes there is little to gain.
    Decimated,
    Chirped,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Recipe {
    len: usize,
    dtype: DType,
    inverse: bool,
    pub method: Method,
}

struct Kept {
    recipe: Recipe,
    bytes: usize,
    plan: Arc<dyn Plan>,
}

thread_local! {
    /// The latest first.
    static KEPT: RefCell<Vec<Kept>> = const { RefCell::new(Vec::new()) };
}

impl Recipe {
    /// For so many neighbouring `signals` of float32 or float64.
    pub fn new(len: usize, signals: usize, dtype: DType, inverse: bool) -> Self {
        let smooth = is_smooth(len);
        // Columns of an odd length have no imaginary parts to fill, which makes their convolution twice as long.
        let long = len > if smooth || len.is_multiple_of(2) { LONG } else { LONG / 32 };
        let few = signals < 4;
        let method = if len < SHORT || dtype == DType::F64 || !(few || long) {
            Method::Columns
        } else if len.is_multiple_of(4) && (smooth || !long) {
            Method::Decimated
        } else if !smooth || (few && long) {
            Method::Chirped
        } else {
            Method::Columns
        };
        Self { len, dtype, inverse, method }
    }

    fn create(self) -> Result<Arc<dyn Plan>> {
        let Self { len, dtype, inverse, method } = self;
        Ok(match method {
            Method::Columns => dispatch!(float, dtype, T => Arc::new(Columns::<T>::new(len, inverse)?)),
            Method::Decimated => Arc::new(Decimated::new(len, inverse)?),
            Method::Chirped => Arc::new(Chirped::new(len, inverse)?),
        })
    }

    /// About the bytes of the plan's tables.
    fn bytes(self) -> usize {
        let columns = |len: usize| table_bytes(if len.is_multiple_of(2) { len / 2 } else { len });
        match self.method {
            Method::Columns => columns(self.len),
            Method::Decimated => columns(self.len / 4).saturating_add(self.len.saturating_mul(4)),
            Method::Chirped => self.len.saturating_mul(64),
        }
    }

    pub fn plan(self) -> Result<Arc<dyn Plan>> {
        KEPT.with_borrow_mut(|kept| {
            if let Some(found) = kept.iter().find(|entry| entry.recipe == self) {
                return Ok(found.plan.clone());
            }
            let (plan, bytes) = (self.create()?, self.bytes());
            if bytes <= KEPT_BYTES {
                while kept.len() >= KEPT_PLANS
                    || kept.iter().map(|entry| entry.bytes).sum::<usize>() + bytes > KEPT_BYTES
                {
                    kept.pop();
                }
                kept.insert(0, Kept { recipe: self, bytes, plan: plan.clone() });
            }
            Ok(plan)
        })
    }
}
