//! Finds where a call is, across the tasks and the threads to which it has handed its work.

use std::collections::HashSet;

use perfx_common::telemetry::Cause;

use super::awaits::{MAX_FUTURES_SEARCHED, Wait};
use super::frame::LiveFrame;
use super::snapshot::Snapshot;
use crate::cpython::objects::{GeneratorState, Heap, Object};

/// The most futures that are followed for one call, and for one of its waits.
const MAX_FUTURES_PER_CALL: usize = 48;
const MAX_FUTURES_PER_WAIT: usize = 8;

/// Where a call is now, and what it is doing there.
#[derive(Clone, Debug)]
pub struct Position {
    /// The frames, innermost first, ending with the call's own.
    pub frames: Vec<LiveFrame>,
    /// This is [`Cause::Suspended`] if the innermost frame is at an await, and otherwise what its thread is
    /// doing.
    pub cause: Cause,
    /// Whether the call's own frame is suspended. The task or the thread that it waits for may be running.
    pub is_suspended: bool,
    /// Whether what the innermost frame awaits is done, so that the call waits only for the event loop.
    pub is_ready: bool,
    /// The address of the outermost frame of the task or the job that does the call's work now.
    pub root: u64,
    /// The id of the thread that runs the innermost frame, unless that is at an await.
    pub thread: Option<u32>,
}

impl Position {
    /// Returns the position of an await, as yet without frames.
    fn at_await(root: u64, is_ready: bool) -> Self {
        Self { frames: Vec::new(), cause: Cause::Suspended, is_suspended: true, is_ready, root, thread: None }
    }
}

impl Snapshot<'_> {
    /// Finds the call whose frame is at the address `frame`. Returns `None` if the reading is torn, if the
    /// call has ended, or if it is in a greenlet that is switched out.
    pub fn locate(&self, frame: u64) -> Option<Position> {
        let heap = self.heap();
        let Some(generator) = heap.generator_of(frame) else { return self.locate_running(frame) };
        if heap.generator_state(generator)? != GeneratorState::Suspended(frame) {
            return self.locate_running(frame);
        }
        self.locate_suspended(&heap, frame, None, &mut HashSet::new())
    }

    /// Finds a frame that is on a thread's stack.
    fn locate_running(&self, frame: u64) -> Option<Position> {
        let guess = self.cache.last_thread_of(frame);
        if let Some(position) = guess.and_then(|state| self.locate_on_thread(state, frame, None)) {
            return Some(position);
        }
        let state = *self.index().frames.get(&frame).filter(|&&state| Some(state) != guess)?;
        self.cache.remember_thread_of(frame, state);
        self.locate_on_thread(state, frame, None)
    }

    /// Reads a thread's stack from its innermost frame to `frame`. If there is a `job`, that frame must be a
    /// worker's that still runs it, and is left out.
    pub(super) fn locate_on_thread(&self, state: u64, frame: u64, job: Option<Object>) -> Option<Position> {
        // The cause is read just before the stack, so that the two nearly always belong together.
        let thread = self.thread_id(state);
        let cause = self.activity_of(thread);
        let frames = self.read_stack(state, |heap, links| {
            let Some(depth) = links.iter().position(|link| link.address == frame) else { return Some(None) };
            match job {
                None => self.describe(heap, &links[..=depth]).map(Some),
                Some(_) if self.job_of(heap, &links[depth]) != job => Some(None),
                Some(_) => self.describe(heap, &links[..depth]).map(Some),
            }
        });
        let frames = frames??;
        let root = frames.last().map_or(frame, |outermost| outermost.address);
        Some(Position { frames, cause, is_suspended: false, is_ready: false, root, thread })
    }

    /// `followed` holds the futures that have been followed for this call. They may form a cycle.
    fn locate_suspended(
        &self,
        heap: &Heap,
        frame: u64,
        waiter: Option<Object>,
        followed: &mut HashSet<Object>,
    ) -> Option<Position> {
        let chain = self.await_chain(heap, frame, waiter)?;
        let (mut position, own_frames) = match self.locate_work(heap, &chain.wait, followed) {
            Some(inner) => (inner, &chain.frames[chain.frames_inside_handoff..]),
            None => (Position::at_await(frame, matches!(chain.wait, Wait::Loop)), &chain.frames[..]),
        };
        position.frames.extend(self.describe(heap, own_frames)?);
        position.is_suspended = true;
        Some(position)
    }

    /// Finds the task or the thread that a coroutine waits for. Of several tasks, this takes the one with the
    /// most frames, and prefers one that does not wait only for the loop.
    fn locate_work(&self, heap: &Heap, wait: &Wait, followed: &mut HashSet<Object>) -> Option<Position> {
        match wait {
            Wait::Loop | Wait::Other => None,
            Wait::Job(job) => {
                let worker = self.index().jobs.get(job)?;
                self.locate_on_thread(worker.state, worker.frame, Some(*job))
            }
            Wait::Futures(awaited) => {
                let futures = self.futures(heap);
                let searched = awaited.iter().copied().take(MAX_FUTURES_SEARCHED);
                let pending = searched.filter(|&future| futures.is_pending(future) == Some(true));
                pending
                    .take(MAX_FUTURES_PER_WAIT)
                    .filter_map(|future| self.locate_future(heap, future, followed))
                    .max_by_key(|position| (!position.is_ready, position.frames.len()))
            }
        }
    }

    fn locate_future(&self, heap: &Heap, future: Object, followed: &mut HashSet<Object>) -> Option<Position> {
        if followed.len() >= MAX_FUTURES_PER_CALL || !followed.insert(future) {
            return None;
        }
        let Some(task) = self.futures(heap).task(future) else {
            return self.locate_work(heap, &self.wait_for(heap, future), followed);
        };
        if !heap.is_generator(task.coroutine) {
            return None;
        }
        match heap.generator_state(task.coroutine)? {
            GeneratorState::Finished => None,
            GeneratorState::Running(frame) => self.locate_running(frame),
            GeneratorState::Suspended(frame) => {
                let mut position = self.locate_suspended(heap, frame, task.waiter, followed)?;
                position.is_ready |= task.waiter.is_none() && position.cause == Cause::Suspended;
                Some(position)
            }
        }
    }
}
