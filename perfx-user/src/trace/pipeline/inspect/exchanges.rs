//! Matches the exchanges on sockets to the samples of a call, where the call's own marks do not cover them.
//!
//! An exchange is the call's own if it was sent in one of the call's steps, or with the call's frame on the stack. It is
//! also if that stack held the outermost frame of a task or a job in which a sample found the call at about that time.

use std::collections::BTreeMap;

use perfx_common::calls::CallEvent;
use perfx_common::telemetry::Cause;

use super::samples::{Sample, Samples};
use crate::trace::backend::CallInProgress;
use crate::trace::pipeline::correlate::Exchange;
use crate::trace::pipeline::symbolize::BlockerId;

/// An await is tied to an exchange by time alone only if two readings this far apart have found it.
const MIN_AWAIT_FOR_TIME_ALONE_NS: u64 = 15_000_000;
const MIN_SENDS_FOR_SAMPLE: usize = 10;

/// Returns whether the request was sent by the call itself, or from the task or the job that has this `root`.
pub fn is_sent_by(exchange: &Exchange, call: &CallInProgress, root: u64) -> bool {
    exchange.owner_ns == call.start_ns
        || [call.frame, root].iter().any(|&frame| exchange.frames.contains(&(frame as u32)))
}

/// Returns whether another task or thread may have made one of these round trips for the call, so that the call's own
/// count is too low.
pub fn has_uncounted(exchanges: &[&Exchange], call: &CallEvent, is_suspendable: bool) -> bool {
    let mut unowned = exchanges.iter().filter(|exchange| exchange.owner_ns == 0 && exchange.reply.is_some());
    unowned.any(|exchange| is_suspendable || exchange.thread != call.thread)
}

/// Gives the samples their peers, and adds the round trips that the call has not counted itself. `exchanges` are those
/// that the process has begun during the call.
pub fn add(samples: &mut Samples, call: &CallInProgress, end_ns: u64, exchanges: &[&Exchange]) {
    // Each sample can stand for any time between its neighbours.
    let ends_ns: Vec<u64> = samples.iter().skip(1).map(|next| next.first_ns).chain([end_ns]).collect();
    let is_own = |exchange: &&Exchange| {
        let sent_ns = exchange.key.sent_ns;
        let around = samples.iter().skip(ends_ns.partition_point(|&end_ns| end_ns < sent_ns));
        let mut roots = around.take_while(|sample| sample.from_ns <= sent_ns).map(|sample| sample.root);
        roots.any(|root| is_sent_by(exchange, call, root))
    };
    let own: Vec<&Exchange> = exchanges.iter().copied().filter(is_own).collect();
    // Some event loops send after the step has ended, with no Python frame on the stack.
    let unowned: Vec<&Exchange> = exchanges
        .iter()
        .copied()
        .filter(|exchange| exchange.frames.is_empty() && exchange.owner_ns == 0)
        .collect();

    for (sample, &until_ns) in samples.iter_mut().zip(&ends_ns) {
        if matches!(sample.cause, Cause::Suspended | Cause::Network)
            && sample.may_await_socket
            && let Some((peer, share)) =
                main_peer(sample, &own).or_else(|| peer_by_time(sample, until_ns, &unowned))
        {
            sample.peer = peer;
            sample.peer_share = share;
        }
    }
    for exchange in own.iter().filter(|exchange| exchange.owner_ns != call.start_ns) {
        if let Some(reply) = exchange.reply.filter(|reply| reply.first_ns <= end_ns) {
            samples.round_trips.add_round_trip(exchange.stack.site, reply.peer);
        }
    }
}

/// A coroutine in a tight loop of round trips moves too fast for its stack to be read. If such a loop fills half of the
/// call, the stacks of its sends stand in for the readings.
pub fn sample_tight_loop(
    samples: &mut Samples,
    call: &CallInProgress,
    end_ns: u64,
    exchanges: &[&Exchange],
) -> Option<()> {
    if samples.last().is_some() {
        return None;
    }
    let own: Vec<&Exchange> =
        exchanges.iter().copied().filter(|exchange| is_sent_by(exchange, call, call.frame)).collect();
    let longest =
        own.chunk_by(|left, right| left.stack.site == right.stack.site).max_by_key(|run| run.len())?;
    let [first_ns, at_ns] = [longest.first()?, longest.last()?].map(|exchange| exchange.key.sent_ns);
    if longest.len() < MIN_SENDS_FOR_SAMPLE || 2 * (at_ns - first_ns) < end_ns - call.start_ns {
        return None;
    }
    samples.add(Sample {
        from_ns: call.start_ns,
        first_ns,
        at_ns,
        stack: longest[0].stack,
        cause: Cause::Suspended,
        is_suspended: true,
        root: call.frame,
        may_await_socket: true,
        peer: BlockerId::default(),
        peer_share: 0.0,
    });
    Some(())
}

/// Returns the peer that was awaited for most of the time between the sample's readings, and its share of that time.
fn main_peer(sample: &Sample, exchanges: &[&Exchange]) -> Option<(BlockerId, f32)> {
    let until_ns = sample.at_ns.max(sample.first_ns + 1);
    let mut by_peer: BTreeMap<BlockerId, u64> = BTreeMap::new();
    for exchange in exchanges {
        if let Some(reply) = exchange.reply
            && let overlap_ns @ 1.. =
                reply.last_ns.min(until_ns).saturating_sub(exchange.key.sent_ns.max(sample.first_ns))
        {
            *by_peer.entry(reply.peer).or_default() += overlap_ns;
        }
    }
    let (peer, awaited_ns) = by_peer.into_iter().max_by_key(|&(_, awaited_ns)| awaited_ns)?;
    Some((peer, (awaited_ns as f32 / (until_ns - sample.first_ns) as f32).min(1.0)))
}

/// Finds an exchange that began with the sample's await and ended with it, to within the gaps between the readings.
fn peer_by_time(sample: &Sample, until_ns: u64, exchanges: &[&Exchange]) -> Option<(BlockerId, f32)> {
    if sample.at_ns - sample.first_ns < MIN_AWAIT_FOR_TIME_ALONE_NS {
        return None;
    }
    let length_ns = |exchange: &Exchange| {
        let reply = exchange
            .reply
            .filter(|reply| sample.from_ns <= exchange.key.sent_ns && reply.last_ns <= until_ns)?;
        Some(reply.last_ns - exchange.key.sent_ns)
    };
    let longest = exchanges
        .iter()
        .filter(|exchange| length_ns(exchange).is_some())
        .max_by_key(|exchange| length_ns(exchange))?;
    main_peer(sample, &[longest]).filter(|&(_, share)| share >= 0.8)
}
