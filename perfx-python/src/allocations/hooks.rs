//! The functions that stand in front of Python's allocators.
//!
//! They keep the context pointer of the allocator behind them, so each can be swapped in or out by itself, and
//! they work with any allocator. Subinterpreters call them without this interpreter's GIL, so all their state
//! is atomic or locked. A race on the countdown only shifts a sample.

use std::ffi::{c_uint, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicPtr};
use std::{mem, ptr};

use super::samples;

/// The mean number of bytes between two samples of small blocks.
pub const SAMPLE_BYTES: usize = 16_384;
/// Every block of at least this size is recorded, with its own size.
const EXACT_BYTES: usize = 4_096;

/// CPython's numbers for the domains of `PyMem_Malloc` and `PyObject_Malloc`.
const MEMORY_DOMAIN: usize = 1;
const OBJECT_DOMAIN: usize = 2;

type Malloc = unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void;
type Calloc = unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void;
type Realloc = unsafe extern "C" fn(*mut c_void, *mut c_void, usize) -> *mut c_void;
type Free = unsafe extern "C" fn(*mut c_void, *mut c_void);

/// This is CPython's `PyMemAllocatorEx`.
#[repr(C)]
struct Allocator {
    context: *mut c_void,
    /// The functions `malloc`, `calloc`, `realloc` and `free`.
    functions: [*mut (); 4],
}

// These are outside CPython's limited API, but have not changed since 3.5.
unsafe extern "C" {
    fn PyMem_GetAllocator(domain: c_uint, allocator: *mut Allocator);
    fn PyMem_SetAllocator(domain: c_uint, allocator: *const Allocator);
}

/// The functions of the allocator behind the hooks, for each domain.
static NEXT: [[AtomicPtr<()>; 4]; 3] = [const { [const { AtomicPtr::new(ptr::null_mut()) }; 4] }; 3];
static BYTES_UNTIL_SAMPLE: AtomicIsize = AtomicIsize::new(SAMPLE_BYTES.cast_signed());

/// Counts an allocation, unless it must be recorded. Returns whether it was counted.
#[inline]
fn passes_unsampled(size: usize) -> bool {
    if size >= EXACT_BYTES {
        return false;
    }
    let left = BYTES_UNTIL_SAMPLE.load(Relaxed) - size.cast_signed();
    BYTES_UNTIL_SAMPLE.store(left, Relaxed);
    left > 0
}

/// Records a block that [`passes_unsampled`] has refused.
fn sample(block: *mut c_void, size: usize) {
    let mut bytes = size;
    if size < EXACT_BYTES {
        bytes = SAMPLE_BYTES;
        // The distance is random, so that the samples cannot fall into step with a loop.
        let distance = fastrand::usize(SAMPLE_BYTES / 2..SAMPLE_BYTES * 3 / 2);
        BYTES_UNTIL_SAMPLE.fetch_add(distance.cast_signed(), Relaxed);
    }
    if !block.is_null() {
        samples::record(block.addr(), bytes as u64);
    }
}

/// This is kept out of line, so that the usual path of a hook ends in a jump.
#[cold]
#[inline(never)]
fn allocate_sampled(size: usize, allocate: impl FnOnce() -> *mut c_void) -> *mut c_void {
    let block = allocate();
    sample(block, size);
    block
}

unsafe extern "C" fn malloc<const DOMAIN: usize>(context: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: `install` has stored a function of this type, which gets the caller's own arguments.
    let next =
        move || unsafe { mem::transmute::<*mut (), Malloc>(NEXT[DOMAIN][0].load(Relaxed))(context, size) };
    if passes_unsampled(size) { next() } else { allocate_sampled(size, next) }
}

unsafe extern "C" fn calloc<const DOMAIN: usize>(
    context: *mut c_void,
    items: usize,
    each: usize,
) -> *mut c_void {
    // SAFETY: `install` has stored a function of this type, which gets the caller's own arguments.
    let next = move || unsafe {
        mem::transmute::<*mut (), Calloc>(NEXT[DOMAIN][1].load(Relaxed))(context, items, each)
    };
    if passes_unsampled(items * each) { next() } else { allocate_sampled(items * each, next) }
}

unsafe extern "C" fn realloc<const DOMAIN: usize>(
    context: *mut c_void,
    old: *mut c_void,
    size: usize,
) -> *mut c_void {
    if samples::may_have(old.addr()) {
        samples::forget(old.addr());
    }
    // SAFETY: `install` has stored a function of this type, which gets the caller's own arguments.
    let next = move || unsafe {
        mem::transmute::<*mut (), Realloc>(NEXT[DOMAIN][2].load(Relaxed))(context, old, size)
    };
    if passes_unsampled(size) { next() } else { allocate_sampled(size, next) }
}

#[cold]
#[inline(never)]
fn free_sampled(block: *mut c_void, free: impl FnOnce()) {
    samples::forget(block.addr());
    free();
}

unsafe extern "C" fn free<const DOMAIN: usize>(context: *mut c_void, block: *mut c_void) {
    // SAFETY: `install` has stored a function of this type, which gets the caller's own arguments.
    let next =
        move || unsafe { mem::transmute::<*mut (), Free>(NEXT[DOMAIN][3].load(Relaxed))(context, block) };
    if samples::may_have(block.addr()) { free_sampled(block, next) } else { next() }
}

fn hooks<const DOMAIN: usize>() -> (usize, [*mut (); 4]) {
    let functions = [
        malloc::<DOMAIN> as Malloc as *mut (),
        calloc::<DOMAIN> as Calloc as *mut (),
        realloc::<DOMAIN> as Realloc as *mut (),
        free::<DOMAIN> as Free as *mut (),
    ];
    (DOMAIN, functions)
}

fn all_hooks() -> [(usize, [*mut (); 4]); 2] {
    [hooks::<MEMORY_DOMAIN>(), hooks::<OBJECT_DOMAIN>()]
}

fn allocator_of(domain: usize) -> Allocator {
    let mut allocator = Allocator { context: ptr::null_mut(), functions: [ptr::null_mut(); 4] };
    // SAFETY: The struct has the layout that the function fills.
    unsafe { PyMem_GetAllocator(domain as c_uint, &raw mut allocator) };
    allocator
}

/// Returns whether allocations pass through the hooks. Another tool may have put its own in front of them.
pub fn are_reached() -> bool {
    let before = BYTES_UNTIL_SAMPLE.swap(isize::MAX, Relaxed);
    // SAFETY: The callers hold the GIL, and the block is freed at once.
    unsafe { pyo3::ffi::PyObject_Free(pyo3::ffi::PyObject_Malloc(1)) };
    BYTES_UNTIL_SAMPLE.swap(before, Relaxed) != isize::MAX
}

/// Puts the hooks in front of the allocators. They must not be reached already, or they would call themselves.
pub fn install() {
    for (domain, functions) in all_hooks() {
        let next = allocator_of(domain);
        if next.functions == functions {
            continue;
        }
        for (slot, function) in NEXT[domain].iter().zip(next.functions) {
            slot.store(function, Relaxed);
        }
        // SAFETY: Each hook passes its arguments on to the allocator that it replaces.
        unsafe { PyMem_SetAllocator(domain as c_uint, &Allocator { context: next.context, functions }) };
    }
}

/// Removes the hooks, unless another tool's are in front of them. They then stay until a later call.
pub fn uninstall() {
    let is_first =
        |(domain, functions): &(usize, [*mut (); 4])| allocator_of(*domain).functions == *functions;
    if !all_hooks().iter().all(is_first) {
        return;
    }
    for (domain, _) in all_hooks() {
        let functions = NEXT[domain].each_ref().map(|slot| slot.load(Relaxed));
        // SAFETY: This is the allocator that `install` has replaced.
        unsafe { PyMem_SetAllocator(domain as c_uint, &Allocator { functions, ..allocator_of(domain) }) };
    }
}
