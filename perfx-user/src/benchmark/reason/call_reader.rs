//! Reads from a worker's memory where its timed call is now. This needs no privilege, since the worker is a
//! child of perfx, and it never stops the worker.

use std::collections::HashMap;
use std::sync::Arc;

use perfx_common::telemetry::stack::StackFrame;
use perfx_common::telemetry::{Cause, InterpreterAddresses};
use perfx_results::error::{Error, Result};

use crate::cpython::live::{LiveCache, LiveFrame, Snapshot, TaskReading};
use crate::cpython::stack_reader::StackReader;
use crate::cpython::{Object, READS_PER_LOOKUP, Runtime, SourceMap};
use crate::process::{Pid, Process};

/// A deeper stack loses the frame of the timed loop, and so is not sampled.
const MAX_DEPTH: usize = 2_048;
const MAX_SOURCE_MAP_BYTES: usize = 16 << 20;
const MAX_TASKS_SEARCHED: usize = 4_096;
const MAX_THREADS_SEARCHED: usize = 64;
/// The worker's code has the first of these file names. The interpreter has the others for its own frames.
const HIDDEN_FILES: [&str; 3] = ["<perfx>", "<shim>", "__init__"];
/// A thread that is blocked in one of these files waits for other threads.
const THREAD_WAITS: [&str; 2] = ["/threading.py", "/queue.py"];
/// The frames of these files come before a job in a thread.
const THREAD_STARTS: [&str; 3] =
    ["/threading.py", "/concurrent/futures/thread.py", "/multiprocessing/pool.py"];

#[derive(Clone)]
pub struct CodeLine {
    pub code: Arc<SourceMap>,
    pub line: u32,
}

impl CodeLine {
    fn is_workers(&self) -> bool {
        self.code.file == HIDDEN_FILES[0]
    }

    fn is_timed_loop(&self) -> bool {
        self.is_workers() && self.code.name == "loop"
    }

    fn is_untimed(&self) -> bool {
        self.is_workers() && self.code.name.rsplit('.').next().is_some_and(|name| name.starts_with("untimed"))
    }

    fn is_in_any(&self, files: &[&str]) -> bool {
        files.iter().any(|file| self.code.file.ends_with(file))
    }

    fn is_in_event_loop(&self) -> bool {
        self.is_in_any(&["/asyncio/base_events.py", "/asyncio/events.py"])
    }
}

/// Where a timed call is.
pub struct CallPosition {
    /// The frames inside the timed loop, the outermost first.
    pub stack: Vec<CodeLine>,
    /// Whether the call is blocked, and none of its threads runs. It is found out only on request.
    pub is_waiting: bool,
}

/// Names the frames of one process, and reads each code object once.
#[derive(Default)]
struct SourceMaps {
    by_code: HashMap<(u64, u32), Arc<SourceMap>>,
    bytes: usize,
}

impl SourceMaps {
    fn line_of(&mut self, runtime: &Runtime, frame: &StackFrame) -> Option<CodeLine> {
        let key = (frame.code, frame.identity);
        if !self.by_code.contains_key(&key) {
            let code = runtime.heap(READS_PER_LOOKUP).source(Object(frame.code))?;
            self.bytes += code.size();
            if self.bytes > MAX_SOURCE_MAP_BYTES {
                *self = Self::default();
            }
            self.by_code.insert(key, Arc::new(code));
        }
        let code = Arc::clone(&self.by_code[&key]);
        Some(CodeLine { line: code.line(frame.instruction).unwrap_or(code.first_line), code })
    }

    /// Takes frames with the innermost first, and returns them with the outermost first.
    fn of_stack<'f>(
        &mut self,
        runtime: &Runtime,
        frames: impl DoubleEndedIterator<Item = &'f StackFrame>,
    ) -> Option<Vec<CodeLine>> {
        frames.rev().map(|frame| self.line_of(runtime, frame)).collect()
    }

    fn of_live_stack(&mut self, runtime: &Runtime, frames: &[LiveFrame]) -> Option<Vec<CodeLine>> {
        self.of_stack(runtime, frames.iter().map(|live| &live.frame))
    }
}

pub struct CallReader {
    process: Process,
    runtime: Runtime,
    addresses: InterpreterAddresses,
    cache: LiveCache,
    /// The address of the state of the thread that makes the calls.
    main_thread: u64,
    reader: StackReader,
    sources: SourceMaps,
    /// The address at which the timed loop's frame last was, if that loop is a coroutine.
    suspended_loop: Option<u64>,
}

impl CallReader {
    pub fn open(worker: Pid) -> Result<Self> {
        let process = Process::open(worker)?;
        let runtime = Runtime::find(&process)?;
        let cache = LiveCache::default();
        let snapshot = Snapshot::new(&runtime, &process, &cache);
        let is_main =
            |&state: &u64| snapshot.thread_id(state).and_then(|id| snapshot.visible_id(id)) == Some(worker);
        let main_thread = snapshot.thread_states().into_iter().find(is_main);
        let (Some(addresses), Some(main_thread)) = (runtime.addresses(), main_thread) else {
            return Err(Error::failure("the interpreter's main thread cannot be read", "try another Python"));
        };
        Ok(Self {
            process,
            runtime,
            addresses,
            cache,
            main_thread,
            reader: StackReader::new(MAX_DEPTH),
            sources: SourceMaps::default(),
            suspended_loop: None,
        })
    }

    /// Returns `None` if the worker is in no timed call, or if the reading was torn.
    pub fn read(&mut self, tells_waits: bool) -> Option<CallPosition> {
        let is_blocked = tells_waits && self.is_main_thread_blocked();
        let frames = self.reader.read(&self.runtime, &self.addresses, self.main_thread)?.frames;
        let whole = self.sources.of_stack(&self.runtime, frames.iter())?;
        let mut stack = match whole.iter().rposition(CodeLine::is_timed_loop) {
            Some(position) => whole[position..].to_vec(),
            None => self.stack_in_event_loop(&whole)?,
        };
        if stack.iter().any(CodeLine::is_untimed) {
            return None;
        }
        let mut is_waiting = is_blocked;
        let waits_for_threads = stack.last().is_some_and(|frame| frame.is_in_any(&THREAD_WAITS));
        if (waits_for_threads || is_blocked)
            && let Some(job) = self.running_job()
        {
            stack.extend(job);
            is_waiting = false;
        }
        stack.retain(|frame| !HIDDEN_FILES.contains(&frame.code.file.as_str()));
        Some(CallPosition { stack, is_waiting })
    }

    fn is_main_thread_blocked(&self) -> bool {
        let snapshot = Snapshot::new(&self.runtime, &self.process, &self.cache);
        snapshot.activity_of(snapshot.thread_id(self.main_thread)) != Cause::Compute
    }

    /// Finds the call of a coroutine while its timed loop is suspended. The call is then in the task that is
    /// running, or else at the await that it waits for.
    fn stack_in_event_loop(&mut self, whole: &[CodeLine]) -> Option<Vec<CodeLine>> {
        let inside = &whole[whole.iter().rposition(CodeLine::is_workers)? + 1..];
        if !inside.first()?.is_in_event_loop() {
            return None;
        }
        let turn_length = inside.iter().take_while(|frame| frame.is_in_event_loop()).count();
        let (turn, task) = inside.split_at(turn_length);
        let runs_task = turn.last()?.is_in_any(&["/asyncio/events.py"]) && !task.is_empty();
        if runs_task {
            return Some(task.to_vec());
        }
        self.awaiting_stack().or_else(|| {
            self.suspended_loop = self.find_suspended_loop();
            self.awaiting_stack()
        })
    }

    fn awaiting_stack(&mut self) -> Option<Vec<CodeLine>> {
        let position =
            Snapshot::new(&self.runtime, &self.process, &self.cache).locate(self.suspended_loop?)?;
        let stack = self.sources.of_live_stack(&self.runtime, &position.frames)?;
        stack.first()?.is_timed_loop().then_some(stack)
    }

    fn find_suspended_loop(&mut self) -> Option<u64> {
        let snapshot = Snapshot::new(&self.runtime, &self.process, &self.cache);
        snapshot.task_objects().into_iter().take(MAX_TASKS_SEARCHED).find_map(|object| {
            let TaskReading::Pending(task) = snapshot.read_task(object) else { return None };
            let is_loop = |live: &&LiveFrame| {
                self.sources.line_of(&self.runtime, &live.frame).is_some_and(|frame| frame.is_timed_loop())
            };
            Some(task.frames.iter().find(is_loop)?.address)
        })
    }

    /// Returns the stack of the job that another thread is running. Of several, one is chosen at random.
    fn running_job(&mut self) -> Option<Vec<CodeLine>> {
        let snapshot = Snapshot::new(&self.runtime, &self.process, &self.cache);
        let mut states = snapshot.thread_states();
        states.retain(|&state| state != self.main_thread);
        fastrand::shuffle(&mut states);
        let is_running = |&state: &u64| snapshot.activity_of(snapshot.thread_id(state)) == Cause::Compute;
        let state = states.into_iter().take(MAX_THREADS_SEARCHED).find(is_running)?;
        let stack = self.sources.of_live_stack(&self.runtime, &snapshot.stack_of(state)?.frames)?;
        Some(stack.into_iter().skip_while(|frame| frame.is_in_any(&THREAD_STARTS)).collect())
    }
}
