//! Decides which sampled page faults are worth a walk of the stack, and what their records say.
//!
//! A fault need not grow the process: it may copy a page after a fork, map a file, or replace memory that was
//! just freed. So the kernel program reads the process's resident anonymous memory at each sample, and reports
//! only when that has risen by a *step*. docs/internals/memory-peaks.md describes the method.

use crate::arch::PAGE_BYTES;

/// One in this many minor faults on each CPU is sampled. A single fault can bring in a huge page, so a longer
/// period would miss tens of megabytes at a time.
pub const PERIOD: u64 = 7;
/// Addresses are reported as the number of their *region*, which has this many pages.
pub const REGION_PAGES: u64 = 1 << 10;
/// The most that one thread's faults are taken to add between two reports.
pub const MAX_GROWN_PAGES: u64 = (1 << GROWN_BITS) - 1;

const HUGE_PAGE_PAGES: u64 = 512;
/// A copy or a fill enters a new huge page within this many pages of its start.
const FIRST_TOUCH_PAGES: u64 = 4;
/// Each step is drawn from this range, so that a loop cannot fall into step with the reports.
const MIN_STEP_PAGES: u64 = 512;
const STEP_RANGE_PAGES: u64 = 1 << 10;

const GROWN_BITS: u32 = 13;
const REGION_BITS: u32 = 25;
/// The resident pages are sent without this many low bits, so that the rest of a word holds 16 TiB.
const DROPPED_RESIDENT_BITS: u32 = 6;

/// What a record of [`crate::telemetry::marks::record::PAGE_FAULT`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growth {
    /// The resident anonymous memory of the whole process.
    pub resident_pages: u64,
    /// An estimate of what this thread's own faults have added since its last report.
    pub grown_pages: u64,
    /// The region of the faulting address.
    pub region: u64,
}

impl Growth {
    /// Packs the figures into the subject of a stack's header.
    #[inline(always)]
    pub fn to_subject(self) -> u64 {
        (self.resident_pages >> DROPPED_RESIDENT_BITS) << (REGION_BITS + GROWN_BITS)
            | (self.region % (1 << REGION_BITS)) << GROWN_BITS
            | self.grown_pages.min(MAX_GROWN_PAGES)
    }

    pub fn from_subject(subject: u64) -> Self {
        Self {
            resident_pages: subject >> (REGION_BITS + GROWN_BITS) << DROPPED_RESIDENT_BITS,
            grown_pages: subject & MAX_GROWN_PAGES,
            region: (subject >> GROWN_BITS) % (1 << REGION_BITS),
        }
    }
}

/// What is kept of one thread between its sampled faults.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct GrowthMeter {
    /// The fewest resident pages that the process has had at the thread's last report or since.
    lowest_pages: u64,
    /// The rise from there at which the next report is due.
    step_pages: u64,
    /// An estimate of the pages that the thread has faulted in since then.
    touched_pages: u64,
    /// The page of the thread's last sampled fault.
    last_page: u64,
}

impl GrowthMeter {
    #[inline(always)]
    pub fn new(resident_pages: u64) -> Self {
        Self { lowest_pages: resident_pages, step_pages: MIN_STEP_PAGES, touched_pages: 0, last_page: 0 }
    }

    /// Counts a sampled fault at `address`, after which the process has `resident_pages`. Returns whether a report
    /// is due.
    #[inline(always)]
    pub fn add_sample(&mut self, address: u64, resident_pages: u64) -> bool {
        let page = address / PAGE_BYTES;
        // The kernel does not say how large a page it has mapped, so the address must tell.
        let is_huge =
            page % HUGE_PAGE_PAGES < FIRST_TOUCH_PAGES && page.abs_diff(self.last_page) >= HUGE_PAGE_PAGES;
        self.last_page = page;
        if resident_pages < self.lowest_pages {
            self.lowest_pages = resident_pages;
            self.touched_pages = 0;
            return false;
        }
        let pages = if is_huge { PERIOD * HUGE_PAGE_PAGES } else { PERIOD };
        self.touched_pages = self.touched_pages.wrapping_add(pages);
        resident_pages - self.lowest_pages >= self.step_pages
    }

    /// Returns the report that is due, and begins the next step, whose size is drawn from `now_ns`.
    #[inline(always)]
    pub fn take_report(&mut self, resident_pages: u64, now_ns: u64) -> Growth {
        let grown_pages = self.touched_pages.min(resident_pages.wrapping_sub(self.lowest_pages));
        self.lowest_pages = resident_pages;
        self.step_pages =
            MIN_STEP_PAGES + (now_ns.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % STEP_RANGE_PAGES;
        self.touched_pages = 0;
        Growth { resident_pages, grown_pages, region: self.last_page / REGION_PAGES }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0x7f00_0000_0000;

    /// Runs a meter over faults, each of which is its page and the resident pages after it.
    fn reports(faults: impl Iterator<Item = (u64, u64)>) -> Vec<Growth> {
        let mut meter = GrowthMeter::new(10_000);
        let mut reports = Vec::new();
        for (page, resident_pages) in faults.step_by(PERIOD as usize) {
            if meter.add_sample(START + page * PAGE_BYTES, resident_pages) {
                reports.push(meter.take_report(resident_pages, page));
            }
        }
        reports
    }

    fn grown_pages(reports: &[Growth]) -> u64 {
        reports.iter().map(|report| report.grown_pages).sum()
    }

    #[test]
    fn small_and_huge_pages_add_up_to_the_same_growth() {
        let small = reports((0..100_000).map(|page| (page, 10_000 + page)));
        assert!((70..140).contains(&small.len()), "{}", small.len());
        let huge = reports((0..100_000).step_by(512).map(|page| (page, 10_000 + page)));
        for reports in [small, huge] {
            assert!((96_000..=100_000).contains(&grown_pages(&reports)), "{reports:?}");
        }
    }

    #[test]
    fn faults_that_do_not_grow_the_process_are_not_reported() {
        assert_eq!(reports((0..100_000).map(|page| (page, 10_000))), []);
        assert_eq!(reports((0..100_000).map(|fault| (fault % 256, 10_000 + fault % 256))), []);
    }

    #[test]
    fn a_thread_does_not_claim_what_another_has_grown() {
        let beside_another = reports((0..1_000).map(|page| (page, 10_000 + 100 * page)));
        assert!(grown_pages(&beside_another[1..]) <= 1_000);
    }

    #[test]
    fn a_subject_holds_the_highest_address_and_terabytes() {
        let region = (crate::arch::USER_ADDRESS_END - 1) / PAGE_BYTES / REGION_PAGES;
        let growth = Growth { resident_pages: 3 << 30, grown_pages: 1_234, region };
        assert_eq!(Growth::from_subject(growth.to_subject()), growth);
        let too_much = Growth { grown_pages: 1 << 20, ..growth };
        assert_eq!(
            Growth::from_subject(too_much.to_subject()),
            Growth { grown_pages: MAX_GROWN_PAGES, ..growth }
        );
    }
}
