//! What the helper uses of the C library: symbols, the clock, the thread's id and thread-local storage.

use core::ffi::{CStr, c_char, c_int};

use crate::static_cell::Shared;

unsafe extern "C" {
    fn dlsym(library: usize, name: *const c_char) -> usize;
    fn dladdr(address: *const u8, info: *mut [*const c_char; 4]) -> c_int;
    fn clock_gettime(clock: c_int, time: *mut [u64; 2]) -> c_int;
    fn getenv(name: *const c_char) -> *const c_char;
    fn pthread_self() -> usize;
    fn pthread_getcpuclockid(thread: usize, clock: *mut c_int) -> c_int;
    fn pthread_key_create(key: *mut u32, destructor: Option<Destructor>) -> c_int;
    fn pthread_getspecific(key: u32) -> usize;
    fn pthread_setspecific(key: u32, value: usize) -> c_int;
}

/// Looks up a symbol that only some versions of Python or of the C library have. The helper would fail to
/// load if it referred to such a symbol directly.
pub unsafe fn symbol(name: &CStr) -> Option<usize> {
    let address = dlsym(0, name.as_ptr());
    if address == 0 { None } else { Some(address) }
}

/// Returns the path from which the helper was loaded.
pub unsafe fn own_path() -> Option<&'static [u8]> {
    let mut info = [core::ptr::null(); 4];
    let is_found = dladdr(own_path as *const u8, &raw mut info) != 0 && !info[0].is_null();
    is_found.then(|| CStr::from_ptr(info[0]).to_bytes())
}

/// Reads the monotonic clock, which the C library does without a system call.
pub unsafe fn monotonic_ns() -> u64 {
    const CLOCK_MONOTONIC: c_int = 1;
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &raw mut time);
    time[0].wrapping_mul(1_000_000_000).wrapping_add(time[1])
}

/// Returns the value of an environment variable, which is empty if the variable is not set.
pub unsafe fn variable<'a>(name: &CStr) -> &'a [u8] {
    let value = getenv(name.as_ptr());
    if value.is_null() { &[] } else { CStr::from_ptr(value).to_bytes() }
}

/// Returns the calling thread's id without a system call. The id of a thread's CPU clock is made from it.
pub unsafe fn thread_id() -> u32 {
    let mut clock = 0;
    pthread_getcpuclockid(pthread_self(), &raw mut clock);
    !(clock >> 3).cast_unsigned()
}

/// A function that is given a thread's non-zero value when the thread ends.
pub type Destructor = unsafe extern "C" fn(value: usize);

/// A word with a separate value on each thread. Rust's own thread-local storage needs the standard library.
pub struct ThreadLocalWord(Shared<Option<u32>>);

impl ThreadLocalWord {
    pub const fn new() -> Self {
        Self(Shared::new(None))
    }

    /// Allocates the word, unless that has been done. Until this has succeeded, the word reads as zero.
    pub unsafe fn create(&self) -> Option<()> {
        self.create_with(None)
    }

    pub unsafe fn create_with(&self, destructor: Option<Destructor>) -> Option<()> {
        let mut key = 0;
        if self.0.get().is_none() && pthread_key_create(&raw mut key, destructor) == 0 {
            self.0.set(Some(key));
        }
        self.0.get().map(drop)
    }

    #[inline]
    pub unsafe fn get(&self) -> usize {
        self.0.get().map_or(0, |key| pthread_getspecific(key))
    }

    pub unsafe fn set(&self, value: usize) {
        if let Some(key) = self.0.get() {
            pthread_setspecific(key, value);
        }
    }
}
