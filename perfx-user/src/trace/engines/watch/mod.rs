//! The watch engine: hardware watchpoints on the reference counts of code objects.

mod births;
mod calibration;
pub mod plan;
pub mod watchpoints;

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfx_common::calls::{Call, flag};
use perfx_common::python::{Memory as _, untag};
use perfx_common::watch::{Histories, Opening, Site, coroutines, heap_frames, role};
use perfx_results::error::Result;
use perfx_results::model::Warning;

pub use self::calibration::Calibration;
use self::plan::Plan;
use self::watchpoints::Watchpoints;
use super::{Aim, Fate, Probes};
use crate::cpython::{READS_PER_LOOKUP, Runtime, resolve, stacks};
use crate::process::{Memory, Process};
use crate::trace::rig::Rig;

/// By then a thread whose birth was held up is whole.
const VERIFY_AFTER: Duration = Duration::from_millis(100);

pub struct Watch<'a> {
    rig: &'a Rig<'a>,
    process: Process,
    key: u64,
    runtime: Rc<Runtime>,
    aims: Vec<Aim>,
    plan: Plan,
    watchpoints: Option<Watchpoints>,
    /// When the threads were scanned, until that has been verified.
    scanned: Option<Instant>,
    has_missed_a_thread: bool,
    uses_greenlets: bool,
    /// When the watchpoints were switched, while a thread may have missed that.
    switched: Option<Instant>,
    /// The open window, if there are watchpoints to arm in it.
    window: Option<u32>,
}

impl<'a> Watch<'a> {
    pub fn new(rig: &'a Rig<'a>, process: Process, key: u64, runtime: Rc<Runtime>) -> Self {
        Self {
            rig,
            process,
            key,
            runtime,
            aims: Vec::new(),
            plan: Plan::new(),
            watchpoints: None,
            scanned: None,
            has_missed_a_thread: false,
            uses_greenlets: false,
            switched: None,
            window: None,
        }
    }

    fn refcount_sites(&self) -> impl Iterator<Item = &Site> {
        self.plan.iter().map(|(_, site)| site).filter(|site| site.role == role::REFCOUNT)
    }

    fn freed_codes(&self) -> Vec<u64> {
        let Some((window, histories)) =
            self.window.and_then(|window| Some((window, self.rig.kernel.histories.get(self.key)?)))
        else {
            return Vec::new();
        };
        let freed =
            self.refcount_sites().filter(|site| histories[usize::from(site.register)].freed_in(window));
        freed.map(|site| site.code).collect()
    }

    fn release(&mut self) {
        let hits = self.watchpoints.take().map_or(0, |mut watchpoints| watchpoints.hits());
        self.rig.watchpoint_hits.set(self.rig.watchpoint_hits.get() + hits);
        self.plan
            .drain(..)
            .for_each(|(watched, _)| self.rig.kernel.sites.remove([self.key, watched.address]));
        self.aims.clear();
    }

    fn opening(&self, window: u32) -> Opening {
        let memory = Memory::new(self.process.pid, u64::MAX);
        let has_coroutines = self.refcount_sites().any(|site| site.first_step != 0);
        let mut opening = Opening {
            window,
            doubled: self.watchpoints.as_ref().is_some_and(|watchpoints| watchpoints.doubled).into(),
            switches_unseen: (has_coroutines || self.uses_greenlets).into(),
            ..Opening::default()
        };
        for site in self.refcount_sites() {
            let register = usize::from(site.register);
            opening.refcounts[register] = memory.int(site.code, 0).unwrap_or(0).cast_unsigned();
            if self.runtime.layout.heap_frames.is_some() {
                let spare = memory.word(site.code, site.offsets.code_spare_frame);
                opening.spare_frames[register] = spare.unwrap_or(0);
            }
            (opening.codes[register], opening.functions[register]) = (site.code, site.function);
        }
        opening
    }
}

impl Probes for Watch<'_> {
    fn covered(&mut self) -> Option<HashSet<(u64, u16)>> {
        let (freed, heap) = (self.freed_codes(), self.runtime.heap(READS_PER_LOOKUP));
        let is_watched = |aim: &&Aim| {
            !self.has_missed_a_thread && !freed.contains(&aim.copy.code.address) && aim.copy.is_loaded(&heap)
        };
        Some(self.aims.iter().filter(is_watched).map(Aim::pair).collect())
    }

    fn aim(&mut self, aims: &[Aim]) -> Result<()> {
        let kernel = &self.rig.kernel;
        self.release();
        if aims.is_empty() {
            return Ok(());
        }
        self.plan = plan::make(&self.runtime, aims)?;
        kernel.histories.set(self.key, Histories::default())?;
        let mut watched = Vec::new();
        for (one, site) in &self.plan {
            kernel.sites.set([self.key, one.address], *site)?;
            watched.push((*one, kernel.program(plan::program(&self.runtime, site))?));
        }
        let watchpoints =
            self.watchpoints.insert(Watchpoints::open(&self.process, kernel.probes.of(self.key), &watched)?);
        self.scanned = watchpoints.is_in_doubt.then(Instant::now);
        (self.aims, self.has_missed_a_thread) = (aims.to_vec(), false);
        self.uses_greenlets = resolve::is_imported(&self.runtime, "greenlet");
        if self.uses_greenlets {
            self.rig.warn(Warning::Greenlets);
        }
        Ok(())
    }

    fn switch(&mut self, window: Option<u32>) -> Result<()> {
        let Some(watchpoints) =
            self.watchpoints.as_mut().filter(|_| window.is_some() != self.window.is_some())
        else {
            return Ok(());
        };
        self.window = window;
        self.rig.sampler.borrow_mut().count_user(window.is_some())?;
        let Some(window) = window else {
            // A thread that is being born may keep its watchpoints armed, until the next ticks switch them again.
            self.switched = Some(Instant::now());
            return watchpoints.switch(false);
        };
        self.switched = (!watchpoints.enable(&self.process)?).then(Instant::now);
        // Only now does every write trap, so only now is a count worth reading. It may move before
        // it is stored; but from then on the kernel follows it, so a second reading cannot be stale.
        (0..2).try_for_each(|_| self.rig.kernel.openings.set(self.key, self.opening(window)))
    }

    fn aims_between_windows(&self) -> bool {
        true
    }

    fn tick(&mut self) -> Result<bool> {
        // Again, for a thread whose birth was held up.
        if let Some(watchpoints) = self.watchpoints.as_mut().filter(|_| self.switched.is_some()) {
            self.switched.take_if(|switched| switched.elapsed() >= VERIFY_AFTER);
            watchpoints.switch(self.window.is_some())?;
        }
        if self.scanned.take_if(|scanned| scanned.elapsed() >= VERIFY_AFTER).is_some() {
            self.has_missed_a_thread =
                self.watchpoints.as_mut().is_some_and(|set| set.missed_a_thread(&self.process));
            return Ok(self.has_missed_a_thread);
        }
        Ok(!self.freed_codes().is_empty())
    }

    fn watchpoints(&self) -> usize {
        self.plan.len()
    }

    fn fate(&self, frame: u64, call: &Call) -> Fate {
        let (memory, offsets) = (Memory::new(self.process.pid, u64::MAX), self.runtime.layout.offsets());
        if call.flags & flag::UNSTEPPED != 0 {
            let coroutine = frame.wrapping_sub(offsets.generator_frame.into());
            let has_ended = coroutines::has_finished(&memory, &offsets, coroutine) == Some(true);
            return if has_ended { Fate::EndedUnseen } else { Fate::Open };
        }
        if self.runtime.layout.heap_frames.is_none() {
            let is_running = || {
                let heap = self.runtime.heap(READS_PER_LOOKUP);
                memory.word(frame, offsets.frame_code).map(untag) == Some(call.tag)
                    && stacks::running(&heap, &self.runtime).any(|[_, running, _]| running == frame)
            };
            return if call.flags & flag::TENTATIVE == 0 || is_running() { Fate::Open } else { Fate::NoCall };
        }
        // The frame may be another function's, which had the code object for an argument.
        if memory.word(frame, offsets.frame_code).is_some_and(|code| code != call.tag) {
            return Fate::NoCall;
        }
        // One that is alive but not running has outlived its call. If the process is gone,
        // there is no telling that from a call in progress.
        let has_ended = heap_frames::is_executing(&memory, &offsets, frame) != Some(true)
            && memory.word(frame, 0) != Some(0);
        if has_ended { Fate::EndedUnseen } else { Fate::Open }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.release();
        self.rig.kernel.openings.remove(self.key);
        self.rig.kernel.histories.remove(self.key);
    }
}
