//! Reads the stacks of a process's threads.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use perfx_common::python::current_frame;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::InterpreterAddresses;
use perfx_common::telemetry::stack::{FrameBuffer, StackFrame};

use super::activity;
use super::cache::LiveCache;
use super::code::{KnownCode, Role};
use super::frame::{LiveFrame, LiveThread};
use super::futures::Futures;
use crate::cpython::objects::{Heap, Object};
use crate::cpython::runtime::{READS_PER_LOOKUP, Runtime};
use crate::cpython::stack_reader::{self, LinkedFrame};
use crate::cpython::stacks;
use crate::process::{Memory, Pid, Process};

/// A deeper stack or chain of awaits is cut.
pub const MAX_DEPTH: usize = 4096;
/// One snapshot walks at most this many frames of threads. A walk that fails counts as [`FAILED_WALK_FRAMES`].
const MAX_WALKED_FRAMES: usize = 1 << 21;
const FAILED_WALK_FRAMES: usize = 256;
/// The budget for one stack, or for one call with all that it awaits.
const READS_PER_STACK: u64 = 50_000;
/// How many times a stack is read before it is given up as torn.
const ATTEMPTS: usize = 12;

/// A worker thread's frame that runs a job for a coroutine.
#[derive(Clone, Copy)]
pub struct Job {
    pub state: u64,
    pub frame: u64,
}

/// Which thread had each frame and each job, when the snapshot first needed to know.
#[derive(Default)]
pub struct ThreadIndex {
    /// The thread state for the address of each frame.
    pub frames: HashMap<u64, u64>,
    /// The jobs, by the objects that identify them.
    pub jobs: HashMap<Object, Job>,
}

/// A view of a process for one sweep over its threads or its calls. It goes stale, so make a new one for
/// each sweep. That reads nothing.
pub struct Snapshot<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) cache: &'a LiveCache,
    process: &'a Process,
    pub(super) offsets: InterpreterAddresses,

    index: OnceCell<ThreadIndex>,
    /// The code whose identity this snapshot has checked, by its address.
    checked_code: RefCell<HashMap<u64, Arc<KnownCode>>>,
    has_listed_thread_ids: Cell<bool>,
    walked_frames: Cell<usize>,
}

impl<'a> Snapshot<'a> {
    /// The caller keeps `cache` for as long as it follows the process, and passes it to each snapshot, so that
    /// the names of a code object are read only once.
    pub fn new(runtime: &'a Runtime, process: &'a Process, cache: &'a LiveCache) -> Self {
        Self {
            runtime,
            cache,
            process,
            offsets: runtime.layout.addresses(),

            index: OnceCell::new(),
            checked_code: RefCell::default(),
            has_listed_thread_ids: Cell::new(false),
            walked_frames: Cell::new(0),
        }
    }

    /// Returns the threads, the newest first. A thread whose every reading was torn is left out.
    #[cfg(test)]
    pub fn threads(&self) -> Vec<LiveThread> {
        self.thread_states().into_iter().filter_map(|state| self.stack_of(state)).collect()
    }

    /// Returns the address of each thread's `PyThreadState`, the newest first.
    pub fn thread_states(&self) -> Vec<u64> {
        stacks::thread_states(&self.runtime.heap(READS_PER_LOOKUP), self.runtime).collect()
    }

    /// Reads one thread now. Returns `None` if every reading was torn.
    pub fn stack_of(&self, thread_state: u64) -> Option<LiveThread> {
        let frames = self.read_stack(thread_state, |heap, links| self.describe(heap, links))?;
        Some(LiveThread { id: self.thread_id(thread_state), frames })
    }

    /// Returns [`Cause::Compute`] if the thread is runnable now, and otherwise why it is blocked.
    pub fn activity(&self, thread: &LiveThread) -> Cause {
        self.activity_of(thread.id)
    }

    /// Returns the id by which perfx sees the thread that has `local_id` in the target's pid namespace.
    pub fn visible_id(&self, local_id: u32) -> Option<Pid> {
        let look_up = || self.cache.thread_ids.borrow().get(local_id);
        look_up().or_else(|| {
            self.list_thread_ids();
            look_up()
        })
    }

    /// Returns a thread's id in the target's pid namespace.
    pub fn thread_id(&self, state: u64) -> Option<u32> {
        stacks::thread_id(&self.runtime.heap(8), state, |id| self.visible_id(id).is_some())
    }

    /// Does the same as [`Self::activity`], for the thread with this id in the target's pid namespace.
    pub fn activity_of(&self, local_id: Option<u32>) -> Cause {
        let find_gil = || self.runtime.addresses().map_or(0..0, |found| found.gil_start..found.gil_end);
        let gil = self.cache.gil.get_or_init(find_gil);
        let read = || activity::cause(self.process.pid, self.visible_id(local_id?)?, gil);
        // In a pid namespace, a new thread can have the id of one that has ended.
        let read_again = || {
            self.list_thread_ids();
            read()
        };
        read().or_else(read_again).unwrap_or(Cause::Other)
    }

    /// Returns the link in `/proc` of the one descriptor that the thread with this id is blocked on.
    pub fn awaited_descriptor(&self, local_id: u32) -> Option<PathBuf> {
        activity::awaited_descriptor(self.process.pid, self.visible_id(local_id)?)
    }

    /// Brings the cache's thread ids up to date, at most once for each snapshot.
    fn list_thread_ids(&self) {
        if !self.has_listed_thread_ids.replace(true) {
            self.cache.thread_ids.borrow_mut().refresh(self.process);
        }
    }

    /// Returns a view of the target's objects for one stack.
    pub(super) fn heap(&self) -> Heap<'a> {
        self.runtime.cached_heap(READS_PER_STACK)
    }

    pub(super) fn futures<'h>(&'h self, heap: &'h Heap<'h>) -> Futures<'h> {
        Futures { heap, none: self.runtime.none, context_offset: &self.cache.task_context_offset }
    }

    /// Walks a thread's stack until `accept` takes a reading. It gets the frames, innermost first, and returns
    /// `None` if they turn out to be torn.
    pub(super) fn read_stack<T>(
        &self,
        state: u64,
        accept: impl Fn(&Heap, &[LinkedFrame]) -> Option<T>,
    ) -> Option<T> {
        (0..ATTEMPTS).find_map(|_| {
            if self.walked_frames.get() > MAX_WALKED_FRAMES {
                return None;
            }
            let heap = self.heap();
            let current = || current_frame(&Memory::new(self.runtime.pid, 4), &self.offsets.offsets, state);
            let innermost = current()?;
            if innermost == 0 {
                // On 3.11 and 3.12 the pointer lies on the C stack, so even a zero can be a torn reading.
                return if current()? == 0 { accept(&heap, &[]) } else { None };
            }
            let chain =
                stack_reader::follow_callers(&heap, self.runtime, &self.offsets, innermost, MAX_DEPTH);
            let walked = chain.as_ref().map_or(FAILED_WALK_FRAMES, |chain| chain.frames.len());
            self.walked_frames.update(|total| total + walked);
            accept(&heap, &chain?.frames)
        })
    }

    /// Returns the code of a frame, or `None` if the frame has no code object.
    pub(super) fn code_of(&self, heap: &Heap, link: &LinkedFrame) -> Option<Arc<KnownCode>> {
        if let Some(known) = self.checked_code.borrow().get(&link.code) {
            return Some(Arc::clone(known));
        }
        let identity = self.offsets.identify(&heap.memory, link.code, true, &mut FrameBuffer::default());
        let known = self.cache.code(heap, link.address, Object(link.code), identity)?;
        self.checked_code.borrow_mut().insert(link.code, Arc::clone(&known));
        Some(known)
    }

    /// Adds the identities and the templates' lines to frames. Returns `None` if one of them is torn.
    pub(super) fn describe(&self, heap: &Heap, links: &[LinkedFrame]) -> Option<Vec<LiveFrame>> {
        let mut frames = Vec::with_capacity(links.len());
        for link in links {
            let known = self.code_of(heap, link)?;
            if !matches!(known.role, Role::Hidden) {
                frames.push(LiveFrame {
                    address: link.address,
                    frame: StackFrame {
                        code: link.code,
                        instruction: link.instruction,
                        identity: known.identity,
                    },
                    template: known.template(heap, link.address, link.instruction),
                });
            }
        }
        Some(frames)
    }

    /// Returns the object that identifies the job of a worker's frame, or `None` for any other frame.
    pub(super) fn job_of(&self, heap: &Heap, link: &LinkedFrame) -> Option<Object> {
        let Role::Worker(expressions) = &self.code_of(heap, link)?.role else { return None };
        expressions.iter().find_map(|expression| expression.evaluate(heap, link.address))
    }

    pub(super) fn index(&self) -> &ThreadIndex {
        self.index.get_or_init(|| {
            let mut index = ThreadIndex::default();
            for state in self.thread_states() {
                let frames_with_jobs = self.read_stack(state, |heap, links| {
                    Some(links.iter().map(|link| (link.address, self.job_of(heap, link))).collect::<Vec<_>>())
                });
                for (frame, job) in frames_with_jobs.unwrap_or_default() {
                    index.frames.insert(frame, state);
                    if let Some(job) = job {
                        index.jobs.entry(job).or_insert(Job { state, frame });
                    }
                }
            }
            index
        })
    }
}
