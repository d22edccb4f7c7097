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
pub const REGION_PAGES: u64 = 64;
/// The most that one thread's faults are taken to add between two reports.
pub const MAX_GROWN_PAGES: u64 = largest(GROWN_BITS);

const HUGE_PAGE_PAGES: u64 = 512;
/// A copy or a fill enters a new huge page within this many pages of its start.
const FIRST_TOUCH_PAGES: u64 = 4;
/// Each step is drawn from this range, so that a loop cannot fall into step with the reports.
const MIN_STEP_PAGES: u64 = 512;
const STEP_RANGE_PAGES: u64 = 1 << 10;

/// Sampled faults in small pages that are at most this far apart belong to one *run*, which fills a buffer.
const MAX_STRIDE_PAGES: u64 = 64;

// These are the widths of the fields in a subject, whose other 22 bits hold up to 4 TiB of resident memory.
const GROWN_BITS: u32 = 13;
const RUN_BITS: u32 = 7;
const REGION_BITS: u32 = 22;
const RESIDENT_UNIT_PAGES: u64 = 256;

/// What a record of [`crate::telemetry::marks::record::PAGE_FAULT`] says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Growth {
    /// The resident anonymous memory of the whole process.
    pub resident_pages: u64,
    /// An estimate of what this thread's own faults have added since its last report.
    pub grown_pages: u64,
    /// The region of the faulting address. The numbers repeat after 1 TiB.
    pub region: u64,
    /// The number of regions, up to that one, that the thread has filled in one run since its last report.
    pub run_regions: u64,
}

impl Growth {
    /// Packs the figures into the subject of a stack's header.
    #[inline(always)]
    pub fn to_subject(self) -> u64 {
        let mut subject = self.resident_pages / RESIDENT_UNIT_PAGES;
        subject = subject << REGION_BITS | self.region & largest(REGION_BITS);
        subject = subject << RUN_BITS | self.run_regions.min(largest(RUN_BITS));
        subject << GROWN_BITS | self.grown_pages.min(MAX_GROWN_PAGES)
    }

    pub fn from_subject(subject: u64) -> Self {
        Self {
            resident_pages: (subject >> (GROWN_BITS + RUN_BITS + REGION_BITS)) * RESIDENT_UNIT_PAGES,
            grown_pages: subject & MAX_GROWN_PAGES,
            region: subject >> (GROWN_BITS + RUN_BITS) & largest(REGION_BITS),
            run_regions: subject >> GROWN_BITS & largest(RUN_BITS),
        }
    }
}

#[inline(always)]
const fn largest(bits: u32) -> u64 {
    (1 << bits) - 1
}

/// What is kept of one thread between its sampled faults.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct GrowthMeter {
    /// The fewest resident pages that the process has had at the thread's last report or since.
    lowest_pages: u64,
    /// The rise from there at which the next report is due.
    step_pages: u64,
    /// An estimate of the pages that the thread has faulted in and not yet reported.
    touched_pages: u64,
    /// The page of the thread's last sampled fault.
    last_page: u64,
    /// Where its present run began, or where it was at the last report if that is later.
    run_page: u64,
}

impl GrowthMeter {
    #[inline(always)]
    pub fn new(resident_pages: u64) -> Self {
        Self {
            lowest_pages: resident_pages,
            step_pages: MIN_STEP_PAGES,
            touched_pages: 0,
            last_page: 0,
            run_page: 0,
        }
    }

    /// Counts a sampled fault at `address`, after which the process has `resident_pages`. Returns whether a report
    /// is due.
    #[inline(always)]
    pub fn add_sample(&mut self, address: u64, resident_pages: u64) -> bool {
        let page = address / PAGE_BYTES;
        let stride = page.abs_diff(self.last_page);
        // The kernel does not say how large a page it has mapped, so the address must tell.
        let is_huge = page % HUGE_PAGE_PAGES < FIRST_TOUCH_PAGES && stride >= HUGE_PAGE_PAGES;
        let pages = if is_huge { PERIOD * HUGE_PAGE_PAGES } else { PERIOD };
        if stride > pages + MAX_STRIDE_PAGES {
            self.run_page = page;
        }
        self.last_page = page;
        self.lowest_pages = self.lowest_pages.min(resident_pages);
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
        // The rest may have been hidden by what another thread has freed, and then belongs to the next report.
        self.touched_pages = (self.touched_pages - grown_pages).min(STEP_RANGE_PAGES);
        let run_regions = self.last_page.saturating_sub(self.run_page) / REGION_PAGES;
        self.run_page = self.last_page;
        Growth { resident_pages, grown_pages, region: self.last_page / REGION_PAGES, run_regions }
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
        // The first sample looks like a huge page.
        assert!(grown_pages(&beside_another) <= 1_000 + PERIOD * HUGE_PAGE_PAGES);
    }

    #[test]
    fn a_run_never_reaches_out_of_its_buffer() {
        // Each buffer has 1,000 pages, and lies below the one before.
        let page = |fault: u64| 1_000_000 - fault / 1_000 * 2_000 + fault % 1_000;
        let reports = reports((0..100_000).map(|fault| (page(fault), 10_000 + fault)));
        let first_page =
            |report: &Growth| (report.region + 2 - report.run_regions) * REGION_PAGES - START / PAGE_BYTES;
        assert!(reports.iter().all(|report| first_page(report) % 2_000 < 1_000 + 2 * REGION_PAGES));
        assert!(reports.iter().any(|report| report.run_regions > 10));
    }

    #[test]
    fn a_subject_holds_terabytes() {
        let region = (1 << REGION_BITS) - 1;
        let growth = Growth { resident_pages: 3 << 28, grown_pages: 1_234, region, run_regions: 99 };
        assert_eq!(Growth::from_subject(growth.to_subject()), growth);
        let too_much = Growth { grown_pages: 1 << 20, ..growth };
        assert_eq!(
            Growth::from_subject(too_much.to_subject()),
            Growth { grown_pages: MAX_GROWN_PAGES, ..growth }
        );
    }
}
