//! A call of a coroutine or a generator, between two of its steps.
//!
//! The time at an `await` has two parts: the awaited thing is not ready, and then the call waits for its event
//! loop. Nothing reports the moment between them. It cannot lie before the loop last slept, or before perfx last saw
//! that the thing was not ready, so the time since then counts as waiting for the loop. Only a timer's moment is known exactly.

use perfx_common::calls::CallEvent;
use perfx_common::telemetry::Cause;

use super::call_telemetry::{CallDetails, CallTelemetry};
use super::exchanges::{ExchangeKey, Exchanges};
use super::mark_log::LoggedWait;
use crate::trace::backend::CallInProgress;
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::pipeline::symbolize::{BlockerId, SiteId, Symbolizer};

/// A call can have this many requests unanswered at once, and still have its round trips counted.
const MAX_UNANSWERED: usize = 64;

/// Identifies one call in a trace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallKey {
    pub process: ProcessKey,
    pub function: FunctionId,
    pub start_ns: u64,
}

impl CallKey {
    pub fn of_open(call: &CallInProgress) -> Self {
        Self { process: call.process, function: call.function, start_ns: call.start_ns }
    }

    pub fn of(call: &CallEvent) -> Self {
        Self {
            process: ProcessKey(call.process),
            function: FunctionId(call.function),
            start_ns: call.start_ns,
        }
    }
}

#[derive(Default)]
pub struct SuspendedCall {
    /// The sums of the steps so far.
    pub details: CallDetails,
    /// The time at which the call reached an `await`, and the site of that `await`. This is `None` at a
    /// `yield`.
    pub awaiting: Option<(u64, SiteId)>,
    /// The latest two times at which what the call awaits was not ready. The later one may already belong to its
    /// next `await`.
    pub unready_ns: [u64; 2],
    /// When the timer expires, if the call is known to await one.
    pub timer_ns: Option<u64>,
    /// The value of `Correlator::records` when this entry was last used, for eviction.
    pub last_used: u64,
    /// The requests that the call has sent in its steps, and whose replies it has yet to count.
    unanswered: Vec<ExchangeKey>,
    /// The exchange whose reply it has counted last. A long reply can take several awaits.
    answered: Option<ExchangeKey>,
}

/// One step of a call.
pub struct Step<'a> {
    pub thread: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    pub telemetry: &'a CallTelemetry,
    /// When the thread's event loop last slept, or `None` if the thread is not known to run one.
    pub loop_woke_ns: Option<u64>,
}

/// The last reply that a call has had during one `await`.
struct AwaitedReply {
    at_ns: u64,
    peer: BlockerId,
    /// The line that sent the request, if that is known.
    site: SiteId,
}

impl SuspendedCall {
    /// Adds a step, and the time for which the call was awaiting before it.
    pub fn add_step(
        &mut self,
        key: CallKey,
        step: &Step,
        exchanges: &mut Exchanges,
        symbolizer: &Symbolizer,
    ) {
        let reply = self.count_replies(key, step, exchanges);
        if let Some((suspended_ns, site)) = self.awaiting.take() {
            let is_timer = self.timer_ns.is_some();
            let ready_ns = self.take_ready_ns(suspended_ns, step);
            // A reply that came early in the wait is not what the call was waiting for.
            let reply = reply.filter(|reply| !is_timer && reply.at_ns >= suspended_ns.midpoint(ready_ns));
            let peer = reply.as_ref().map(|reply| reply.peer).unwrap_or_default();
            // An entry point's own `await` is in its framework, so the line of the send says more.
            let is_own = |site| symbolizer.site(site).is_some_and(|site| site.is_own);
            let site =
                reply.map(|reply| reply.site).filter(|&sent| is_own(sent) && !is_own(site)).unwrap_or(site);

            self.details.lacks_loop_wait |= step.loop_woke_ns.is_none();
            let telemetry = &mut self.details.telemetry;
            for (cause, blocker, from_ns, to_ns) in [
                (Cause::Suspended, peer, suspended_ns, ready_ns),
                (Cause::EventLoop, BlockerId::default(), ready_ns, step.start_ns),
            ] {
                if let time_ns @ 1.. = to_ns.saturating_sub(from_ns) {
                    telemetry.times.add_wait(cause, site, blocker, time_ns);
                    telemetry.log.add_wait(LoggedWait { start_ns: from_ns, time_ns, cause, site });
                }
            }
        }
        let details = &mut self.details;
        details.telemetry.merge(step.telemetry);
        details.longest_step_ns = details.longest_step_ns.max(step.end_ns.saturating_sub(step.start_ns));
    }

    /// Returns the earliest time at which what the call awaited can have been ready.
    fn take_ready_ns(&mut self, suspended_ns: u64, step: &Step) -> u64 {
        let bounds =
            step.loop_woke_ns.into_iter().chain(self.unready_ns).filter(|&at_ns| at_ns <= step.start_ns);
        match self.timer_ns.take() {
            _ if step.loop_woke_ns.is_none() => step.start_ns,
            Some(timer_ns) if timer_ns <= step.start_ns => timer_ns,
            _ => bounds.fold(suspended_ns, u64::max),
        }
    }

    /// Counts the round trips that the event loop has ended for the call before this step, and takes over the requests
    /// that were sent in the step.
    fn count_replies(
        &mut self,
        key: CallKey,
        step: &Step,
        exchanges: &mut Exchanges,
    ) -> Option<AwaitedReply> {
        let details = &mut self.details;
        details.lacks_round_trips |= exchanges.forgotten_until_ns >= step.start_ns;
        self.unanswered.retain(|&sent| {
            let Some(exchange) = exchanges.get_mut(sent) else {
                details.lacks_round_trips |= exchanges.forgotten_until_ns >= sent.sent_ns;
                return false;
            };
            let Some(reply) = exchange.reply.filter(|reply| reply.first_ns <= step.end_ns) else {
                return true;
            };
            // Some drivers only have the loop wait until the socket is readable. They receive in the step, whose own
            // mark counts that.
            if reply.first_ns < step.start_ns {
                details.telemetry.add_round_trip(exchange.stack.site, reply.peer);
            }
            self.answered = Some(sent);
            false
        });
        let latest = self.answered.and_then(|sent| exchanges.get_mut(sent)).and_then(|exchange| {
            let reply = exchange.reply?;
            Some(AwaitedReply { at_ns: reply.last_ns, peer: reply.peer, site: exchange.stack.site })
        });

        let sent = exchanges.sent(key.process, step.start_ns..=step.end_ns);
        for exchange in sent.filter(|exchange| exchange.thread == step.thread) {
            exchange.owner_ns = key.start_ns;
            if exchange.reply.is_some_and(|reply| reply.first_ns <= step.end_ns) {
                self.answered = Some(exchange.key);
            } else if self.unanswered.len() < MAX_UNANSWERED {
                self.unanswered.push(exchange.key);
            } else {
                details.lacks_round_trips = true;
            }
        }
        latest
    }
}

#[cfg(test)]
mod tests {
    use perfx_common::telemetry::marks::MarkHeader;
    use perfx_common::telemetry::peer::{PeerHeader, flag};

    use super::*;
    use crate::trace::pipeline::symbolize::ResolvedStack;
    use crate::trace::registry::Registry;

    /// Returns the telemetry of a call that ran from 90, was suspended from 100 to 200, and ran until 210.
    fn resumed(loop_woke_ns: Option<u64>, unready_ns: [u64; 2], exchanges: &mut Exchanges) -> CallTelemetry {
        let key = CallKey { process: ProcessKey(0), function: FunctionId(0), start_ns: 90 };
        let symbolizer = Symbolizer::new(Registry::default());
        let telemetry = &CallTelemetry::default();
        let step = |start_ns| Step { thread: 0, start_ns, end_ns: start_ns + 10, telemetry, loop_woke_ns };
        let mut call = SuspendedCall { unready_ns, ..SuspendedCall::default() };
        call.add_step(key, &step(90), exchanges, &symbolizer);
        call.awaiting = Some((100, SiteId::default()));
        call.add_step(key, &step(200), exchanges, &symbolizer);
        call.details.telemetry
    }

    /// Returns the awaited time and the wait for the loop.
    fn split(loop_woke_ns: Option<u64>, unready_ns: [u64; 2]) -> [u64; 2] {
        let telemetry = resumed(loop_woke_ns, unready_ns, &mut Exchanges::default());
        [Cause::Suspended, Cause::EventLoop].map(|cause| telemetry.times.time_ns(&[cause]))
    }

    #[test]
    fn the_wait_for_the_loop_begins_when_the_awaited_thing_was_last_known_not_to_be_ready() {
        assert_eq!(split(Some(195), [0; 2]), [95, 5]);
        assert_eq!(split(Some(50), [0; 2]), [0, 100]);
        assert_eq!(split(Some(50), [180, 230]), [80, 20]);
        assert_eq!(split(None, [0; 2]), [100, 0]);
    }

    #[test]
    fn a_call_counts_only_the_replies_to_what_it_has_sent_itself() {
        let mut exchanges = Exchanges::default();
        for (subject, thread, asked_ns) in [(1, 0, 95), (2, 0, 85), (3, 0, 120), (4, 7, 95)] {
            let sent = MarkHeader { thread, at_ns: asked_ns, ..MarkHeader::default() };
            exchanges.add_request(subject, &sent, ResolvedStack::default());
            let header = MarkHeader { at_ns: 190, ..sent };
            let reply = PeerHeader {
                header,
                subject,
                asked_ns,
                flags: flag::ENDS_ROUND_TRIP,
                ..PeerHeader::default()
            };
            exchanges.add_reply(&reply, BlockerId::default());
        }
        assert_eq!(resumed(None, [0; 2], &mut exchanges).round_trips, 1);
    }
}
