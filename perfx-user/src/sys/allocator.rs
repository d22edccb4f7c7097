//! The allocator of the unit tests, which measures and limits the memory that one thread takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write as _;

#[derive(Clone, Copy)]
struct Measurement {
    /// The seed of the fuzz case, for the message that is printed when the limit is reached.
    seed: u64,
    limit_bytes: usize,
    held_bytes: usize,
    peak_bytes: usize,
}

thread_local! {
    static MEASUREMENT: Cell<Option<Measurement>> = const { Cell::new(None) };
}

/// Starts counting the calling thread's allocations. One that takes the total past `limit_bytes` fails,
/// which normally aborts all the tests.
pub fn start_measuring(seed: u64, limit_bytes: usize) {
    MEASUREMENT.set(Some(Measurement { seed, limit_bytes, held_bytes: 0, peak_bytes: 0 }));
}

/// Returns the most bytes that the thread held at once, or `None` if it reached the limit.
pub fn stop_measuring() -> Option<usize> {
    MEASUREMENT.take().map(|measurement| measurement.peak_bytes)
}

/// Updates the thread's total, and returns whether that is still within the limit.
fn count(allocated: usize, freed: usize) -> bool {
    let Some(mut measurement) = MEASUREMENT.take() else { return true };
    measurement.held_bytes = measurement.held_bytes.saturating_add(allocated).saturating_sub(freed);
    if measurement.held_bytes > measurement.limit_bytes {
        let _ =
            writeln!(std::io::stderr(), "seed {} takes {} bytes", measurement.seed, measurement.held_bytes);
        return false;
    }
    measurement.peak_bytes = measurement.peak_bytes.max(measurement.held_bytes);
    MEASUREMENT.set(Some(measurement));
    true
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: each request either goes to the system's allocator unchanged, or is refused.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !count(layout.size(), 0) {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller has made the same promises about `layout` to this function.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: the block came from the system's allocator, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
