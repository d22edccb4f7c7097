//! A cell for the helper's mutable statics.

use core::cell::UnsafeCell;

/// A mutable static that is guarded by the GIL or by the [`crate::lock::StateLock`].
pub struct Shared<T>(UnsafeCell<T>);

// SAFETY: Every access is an `unsafe fn`, whose caller holds one of those locks.
unsafe impl<T> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub unsafe fn get(&self) -> T {
        *self.0.get()
    }

    pub unsafe fn set(&self, value: T) {
        *self.0.get() = value;
    }

    pub unsafe fn replace(&self, value: T) -> T {
        self.0.get().replace(value)
    }
}
