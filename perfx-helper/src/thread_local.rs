//! A word for each thread. Rust's own needs the standard library.

use core::ffi::c_int;

use crate::python::Shared;

unsafe extern "C" {
    fn pthread_key_create(key: *mut u32, destructor: usize) -> c_int;
    fn pthread_getspecific(key: u32) -> usize;
    fn pthread_setspecific(key: u32, value: usize) -> c_int;
}

/// The address of the C library's record of this thread.
pub unsafe fn thread_pointer() -> usize {
    let pointer;
    core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly));
    pointer
}

pub struct Word(Shared<Option<u32>>);

impl Word {
    pub const fn new() -> Self {
        Self(Shared::new(None))
    }

    /// Until this has succeeded, the word reads zero.
    pub unsafe fn create(&self) -> Option<()> {
        let mut key = 0;
        if self.0.get().is_none() && pthread_key_create(&raw mut key, 0) == 0 {
            self.0.set(Some(key));
        }
        self.0.get().map(drop)
    }

    pub unsafe fn get(&self) -> usize {
        self.0.get().map_or(0, |key| pthread_getspecific(key))
    }

    pub unsafe fn set(&self, value: usize) {
        if let Some(key) = self.0.get() {
            pthread_setspecific(key, value);
        }
    }
}
