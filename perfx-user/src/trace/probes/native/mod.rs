//! `--native` puts uprobes on the entry and the exits of a C or Rust function, under any engine.

mod locate;
mod tail_calls;

use perfx_results::error::Result;

use self::locate::Located;
pub use self::locate::{entry_and_return_points, locate};
use crate::cpython::selection::SelectorId;
use crate::process::Process;
use crate::trace::backend::{Point, UprobeHandler, UprobeSet};
use crate::trace::function_set::FunctionSet;
use crate::trace::ids::FunctionId;
use crate::trace::registry::FunctionEntry;

/// The uprobes on the native functions of one process.
pub struct NativeProbes<'a> {
    functions: &'a FunctionSet<'a>,
    /// The indexes of the selectors whose libraries the process has yet to load.
    waiting: Vec<usize>,
    found: Vec<(FunctionId, Located)>,
    uprobes: Box<dyn UprobeSet + 'a>,
    is_armed: bool,
}

impl<'a> NativeProbes<'a> {
    pub fn new(uprobes: Box<dyn UprobeSet + 'a>, functions: &'a FunctionSet<'a>) -> Self {
        let waiting = (0..functions.selection.natives.len()).collect();
        Self { functions, waiting, found: Vec::new(), uprobes, is_armed: false }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Returns whether the function was found in a library that the process had yet to load.
    pub fn was_found_early(&self, function: FunctionId) -> bool {
        self.found.iter().any(|(id, located)| *id == function && !located.was_loaded)
    }

    /// Looks for the libraries of the `waiting` selectors. Returns the functions that are no longer waiting,
    /// and an error if one of them could not be located or probed.
    pub fn find(&mut self, process: &Process) -> (Vec<FunctionId>, Result<()>) {
        let mappings = process.mappings().unwrap_or_default();
        let mut new = Vec::new();
        let mut outcome = Ok(());
        for index in std::mem::take(&mut self.waiting) {
            let located = locate(&self.functions.selection.natives[index], process, &mappings).transpose();
            // The reads of an exiting process are unreliable, so their outcome is ignored.
            let is_readable = !mappings.is_empty() && !process.has_exited();
            let (Some(located), true) = (located, is_readable) else {
                self.waiting.push(index);
                continue;
            };
            new.push(self.functions.id_of_native(index));
            match located {
                Ok(located) => outcome = outcome.and(self.add(index, located)),
                Err(error) => {
                    self.functions.record_miss(SelectorId::Native(index), error.clone());
                    outcome = Err(error);
                }
            }
        }
        (new, outcome)
    }

    fn add(&mut self, index: usize, located: Located) -> Result<()> {
        let entry = FunctionEntry {
            file: located.path.clone(),
            notes: located.notes.clone(),
            is_found: true,
            ..self.functions.placeholder(SelectorId::Native(index))
        };
        self.functions.add(&entry, None);
        let function = self.functions.id_of_native(index);
        let outcome =
            if self.is_armed { add_uprobes(&mut *self.uprobes, function, &located) } else { Ok(()) };
        self.found.push((function, located));
        outcome
    }

    pub fn set_armed(&mut self, is_armed: bool) -> Result<()> {
        self.is_armed = is_armed;
        self.uprobes.clear();
        if is_armed {
            for (function, located) in &self.found {
                add_uprobes(&mut *self.uprobes, *function, located)?;
            }
        }
        Ok(())
    }
}

fn add_uprobes(uprobes: &mut dyn UprobeSet, function: FunctionId, located: &Located) -> Result<()> {
    for (file, points) in &located.files {
        let with_id = |point: &Point| Point { cookie: point.cookie | u64::from(function.0), ..*point };
        uprobes.add(UprobeHandler::NativeFunction, file, &points.iter().map(with_id).collect::<Vec<_>>())?;
    }
    Ok(())
}
