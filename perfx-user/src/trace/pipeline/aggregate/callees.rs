//! The names of the callees, and the statistics of those that are the user's own.

use std::collections::HashSet;

use perfx_common::hook::{FIRST_CALLEE, MAX_CALLEES};
use perfx_common::telemetry::marks::TextHeader;

use super::call_stats::CallStats;
use super::latency_cohorts::LatencyCohorts;
use crate::cpython::modules::{SCRIPT, is_script};
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::call_logs::NodeStats;
use crate::trace::pipeline::records;

/// At most this many of a script's functions have statistics of their own.
const MAX_WITH_STATS: usize = 256;

#[derive(Default)]
pub struct OwnCalls {
    pub all: CallStats,
    pub cohorts: LatencyCohorts,
}

#[derive(Default)]
pub struct Callee {
    /// No two callees have the same name.
    pub name: String,
    pub file: String,
    pub line: u32,
    pub is_own: bool,
    /// Whether some of the calls were not timed. No result shows such a callee.
    pub is_off: bool,
    /// The calls for which the call tree had no room.
    pub off_tree: NodeStats,
    /// A launched script has no units of work but its own functions, so findings are drawn from these.
    pub own_calls: Option<Box<OwnCalls>>,
}

#[derive(Default)]
pub struct Callees {
    /// The callees by their ids, from [`FIRST_CALLEE`] on. One that has not been introduced has no name.
    all: Vec<Callee>,
    names: HashSet<String>,
    with_stats: usize,
}

impl Callees {
    pub fn get(&self, id: FunctionId) -> Option<&Callee> {
        self.all.get(usize::from(id.0.checked_sub(FIRST_CALLEE)?)).filter(|callee| !callee.name.is_empty())
    }

    pub fn get_mut(&mut self, id: FunctionId) -> Option<&mut Callee> {
        self.all.get_mut(usize::from(id.0.checked_sub(FIRST_CALLEE)?))
    }

    pub fn iter(&self) -> impl Iterator<Item = (FunctionId, &Callee)> {
        (FIRST_CALLEE..).map(FunctionId).zip(&self.all).filter(|(_, callee)| !callee.name.is_empty())
    }

    /// Handles the record that introduces a callee. One of the user's own gets statistics if it `needs_stats`.
    pub fn introduce(&mut self, record: &[u8], needs_stats: bool) -> Option<()> {
        let (TextHeader { detail, .. }, text) = records::parse_text(record)?;
        let index = usize::from((detail as u16).checked_sub(FIRST_CALLEE)?).min(MAX_CALLEES);
        let text = String::from_utf8_lossy(text);
        let mut parts = text.splitn(3, '\0');
        let module = parts.next().map(|module| if is_script(module) { SCRIPT } else { module })?;
        let mut name = format!("{module}.{}", parts.next()?.replace("<locals>.", ""));
        let file = parts.next()?.to_owned();
        let line = (detail >> 17) as u32;
        for suffix in [format!(":{line}"), format!("#{index}")] {
            if self.names.contains(&name) {
                name += &suffix;
            }
        }
        self.names.insert(name.clone());
        let is_own = detail >> 16 & 1 == 1;
        let has_stats = is_own && needs_stats && self.with_stats < MAX_WITH_STATS;
        self.with_stats += usize::from(has_stats);
        self.all.resize_with(self.all.len().max(index + 1), Callee::default);
        self.all[index] =
            Callee { name, file, line, is_own, own_calls: has_stats.then(Box::default), ..Callee::default() };
        Some(())
    }

    /// Handles the record that says that a callee has been switched off.
    pub fn switch_off(&mut self, record: &[u8]) -> Option<()> {
        let (TextHeader { detail, .. }, _) = records::parse_text(record)?;
        let callee = self.get_mut(FunctionId(detail as u16))?;
        callee.is_off = true;
        let had_stats = callee.own_calls.take().is_some();
        self.with_stats -= usize::from(had_stats);
        Some(())
    }
}
