//! A clock per thread, fed by the scheduler. A call is the difference between two readings.

use bytemuck::{Pod, Zeroable};

const LONGEST_DELIVERY_NS: u64 = 200_000;

/// Running totals for one thread. Only differences between two stamps mean anything.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Stamp {
    pub at_ns: u64,
    pub runqueue_ns: u64,
    pub blocked_ns: u64,
    /// Time in which the thread did something else: another greenlet, or a coroutine's wait.
    pub suspended_ns: u64,
    pub context_switches: u32,
    /// CPU samples that found the thread in a bulk copy.
    pub copy_samples: u32,
    pub thread: u32,
    /// How often the scheduler's events contradicted each other.
    pub breaks: u32,
    /// How many marks telemetry has made, so that perfx can tell if it has them all.
    pub marks: u64,
}

impl Stamp {
    /// Turns the totals at a call's start into what it has spent by `now`, and back again:
    /// applied at a suspension and at the next step, it skips all that lies between.
    #[inline(always)]
    pub fn reflect(&mut self, now: &Self) {
        self.runqueue_ns = now.runqueue_ns.wrapping_sub(self.runqueue_ns);
        self.blocked_ns = now.blocked_ns.wrapping_sub(self.blocked_ns);
        self.suspended_ns = now.suspended_ns.wrapping_sub(self.suspended_ns);
        self.context_switches = now.context_switches.wrapping_sub(self.context_switches);
        self.copy_samples = now.copy_samples.wrapping_sub(self.copy_samples);
        self.thread = now.thread.wrapping_sub(self.thread);
        self.breaks = now.breaks.wrapping_sub(self.breaks);
        self.marks = now.marks.wrapping_sub(self.marks);
    }

    /// After [`Self::reflect`]: whether all was measured on unbroken clocks, and fits `wall_ns`.
    #[inline(always)]
    pub fn is_sound(&self, wall_ns: u64) -> bool {
        let (queued, blocked, suspended) = (self.runqueue_ns, self.blocked_ns, self.suspended_ns);
        self.breaks == 0
            && (queued | blocked | suspended) >> 62 == 0
            && queued + blocked + suspended <= wall_ns
    }
}

/// The scheduler's own record of a task.
#[derive(Clone, Copy, Debug, Default)]
pub struct TaskRecord {
    pub is_known: bool,
    pub is_runnable: bool,
    /// All the time that it has waited for a CPU.
    pub run_delay_ns: u64,
    /// When it last got one, on the scheduler's clock.
    pub last_arrival_ns: u64,
}

/// One time off the CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Absence {
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
    /// Zero if there was none to book.
    pub ended_ns: u64,
}

/// A thread's wake-up and arrival on a CPU are reported by whichever task runs before it,
/// and some kernels drop a few of those events. So a time off the CPU is booked only once
/// the thread runs again, when the scheduler's record can stand in for what is missing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadClock {
    totals: Stamp,
    /// The time off the CPU that is not booked yet. Each is zero until it is seen.
    left_ns: u64,
    runnable_ns: u64,
    arrived_ns: u64,
    run_delay_on_leaving_ns: u64,
}

impl ThreadClock {
    #[inline(always)]
    pub fn set_thread(&mut self, thread: u32) {
        self.totals.thread = thread;
    }

    /// Makes later stamps unfit to compare with any earlier one.
    #[inline(always)]
    pub fn break_off(&mut self, now_ns: u64) {
        self.totals.breaks = now_ns as u32;
    }

    /// The thread is back in a greenlet that it `left`: all that it did since is suspension.
    #[inline(always)]
    pub fn rewind(&mut self, left: &Stamp, now_ns: u64) {
        self.totals = *left;
        self.totals.suspended_ns = left.suspended_ns.wrapping_add(now_ns.wrapping_sub(left.at_ns));
    }

    #[inline(always)]
    pub fn thread(&self) -> u32 {
        self.totals.thread
    }

    pub fn off_cpu_since_ns(&self) -> Option<u64> {
        (self.left_ns != 0 && self.arrived_ns == 0).then_some(self.left_ns)
    }

    /// Just after [`Self::switch_out`]: whether the thread wants a CPU again at once.
    #[inline(always)]
    pub fn is_queued(&self) -> bool {
        self.runnable_ns != 0
    }

    #[inline(always)]
    pub fn needs_booking(&self) -> bool {
        self.left_ns != 0
    }

    /// Books the last time off the CPU. Only the thread itself may, when it runs again.
    /// `skew_ns` is the monotonic clock less the scheduler's, or zero until that is learnt.
    #[inline(always)]
    pub fn book(&mut self, now_ns: u64, record: TaskRecord, skew_ns: &mut u64) -> Absence {
        if !self.needs_booking() {
            return Absence::default();
        }
        let left_ns = core::mem::take(&mut self.left_ns);
        let queued_ns = record.run_delay_ns.wrapping_sub(self.run_delay_on_leaving_ns);
        let arrived_ns = if self.arrived_ns != 0 {
            *skew_ns = self.arrived_ns.wrapping_sub(record.last_arrival_ns);
            self.arrived_ns
        } else if record.is_known && self.runnable_ns != 0 {
            self.runnable_ns.wrapping_add(queued_ns)
        } else if record.is_known && *skew_ns != 0 {
            record.last_arrival_ns.wrapping_add(*skew_ns)
        } else {
            self.totals.breaks = self.totals.breaks.wrapping_add(1);
            return Absence::default();
        };
        let off_ns = arrived_ns.min(now_ns).saturating_sub(left_ns);
        let blocked_ns = match self.runnable_ns {
            0 if record.is_known => off_ns.saturating_sub(queued_ns),
            // It yielded, or was preempted on its way to user space, which is not flagged.
            0 => 0,
            runnable_ns if runnable_ns <= left_ns => 0,
            // A wake-up takes a moment to reach an idle CPU, which the record leaves out. Some
            // kernels leave out more than that.
            runnable_ns => {
                let woken_ns = (runnable_ns - left_ns).min(off_ns);
                let by_record_ns = if record.is_known { off_ns.saturating_sub(queued_ns) } else { 0 };
                by_record_ns.min(woken_ns + LONGEST_DELIVERY_NS).max(woken_ns)
            }
        };
        self.totals.blocked_ns += blocked_ns;
        self.totals.runqueue_ns += off_ns - blocked_ns;
        Absence { blocked_ns, runqueue_ns: off_ns - blocked_ns, ended_ns: left_ns + off_ns }
    }

    /// Follows [`Self::book`].
    #[inline(always)]
    pub fn switch_out(&mut self, now_ns: u64, preempted: bool, record: TaskRecord) {
        let is_runnable = preempted || record.is_runnable;
        self.left_ns = now_ns;
        self.runnable_ns = if is_runnable { now_ns } else { 0 };
        self.arrived_ns = 0;
        self.run_delay_on_leaving_ns = record.run_delay_ns;
        self.totals.context_switches = self.totals.context_switches.wrapping_add(1);
    }

    #[inline(always)]
    pub fn wake(&mut self, now_ns: u64) {
        if self.runnable_ns == 0 && self.arrived_ns == 0 {
            self.runnable_ns = now_ns;
        }
    }

    #[inline(always)]
    pub fn switch_in(&mut self, now_ns: u64) {
        if self.left_ns == 0 || self.arrived_ns != 0 {
            self.totals.breaks = self.totals.breaks.wrapping_add(1);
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

    /// Follows [`Self::book`].
    #[inline(always)]
    pub fn stamp(&self, now_ns: u64) -> Stamp {
        Stamp { at_ns: now_ns, ..self.totals }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SKEW: u64 = 30;

    /// Times a call from 100 to 1100 that leaves the CPU at 200, as `(cpu, runqueue, blocked)`.
    /// By the scheduler's record, if there is one, it queues for 100 and arrives at 800.
    fn call(preempted: bool, has_record: bool, mut skew: u64, seen: &[Event]) -> Option<(u64, u64, u64)> {
        let record = |run_delay_ns| TaskRecord {
            is_known: has_record,
            is_runnable: false,
            run_delay_ns,
            last_arrival_ns: 800 - SKEW,
        };
        let mut clock = ThreadClock::default();
        let mut spent = clock.stamp(100);
        clock.wake(150);
        clock.switch_out(200, preempted, record(5_000));
        for event in seen {
            match *event {
                Wake(at) => clock.wake(at),
                Arrive(at) => clock.switch_in(at),
            }
        }
        clock.book(1100, record(5_100), &mut skew);
        spent.reflect(&clock.stamp(1100));
        assert_eq!(spent.context_switches, 1);
        let cpu_ns = 1000 - spent.runqueue_ns - spent.blocked_ns;
        spent.is_sound(1000).then_some((cpu_ns, spent.runqueue_ns, spent.blocked_ns))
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
    fn the_schedulers_record_stands_in_for_missed_events() {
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
    fn stamps_of_two_threads_are_told_apart() {
        let mut spent = Stamp { thread: 1, ..Stamp::default() };
        spent.reflect(&Stamp { thread: 2, ..Stamp::default() });
        assert_ne!(spent.thread, 0);
    }
}
