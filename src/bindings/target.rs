//! Writing to a tensor that JavaScript holds.

use super::{Arg, Either, Output, RawArg, handles};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Tensor};
use js_sys::Array;

/// A tensor that is to be written: `out`, or the receiver of `set` and `assign`.
///
/// It is looked up at each use, since reading a later argument can run code that disposes it.
pub struct Target {
    list: Array,
    name: &'static str,
}

impl Arg for Target {
    fn read(value: &RawArg) -> Result<Self> {
        let target = Self { list: Array::of1(&value.js()), name: value.name };
        target.handle().map(|_| target)
    }
}

impl Target {
    fn handle(&self) -> Result<i32> {
        let value = RawArg::at(&self.list, 0, self.name);
        let handle = value.handle()?;
        let (tensor, has_live_base) =
            handles::with(handle, |tensor, lineage| (tensor.clone(), lineage.has_live_base()))?;
        ensure!(
            !tensor.is_quantized(),
            Dtype,
            "a {} tensor cannot be written to; dequantize() it first",
            tensor.dtype_name()
        );
        ensure!(
            !has_live_base,
            Value,
            "{value} is a view of a live tensor, which a write would never reach; use assign() on that tensor, or clone() the view"
        );
        Ok(handle)
    }

    pub fn dtype(&self) -> Result<DType> {
        Ok(handles::get(self.handle()?)?.dtype())
    }

    /// `change` must not call into user code, and must leave the tensor as it was if it fails.
    pub fn modify(&self, change: &mut dyn FnMut(&mut Tensor) -> Result<()>) -> Result<()> {
        handles::modify(self.handle()?, change)
    }

    /// What an operator with an `out` option returns: `out` holding `result`, or without one, `result`.
    pub fn deliver(out: Option<Self>, result: Tensor) -> Result<Delivered> {
        let Some(out) = out else {
            return Ok(Either::First(result));
        };
        out.modify(&mut |tensor| {
            let (wanted, found) = (result.dtype(), tensor.dtype());
            ensure!(wanted == found, Dtype, "the result is {wanted} but out is {found}; pass an out of {wanted}");
            *tensor = result.clone();
            Ok(())
        })?;
        Ok(Either::Second(out))
    }
}

impl Output for Target {
    fn send(self, list: &Array) -> Result<i32> {
        self.list.get(0).send(list)
    }
}

/// A `Tensor` in TypeScript: a new one, or `out`.
pub type Delivered = Either<Tensor, Target>;
