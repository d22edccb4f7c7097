//! Sets and arms the watchpoints of one process, and tells the kernel programs what each one watches.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfx_common::calls::{InFlightCall, flag};
use perfx_common::python::{ReadMemory as _, untag};
use perfx_common::watch::{RefcountHistories, WatchSite, WindowStart, coroutines, heap_frames, role};
use perfx_results::error::Result;
use perfx_results::model::Warning;

use super::plan::{self, Plan};
use crate::cpython::{READS_PER_LOOKUP, Runtime, imports, stacks};
use crate::process::{Memory, Process};
use crate::trace::backend::bpf::adapter::BpfBackend;
use crate::trace::backend::bpf::loader::BpfObject;
use crate::trace::backend::bpf::watchpoints::Watchpoints;
use crate::trace::engines::{
    DisarmReason, Engine, EngineContext, EngineFactory, EngineStatus, OpenCallState, Probed,
};
use crate::trace::function_set::ProbeTarget;
use crate::trace::ids::ProcessKey;

/// A thread that was half created when the watchpoints changed is taken to be fully created after this long.
const THREAD_CREATION_TIMEOUT: Duration = Duration::from_millis(100);

pub struct WatchFactory<'a> {
    context: EngineContext<'a>,
    backend: &'a BpfBackend,
    /// The kernel's own count of hits on the watchpoints that have been closed.
    hits: Cell<u64>,
}

impl<'a> WatchFactory<'a> {
    pub fn new(context: EngineContext<'a>) -> Result<Self> {
        Ok(Self { context, backend: context.require_bpf()?, hits: Cell::new(0) })
    }
}

impl EngineFactory for WatchFactory<'_> {
    fn attach(
        &self,
        process: Process,
        key: ProcessKey,
        runtime: Rc<Runtime>,
    ) -> Result<Box<dyn Engine + '_>> {
        Ok(Box::new(WatchEngine {
            factory: self,
            kernel: &self.backend.kernel,
            process,
            key: key.0,
            runtime,
            targets: Vec::new(),
            plan: Plan::new(),
            watchpoints: None,
            opened_in_doubt: None,
            has_missed_a_thread: false,
            uses_greenlets: false,
            switched_in_doubt: None,
            window: None,
        }))
    }

    fn watchpoint_hits(&self) -> u64 {
        self.hits.get()
    }
}

struct WatchEngine<'a> {
    factory: &'a WatchFactory<'a>,
    kernel: &'a BpfObject,
    process: Process,
    key: u64,
    runtime: Rc<Runtime>,
    targets: Vec<ProbeTarget>,
    plan: Plan,
    watchpoints: Option<Watchpoints>,
    /// When the watchpoints were opened, if a thread that was being created then may lack them.
    opened_in_doubt: Option<Instant>,
    has_missed_a_thread: bool,
    uses_greenlets: bool,
    /// When the watchpoints were armed or disarmed, if a thread that was being created may have missed that.
    switched_in_doubt: Option<Instant>,
    /// The number of the open window. It is `None` while the engine is disarmed or has no watchpoints.
    window: Option<u32>,
}

impl WatchEngine<'_> {
    fn refcount_sites(&self) -> impl Iterator<Item = &WatchSite> {
        self.plan.iter().map(|(_, site)| site).filter(|site| site.role == role::REFCOUNT)
    }

    /// Returns the addresses of the watched code objects that have been freed in the open window.
    fn freed_codes(&self) -> Vec<u64> {
        let Some(window) = self.window else { return Vec::new() };
        let Some(histories) = self.kernel.histories.get(self.key) else { return Vec::new() };
        let freed =
            self.refcount_sites().filter(|site| histories[usize::from(site.register)].freed_in(window));
        freed.map(|site| site.code).collect()
    }

    fn close_watchpoints(&mut self) {
        if let Some(mut watchpoints) = self.watchpoints.take() {
            self.factory.hits.update(|hits| hits + watchpoints.hits());
        }
        for (watched, _) in self.plan.drain(..) {
            self.kernel.sites.remove([self.key, watched.address]);
        }
        self.targets.clear();
    }

    /// Reads the state from which the kernel programs follow the reference counts in a new window.
    fn read_window_start(&self, window: u32) -> WindowStart {
        let memory = Memory::new(self.process.pid, u64::MAX);
        let has_coroutines = self.refcount_sites().any(|site| site.first_step != 0);
        let mut opening = WindowStart {
            window,
            doubled: self.watchpoints.as_ref().is_some_and(|watchpoints| watchpoints.doubled).into(),
            switches_unseen: (has_coroutines || self.uses_greenlets).into(),
            ..WindowStart::default()
        };
        for site in self.refcount_sites() {
            let register = usize::from(site.register);
            opening.refcounts[register] = memory.int(site.code, 0).unwrap_or(0).cast_unsigned();
            if self.runtime.layout.heap_frames.is_some() {
                let spare = memory.word(site.code, site.offsets.code_spare_frame);
                opening.spare_frames[register] = spare.unwrap_or(0);
            }
            opening.codes[register] = site.code;
            opening.functions[register] = site.function;
        }
        opening
    }
}

impl Engine for WatchEngine<'_> {
    fn set_targets(&mut self, targets: &[ProbeTarget]) -> Result<()> {
        self.close_watchpoints();
        if targets.is_empty() {
            return Ok(());
        }
        self.plan = plan::make(&self.runtime, targets)?;
        self.kernel.histories.set(self.key, RefcountHistories::default())?;
        let mut programs = Vec::new();
        for (watched, site) in &self.plan {
            self.kernel.sites.set([self.key, watched.address], *site)?;
            programs.push((*watched, self.kernel.program(plan::program(&self.runtime, site))?));
        }
        let watchpoints = Watchpoints::open(&self.process, self.kernel.probes.of(self.key), &programs)?;
        self.opened_in_doubt = watchpoints.is_in_doubt.then(Instant::now);
        self.watchpoints = Some(watchpoints);
        self.targets = targets.to_vec();
        self.has_missed_a_thread = false;
        self.uses_greenlets = imports::is_imported(&self.runtime, "greenlet");
        if self.uses_greenlets {
            self.factory.context.diagnostics.warn(Warning::Greenlets);
        }
        Ok(())
    }

    fn arm(&mut self, window: u32) -> Result<()> {
        let (Some(watchpoints), None) = (&mut self.watchpoints, self.window) else { return Ok(()) };
        self.window = Some(window);
        self.factory.backend.count_watched_process(true)?;
        let has_reached_all_threads = watchpoints.enable(&self.process)?;
        self.switched_in_doubt = if has_reached_all_threads { None } else { Some(Instant::now()) };
        // The reference counts are read only now that every write to them traps. They are read twice. A count
        // may change between the first reading and its storing, while the kernel programs still ignore this
        // window's hits. Once that reading is stored they follow every change, so the second reading cannot
        // be stale.
        self.kernel.window_starts.set(self.key, self.read_window_start(window))?;
        self.kernel.window_starts.set(self.key, self.read_window_start(window))
    }

    fn disarm(&mut self, _: DisarmReason) -> Result<()> {
        let (Some(watchpoints), Some(_)) = (&mut self.watchpoints, self.window) else { return Ok(()) };
        self.window = None;
        self.factory.backend.count_watched_process(false)?;
        // A thread that is being created may keep its watchpoints armed, until `poll` disarms them again.
        self.switched_in_doubt = Some(Instant::now());
        watchpoints.set_enabled(false)
    }

    fn poll(&mut self) -> Result<bool> {
        let has_timed_out = |since: &mut Instant| since.elapsed() >= THREAD_CREATION_TIMEOUT;
        if self.switched_in_doubt.is_some()
            && let Some(watchpoints) = &mut self.watchpoints
        {
            self.switched_in_doubt.take_if(has_timed_out);
            watchpoints.set_enabled(self.window.is_some())?;
        }
        if self.opened_in_doubt.take_if(has_timed_out).is_some() {
            self.has_missed_a_thread = self
                .watchpoints
                .as_mut()
                .is_some_and(|watchpoints| watchpoints.missed_a_thread(&self.process));
            return Ok(self.has_missed_a_thread);
        }
        Ok(!self.freed_codes().is_empty())
    }

    fn probed(&self, _: &[ProbeTarget]) -> Option<Probed> {
        if self.has_missed_a_thread {
            return Some(Probed::default());
        }
        let freed = self.freed_codes();
        let heap = self.runtime.heap(READS_PER_LOOKUP);
        let is_alive = |target: &&ProbeTarget| {
            !freed.contains(&target.copy.code.address) && target.copy.is_loaded(&heap)
        };
        Some(Probed::reporting(self.targets.iter().filter(is_alive).map(ProbeTarget::id).collect()))
    }

    fn status(&self) -> EngineStatus {
        EngineStatus { is_busy: false, watchpoints: self.plan.len() }
    }

    fn open_call_state(&self, frame: u64, call: &InFlightCall) -> OpenCallState {
        let memory = Memory::new(self.process.pid, u64::MAX);
        let offsets = self.runtime.layout.offsets();
        if call.flags & flag::WALL_TIME_ONLY != 0 {
            let coroutine = frame.wrapping_sub(offsets.generator_frame.into());
            let has_ended = coroutines::has_finished(&memory, &offsets, coroutine) == Some(true);
            return if has_ended { OpenCallState::EndedUnseen } else { OpenCallState::Open };
        }
        if self.runtime.layout.heap_frames.is_none() {
            let is_running = || {
                let heap = self.runtime.heap(READS_PER_LOOKUP);
                memory.word(frame, offsets.frame_code).map(untag) == Some(call.tag)
                    && stacks::running_frames(&heap, &self.runtime).any(|running| running.address == frame)
            };
            let is_call = call.flags & flag::TENTATIVE == 0 || is_running();
            return if is_call { OpenCallState::Open } else { OpenCallState::NoCall };
        }
        // If the frame runs other code, the hit came from a function that only had the watched code object as
        // an argument.
        if memory.word(frame, offsets.frame_code).is_some_and(|code| code != call.tag) {
            return OpenCallState::NoCall;
        }
        // A frame that is alive but not running has outlived its call. If the process is gone, such a frame
        // cannot be told from a call in progress, and both count as having ended unseen.
        let has_ended = heap_frames::is_executing(&memory, &offsets, frame) != Some(true)
            && memory.word(frame, 0) != Some(0);
        if has_ended { OpenCallState::EndedUnseen } else { OpenCallState::Open }
    }
}

impl Drop for WatchEngine<'_> {
    fn drop(&mut self) {
        self.close_watchpoints();
        self.kernel.window_starts.remove(self.key);
        self.kernel.histories.remove(self.key);
    }
}
