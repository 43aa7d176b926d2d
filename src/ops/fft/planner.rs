//! Chooses the algorithm for a length, and caches the latest plans.

use super::columns::Columns;
use super::complex::{is_smooth, table_bytes};
use super::lone::{Bluestein, Decimated};
use super::plan::FftPlan;
use crate::dispatch;
use crate::error::Result;
use crate::tensor::DType;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// The latest plans are kept while they take about this many bytes together, as planning costs several transforms.
const MAX_CACHED_BYTES: usize = 8 << 20;
const MAX_CACHED_PLANS: usize = 8;
/// A shorter signal is too little work to spread over the lanes.
const SHORT: usize = 64;
/// Longer signals are spread over the lanes even if there are many, which takes a fraction of the memory.
const LONG: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq)]
pub enum FftMethod {
    Columns,
    /// For float32 only, like the next: with two lanes there is little to gain.
    Decimated,
    Bluestein,
}

#[derive(Clone, Copy, PartialEq)]
pub struct PlanKey {
    len: usize,
    dtype: DType,
    inverse: bool,
    pub method: FftMethod,
}

struct CachedPlan {
    key: PlanKey,
    bytes: usize,
    plan: Arc<dyn FftPlan>,
}

thread_local! {
    /// The most recent plan first.
    // It is never dropped: registering a destructor would link a second allocator into threaded builds.
    static PLAN_CACHE: RefCell<ManuallyDrop<Vec<CachedPlan>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

impl PlanKey {
    /// For so many neighbouring `signals` of float32 or float64.
    pub fn new(len: usize, signals: usize, dtype: DType, inverse: bool) -> Self {
        let smooth = is_smooth(len);
        // As columns, signals of odd length cannot be halved into complex numbers, so Bluestein's convolution is twice
        // as long for them.
        let long = len > if smooth || len.is_multiple_of(2) { LONG } else { LONG / 32 };
        let few = signals < 4;
        let method = if len < SHORT || dtype == DType::F64 || !(few || long) {
            FftMethod::Columns
        } else if len.is_multiple_of(4) && (smooth || !long) {
            FftMethod::Decimated
        } else if !smooth || (few && long) {
            FftMethod::Bluestein
        } else {
            FftMethod::Columns
        };
        Self { len, dtype, inverse, method }
    }

    fn create(self) -> Result<Arc<dyn FftPlan>> {
        let Self { len, dtype, inverse, method } = self;
        Ok(match method {
            FftMethod::Columns => dispatch!(float, dtype, T => Arc::new(Columns::<T>::new(len, inverse)?)),
            FftMethod::Decimated => Arc::new(Decimated::new(len, inverse)?),
            FftMethod::Bluestein => Arc::new(Bluestein::new(len, inverse)?),
        })
    }

    /// About the bytes of the plan's tables.
    fn bytes(self) -> usize {
        let columns = |len: usize| table_bytes(if len.is_multiple_of(2) { len / 2 } else { len });
        match self.method {
            FftMethod::Columns => columns(self.len),
            FftMethod::Decimated => columns(self.len / 4).saturating_add(self.len.saturating_mul(4)),
            FftMethod::Bluestein => self.len.saturating_mul(64),
        }
    }

    pub fn plan(self) -> Result<Arc<dyn FftPlan>> {
        PLAN_CACHE.with_borrow_mut(|cache| {
            if let Some(found) = cache.iter().find(|entry| entry.key == self) {
                return Ok(found.plan.clone());
            }
            let (plan, bytes) = (self.create()?, self.bytes());
            if bytes <= MAX_CACHED_BYTES {
                while cache.len() >= MAX_CACHED_PLANS
                    || cache.iter().map(|entry| entry.bytes).sum::<usize>() + bytes > MAX_CACHED_BYTES
                {
                    cache.pop();
                }
                cache.insert(0, CachedPlan { key: self, bytes, plan: plan.clone() });
            }
            Ok(plan)
        })
    }
}
