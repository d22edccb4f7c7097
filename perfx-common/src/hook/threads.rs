//! The helper's table of threads, which the kernel programs read.

/// The number of buckets in a [`ThreadTable`]. A thread's id, modulo this number, gives its bucket.
pub const THREAD_BUCKETS: usize = 2_048;
pub const THREADS_PER_BUCKET: usize = 16;
/// A [`ThreadTable`] is filled to at most a quarter, so that no bucket is likely to be full.
pub const MAX_THREADS: usize = 8_192;

/// What the kernel programs must know about a thread, which they read when it waits or is sampled.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ThreadActivity {
    /// The token of the outermost call that the thread is running, or zero if it runs none.
    pub outermost: u64,
    /// While the helper takes a trap, this is the time in ticks to which the trap's readings belong.
    /// Otherwise it is zero.
    pub trap_ticks: u64,
    /// The time of the thread's latest event. Only the helper uses this field and those after it.
    pub last_ticks: u64,
    pub id: u32,
    /// The lane to which the thread wrote last.
    pub lane: u16,
    /// Non-zero if the thread's latest switch of greenlets was from a traced call to a child.
    pub has_waiting_call: u16,
}

/// The threads that have made a traced call.
#[repr(C)]
pub struct ThreadTable {
    /// Non-zero while the overhead guard wants no stack to be walked at a wait. perfx writes this.
    pub skips_waits: u64,
    /// The id of each thread. A place holds zero if it has never been used, and [`Self::VACATED`] once its
    /// thread has ended.
    pub ids: [[u32; THREADS_PER_BUCKET]; THREAD_BUCKETS],
    pub activities: [ThreadActivity; THREAD_BUCKETS * THREADS_PER_BUCKET],
}

impl ThreadTable {
    pub const VACATED: u32 = u32::MAX;
}
