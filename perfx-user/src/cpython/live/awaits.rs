//! Follows the chain of awaits of one suspended coroutine, up to the future at its end.

use super::code::Role;
use super::snapshot::{MAX_DEPTH, Snapshot};
use crate::cpython::objects::{GeneratorState, Heap, Object};
use crate::cpython::stack_reader::LinkedFrame;
use crate::process::Memory;

/// An instance of one of these classes passes an await on to the object in its first field.
const DELEGATES: [&str; 5] = [
    "_asyncio.FutureIter",
    "async_generator_asend",
    "async_generator_athrow",
    "coroutine_wrapper",
    "anext_awaitable",
];
const MAX_DELEGATIONS: usize = 4;
/// The most futures of one wait that are searched for those that are pending.
pub const MAX_FUTURES_SEARCHED: usize = 1024;

/// What a suspended coroutine waits for.
pub enum Wait {
    /// What the coroutine awaited is done, so it waits only for its turn in the event loop.
    Loop,
    /// The coroutine waits for these futures, most of which are tasks. Some may be done.
    Futures(Vec<Object>),
    /// The coroutine waits for a worker thread to run the job that this object identifies.
    Job(Object),
    /// The coroutine awaits something that says no more, such as the future of a timer or a socket.
    Other,
}

pub struct AwaitChain {
    /// The frames, innermost first.
    pub frames: Vec<LinkedFrame>,
    /// How many of the innermost frames only implement the wait of a hand-off.
    pub frames_inside_handoff: usize,
    pub wait: Wait,
}

impl Snapshot<'_> {
    /// Follows the awaits of the suspended frame at `outermost`. `waiter` is the future that its task awaits,
    /// if that is known. Returns `None` if the reading is torn.
    pub(super) fn await_chain(
        &self,
        heap: &Heap,
        outermost: u64,
        waiter: Option<Object>,
    ) -> Option<AwaitChain> {
        let (frames, awaited) = self.suspended_frames(heap, outermost)?;
        let futures = self.futures(heap);
        let mut candidates = awaited.into_iter().chain(waiter);
        let future = candidates.find_map(|future| Some((future, futures.is_pending(future)?)));
        if !self.are_unmoved(&frames) {
            return None;
        }
        let wait = match future {
            Some((_, false)) => {
                return Some(AwaitChain { frames, frames_inside_handoff: 0, wait: Wait::Loop });
            }
            Some((future, true)) => self.wait_for(heap, future),
            None => Wait::Other,
        };
        if !matches!(wait, Wait::Other) {
            return Some(AwaitChain { frames, frames_inside_handoff: 0, wait });
        }
        // One hand-off may be built on another, and then the outer one says more.
        let mut outermost_first = frames.iter().enumerate().rev();
        let handoff = outermost_first.find_map(|(depth, link)| Some((depth, self.handoff(heap, link)?)));
        let (frames_inside_handoff, wait) = handoff.unwrap_or((0, wait));
        Some(AwaitChain { frames, frames_inside_handoff, wait })
    }

    /// Returns what it means to await a future that is pending.
    pub(super) fn wait_for(&self, heap: &Heap, future: Object) -> Wait {
        let futures = self.futures(heap);
        if futures.task(future).is_some() {
            return Wait::Futures(vec![future]);
        }
        futures.gathered(future).map_or(Wait::Other, |children| self.wait_for_several(heap, children))
    }

    /// If all of the futures are done, only their callbacks have yet to run.
    fn wait_for_several(&self, heap: &Heap, awaited: Vec<Object>) -> Wait {
        let futures = self.futures(heap);
        let is_done = |&future: &Object| futures.is_pending(future) == Some(false);
        if (1..=MAX_FUTURES_SEARCHED).contains(&awaited.len()) && awaited.iter().all(is_done) {
            return Wait::Loop;
        }
        Wait::Futures(awaited)
    }

    /// Returns the frames of a chain, innermost first, and what the innermost one awaits.
    fn suspended_frames(&self, heap: &Heap, outermost: u64) -> Option<(Vec<LinkedFrame>, Option<Object>)> {
        let mut frames = Vec::new();
        let mut address = outermost;
        let awaited = loop {
            let (link, _) = LinkedFrame::read(&heap.memory, &self.offsets, address)?;
            let variable_count = self.code_of(heap, &link)?.variable_count;
            frames.push(link);
            if frames.len() > MAX_DEPTH {
                return None;
            }
            match heap.stack_top(address, variable_count).map(|top| without_delegates(heap, top)) {
                Some(inner) if heap.is_generator(inner) => {
                    let GeneratorState::Suspended(frame) = heap.generator_state(inner)? else { return None };
                    address = frame;
                }
                awaited => break awaited,
            }
        };
        frames.reverse();
        Some((frames, awaited))
    }

    /// Reads the frames again. If one has been resumed meanwhile, what it awaited may have been freed, and
    /// another coroutine may have taken that address.
    fn are_unmoved(&self, frames: &[LinkedFrame]) -> bool {
        let memory = Memory::new(self.runtime.pid, 2 * MAX_DEPTH as u64);
        frames.iter().all(|link| {
            LinkedFrame::read(&memory, &self.offsets, link.address).is_some_and(|(now, _)| now == *link)
        })
    }

    /// Returns what a frame waits for, if its function hands work on and has done so.
    fn handoff(&self, heap: &Heap, link: &LinkedFrame) -> Option<Wait> {
        match &self.code_of(heap, link)?.role {
            Role::ToLoop => Some(Wait::Loop),
            Role::ToThread(job) => Some(Wait::Job(job.evaluate(heap, link.address)?)),
            Role::ToTasks(tasks) => {
                let tasks = tasks.evaluate(heap, link.address)?;
                if let Some(several) = heap.set_items(tasks).or_else(|| heap.sequence(tasks)) {
                    return Some(self.wait_for_several(heap, several));
                }
                if self.futures(heap).is_pending(tasks)? {
                    return Some(self.wait_for(heap, tasks));
                }
                Some(Wait::Loop)
            }
            _ => None,
        }
    }
}

fn without_delegates(heap: &Heap, mut awaited: Object) -> Object {
    for _ in 0..MAX_DELEGATIONS {
        let is_delegate =
            heap.class_of(awaited).is_some_and(|class| DELEGATES.contains(&class.name.as_str()));
        match heap.field(awaited, heap.layout.object.first_field) {
            Some(inner) if is_delegate => awaited = inner,
            _ => break,
        }
    }
    awaited
}
