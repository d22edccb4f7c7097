//! Handles the marks of waits and of calls into a GPU's driver.

use perfx_common::telemetry::driver::{DriverMark, MIN_STACK_WALK_NS};
use perfx_common::telemetry::marks::WaitMark;
use perfx_common::telemetry::{Cause, waits};

use super::{Correlator, Interval, WaitInterval};
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::correlate::mark_log::LoggedWait;
use crate::trace::pipeline::correlate::{gpu_activity, worker_waits};
use crate::trace::pipeline::symbolize::BlockerId;

impl Correlator {
    pub(super) fn add_wait(&mut self, mark: &WaitMark, mut on_interval: impl FnMut(Interval)) {
        let WaitMark { header: head, wait, blocked_ns, runqueue_ns, ended_ns } = *mark;
        let stack = std::mem::take(&mut self.pending(&head).wait_stack);
        let has = |flag| wait.flags & flag != 0;
        // Time that was spent blocked inside a GPU's driver is left out here, because the mark of the driver
        // call counts it.
        let blocked_ns = if has(waits::flag::IN_DRIVER) { 0 } else { blocked_ns };
        let workers = worker_waits::classify(&wait, blocked_ns, stack.awaited);
        let cause = match Cause::numbered(wait.cause) {
            Cause::Gil => Cause::Gil,
            _ if stack.compiler.is_some() => Cause::CompileWait,
            _ if workers.is_some() => Cause::Workers,
            cause => cause,
        };

        let blocker = self.take_blocker(mark, cause);

        // A wait has two parts: the thread is blocked, and then it waits for a CPU.
        let queue_cause = if has(waits::flag::THROTTLED) { Cause::Throttled } else { Cause::Runqueue };
        let parts =
            [(cause, blocked_ns), (queue_cause, runqueue_ns)].into_iter().filter(|(_, time_ns)| *time_ns > 0);
        let mut start_ns = ended_ns.saturating_sub(blocked_ns + runqueue_ns);
        for (cause, time_ns) in parts.clone() {
            self.symbolizer.stacks.add_wait(stack.id, cause, time_ns);
            on_interval(Interval::Wait(WaitInterval {
                process: ProcessKey(head.process),
                thread: head.thread,
                start_ns,
                time_ns,
                cause,
                site: stack.site,
            }));
            start_ns += time_ns;
        }

        let telemetry = self.count_mark(&head);
        let mut start_ns = ended_ns.saturating_sub(blocked_ns + runqueue_ns);
        for (cause, time_ns) in parts {
            let blocker = if cause == queue_cause { BlockerId::default() } else { blocker };
            telemetry.times.add_wait(cause, stack.site, blocker, time_ns);
            telemetry.log.add_wait(LoggedWait { start_ns, time_ns, cause, site: stack.site });
            telemetry.log.add_stack(stack.id, cause, time_ns);
            start_ns += time_ns;
        }
        telemetry.add_stack(&stack);
        if stack.is_outside_traced_code && blocked_ns > 0 && cause != Cause::Gil {
            telemetry.may_have_switched_greenlets = true;
        }
        let evidence = &mut telemetry.evidence;
        if has(waits::flag::PREEMPTED) {
            evidence.preempted_ns += runqueue_ns;
        }
        match cause {
            Cause::Lock if has(waits::flag::HANDED_OVER) => evidence.handed_over_ns += blocked_ns,
            Cause::Sleep => evidence.asked_to_sleep_ns += wait.expected_ns.min(blocked_ns),
            Cause::Workers => evidence.workers.merge(&workers.unwrap_or_default()),
            _ => {}
        }
    }

    pub(super) fn add_driver_call(&mut self, mark: &DriverMark, mut on_interval: impl FnMut(Interval)) {
        let stack = std::mem::take(&mut self.pending(&mark.header).wait_stack);
        let parts = gpu_activity::time_by_cause(mark);
        for (cause, time_ns) in parts.clone() {
            self.symbolizer.stacks.add_wait(stack.id, cause, time_ns);
        }
        // Only a long driver call goes on the timeline, under its main cause.
        if mark.wall_ns >= MIN_STACK_WALK_NS
            && let Some((cause, _)) = parts.clone().max_by_key(|(_, time_ns)| *time_ns)
        {
            on_interval(Interval::Wait(WaitInterval {
                process: ProcessKey(mark.header.process),
                thread: mark.header.thread,
                start_ns: mark.start_ns,
                time_ns: mark.wall_ns,
                cause,
                site: stack.site,
            }));
        }
        let telemetry = self.count_mark(&mark.header);
        telemetry.gpu.get_or_insert_default().add(mark);
        for (cause, time_ns) in parts {
            telemetry.log.add_stack(stack.id, cause, time_ns);
            telemetry.times.add(cause, stack.site, time_ns);
        }
    }
}
