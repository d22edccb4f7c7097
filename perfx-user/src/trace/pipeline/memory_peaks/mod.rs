//! Finds the calls that grow their process, from sampled page faults. docs/internals/memory-peaks.md describes the
//! method.

mod ended_call;
mod fault_log;
mod rises;
mod totals;

use std::collections::VecDeque;

use indexmap::IndexSet;
use perfx_results::analysis::findings::{MemoryPeak, Subject};

use self::ended_call::EndedCall;
use self::fault_log::{Fault, FaultLog};
use self::totals::Totals;
use super::completed_call::CompletedCall;
use super::symbolize::Symbolizer;
use crate::trace::ids::FunctionId;

/// No shorter call can fault in enough to be a peak.
const MIN_WALL_NS: u64 = 3_000_000;
/// The replay may hand over the faults of other threads after a call's own record. So a call waits for this long
/// before it is judged, unless this many are waiting.
const WAIT_NS: u64 = 1_000_000_000;
const MAX_WAITING_CALLS: usize = 1_024;

#[derive(Default)]
pub struct MemoryPeaks {
    faults: FaultLog,
    waiting: VecDeque<EndedCall>,
    /// The keys of the calls' groups, which the aggregates have already limited in number.
    groups: IndexSet<String>,
    totals: Totals,
}

impl MemoryPeaks {
    pub fn add_fault(&mut self, record: &[u8], symbolizer: &mut Symbolizer) {
        if let Some(fault) = Fault::parse(record, symbolizer) {
            self.judge_due_calls(fault.at_ns, symbolizer);
            self.faults.add(fault);
        }
    }

    #[inline]
    pub fn add_call(&mut self, call: &CompletedCall) {
        if call.event.wall_ns >= MIN_WALL_NS {
            let group = call.group.map(|label| self.group_number(&label.key));
            let ended = EndedCall::of(call, group);
            self.judge_due_calls(ended.end_ns, call.symbolizer);
            self.waiting.push_back(ended);
        }
    }

    fn group_number(&mut self, key: &str) -> usize {
        self.groups.get_index_of(key).unwrap_or_else(|| self.groups.insert_full(key.to_owned()).0)
    }

    fn judge_due_calls(&mut self, now_ns: u64, symbolizer: &Symbolizer) {
        loop {
            let is_full = self.waiting.len() >= MAX_WAITING_CALLS;
            let is_due = |call: &mut EndedCall| is_full || now_ns.saturating_sub(call.end_ns) >= WAIT_NS;
            let Some(call) = self.waiting.pop_front_if(is_due) else { return };
            self.totals.add(&call, call.peaks(&self.faults, symbolizer), symbolizer);
        }
    }

    /// Returns the peaks so far. `subject_of` gives the subject of a function about which there may be findings.
    pub fn evidence<'a>(
        &'a self,
        subject_of: impl Fn(FunctionId) -> Option<Subject<'a>>,
        symbolizer: &'a Symbolizer,
    ) -> Vec<MemoryPeak<'a>> {
        let mut totals = self.totals.clone();
        for call in &self.waiting {
            totals.add(call, call.peaks(&self.faults, symbolizer), symbolizer);
        }
        let mut peaks = Vec::new();
        for (culprit, totals) in totals.0 {
            let Some(subject) = subject_of(culprit.function) else { continue };
            let group = culprit.group.map(|number| self.groups[number].as_str());
            let by_site = totals.largest.bytes_by_site.iter();
            peaks.push(MemoryPeak {
                subject: Subject { group, is_estimate: true, ..subject },
                calls: totals.calls,
                time_ns: totals.time_ns,
                bytes: totals.largest.bytes,
                bytes_by_site: by_site
                    .filter_map(|(&site, &bytes)| Some((symbolizer.site(site)?, bytes)))
                    .collect(),
                may_overlap: totals.may_overlap,
            });
        }
        peaks
    }
}
