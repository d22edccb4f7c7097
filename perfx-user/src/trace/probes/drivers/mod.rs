//! Uprobes on the GPU driver that a process has loaded, whenever it does.

mod return_probes;
mod symbols;

use std::collections::BTreeMap;
use std::fs::File;

use perfx_common::native::AFTER_RETURN;
use perfx_results::error::{Error, Result};

pub use self::symbols::is_driver;
use crate::elf::library::Library;
use crate::process::{Mapping, Pid, Process};
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::bpf::privileges;
use crate::trace::backend::bpf::uprobes::{Point, Uprobes};
use crate::trace::rig::Rig;

const MAX_LIBRARIES: usize = 4;
const MAX_FUNCTIONS: usize = 256;

struct Driver {
    inode: u64,
    file: File,
    points: Vec<Point>,
}

impl Driver {
    /// `None` if it has none of the functions.
    fn read(process: &Process, mapping: &Mapping) -> Result<Option<Self>> {
        let library = process.open_mapped(mapping).ok().and_then(Library::read);
        let library = library
            .ok_or_else(|| Error::refusal(format!("cannot read {}", mapping.path), "run perfx with sudo"))?;
        // Several names can share one body, and so must share one uprobe.
        let mut cookies = BTreeMap::new();
        library.each_symbol(|name, function| {
            if let Some((cookie, function)) =
                symbols::meaning(name).zip(function).filter(|_| cookies.len() < MAX_FUNCTIONS)
            {
                let symbol = function();
                cookies.extend(
                    library.offset_of(symbol.range.start).filter(|_| !symbol.is_resolver).zip(Some(cookie)),
                );
            }
        });
        // The returns first, so that no call begins whose end would be missed.
        let points = [AFTER_RETURN, 0].into_iter().flat_map(|bits| {
            cookies.iter().map(move |(&offset, cookie)| Point { offset, semaphore: 0, cookie: cookie | bits })
        });
        let points: Vec<Point> = points.collect();
        Ok((!points.is_empty()).then_some(Self { inode: mapping.inode, file: library.file, points }))
    }
}

/// Those of one process.
pub struct Drivers<'a> {
    rig: &'a Rig<'a>,
    pid: Pid,
    key: u64,
    found: Vec<Driver>,
    /// How many of them have their uprobes.
    probed: usize,
    uprobes: Uprobes,
    is_wanted: bool,
    has_given_up: bool,
}

impl<'a> Drivers<'a> {
    pub fn new(rig: &'a Rig<'a>, pid: Pid, key: u64, is_wanted: bool) -> Self {
        let uprobes = Uprobes::guarded(rig.kernel.probes.of(key));
        Self {
            rig,
            pid,
            key,
            found: Vec::new(),
            probed: 0,
            uprobes,
            is_wanted,
            has_given_up: rig.drivers.is_err(),
        }
    }

    pub fn is_looking(&self) -> bool {
        !self.has_given_up
    }

    pub fn is_probing(&self) -> bool {
        self.probed > 0
    }

    /// After an error nothing is probed any more.
    pub fn find(&mut self, process: &Process, mappings: &[Mapping]) -> Result<()> {
        let mut loaded =
            mappings.iter().filter(|mapping| mapping.executable && is_driver(mapping.file_name()));
        let outcome = loaded.try_for_each(|mapping| {
            if self.found.len() < MAX_LIBRARIES && self.found.iter().all(|known| known.inode != mapping.inode)
            {
                privileges::check_for_uprobes()?;
                self.found.extend(Driver::read(process, mapping)?);
            }
            Ok(())
        });
        self.unless_failed(outcome)?;
        self.keep_up(process)
    }

    /// Sets the uprobes that are due.
    pub fn keep_up(&mut self, process: &Process) -> Result<()> {
        if self.found.is_empty() {
            return Ok(());
        }
        let outcome = return_probes::check(process).and_then(|()| self.probe());
        self.unless_failed(outcome)
    }

    pub fn switch(&mut self, process: &Process, on: bool) -> Result<()> {
        self.is_wanted = on;
        if !on {
            self.take_out();
        }
        self.keep_up(process)
    }

    fn probe(&mut self) -> Result<()> {
        // On older kernels the last ones take seconds to close, and the guard cannot wait.
        if !self.is_wanted || self.probed == self.found.len() || self.uprobes.is_closing() {
            return Ok(());
        }
        self.rig.price_driver_hits()?;
        let program = self.rig.kernel.uprobe_program("driver")?;
        for driver in &self.found[self.probed..] {
            self.uprobes.add(&driver.file, &driver.points, Some(self.pid), &program)?;
        }
        self.probed = self.found.len();
        self.rig.registry.lock().drivers.open(self.key, monotonic_ns());
        Ok(())
    }

    fn take_out(&mut self) {
        if std::mem::take(&mut self.probed) > 0 {
            self.rig.registry.lock().drivers.close(self.key, monotonic_ns());
        }
        self.uprobes.clear();
    }

    fn unless_failed(&mut self, outcome: Result<()>) -> Result<()> {
        if let Err(error) = &outcome {
            self.take_out();
            (self.found, self.has_given_up) = (Vec::new(), true);
            self.rig.registry.lock().drivers.obstacle = Some(error.cause.clone());
        }
        outcome
    }
}

/// When each process's driver was probed. A call has GPU figures only if it lies within that.
#[derive(Default)]
pub struct Windows {
    latest: BTreeMap<u64, std::ops::Range<u64>>,
    /// Why some driver was not probed.
    pub obstacle: Option<String>,
}

impl Windows {
    const KEPT: usize = 8_192;

    fn open(&mut self, process: u64, at_ns: u64) {
        if self.latest.len() >= Self::KEPT {
            self.latest.retain(|_, window| window.end == u64::MAX);
        }
        self.latest.insert(process, at_ns..u64::MAX);
    }

    fn close(&mut self, process: u64, at_ns: u64) {
        self.latest.entry(process).and_modify(|window| window.end = at_ns);
    }

    pub fn covers(&self, process: u64, start_ns: u64, end_ns: u64) -> bool {
        self.latest.get(&process).is_some_and(|window| window.start <= start_ns && end_ns <= window.end)
    }

    pub fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }
}
