//! Handles the records about round trips, and those that say whom a wait was for.

use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{WaitMark, record};
use perfx_common::telemetry::peer::{flag, kind};
use perfx_results::model::blocker::{Blocker, SQLITE};

use super::Correlator;
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::correlate::gil_holders::HolderSample;
use crate::trace::pipeline::correlate::socket_log::Request;
use crate::trace::pipeline::correlate::suspended_call::CallKey;
use crate::trace::pipeline::records::{parse_peer, parse_stack, parse_text};
use crate::trace::pipeline::symbolize::{BlockerId, Interpreter};

/// What the kernel programs have named for a thread's pending wait.
#[derive(Default)]
pub struct Named {
    /// The time of the latest of those records.
    at_ns: u64,
    /// The socket's peer, or the file.
    descriptor: BlockerId,
    process: BlockerId,
    thread: BlockerId,
}

impl Correlator {
    /// Handles a record that holds a stack which has no time of its own.
    pub(super) fn add_other_stack(&mut self, bytes: &[u8]) -> Option<()> {
        let (sent, frames) = parse_stack(bytes)?;
        let head = sent.header;
        let process = ProcessKey(head.process);
        let stack = self.symbolizer.resolve_without_id(Interpreter::of(&head), frames);
        match head.record {
            record::SEND => self.sockets.add_site(sent.subject, &head, stack.site),
            record::QUERY => {
                let sqlite = self.symbolizer.blockers.named(Blocker::Peer(SQLITE.to_owned()));
                let telemetry = self.count_mark(&head);
                telemetry.add_round_trip(stack.site, sqlite);
                telemetry.add_stack(&stack);
            }
            record::RELEASE => {
                let holder = self.symbolizer.holder(process, sent.subject as u32, stack.site, true);
                let named = &mut self.pending(&head).named;
                named.thread = holder;
                named.at_ns = head.at_ns;
            }
            _ => {
                let is_background = sent.subject == 0 && stack.view.is_none();
                let holder = self.symbolizer.holder(process, head.thread, stack.site, is_background);
                self.gil_holders.add(HolderSample {
                    process,
                    thread: head.thread,
                    at_ns: head.at_ns,
                    holder,
                });
            }
        }
        Some(())
    }

    pub(super) fn add_send_frames(&mut self, bytes: &[u8]) -> Option<()> {
        let (sent, addresses) = parse_text(bytes)?;
        let frames = addresses.as_chunks().0.iter().map(|&address| u32::from_ne_bytes(address));
        self.sockets.add_frames(sent.detail, sent.header.at_ns, frames.collect());
        Some(())
    }

    pub(super) fn add_peer(&mut self, bytes: &[u8]) -> Option<()> {
        let (sent, name) = parse_peer(bytes)?;
        let head = sent.header;
        let blocker = self.symbolizer.blockers.of_record(&sent, name);
        match head.record {
            record::OUTSIDE_REPLY => self.sockets.add_reply(&sent, blocker),
            record::REPLY => {
                let site = self.sockets.take_request(&sent).site;
                let telemetry = self.count_mark(&head);
                if sent.flags & flag::ENDS_ROUND_TRIP != 0 {
                    telemetry.add_round_trip(site, blocker);
                }
                if sent.asked_ns < head.since_ns {
                    telemetry.awaited_reply.get_or_insert((sent.asked_ns, blocker));
                }
            }
            _ => {
                let named = &mut self.pending(&head).named;
                *if sent.kind == kind::PROCESS { &mut named.process } else { &mut named.descriptor } =
                    blocker;
                named.at_ns = head.at_ns;
            }
        }
        Some(())
    }

    /// Returns the socket on which a suspended call has last sent since `since_ns`, and had no reply. `root` is the
    /// outermost frame of the task that does the call's work.
    pub fn unanswered_socket(&self, key: CallKey, since_ns: u64, root: u64) -> Option<u64> {
        let is_own = |request: &Request| match (&request.frames, request.sender) {
            (_, None) => false,
            (_, Some((process, _))) if process != key.process || request.sent_ns < since_ns => false,
            (Some(frames), _) => frames.contains(&(root as u32)),
            (None, Some((_, thread))) => {
                self.suspended_calls.get(&key).is_some_and(|call| call.was_running(thread, request.sent_ns))
            }
        };
        let own = self.sockets.unanswered().filter(|(_, request)| is_own(request));
        own.max_by_key(|(_, request)| request.sent_ns).map(|(socket, _)| socket)
    }

    /// Returns what a wait with this cause was for.
    pub(super) fn take_blocker(&mut self, wait: &WaitMark, cause: Cause) -> BlockerId {
        let head = &wait.header;
        let start_ns = wait.ended_ns.saturating_sub(wait.blocked_ns + wait.runqueue_ns);
        let named = std::mem::take(&mut self.pending(head).named);
        match cause {
            Cause::Gil => self.gil_holders.during(
                ProcessKey(head.process),
                head.thread,
                start_ns..=start_ns + wait.blocked_ns,
            ),
            // The names are those of an earlier wait, whose mark was lost.
            _ if named.at_ns < start_ns => BlockerId::default(),
            Cause::Network | Cause::Disk => named.descriptor,
            Cause::Lock if named.process == BlockerId::default() => named.thread,
            Cause::Lock | Cause::Workers => named.process,
            _ => BlockerId::default(),
        }
    }
}
