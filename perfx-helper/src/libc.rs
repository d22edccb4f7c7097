//! What the helper uses of the C library: looking up symbols, and thread-local storage.

use core::ffi::{CStr, c_char, c_int};

use crate::static_cell::Shared;

unsafe extern "C" {
    fn dlsym(library: usize, name: *const c_char) -> usize;
    fn pthread_key_create(key: *mut u32, destructor: usize) -> c_int;
    fn pthread_getspecific(key: u32) -> usize;
    fn pthread_setspecific(key: u32, value: usize) -> c_int;
}

/// Looks up a symbol that only some versions of Python or of the C library have. The helper would fail to
/// load if it referred to such a symbol directly.
pub unsafe fn symbol(name: &CStr) -> Option<usize> {
    let address = dlsym(0, name.as_ptr());
    if address == 0 { None } else { Some(address) }
}

/// A word with a separate value on each thread. Rust's own thread-local storage needs the standard library.
pub struct ThreadLocalWord(Shared<Option<u32>>);

impl ThreadLocalWord {
    pub const fn new() -> Self {
        Self(Shared::new(None))
    }

    /// Allocates the word, unless that has been done. Until this has succeeded, the word reads as zero.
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
