//! Reads one asyncio task: its name, its own frames, and what it waits for.

use super::awaits::{MAX_FUTURES_SEARCHED, Wait};
use super::frame::LiveFrame;
use super::futures::Task;
use super::snapshot::Snapshot;
use crate::cpython::objects::{GeneratorState, Heap, Object};

/// How many times a task is read before it is given up as torn.
const ATTEMPTS: usize = 8;
/// The most tasks that are named as those that one task waits for.
const MAX_AWAITED_TASKS: usize = 16;

pub struct LiveTask {
    pub name: Option<String>,
    /// The task's own frames, innermost first. There are none if its coroutine is not written in Python.
    pub frames: Vec<LiveFrame>,
    pub activity: TaskActivity,
}

pub enum TaskActivity {
    /// The task runs on the thread with this state.
    Running(u64),
    /// The task waits only for its turn in the event loop.
    Ready,
    /// The task waits for the tasks with these names, and perhaps for more.
    OnTasks(Vec<String>),
    /// The task waits for a worker thread, which has this state if it has begun the job.
    OnThread(Option<u64>),
    OnFuture,
}

pub enum TaskReading {
    Pending(LiveTask),
    Ended,
    /// The task moved on during every reading.
    Torn,
}

impl Snapshot<'_> {
    /// Reads one of [`Self::task_objects`].
    pub fn read_task(&self, object: Object) -> TaskReading {
        (0..ATTEMPTS).find_map(|_| self.try_read_task(&self.heap(), object)).unwrap_or(TaskReading::Torn)
    }

    fn try_read_task(&self, heap: &Heap, object: Object) -> Option<TaskReading> {
        let Some(task) = self.futures(heap).task(object) else { return Some(TaskReading::Ended) };
        let name = name_of(heap, &task);
        // A task that ends is soon freed, and the next task and its coroutines reuse those addresses.
        let pending = |frames, activity| {
            let heap = self.heap();
            let now = self.futures(&heap).task(object)?;
            let is_unchanged = now.coroutine == task.coroutine && name_of(&heap, &now) == name;
            is_unchanged.then_some(TaskReading::Pending(LiveTask { name, frames, activity }))
        };
        if !heap.is_generator(task.coroutine) {
            // A compiled coroutine, such as one of uvloop's, shows that it is pending only by awaiting.
            let (Some(_), Some(waiter)) = (heap.attribute(task.coroutine, "send"), task.waiter) else {
                return Some(TaskReading::Ended);
            };
            let is_done = self.futures(heap).is_pending(waiter) == Some(false);
            let wait = if is_done { Wait::Loop } else { self.wait_for(heap, waiter) };
            return pending(Vec::new(), self.activity_for(heap, wait));
        }
        match heap.generator_state(task.coroutine)? {
            GeneratorState::Finished => Some(TaskReading::Ended),
            GeneratorState::Running(frame) => {
                // The snapshot's index may be older than this step of the task. The task's thread then most
                // likely holds the GIL.
                let mut states =
                    self.index().frames.get(&frame).copied().into_iter().chain(self.runtime.gil_holders());
                let (state, position) =
                    states.find_map(|state| Some((state, self.locate_on_thread(state, frame, None)?)))?;
                pending(position.frames, TaskActivity::Running(state))
            }
            GeneratorState::Suspended(frame) => {
                let chain = self.await_chain(heap, frame, task.waiter)?;
                let wait = if task.waiter.is_none() { Wait::Loop } else { chain.wait };
                pending(self.describe(heap, &chain.frames)?, self.activity_for(heap, wait))
            }
        }
    }

    fn activity_for(&self, heap: &Heap, wait: Wait) -> TaskActivity {
        match wait {
            Wait::Loop => TaskActivity::Ready,
            Wait::Job(job) => TaskActivity::OnThread(self.index().jobs.get(&job).map(|job| job.state)),
            Wait::Futures(futures) => match self.pending_task_names(heap, futures) {
                names if names.is_empty() => TaskActivity::OnFuture,
                names => TaskActivity::OnTasks(names),
            },
            Wait::Other => TaskActivity::OnFuture,
        }
    }

    /// Names the pending tasks among `awaited`, and among what those of them that are gatherings wait for.
    fn pending_task_names(&self, heap: &Heap, mut awaited: Vec<Object>) -> Vec<String> {
        let futures = self.futures(heap);
        let mut names = Vec::new();
        for next in 0..MAX_FUTURES_SEARCHED {
            let Some(&future) = awaited.get(next) else { break };
            if names.len() == MAX_AWAITED_TASKS {
                break;
            }
            if futures.is_pending(future) != Some(true) {
                continue;
            }
            if let Some(task) = futures.task(future) {
                names.push(name_of(heap, &task).unwrap_or_else(|| "?".to_owned()));
            } else {
                awaited.extend(futures.gathered(future).unwrap_or_default());
                awaited.truncate(MAX_FUTURES_SEARCHED);
            }
        }
        names
    }
}

fn name_of(heap: &Heap, task: &Task) -> Option<String> {
    let name = task.name?;
    heap.string(name).or_else(|| Some(format!("Task-{}", heap.integer(name)?)))
}
