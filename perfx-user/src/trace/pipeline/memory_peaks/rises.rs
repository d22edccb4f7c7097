//! Finds the rises of a process's memory in its sampled faults, and divides each among them.

use std::collections::{BTreeMap, HashSet};

use perfx_common::page_faults::{Growth, MAX_GROWN_PAGES};

/// A rise is over once the process has fallen back to within this many pages of where it began.
const NEAR_START_PAGES: u64 = 4_096;
/// A fault is credited with at most this many times what its thread seems to have touched. Any more is memory that
/// has come in some other way.
const MAX_CREDIT_FACTOR: f64 = 4.0;

/// The faults show only a part of what has been freed, so that part is scaled up by at most this factor.
const MAX_FREED_FACTOR: f64 = 4.0;

/// The growth of a process from a low point to a peak.
#[derive(Debug, PartialEq, Eq)]
pub struct Rise {
    /// The indices of the first fault and of the one at the peak.
    pub first: usize,
    pub peak: usize,
    pub pages: u64,
}

/// Returns the rises in one process's faults, which are in the order of their times.
pub fn find(faults: &[Growth]) -> Vec<Rise> {
    let mut rises: Vec<Rise> = Vec::new();
    let mut height = 0_u64;
    let mut previous_pages = u64::MAX;
    for (index, fault) in faults.iter().enumerate() {
        let has_fallen = fault.resident_pages < previous_pages;
        if has_fallen {
            height = height.saturating_sub(previous_pages - fault.resident_pages).max(fault.grown_pages);
        } else {
            // A longer jump is not the work of faults. It may have been mapped at once, or while perfx was disarmed.
            height += (fault.resident_pages - previous_pages).min(MAX_GROWN_PAGES);
        }
        previous_pages = fault.resident_pages;
        let begins_anew = has_fallen && height <= NEAR_START_PAGES;
        match rises.last_mut() {
            Some(rise) if !begins_anew => {
                if height > rise.pages {
                    rise.peak = index;
                    rise.pages = height;
                }
            }
            _ => rises.push(Rise { first: index, peak: index, pages: height }),
        }
    }
    rises
}

/// The pages that the faults of one source have added, and those of them that are known to have been freed.
#[derive(Default)]
struct Turnover {
    grown: f64,
    freed: f64,
}

impl Rise {
    /// Divides the pages at the peak among the sources of the faults. `source` gives that of the fault at an index.
    ///
    /// Memory that is faulted in again must have been freed in between. So a buffer that is made and freed many times
    /// has no more than its own size.
    pub fn divide<S: Ord>(&self, faults: &[Growth], source: impl Fn(usize) -> S) -> BTreeMap<S, f64> {
        let mut turnovers: BTreeMap<S, Turnover> = BTreeMap::new();
        let mut faulted_later = HashSet::new();
        for index in (self.first..=self.peak).rev() {
            let Growth { grown_pages, region, run_regions, .. } = faults[index];
            let turnover = turnovers.entry(source(index)).or_default();
            turnover.grown += grown_pages as f64;
            if faulted_later.contains(&region) {
                turnover.freed += grown_pages as f64;
            }
            faulted_later.extend((0..run_regions).map(|below| region.wrapping_sub(below)));
        }

        let grown: f64 = turnovers.values().map(|turnover| turnover.grown).sum();
        let freed: f64 = turnovers.values().map(|turnover| turnover.freed).sum();
        let freed_factor = ((grown - self.pages as f64) / freed.max(1.0)).clamp(1.0, MAX_FREED_FACTOR);
        let kept = |turnover: &Turnover| (turnover.grown - freed_factor * turnover.freed).max(0.0);
        let all_kept: f64 = turnovers.values().map(kept).sum();
        let factor = (self.pages as f64 / all_kept.max(1.0)).min(MAX_CREDIT_FACTOR);
        turnovers.into_iter().map(|(source, turnover)| (source, factor * kept(&turnover))).collect()
    }
}

#[cfg(test)]
mod tests {
    use perfx_common::page_faults::REGION_PAGES;

    use super::*;

    const STEP_PAGES: u64 = 1_024;

    /// Makes faults of one step each, from the resident memory after each and its address, both in steps.
    fn faults(steps: impl IntoIterator<Item = (u64, u64)>) -> Vec<Growth> {
        let fault = |(resident, address)| Growth {
            resident_pages: resident * STEP_PAGES,
            grown_pages: STEP_PAGES,
            region: address * STEP_PAGES / REGION_PAGES,
            run_regions: STEP_PAGES / REGION_PAGES,
        };
        steps.into_iter().map(fault).collect()
    }

    fn heights(faults: &[Growth]) -> Vec<u64> {
        find(faults).iter().map(|rise| rise.pages / STEP_PAGES).collect()
    }

    #[test]
    fn memory_that_is_freed_and_faulted_in_again_is_not_summed() {
        assert_eq!(heights(&faults((0..24).map(|step| (101 + step % 8, step % 8)))), [8, 8, 8]);
    }

    #[test]
    fn a_partial_fall_does_not_end_a_rise() {
        assert_eq!(heights(&faults((101..=150).chain(120..=200).zip(0..))), [100]);
    }

    #[test]
    fn a_jump_that_no_fault_explains_is_left_out() {
        assert_eq!(heights(&faults([(101, 0), (5_000, 1), (5_001, 2)])), [9]);
    }

    #[test]
    fn a_reused_buffer_gets_its_own_size_and_the_memory_that_stays_gets_the_rest() {
        // Each round fills the same buffer of five steps, keeps one more step, and frees the buffer.
        let round = |kept| (1..=5).map(move |part| (kept + part, part)).chain([(kept + 6, 1_000 + kept)]);
        let faults = faults((100..140).flat_map(round));
        let rise = find(&faults).pop().unwrap();
        let pages = rise.divide(&faults, |index| if index % 6 < 5 { "buffer" } else { "kept" });
        let [buffer, kept] = ["buffer", "kept"].map(|source| pages[source] / STEP_PAGES as f64);
        assert!((4.0..6.0).contains(&buffer) && (39.0..41.0).contains(&kept), "{pages:?}");
    }

    #[test]
    fn a_thread_that_has_touched_little_is_not_credited_with_a_large_rise() {
        let fault = |step| Growth { resident_pages: step * STEP_PAGES, grown_pages: 7, ..Growth::default() };
        let faults: Vec<_> = (0..50).map(fault).collect();
        assert!(find(&faults)[0].divide(&faults, |_| "thread")["thread"] < 2.0 * STEP_PAGES as f64);
    }
}
