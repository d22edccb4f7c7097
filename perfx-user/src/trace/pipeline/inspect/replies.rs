//! Matches the replies that were received outside a call's own steps to the samples of that call.
//!
//! A reply is the call's own if the send's stack held the call's frame. It is also if that stack held the outermost
//! frame of a task or a job in which a sample found the call at about that time.

use std::collections::BTreeMap;

use perfx_common::telemetry::Cause;

use super::samples::{Sample, Samples};
use crate::trace::backend::CallInProgress;
use crate::trace::pipeline::correlate::Reply;
use crate::trace::pipeline::symbolize::BlockerId;

/// An await is tied to a reply by time alone only if two samples this far apart have found it.
const MIN_AWAIT_FOR_TIME_ALONE_NS: u64 = 15_000_000;

/// Gives the samples their peers, and adds the round trips that the call has not counted itself. `replies` are all
/// those of the process during the call. Returns whether there were such round trips, or may have been.
pub fn add(samples: &mut Samples, call: &CallInProgress, end_ns: u64, replies: &[&Reply]) -> bool {
    // Each sample can stand for any time between its neighbours.
    let ends_ns: Vec<u64> = samples.iter().skip(1).map(|next| next.first_ns).chain([end_ns]).collect();
    let is_sent_from = |reply: &Reply, frame: u64| {
        reply.request.frames.as_ref().is_some_and(|frames| frames.contains(&(frame as u32)))
    };
    let is_own = |reply: &&Reply| {
        let sent_ns = reply.request.sent_ns;
        let mut around = samples
            .iter()
            .zip(&ends_ns)
            .filter(|(sample, end_ns)| (sample.from_ns..=**end_ns).contains(&sent_ns));
        reply.counted_by_ns == call.start_ns
            || sent_ns >= call.start_ns && is_sent_from(reply, call.frame)
            || around.any(|(sample, _)| is_sent_from(reply, sample.root))
    };
    let own: Vec<&Reply> = replies.iter().copied().filter(is_own).collect();
    // Some event loops send after the step has ended, with no Python frame on the stack.
    let has_no_stack = |reply: &&Reply| reply.request.frames.as_ref().is_some_and(|frames| frames.is_empty());
    let unowned: Vec<&Reply> = replies
        .iter()
        .copied()
        .filter(has_no_stack)
        .filter(|reply| reply.request.sent_ns >= call.start_ns)
        .collect();

    for (sample, &until_ns) in samples.iter_mut().zip(&ends_ns) {
        if matches!(sample.cause, Cause::Suspended | Cause::Network)
            && let Some((peer, share)) =
                main_peer(sample, &own).or_else(|| peer_by_time(sample, until_ns, &unowned))
        {
            sample.peer = peer;
            sample.peer_share = share;
        }
    }
    let uncounted = own.iter().filter(|reply| reply.ends_round_trip && reply.counted_by_ns != call.start_ns);
    for reply in uncounted {
        samples.round_trips.add_round_trip(reply.request.site, reply.peer);
    }
    !samples.round_trips.is_empty() || !unowned.is_empty()
}

/// Returns the peer that was awaited for most of the time between the sample's readings, and its share of that time.
fn main_peer(sample: &Sample, replies: &[&Reply]) -> Option<(BlockerId, f32)> {
    let until_ns = sample.at_ns.max(sample.first_ns + 1);
    let mut by_peer: BTreeMap<BlockerId, u64> = BTreeMap::new();
    for reply in replies {
        if let overlap_ns @ 1.. =
            reply.at_ns.min(until_ns).saturating_sub(reply.asked_ns.max(sample.first_ns))
        {
            *by_peer.entry(reply.peer).or_default() += overlap_ns;
        }
    }
    let (peer, awaited_ns) = by_peer.into_iter().max_by_key(|&(_, awaited_ns)| awaited_ns)?;
    Some((peer, (awaited_ns as f32 / (until_ns - sample.first_ns) as f32).min(1.0)))
}

/// Finds a round trip that began with the sample's await and ended with it, to within the gaps between the readings.
fn peer_by_time(sample: &Sample, until_ns: u64, replies: &[&Reply]) -> Option<(BlockerId, f32)> {
    if !sample.may_await_socket || sample.at_ns - sample.first_ns < MIN_AWAIT_FOR_TIME_ALONE_NS {
        return None;
    }
    let inside = replies.iter().filter(|reply| sample.from_ns <= reply.asked_ns && reply.at_ns <= until_ns);
    let longest = inside.max_by_key(|reply| reply.at_ns.saturating_sub(reply.asked_ns))?;
    main_peer(sample, &[longest]).filter(|&(_, share)| share >= 0.8)
}
