//! Keeps what is needed of a call to tell which faults were its own, and works out how far they grew the process.

use std::collections::BTreeMap;

use perfx_common::arch::PAGE_BYTES;
use perfx_common::calls::flag;
use perfx_common::page_faults::Growth;
use perfx_results::model::breakdown::{Place, Site};

use super::fault_log::{Fault, FaultLog};
use super::rises::{self, Rise};
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::pipeline::completed_call::CompletedCall;
use crate::trace::pipeline::symbolize::{SiteId, Symbolizer, ViewId};

/// A call must grow its process by this much, and by this share of what the process had before.
const MIN_BYTES: u64 = 50_000_000;
const MIN_SHARE: f64 = 0.25;
/// This much is a peak in a process of any size.
const LARGE_BYTES: u64 = 1_000_000_000;
/// Of the time between two of a call's faults, at most this much counts as time spent growing.
const MAX_GAP_NS: u64 = 50_000_000;
const MAX_KNOWN_SITES: usize = 8;

/// How a call's faults are told from the others of its process.
enum Owner {
    /// The call had its thread, or its greenlet, to itself from start to end.
    Thread { id: u32, call_stack: u32 },
    /// The call was suspended, or may have been. Other calls may have run on its thread, and its own work on another.
    /// So its faults are those in the code in which it has been seen.
    Code { view: Option<ViewId>, sites: Vec<Site> },
}

pub struct EndedCall {
    pub function: FunctionId,
    /// The number of the call's group, if it has one.
    pub group: Option<usize>,
    pub start_ns: u64,
    pub end_ns: u64,
    process: ProcessKey,
    owner: Owner,
    is_warm_up: bool,
    /// All the resident pages of the process at the call's end, if they were read.
    final_pages: Option<u64>,
}

/// One rise of the process, as far as it was a call's doing.
#[derive(Clone)]
pub struct Peak {
    pub bytes: u64,
    pub bytes_by_site: BTreeMap<SiteId, f64>,
    /// The time for which the call was growing.
    pub time_ns: u64,
}

impl EndedCall {
    pub fn of(call: &CompletedCall, group: Option<usize>) -> Self {
        let event = call.event;
        let owner = if event.suspended_ns > 0 || event.has(flag::WALL_TIME_ONLY) {
            let view_in_marks = call.details.and_then(|details| details.telemetry.view);
            Owner::Code {
                view: view_in_marks.or_else(|| call.samples?.view()),
                sites: heaviest_own_sites(call),
            }
        } else {
            Owner::Thread { id: event.thread, call_stack: event.call_stack }
        };
        Self {
            function: FunctionId(event.function),
            group,
            start_ns: event.start_ns,
            end_ns: event.start_ns.saturating_add(event.wall_ns),
            process: ProcessKey(event.process),
            owner,
            is_warm_up: call.is_warm_up,
            final_pages: (!event.has(flag::NO_RESOURCES)).then_some(event.resident_pages.into()),
        }
    }

    /// Returns whether the call's peaks may include the memory of other calls that were in the same code meanwhile.
    pub fn may_overlap(&self) -> bool {
        matches!(self.owner, Owner::Code { .. })
    }

    /// Returns each rise in which the call has grown its process by enough to be reported.
    pub fn peaks(&self, log: &FaultLog, symbolizer: &Symbolizer) -> Vec<Peak> {
        let faults = log.between(self.process, self.start_ns, self.end_ns);
        let growths: Vec<Growth> = faults.iter().map(|fault| fault.growth).collect();
        let mut peaks = Vec::new();
        for rise in rises::find(&growths) {
            let before_bytes = growths[rise.peak].resident_pages.saturating_sub(rise.pages) * PAGE_BYTES;
            let least_bytes = ((before_bytes as f64 * MIN_SHARE) as u64).clamp(MIN_BYTES, LARGE_BYTES);
            if rise.pages * PAGE_BYTES < least_bytes || self.is_start_up(&rise, faults[rise.peak]) {
                continue;
            }
            if let Some(peak) = self.own_part(&rise, &faults, &growths, symbolizer)
                && peak.bytes >= least_bytes
            {
                peaks.push(peak);
            }
        }
        peaks
    }

    /// Returns whether a rise only loads what the program keeps: it is in a launched process's first request, or in
    /// the first half of its script, and is still there at the end of that.
    fn is_start_up(&self, rise: &Rise, at_peak: &Fault) -> bool {
        let is_early = self.group.is_some() || at_peak.at_ns < self.start_ns.midpoint(self.end_ns);
        let is_freed =
            self.final_pages.is_some_and(|pages| pages + rise.pages / 2 < at_peak.growth.resident_pages);
        self.is_warm_up && is_early && !is_freed
    }

    /// Returns `None` if none of the rise's faults is the call's own, as for most calls that are open during one.
    fn own_part(
        &self,
        rise: &Rise,
        faults: &[&Fault],
        growths: &[Growth],
        symbolizer: &Symbolizer,
    ) -> Option<Peak> {
        let is_own = |fault: &Fault| symbolizer.site(fault.site).is_some_and(|site| self.owns(fault, site));
        let mut own_faults = faults[rise.first..=rise.peak].iter().filter(|fault| is_own(fault));
        let mut previous_ns = own_faults.next()?.at_ns;
        let mut time_ns = 0;
        for fault in own_faults {
            time_ns += (fault.at_ns - previous_ns).min(MAX_GAP_NS);
            previous_ns = fault.at_ns;
        }
        let source = |index: usize| (is_own(faults[index]), faults[index].site);
        let mut bytes_by_site = BTreeMap::new();
        for ((is_own, site), pages) in rise.divide(growths, source) {
            if is_own {
                bytes_by_site.insert(site, pages * PAGE_BYTES as f64);
            }
        }
        Some(Peak { bytes: bytes_by_site.values().sum::<f64>() as u64, bytes_by_site, time_ns })
    }

    fn owns(&self, fault: &Fault, site: &Site) -> bool {
        match &self.owner {
            Owner::Thread { id, call_stack } => fault.thread == *id && fault.call_stack == *call_stack,
            Owner::Code { view: Some(view), .. } if fault.view.is_some() => fault.view == Some(*view),
            Owner::Code { sites, .. } => {
                site.is_own
                    && sites.iter().any(|known| leads_through(known, site) || leads_through(site, known))
            }
        }
    }
}

/// Returns the lines of the user's code at which the call's marks and samples found it for longest.
fn heaviest_own_sites(call: &CompletedCall) -> Vec<Site> {
    let entries = call.breakdown().unwrap_or_default().entries;
    let in_marks = entries.iter().filter_map(|entry| Some((entry.site?, entry.time_ns)));
    let samples = call.samples.iter().flat_map(|samples| samples.iter());
    let in_samples = samples
        .filter_map(|sample| Some((call.symbolizer.site(sample.stack.site)?, sample.time_ns() as f64)));
    let mut sites: Vec<_> = in_marks.chain(in_samples).filter(|(site, _)| site.is_own).collect();
    sites.sort_by(|left, right| right.1.total_cmp(&left.1));
    sites.into_iter().take(MAX_KNOWN_SITES).map(|(site, _)| site.clone()).collect()
}

/// Returns whether the path to `site` has the function with which the path to `other` begins. A call's stack and its
/// worker thread's begin at different depths. Two calls that only share a helper do not match.
fn leads_through(site: &Site, other: &Site) -> bool {
    let first = other.callers.first().unwrap_or(&other.place);
    let is_first = |place: &Place| place.function == first.function && place.file == first.file;
    site.path().any(is_first)
}
