//! Reference counts that use atomic instructions only while a job runs. In wasm every atomic write is a locked
//! instruction, and with `Arc` those would be a third of the time of a call on small tensors.

use super::pool;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

/// A number that the main thread and tasks may change.
pub struct Counter(AtomicU64);

impl Counter {
    pub const fn new(count: u64) -> Self {
        Self(AtomicU64::new(count))
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    /// Returns the previous count.
    #[inline(always)]
    pub fn add(&self, change: i64) -> u64 {
        if pool().is_none_or(|pool| pool.is_busy()) {
            return self.0.fetch_add(change as u64, Ordering::AcqRel);
        }
        // SAFETY: workers count only in tasks, and a job's start and end order those with this.
        unsafe { self.0.as_ptr().replace(self.0.as_ptr().read().wrapping_add_signed(change)) }
    }
}

/// An `Arc` on a [`Counter`], without weak references.
pub struct Counted<T>(NonNull<(Counter, T)>);

// SAFETY: as for `Arc`.
unsafe impl<T: Send + Sync> Send for Counted<T> {}
unsafe impl<T: Send + Sync> Sync for Counted<T> {}

impl<T> Counted<T> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Self(Box::leak(Box::new((Counter::new(1), value))).into())
    }

    #[inline(always)]
    fn owners(&self) -> &Counter {
        // SAFETY: the block lives as long as any owner.
        unsafe { &(*self.0.as_ptr()).0 }
    }

    /// The value, if this is its only owner.
    #[inline(always)]
    pub fn get_mut(&mut self) -> Option<&mut T> {
        // SAFETY: no other owner exists, and none can be made while this one is borrowed.
        (self.owners().get() == 1).then(|| unsafe { &mut (*self.0.as_ptr()).1 })
    }
}

impl<T> Deref for Counted<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: as in `owners`.
        unsafe { &(*self.0.as_ptr()).1 }
    }
}

impl<T> Clone for Counted<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        #[cfg_attr(target_feature = "atomics", inline(never))]
        fn retain(owners: &Counter) {
            owners.add(1);
        }
        retain(self.owners());
        Self(self.0)
    }
}

impl<T> Drop for Counted<T> {
    #[inline(always)]
    fn drop(&mut self) {
        /// Tensors are dropped in so many places that one shared call is kilobytes smaller than inlined counting.
        #[inline(never)]
        unsafe fn release<T>(block: NonNull<(Counter, T)>) {
            unsafe {
                if (*block.as_ptr()).0.add(-1) == 1 {
                    drop(Box::from_raw(block.as_ptr()));
                }
            }
        }
        // SAFETY: the block came from a box, and this owner does not use it again.
        unsafe { release(self.0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;

    #[test]
    fn a_value_is_writable_by_its_only_owner_and_dropped_by_its_last() {
        let witness = Arc::new(());
        let mut first = Counted::new(witness.clone());
        std::thread::scope(|scope| {
            (0..3).for_each(|_| _ = scope.spawn(|| (0..10_000).for_each(|_| drop(first.clone()))));
        });
        let mut second = first.clone();
        assert!(first.get_mut().is_none());
        drop(first);
        assert_eq!(second.get_mut().map(|value| Arc::strong_count(value)), Some(2));
        drop(second);
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}
