//! The process's own memory, as the reader of values sees it.
//!
//! With the GIL, no object changes while the reader runs. Without it, the reader holds the lock of each object that it
//! passes through. A reference would also keep an object alive, but dropping the last one would run its `__del__`.

use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::hook::expressions::Memory;
use crate::libc::symbol;
use crate::mailbox::settings;

const MAX_LOCKS: usize = 128;
/// The offset of the `PyMutex` in an object's header, and the bit of it which says that it is locked.
const MUTEX: u64 = 10;
const LOCKED: u8 = 1;
/// A lock is held for well under a microsecond, unless its holder has lost its CPU.
const SPINS: u32 = 200;

/// The locks that have been taken are released when this is dropped.
pub struct OwnMemory {
    locked: [MaybeUninit<u64>; MAX_LOCKS],
    count: usize,
}

unsafe fn mutex_of<'a>(object: u64) -> &'a AtomicU8 {
    AtomicU8::from_ptr(object.wrapping_add(MUTEX) as *mut u8)
}

impl OwnMemory {
    /// Every address that the memory is then given must be that of a live object, or of a part of one.
    #[inline]
    pub unsafe fn new() -> Self {
        Self { locked: [const { MaybeUninit::uninit() }; _], count: 0 }
    }

    unsafe fn locked(&self) -> impl Iterator<Item = u64> {
        self.locked.iter().take(self.count).map(|object| object.assume_init())
    }

    /// This never blocks, so it cannot deadlock with the program, in whatever order that takes its locks.
    #[inline(never)]
    unsafe fn try_lock(&mut self, object: u64) -> bool {
        if self.locked().any(|locked| locked == object) {
            return true;
        }
        let Some(place) = self.locked.get_mut(self.count) else { return false };
        let mutex = mutex_of(object);
        for _ in 0..SPINS {
            let state = mutex.load(Relaxed);
            if state & LOCKED == 0 && mutex.compare_exchange(state, state | LOCKED, Acquire, Relaxed).is_ok()
            {
                place.write(object);
                self.count += 1;
                return true;
            }
            core::hint::spin_loop();
        }
        false
    }

    /// The locks go in reverse order, because each object is kept alive by one that was locked before it.
    #[inline(never)]
    unsafe fn unlock_all(&self) {
        for object in self.locked.iter().take(self.count).rev() {
            let mutex = mutex_of(object.assume_init());
            // The exchange fails if a thread is waiting, which Python must then wake.
            if mutex.compare_exchange(LOCKED, 0, Release, Relaxed).is_err()
                && let Some(unlock) = symbol(c"PyMutex_Unlock")
            {
                core::mem::transmute::<usize, unsafe extern "C" fn(*mut u8)>(unlock)(mutex.as_ptr());
            }
        }
    }
}

impl Memory for OwnMemory {
    #[inline(always)]
    fn read<const BYTES: usize>(&self, address: u64) -> Option<[u8; BYTES]> {
        // SAFETY: The reader follows only the pointers of live objects, as `new` requires.
        Some(unsafe { (address as *const [u8; BYTES]).read() })
    }

    #[inline(always)]
    fn lock(&mut self, object: u64) -> bool {
        // SAFETY: The object is alive, as `new` requires.
        unsafe { settings().is_free_threaded == 0 || self.try_lock(object) }
    }
}

impl Drop for OwnMemory {
    #[inline]
    fn drop(&mut self) {
        if self.count > 0 {
            // SAFETY: This thread holds these locks.
            unsafe { self.unlock_all() }
        }
    }
}
