//! Tells which of the functions that perfx has chosen are a program's real units of work.

use crate::cpython::frameworks::Protocol;
use crate::cpython::selection::SelectorId;
use crate::trace::registry::FunctionEntry;

/// The kinds of entry point that have been called.
#[derive(Default)]
pub struct CalledEntryPoints {
    has_any: bool,
    /// The protocols of the frameworks among them.
    frameworks: Vec<Protocol>,
}

impl CalledEntryPoints {
    #[inline]
    pub fn add(&mut self, entry: &FunctionEntry) {
        let Some(row) = entry.entry_point else { return };
        self.has_any = true;
        if !row.is_server && !self.frameworks.contains(&row.protocol) {
            self.frameworks.push(row.protocol);
        }
    }

    pub fn has_any(&self) -> bool {
        self.has_any
    }

    /// Returns whether the function only runs the real units of work. A script runs any entry point, and a server
    /// runs a framework of its own protocol.
    #[inline]
    pub fn supersede(&self, entry: &FunctionEntry) -> bool {
        match entry.entry_point {
            Some(row) => row.is_server && self.frameworks.contains(&row.protocol),
            None => self.has_any && entry.selector_id == SelectorId::Script,
        }
    }
}
