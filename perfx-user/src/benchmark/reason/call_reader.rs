//! Reads from a worker's memory where its timed call is now. This needs no privilege, since the worker is a
//! child of perfx.

use std::time::{Duration, Instant};

use perfx_common::telemetry::{Cause, InterpreterAddresses};
use perfx_results::error::{Error, Result};

use super::code_line::{CodeLine, SourceMaps};
use super::pause::Pauser;
use crate::cpython::Runtime;
use crate::cpython::live::{LiveCache, LiveFrame, Snapshot, TaskReading};
use crate::cpython::stack_reader::StackReader;
use crate::process::{Pid, Process, Schedstat};
use crate::trace::sampler::activity::{Activity, ActivityTracker, LastRun, Status};

/// A deeper stack loses the frame of the timed loop, and so is not sampled.
const MAX_DEPTH: usize = 2_048;
const MAX_TASKS_SEARCHED: usize = 4_096;
const MAX_THREADS_SEARCHED: usize = 64;
/// A thread that is blocked in one of these files waits for other threads.
const THREAD_WAITS: [&str; 2] = ["/threading.py", "/queue.py"];
/// The frames of these files come before a job in a thread.
const THREAD_STARTS: [&str; 3] =
    ["/threading.py", "/concurrent/futures/thread.py", "/multiprocessing/pool.py"];

/// Where a timed call is.
pub struct CallPosition {
    /// The frames inside the timed loop, the outermost first.
    pub stack: Vec<CodeLine>,
    /// Whether the call is blocked, and none of its threads runs. It is found out only on request.
    pub is_waiting: bool,
}

pub struct CallReader {
    process: Process,
    runtime: Runtime,
    addresses: InterpreterAddresses,
    cache: LiveCache,
    /// The address of the state of the thread that makes the calls.
    main_thread: u64,
    tracker: ActivityTracker,
    pauser: Option<Pauser>,
    /// How long the worker was stopped for the latest reading.
    pub paused: Duration,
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
            tracker: ActivityTracker::default(),
            pauser: Pauser::new(worker),
            paused: Duration::ZERO,
            reader: StackReader::new(MAX_DEPTH),
            sources: SourceMaps::default(),
            suspended_loop: None,
        })
    }

    /// Returns `None` if the worker is in no timed call, if it waits for a CPU, or if the reading was torn.
    pub fn read(&mut self, tells_waits: bool) -> Option<CallPosition> {
        self.paused = Duration::ZERO;
        let activity = self.main_activity().unwrap_or_default();
        // A wait for a CPU is not the code's doing. On a busy machine it falls where a time slice ends, which is
        // the same line in every call.
        if matches!(activity, Activity::Woken | Activity::Preempted) {
            return None;
        }
        if activity == Activity::Asleep {
            // The stack stands still, and a signal could cut the wait short.
            return self.read_position(tells_waits);
        }
        let start = Instant::now();
        let pause = self.pauser.as_ref().and_then(Pauser::pause);
        let position = self.read_position(false);
        if pause.is_some() {
            self.paused = start.elapsed();
        }
        position
    }

    /// If `is_blocked`, the main thread waits, and the call counts as waiting unless another thread runs.
    fn read_position(&mut self, is_blocked: bool) -> Option<CallPosition> {
        let frames = self.reader.read(&self.runtime, &self.addresses, self.main_thread)?.frames;
        let whole = self.sources.of_stack(&self.runtime, frames.iter())?;
        let mut stack = match whole.iter().rposition(CodeLine::is_timed_loop) {
            Some(position) => whole[position..].to_vec(),
            None => self.stack_in_event_loop(&whole)?,
        };
        let mut is_waiting = is_blocked;
        let waits_for_threads = stack.last().is_some_and(|frame| frame.is_in_any(&THREAD_WAITS));
        if (waits_for_threads || is_blocked)
            && let Some(job) = self.running_job()
        {
            stack.extend(job);
            is_waiting = false;
        }
        stack.retain(|frame| !frame.is_hidden());
        Some(CallPosition { stack, is_waiting })
    }

    /// Returns what the main thread would be doing if perfx had not taken its CPU for this reading.
    fn main_activity(&mut self) -> Option<Activity> {
        let pid = self.process.pid;
        let own_run = LastRun::read(Pid::own(), Pid::own_thread());
        let activity = self.tracker.update(Status::read(pid, pid)?, Schedstat::read(pid, pid)?.time_slices);
        if activity == Activity::Preempted && LastRun::read(pid, pid)?.was_displaced_by(own_run?) {
            return Some(Activity::Running);
        }
        Some(activity)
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
