//! Puts uprobes on a process's GPU driver library, even if the process loads it only during the trace.

mod return_probes;
mod symbols;

use std::collections::BTreeMap;
use std::fs::File;

use perfx_common::cookie::AFTER_RETURN;
use perfx_results::error::{Error, Result};

use self::symbols::is_driver;
use crate::cpython::selection::Selection;
use crate::elf::library::Library;
use crate::process::{Mapping, Process};
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::{Backend, Point, UprobeHandler, UprobeSet};
use crate::trace::ids::ProcessKey;
use crate::trace::privileges;
use crate::trace::registry::Registry;

const MAX_LIBRARIES: usize = 4;
const MAX_FUNCTIONS: usize = 256;

struct Driver {
    inode: u64,
    file: File,
    points: Vec<Point>,
}

impl Driver {
    /// Returns `None` if the library has none of the functions that perfx probes.
    fn read(process: &Process, mapping: &Mapping) -> Result<Option<Self>> {
        let library = process.open_mapped(mapping).ok().and_then(Library::read);
        let library = library
            .ok_or_else(|| Error::refusal(format!("cannot read {}", mapping.path), "run perfx with sudo"))?;
        // Several names can share one body, and so must share one uprobe.
        let mut cookies = BTreeMap::new();
        library.each_symbol(|name, function| {
            if cookies.len() < MAX_FUNCTIONS
                && let Some(cookie) = symbols::cookie_for(name)
                && let Some(symbol) = function.map(|read_symbol| read_symbol())
                && !symbol.is_resolver
                && let Some(offset) = library.offset_of(symbol.range.start)
            {
                cookies.insert(offset, cookie);
            }
        });
        if cookies.is_empty() {
            return Ok(None);
        }
        // The return probes are set before the entry probes, so that every call whose start is seen has its
        // end seen too.
        let points = [AFTER_RETURN, 0].into_iter().flat_map(|bits| {
            cookies.iter().map(move |(&offset, cookie)| Point { offset, semaphore: 0, cookie: cookie | bits })
        });
        Ok(Some(Self { inode: mapping.inode, points: points.collect(), file: library.file }))
    }
}

/// The uprobes on the GPU drivers of one process.
pub struct DriverProbes<'a> {
    registry: &'a Registry,
    key: ProcessKey,
    found: Vec<Driver>,
    /// How many of the `found` drivers have their uprobes.
    probed: usize,
    uprobes: Box<dyn UprobeSet + 'a>,
    is_armed: bool,
    /// Whether perfx still looks for drivers in this process. After an error it does not.
    is_enabled: bool,
}

impl<'a> DriverProbes<'a> {
    pub fn new(
        uprobes: Box<dyn UprobeSet + 'a>,
        registry: &'a Registry,
        key: ProcessKey,
        is_enabled: bool,
    ) -> Self {
        Self { registry, key, found: Vec::new(), probed: 0, uprobes, is_armed: false, is_enabled }
    }

    pub fn is_probing(&self) -> bool {
        self.probed > 0
    }

    /// Looks for new drivers among the process's mappings, and probes them.
    pub fn find(&mut self, process: &Process, mappings: &[Mapping]) -> Result<()> {
        if !self.is_enabled {
            return Ok(());
        }
        self.read_new_drivers(process, mappings).inspect_err(|error| self.disable(error))?;
        self.refresh(process)
    }

    fn read_new_drivers(&mut self, process: &Process, mappings: &[Mapping]) -> Result<()> {
        for mapping in mappings.iter().filter(|mapping| mapping.executable && is_driver(mapping.file_name()))
        {
            if self.found.len() < MAX_LIBRARIES && self.found.iter().all(|known| known.inode != mapping.inode)
            {
                privileges::check_for_uprobes()?;
                self.found.extend(Driver::read(process, mapping)?);
            }
        }
        Ok(())
    }

    /// Checks that return probes are still safe in the process, and sets the uprobes that are due.
    pub fn refresh(&mut self, process: &Process) -> Result<()> {
        if self.found.is_empty() {
            return Ok(());
        }
        return_probes::check(process)
            .and_then(|()| self.add_uprobes())
            .inspect_err(|error| self.disable(error))
    }

    pub fn set_armed(&mut self, process: &Process, is_armed: bool) -> Result<()> {
        self.is_armed = is_armed;
        if !is_armed {
            self.remove_uprobes();
        }
        self.refresh(process)
    }

    fn add_uprobes(&mut self) -> Result<()> {
        // On older kernels the earlier uprobes take seconds to close, and the session must not block, so a
        // later `refresh` adds the new ones.
        if !self.is_armed || self.probed == self.found.len() || self.uprobes.is_closing() {
            return Ok(());
        }
        for driver in &self.found[self.probed..] {
            self.uprobes.add(UprobeHandler::GpuDriver, &driver.file, &driver.points)?;
        }
        self.probed = self.found.len();
        self.registry.lock().drivers.open(self.key, monotonic_ns());
        Ok(())
    }

    fn remove_uprobes(&mut self) {
        if self.is_probing() {
            self.probed = 0;
            self.registry.lock().drivers.close(self.key, monotonic_ns());
        }
        self.uprobes.clear();
    }

    fn disable(&mut self, error: &Error) {
        self.remove_uprobes();
        self.found.clear();
        self.is_enabled = false;
        self.registry.lock().drivers.obstacle = Some(error.cause.clone());
    }
}

/// Says whether a trace can probe GPU drivers, or else why it cannot. `is_allowed` is the user's setting.
pub fn availability(
    backend: &dyn Backend,
    selection: &Selection,
    is_allowed: bool,
) -> std::result::Result<(), &'static str> {
    backend.availability().explanations?;
    if !is_allowed {
        return Err("`gpu` is false");
    }
    let mut file_names = selection.natives.iter().filter_map(|native| native.library.rsplit('/').next());
    if file_names.any(is_driver) {
        return Err("--native is tracing the driver itself");
    }
    Ok(())
}
