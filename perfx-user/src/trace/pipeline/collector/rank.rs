//! Tells which of the functions that perfx has chosen are a program's real units of work.

use crate::cpython::selection::SelectorId;
use crate::trace::registry::FunctionEntry;

/// The kinds of function that can be a program's unit of work. Once one has been called, the earlier kinds are
/// only the code that runs it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    #[default]
    Script,
    Server,
    Framework,
}

impl Rank {
    pub fn of(entry: &FunctionEntry) -> Option<Self> {
        match entry.entry_point {
            Some(row) => Some(if row.is_server { Self::Server } else { Self::Framework }),
            None => (entry.selector_id == SelectorId::Script).then_some(Self::Script),
        }
    }
}
