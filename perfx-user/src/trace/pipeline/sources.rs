//! Turns the frames that the walker has found into names and lines, by reading the target.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use perfx_common::telemetry::stack::Frame;
use perfx_results::model::breakdown::Place;

use crate::cpython::layout::Layout;
use crate::cpython::{Heap, Object, Source, Version};
use crate::process::Memory;
use crate::trace::registry::Registry;

const MAX_CACHED_BYTES: usize = 4 << 20;
/// After so many processes, the code of those that have gone is forgotten.
const RECENT_PROCESSES: usize = 64;
/// A line table counts once for each 4 KiB.
const READS_PER_CODE: u64 = 2_000;
/// The files of the frames that 3.12 and 3.13 keep for themselves, and of a benchmark's own loop.
const NOT_THE_USERS: [&str; 3] = ["<shim>", "__init__", "<perfx>"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Application,
    Package,
    StandardLibrary,
}

impl Origin {
    fn of(file: &str) -> Self {
        if ["/site-packages/", "/dist-packages/", "/torchinductor_"]
            .iter()
            .any(|folder| file.contains(folder))
        {
            Self::Package
        } else if file.starts_with("<frozen ")
            || ["/lib/python3.", "/lib64/python3."].iter().any(|folder| file.contains(folder))
        {
            Self::StandardLibrary
        } else if file.starts_with('<') {
            // Made by `exec`, as a dataclass's methods are.
            Self::Package
        } else {
            Self::Application
        }
    }
}

pub struct Routine {
    /// With the line of its `def`.
    pub place: Place,
    pub origin: Origin,
    source: Source,
}

impl Routine {
    /// A comprehension or a generator expression, which a user thinks of as part of a function.
    pub fn is_implicit(&self) -> bool {
        ["<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"]
            .iter()
            .any(|name| self.place.function.ends_with(name))
    }

    pub fn holds(&self, place: &Place) -> bool {
        place.file == self.place.file && (self.place.line..=self.source.last_line()).contains(&place.line)
    }

    pub fn place_of(&self, frame: &Frame) -> Option<Place> {
        Some(Place { line: self.source.line(frame.instruction)?, ..self.place.clone() })
    }
}

pub struct Sources {
    registry: Registry,
    layouts: HashMap<u32, Option<Layout>>,
    /// By process, code and identity. `None` for code that was gone when it was looked for.
    routines: HashMap<(u64, u64, u32), Option<Arc<Routine>>>,
    cached_bytes: usize,
    recent: HashSet<u64>,
    era: u64,
}

fn cached_bytes(routine: Option<&Routine>) -> usize {
    64 + routine.map_or(0, |routine| 2 * routine.source.size())
}

impl Sources {
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            layouts: HashMap::new(),
            routines: HashMap::new(),
            cached_bytes: 0,
            recent: HashSet::new(),
            era: 0,
        }
    }

    /// Changes whenever the code of processes that have gone is forgotten.
    pub fn era(&self) -> u64 {
        self.era
    }

    /// `process` is a key and a version.
    pub fn routine(&mut self, process: (u64, u32), frame: &Frame) -> Option<Arc<Routine>> {
        let key = (process.0, Some(frame.code).filter(|&code| code != 0)?, frame.identity);
        match self.routines.get(&key) {
            Some(None) => return None,
            // In a free-threaded build a new thread runs a new copy of the instructions.
            Some(Some(known)) if process.1 & 1 == 0 || known.source.line(frame.instruction).is_some() => {
                return Some(Arc::clone(known));
            }
            _ => {}
        }
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.routines, self.cached_bytes) = Default::default();
        }
        if self.recent.insert(process.0) && self.recent.len() > RECENT_PROCESSES {
            self.forget_the_dead();
        }
        let routine = self.read(process, frame).map(Arc::new);
        self.cached_bytes += cached_bytes(routine.as_deref());
        self.routines.insert(key, routine.clone());
        routine
    }

    /// The recent ones stay, since their last samples may still be on their way.
    fn forget_the_dead(&mut self) {
        self.era += 1;
        let (registry, recent) = (self.registry.lock(), std::mem::take(&mut self.recent));
        self.routines.retain(|(process, ..), _| {
            recent.contains(process) || registry.working.contains(&registry.pid_of(*process))
        });
        self.cached_bytes = self.routines.values().map(|routine| cached_bytes(routine.as_deref())).sum();
    }

    fn read(&mut self, (process, version): (u64, u32), frame: &Frame) -> Option<Routine> {
        let layout =
            self.layouts.entry(version).or_insert_with(|| Layout::of(Version::numbered(version))).as_ref()?;
        let heap = Heap::new(Memory::new(self.registry.lock().pid_of(process), READS_PER_CODE), layout);
        let source = heap.source(Object(frame.code))?;
        let identify = |is_thorough| {
            layout.landmarks().identify(&heap.memory, frame.code, is_thorough, &mut Default::default())
        };
        if ![false, true].map(identify).contains(&frame.identity) || NOT_THE_USERS.contains(&&*source.file) {
            return None;
        }
        let place = Place {
            function: source.name.as_str().into(),
            file: source.file.as_str().into(),
            line: source.first_line,
        };
        Some(Routine { origin: Origin::of(&source.file), place, source })
    }
}
