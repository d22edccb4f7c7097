//! Remembers the latest sends and replies on sockets, until the calls that they belong to are known.
//!
//! An event loop receives a coroutine's reply outside any of the coroutine's steps, and a worker thread is in no traced
//! call at all. Such a reply is matched to its call later, by its send's time or by the frames on its send's stack.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use perfx_common::telemetry::marks::MarkHeader;
use perfx_common::telemetry::peer::{PeerHeader, flag};

use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::symbolize::{BlockerId, SiteId};

/// The table of sends starts again at this size, since a send that has no reply is never taken.
const MAX_SENDS: usize = 4_096;
const MAX_REPLIES: usize = 8_192;
/// A later part of a reply is tied to the first if at most this many replies lie between them.
const MAX_INTERLEAVED: usize = 256;

/// What is known of the send that began a round trip.
#[derive(Clone, Default)]
pub struct Request {
    pub sent_ns: u64,
    /// The process and the thread of the stack, if there is one.
    pub sender: Option<(ProcessKey, u32)>,
    pub site: SiteId,
    /// The low halves of the frames' addresses. This is `None` if the send was in a step of a traced call.
    pub frames: Option<Arc<[u32]>>,
}

/// A receive outside any traced call.
pub struct Reply {
    pub process: ProcessKey,
    pub thread: u32,
    socket: u64,
    pub peer: BlockerId,
    pub request: Request,
    /// The time of the send, or else of the receive before this one.
    pub asked_ns: u64,
    pub at_ns: u64,
    pub ends_round_trip: bool,
    /// The start of the call whose own `await` has counted this reply, or zero.
    pub counted_by_ns: u64,
}

#[derive(Default)]
pub struct SocketLog {
    /// The stacks that wait for their replies, by the socket's number and the time.
    sends: BTreeMap<(u64, u64), Request>,
    replies: VecDeque<Reply>,
}

impl SocketLog {
    /// Notes that a line has sent on a socket, or waits for a reply there.
    pub fn add_site(&mut self, socket: u64, head: &MarkHeader, site: SiteId) {
        if self.sends.len() >= MAX_SENDS {
            self.sends.clear();
        }
        let sender = Some((ProcessKey(head.process), head.thread));
        self.sends.insert((socket, head.at_ns), Request { sent_ns: head.at_ns, sender, site, frames: None });
    }

    pub fn add_frames(&mut self, socket: u64, at_ns: u64, frames: Arc<[u32]>) {
        if let Some(request) = self.sends.get_mut(&(socket, at_ns)) {
            request.frames = Some(frames);
        }
    }

    /// Lists the sockets whose sends have had no reply.
    pub fn unanswered(&self) -> impl Iterator<Item = (u64, &Request)> {
        self.sends.iter().map(|(&(socket, _), request)| (socket, request))
    }

    /// Returns the earliest stack since the reply was asked for, and forgets those before the reply.
    pub fn take_request(&mut self, reply: &PeerHeader) -> Request {
        let socket = reply.subject;
        let taken = self.sends.extract_if(
            (socket, reply.asked_ns)..=(socket, reply.header.at_ns.max(reply.asked_ns)),
            |_, _| true,
        );
        let earliest = taken.map(|(_, request)| request).reduce(|earliest, _| earliest);
        Request { sent_ns: reply.asked_ns, ..earliest.unwrap_or_default() }
    }

    pub fn add_reply(&mut self, reply: &PeerHeader, peer: BlockerId) {
        let ends_round_trip = reply.flags & flag::ENDS_ROUND_TRIP != 0;
        let request = if ends_round_trip {
            self.take_request(reply)
        } else {
            let mut recent = self.replies.iter().rev().take(MAX_INTERLEAVED);
            let Some(first) = recent.find(|earlier| earlier.socket == reply.subject) else { return };
            first.request.clone()
        };
        if self.replies.len() >= MAX_REPLIES {
            self.replies.pop_front();
        }
        self.replies.push_back(Reply {
            process: ProcessKey(reply.header.process),
            thread: reply.header.thread,
            socket: reply.subject,
            peer,
            request,
            asked_ns: reply.asked_ns,
            at_ns: reply.header.at_ns,
            ends_round_trip,
            counted_by_ns: 0,
        });
    }

    /// Returns whether replies from this time on may have been forgotten.
    pub fn has_forgotten(&self, since_ns: u64) -> bool {
        self.replies.len() >= MAX_REPLIES
            && self.replies.front().is_some_and(|oldest| oldest.at_ns > since_ns)
    }

    /// Lists the replies that a process has received in a stretch of time.
    pub fn replies(
        &mut self,
        process: ProcessKey,
        during: RangeInclusive<u64>,
    ) -> impl Iterator<Item = &mut Reply> {
        // The CPUs' records can be a little out of order, so the search begins and ends a little further out.
        const SLACK_NS: u64 = 1_000_000;
        let [first, end] = [during.start().saturating_sub(SLACK_NS), during.end().saturating_add(SLACK_NS)]
            .map(|bound_ns| self.replies.partition_point(|reply| reply.at_ns < bound_ns));
        self.replies
            .range_mut(first..end.max(first))
            .filter(move |reply| reply.process == process && during.contains(&reply.at_ns))
    }
}
