//! Keeps what seldom changes in a process, from one snapshot to the next.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::activity::ThreadIds;
use super::code::KnownCode;
use crate::cpython::objects::{Heap, Object};

const MAX_CODE_BYTES: usize = 4 << 20;
const MAX_LOCATED_FRAMES: usize = 4096;

/// What the snapshots of one process share. Keep one for each process, and drop it when that process executes
/// another program. It can move to another thread, and its size is bounded.
#[derive(Default)]
pub struct LiveCache {
    /// The code objects, by their addresses.
    code: RefCell<HashMap<u64, Arc<KnownCode>>>,
    code_bytes: Cell<usize>,
    /// For the address of a frame, the thread state on whose stack it was last found. This is only a guess.
    threads_of_frames: RefCell<HashMap<u64, u64>>,
    pub(super) thread_ids: RefCell<ThreadIds>,
    /// The addresses of the GIL's structure.
    pub(super) gil: OnceCell<Range<u64>>,
    pub(super) task_context_offset: Cell<Option<u32>>,
}

impl LiveCache {
    /// Returns the code that the frame at the address `frame` runs, and reads it if it is not cached.
    pub(super) fn code(
        &self,
        heap: &Heap,
        frame: u64,
        code: Object,
        identity: u32,
    ) -> Option<Arc<KnownCode>> {
        let mut cached = self.code.borrow_mut();
        if let Some(known) = cached.get(&code.0).filter(|known| known.identity == identity) {
            return Some(Arc::clone(known));
        }
        let known = Arc::new(KnownCode::read(heap, frame, code, identity)?);
        if self.code_bytes.get() > MAX_CODE_BYTES {
            cached.clear();
            self.code_bytes.set(0);
        }
        self.code_bytes.update(|bytes| bytes + known.size());
        cached.insert(code.0, Arc::clone(&known));
        Some(known)
    }

    pub(super) fn last_thread_of(&self, frame: u64) -> Option<u64> {
        self.threads_of_frames.borrow().get(&frame).copied()
    }

    pub(super) fn remember_thread_of(&self, frame: u64, state: u64) {
        let mut threads = self.threads_of_frames.borrow_mut();
        if threads.len() >= MAX_LOCATED_FRAMES {
            threads.clear();
        }
        threads.insert(frame, state);
    }
}
