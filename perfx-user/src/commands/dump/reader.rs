//! Reads the threads and the tasks of one process, and gives their frames names and lines.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use perfx_common::telemetry::stack::StackFrame;
use perfx_results::model::Pid;
use perfx_results::model::breakdown::Place;
use perfx_results::model::dump::{Frame, ProcessDump, Stack, TaskDump, TaskState, ThreadDump};

use crate::cpython::live::{LiveCache, LiveFrame, LiveTask, Snapshot, TaskActivity, TaskReading};
use crate::cpython::{Object, Runtime, frameworks, thread_names};
use crate::process::Process;

const MAX_DURATION: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 256 << 20;
/// About how many bytes a frame takes in the JSON, apart from its names.
const FRAME_BYTES: usize = 64;
/// The most reads of the target's memory for one code object. Each 4 KiB of a line table is one read.
const MAX_READS_PER_CODE: u64 = 2_000;
/// How many times a thread is read before it is left out.
const ATTEMPTS: usize = 4;

/// The time and the size that are left for one dump, over all of its processes.
pub struct Budget {
    deadline: Instant,
    bytes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { deadline: Instant::now() + MAX_DURATION, bytes: MAX_BYTES }
    }
}

impl Budget {
    fn is_spent(&self) -> bool {
        self.bytes == 0 || Instant::now() > self.deadline
    }

    fn charge(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

struct Reader<'a> {
    runtime: &'a Runtime,
    snapshot: Snapshot<'a>,
    budget: &'a mut Budget,
    places: HashMap<StackFrame, Frame>,
}

pub fn read(process: &Process, runtime: &Runtime, budget: &mut Budget) -> ProcessDump {
    let cache = LiveCache::default();
    let snapshot = Snapshot::new(runtime, process, &cache);
    let mut reader = Reader { runtime, snapshot, budget, places: HashMap::new() };
    let (threads, unread_threads) = reader.threads();
    let (tasks, unread_tasks) = reader.tasks();
    tracing::debug!(pid = %process.pid, threads = threads.len(), tasks = tasks.len(), "read a process");
    ProcessDump {
        pid: process.pid.into(),
        python: runtime.version.to_string(),
        threads,
        tasks,
        unread_threads,
        unread_tasks,
    }
}

impl Reader<'_> {
    /// Returns the threads, the oldest first, and the number of those that could not be read.
    fn threads(&mut self) -> (Vec<ThreadDump>, u64) {
        let mut names = thread_names::read(self.runtime);
        let mut states: Vec<_> = self.snapshot.thread_states().into_iter().rev().enumerate().collect();
        // The GIL soon changes hands, so its holder is read first.
        let holders = self.runtime.gil_holders();
        states.sort_by_key(|(_, state)| !holders.contains(state));
        let mut threads = Vec::new();
        for &(position, state) in &states {
            if let Some(thread) = (0..ATTEMPTS).find_map(|_| self.thread(state)) {
                let holds_gil = holders.contains(&state);
                threads.push((position, ThreadDump { name: names.remove(&state), holds_gil, ..thread }));
            }
        }
        threads.sort_by_key(|&(position, _)| position);
        let unread = (states.len() - threads.len()) as u64;
        (threads.into_iter().map(|(_, thread)| thread).collect(), unread)
    }

    fn thread(&mut self, state: u64) -> Option<ThreadDump> {
        if self.budget.is_spent() {
            return None;
        }
        // The cause is read just before the stack, so that the two nearly always belong together.
        let cause = self.snapshot.activity_of(self.snapshot.thread_id(state));
        let stack = self.stack(&self.snapshot.stack_of(state)?.frames)?;
        Some(ThreadDump { id: self.visible_id(state), name: None, cause, holds_gil: false, stack })
    }

    /// Returns the pending tasks in the order of their names, and the number of those that could not be read.
    fn tasks(&mut self) -> (Vec<TaskDump>, u64) {
        let mut tasks = Vec::new();
        let mut unread = 0;
        for object in self.snapshot.task_objects() {
            let reading =
                if self.budget.is_spent() { TaskReading::Torn } else { self.snapshot.read_task(object) };
            match reading {
                TaskReading::Pending(task) => match self.task(task) {
                    Some(task) => tasks.push(task),
                    None => unread += 1,
                },
                TaskReading::Torn => unread += 1,
                TaskReading::Ended => {}
            }
        }
        // Shorter names come first, so that Task-9 comes before Task-10.
        tasks.sort_by_cached_key(|task| task.name.as_ref().map(|name| (name.len(), name.clone())));
        (tasks, unread)
    }

    fn task(&mut self, LiveTask { name, frames, activity }: LiveTask) -> Option<TaskDump> {
        let stack = self.stack(&frames)?;
        let mut task =
            TaskDump { name, state: TaskState::Future, awaited_tasks: Vec::new(), thread: None, stack };
        match activity {
            TaskActivity::Running(thread) => {
                task.state = TaskState::Running;
                task.thread = self.visible_id(thread);
            }
            TaskActivity::Ready => task.state = TaskState::Ready,
            TaskActivity::OnTasks(names) => {
                task.state = TaskState::Tasks;
                task.awaited_tasks = names;
            }
            TaskActivity::OnThread(thread) => {
                task.state = TaskState::Thread;
                task.thread = thread.and_then(|state| self.visible_id(state));
            }
            TaskActivity::OnFuture => {
                let innermost = task.stack.last().map(|frame| &frame.place);
                let wait = innermost.and_then(|place| frameworks::task_wait(&place.file, &place.function));
                task.state = wait.unwrap_or(TaskState::Future);
            }
        }
        self.budget.charge(task.name.iter().chain(&task.awaited_tasks).map(String::len).sum());
        Some(task)
    }

    fn visible_id(&self, state: u64) -> Option<Pid> {
        self.snapshot.visible_id(self.snapshot.thread_id(state)?).map(Pid::from)
    }

    /// Names the frames, which are innermost first. Returns `None` if one of them turns out to be torn.
    fn stack(&mut self, frames: &[LiveFrame]) -> Option<Stack> {
        frames.iter().rev().map(|frame| self.frame(frame)).collect()
    }

    fn frame(&mut self, live: &LiveFrame) -> Option<Frame> {
        let frame = if let Some(template) = &live.template {
            Frame::from(template.clone())
        } else if let Some(known) = self.places.get(&live.frame) {
            known.clone()
        } else {
            let source = self.runtime.heap(MAX_READS_PER_CODE).source(Object(live.frame.code))?;
            let line = source.line(live.frame.instruction)?;
            let frame = Frame::from(Place { function: source.name.into(), file: source.file.into(), line });
            self.places.insert(live.frame, frame.clone());
            frame
        };
        self.budget.charge(FRAME_BYTES + frame.place.function.len() + frame.place.file.len());
        Some(frame)
    }
}
