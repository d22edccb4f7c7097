//! A clock for each thread, which splits its time into running, waiting for a CPU, and blocked.
//!
//! The scheduler's tracepoints feed the clock, which keeps running totals. What a call has spent is the
//! difference between the readings at its start and at its end, so a context switch costs the same however
//! many calls are open.

use bytemuck::{Pod, Zeroable};

/// The longest that a wake-up is assumed to take to reach an idle CPU.
const MAX_WAKEUP_LATENCY_NS: u64 = 200_000;

/// The running totals of one thread at one moment. Only the difference between two readings has a meaning.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ClockReading {
    /// When the reading was taken, on the monotonic clock.
    pub at_ns: u64,
    /// The time in which the thread was ready to run and had no CPU.
    pub runqueue_ns: u64,
    pub blocked_ns: u64,
    /// The time in which the call or greenlet was suspended, while its thread did something else.
    pub suspended_ns: u64,
    pub context_switches: u32,
    /// The number of CPU samples that found the thread in a bulk copy.
    pub copy_samples: u32,
    /// The thread's id. In a difference it is zero only if both readings are from the same thread.
    pub thread: u32,
    /// A count that changes whenever the scheduler's events are missing or contradict each other.
    pub inconsistencies: u32,
    /// The number of telemetry marks made on the thread. User space compares a call's share of this count
    /// with the marks that it has received.
    pub marks: u64,
}

impl ClockReading {
    /// Replaces each total with `now` minus that total. `at_ns` stays as it is.
    ///
    /// This turns the totals at a call's start into what the call has spent. It is also its own inverse:
    /// applied again when a suspended call resumes, it gives the totals from which the call would have
    /// started had it never been suspended. What the thread did in between is thus left out.
    #[inline(always)]
    pub fn subtract_from(&mut self, now: &Self) {
        self.runqueue_ns = now.runqueue_ns.wrapping_sub(self.runqueue_ns);
        self.blocked_ns = now.blocked_ns.wrapping_sub(self.blocked_ns);
        self.suspended_ns = now.suspended_ns.wrapping_sub(self.suspended_ns);
        self.context_switches = now.context_switches.wrapping_sub(self.context_switches);
        self.copy_samples = now.copy_samples.wrapping_sub(self.copy_samples);
        self.thread = now.thread.wrapping_sub(self.thread);
        self.inconsistencies = now.inconsistencies.wrapping_sub(self.inconsistencies);
        self.marks = now.marks.wrapping_sub(self.marks);
    }

    /// Returns whether a difference from [`Self::subtract_from`] can be trusted: no scheduler event was
    /// inconsistent, no wait is negative, and the waits fit into `wall_ns`.
    #[inline(always)]
    pub fn is_consistent(&self, wall_ns: u64) -> bool {
        let Self { runqueue_ns: queued, blocked_ns: blocked, suspended_ns: suspended, .. } = *self;
        self.inconsistencies == 0
            && (queued | blocked | suspended) >> 62 == 0
            && queued + blocked + suspended <= wall_ns
    }
}

/// The scheduler's own statistics for a task.
#[derive(Clone, Copy, Debug, Default)]
pub struct SchedInfo {
    /// Whether the statistics could be read. Some kernels do not keep them.
    pub is_known: bool,
    pub is_runnable: bool,
    /// The total time that the task has waited for a CPU.
    pub run_delay_ns: u64,
    /// When the task last got a CPU, on the scheduler's clock.
    pub last_arrival_ns: u64,
}

/// One stretch of time that a thread spent off the CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct OffCpuInterval {
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
    /// When the thread got a CPU again, or zero if there was no interval to account for.
    pub ended_ns: u64,
}

/// The running totals of a thread, and its latest interval off the CPU.
///
/// The tracepoints for a thread's wake-up and for its *arrival* (getting a CPU again) fire in other tasks,
/// and some kernels drop a few of those events. So an interval is added to the totals only once the thread
/// runs again, when [`SchedInfo`] can fill in what is missing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadClock {
    totals: ClockReading,
    /// When the thread left the CPU, or zero if no interval is pending.
    left_ns: u64,
    /// When the thread became ready to run, or zero if that has not been seen.
    runnable_ns: u64,
    /// When the thread got a CPU again, or zero if that has not been seen.
    arrived_ns: u64,
    /// The value of [`SchedInfo::run_delay_ns`] when the thread left the CPU.
    run_delay_on_leaving_ns: u64,
}

impl ThreadClock {
    #[inline(always)]
    pub fn set_thread(&mut self, thread: u32) {
        self.totals.thread = thread;
    }

    /// Makes the difference between any earlier reading and any later one inconsistent.
    #[inline(always)]
    pub fn invalidate(&mut self, now_ns: u64) {
        self.totals.inconsistencies = now_ns as u32;
    }

    /// Restores a greenlet's totals from `left`, the reading taken when the thread switched away from that
    /// greenlet. All the time since then counts as suspended.
    #[inline(always)]
    pub fn rewind(&mut self, left: &ClockReading, now_ns: u64) {
        self.totals = *left;
        self.totals.suspended_ns = left.suspended_ns.wrapping_add(now_ns.wrapping_sub(left.at_ns));
    }

    #[inline(always)]
    pub fn thread(&self) -> u32 {
        self.totals.thread
    }

    /// Returns when the thread left the CPU, if it is still off it.
    pub fn off_cpu_since_ns(&self) -> Option<u64> {
        (self.left_ns != 0 && self.arrived_ns == 0).then_some(self.left_ns)
    }

    /// Returns whether the thread is ready to run. Just after [`Self::switch_out`], true means that the
    /// thread left its CPU without blocking.
    #[inline(always)]
    pub fn is_queued(&self) -> bool {
        self.runnable_ns != 0
    }

    #[inline(always)]
    pub fn has_pending_off_cpu(&self) -> bool {
        self.left_ns != 0
    }

    /// Adds the pending interval off the CPU to the totals, and returns it. Only the thread itself may call
    /// this, once it runs again.
    ///
    /// `skew_ns` is the monotonic clock minus the scheduler's clock. It is zero until an arrival has been
    /// seen on both clocks, and this function keeps it up to date.
    #[inline(always)]
    pub fn account_off_cpu(&mut self, now_ns: u64, sched: SchedInfo, skew_ns: &mut u64) -> OffCpuInterval {
        if !self.has_pending_off_cpu() {
            return OffCpuInterval::default();
        }
        let left_ns = core::mem::take(&mut self.left_ns);
        let queued_ns = sched.run_delay_ns.wrapping_sub(self.run_delay_on_leaving_ns);
        // If the arrival was not seen, it is derived from the scheduler's statistics.
        let arrived_ns = if self.arrived_ns != 0 {
            *skew_ns = self.arrived_ns.wrapping_sub(sched.last_arrival_ns);
            self.arrived_ns
        } else if sched.is_known && self.runnable_ns != 0 {
            self.runnable_ns.wrapping_add(queued_ns)
        } else if sched.is_known && *skew_ns != 0 {
            sched.last_arrival_ns.wrapping_add(*skew_ns)
        } else {
            self.totals.inconsistencies = self.totals.inconsistencies.wrapping_add(1);
            return OffCpuInterval::default();
        };
        let off_ns = arrived_ns.min(now_ns).saturating_sub(left_ns);
        let blocked_ns = match self.runnable_ns {
            // No wake-up was seen, so the thread was blocked whenever it was not queued.
            0 if sched.is_known => off_ns.saturating_sub(queued_ns),
            // With no wake-up and no statistics, the thread is taken not to have blocked. It yielded the
            // CPU, or was preempted on its way to user space, and `sched_switch` reports neither as a
            // preemption.
            0 => 0,
            runnable_ns if runnable_ns <= left_ns => 0,
            // A wake-up takes a moment to reach an idle CPU, and the scheduler does not count that as time
            // on the runqueue. So that moment counts as blocked time here too. Some kernels leave more than
            // that out of the runqueue time, so at most `MAX_WAKEUP_LATENCY_NS` is added.
            runnable_ns => {
                let woken_ns = (runnable_ns - left_ns).min(off_ns);
                let by_scheduler_ns = if sched.is_known { off_ns.saturating_sub(queued_ns) } else { 0 };
                by_scheduler_ns.min(woken_ns + MAX_WAKEUP_LATENCY_NS).max(woken_ns)
            }
        };
        self.totals.blocked_ns += blocked_ns;
        self.totals.runqueue_ns += off_ns - blocked_ns;
        OffCpuInterval { blocked_ns, runqueue_ns: off_ns - blocked_ns, ended_ns: left_ns + off_ns }
    }

    /// Adds an interval off the CPU that another clock has measured.
    #[inline(always)]
    pub fn add_off_cpu(&mut self, blocked_ns: u64, runqueue_ns: u64) {
        self.totals.blocked_ns = self.totals.blocked_ns.wrapping_add(blocked_ns);
        self.totals.runqueue_ns = self.totals.runqueue_ns.wrapping_add(runqueue_ns);
        self.totals.context_switches = self.totals.context_switches.wrapping_add(1);
    }

    /// Records that the thread leaves its CPU. [`Self::account_off_cpu`] must have been called first.
    #[inline(always)]
    pub fn switch_out(&mut self, now_ns: u64, preempted: bool, sched: SchedInfo) {
        let is_runnable = preempted || sched.is_runnable;
        self.left_ns = now_ns;
        self.runnable_ns = if is_runnable { now_ns } else { 0 };
        self.arrived_ns = 0;
        self.run_delay_on_leaving_ns = sched.run_delay_ns;
        self.totals.context_switches = self.totals.context_switches.wrapping_add(1);
    }

    /// Records that the thread is woken. Only the first wake-up of an interval counts.
    #[inline(always)]
    pub fn wake(&mut self, now_ns: u64) {
        if self.runnable_ns == 0 && self.arrived_ns == 0 {
            self.runnable_ns = now_ns;
        }
    }

    /// Records that the thread gets a CPU.
    #[inline(always)]
    pub fn switch_in(&mut self, now_ns: u64) {
        // A new thread arrives without having left, and has no id until it has run.
        let is_new = self.totals.thread == 0;
        if !is_new && (self.left_ns == 0 || self.arrived_ns != 0) {
            self.totals.inconsistencies = self.totals.inconsistencies.wrapping_add(1);
        }
        self.arrived_ns = now_ns;
    }

    #[inline(always)]
    pub fn count_copy_sample(&mut self) {
        self.totals.copy_samples = self.totals.copy_samples.wrapping_add(1);
    }

    #[inline(always)]
    pub fn count_mark(&mut self) {
        self.totals.marks = self.totals.marks.wrapping_add(1);
    }

    /// Returns the current totals. [`Self::account_off_cpu`] must have been called first.
    #[inline(always)]
    pub fn read(&self, now_ns: u64) -> ClockReading {
        ClockReading { at_ns: now_ns, ..self.totals }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SKEW: u64 = 30;

    /// Times a call from 100 to 1100 that leaves the CPU at 200, and returns its `(cpu, runqueue, blocked)`
    /// times. The scheduler's statistics, if there are any, say that it queued for 100 and arrived at 800.
    fn call(preempted: bool, has_sched_info: bool, mut skew: u64, seen: &[Event]) -> Option<(u64, u64, u64)> {
        let sched = |run_delay_ns| SchedInfo {
            is_known: has_sched_info,
            is_runnable: false,
            run_delay_ns,
            last_arrival_ns: 800 - SKEW,
        };
        let mut clock = ThreadClock::default();
        clock.set_thread(1);
        let mut spent = clock.read(100);
        clock.wake(150);
        clock.switch_out(200, preempted, sched(5_000));
        for event in seen {
            match *event {
                Wake(at) => clock.wake(at),
                Arrive(at) => clock.switch_in(at),
            }
        }
        clock.account_off_cpu(1100, sched(5_100), &mut skew);
        spent.subtract_from(&clock.read(1100));
        assert_eq!(spent.context_switches, 1);
        let cpu_ns = 1000 - spent.runqueue_ns - spent.blocked_ns;
        spent.is_consistent(1000).then_some((cpu_ns, spent.runqueue_ns, spent.blocked_ns))
    }

    enum Event {
        Wake(u64),
        Arrive(u64),
    }
    use Event::{Arrive, Wake};

    #[test]
    fn the_first_wake_up_divides_blocked_from_runqueue() {
        assert_eq!(call(false, false, 0, &[Wake(700), Wake(750), Arrive(800)]), Some((400, 100, 500)));
    }

    #[test]
    fn a_thread_that_never_slept_was_on_the_runqueue() {
        assert_eq!(call(true, false, 0, &[Wake(400), Arrive(800)]), Some((400, 600, 0)));
        assert_eq!(call(false, false, 0, &[Arrive(800), Wake(900)]), Some((400, 600, 0)));
    }

    #[test]
    fn the_schedulers_statistics_fill_in_missed_events() {
        for seen in [&[Wake(700)][..], &[Arrive(800)], &[]] {
            assert_eq!(call(false, true, SKEW, seen), Some((400, 100, 500)));
        }
    }

    #[test]
    fn a_wake_up_on_its_way_is_not_yet_a_wait_for_a_cpu() {
        assert_eq!(call(false, true, SKEW, &[Wake(650), Arrive(800)]), Some((400, 100, 500)));
    }

    #[test]
    fn a_gap_that_nothing_explains_gives_no_duration() {
        assert_eq!(call(false, false, SKEW, &[Wake(700)]), None);
        assert_eq!(call(false, true, 0, &[]), None);
        assert_eq!(call(false, true, SKEW, &[Arrive(500), Arrive(800)]), None);
    }

    #[test]
    fn readings_of_two_threads_are_told_apart() {
        let mut spent = ClockReading { thread: 1, ..ClockReading::default() };
        spent.subtract_from(&ClockReading { thread: 2, ..ClockReading::default() });
        assert_ne!(spent.thread, 0);
    }
}
