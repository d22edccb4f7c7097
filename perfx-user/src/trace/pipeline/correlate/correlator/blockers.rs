//! Handles the records about round trips, and those that say whom a wait was for.

use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{WaitMark, record};
use perfx_common::telemetry::peer::{flag, kind};
use perfx_results::model::blocker::{Blocker, SQLITE};

use super::Correlator;
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::correlate::exchanges::ExchangeKey;
use crate::trace::pipeline::correlate::gil_holders::HolderSample;
use crate::trace::pipeline::records::{parse_peer, parse_stack, parse_text};
use crate::trace::pipeline::symbolize::{BlockerId, Interpreter};

impl Correlator {
    /// Handles a record that holds a stack which has no time of its own.
    pub(super) fn add_other_stack(&mut self, bytes: &[u8]) -> Option<()> {
        let (sent, frames) = parse_stack(bytes)?;
        let head = sent.header;
        let process = ProcessKey(head.process);
        let stack = self.symbolizer.resolve_without_id(Interpreter::of(&head), frames);
        match head.record {
            record::SEND => self.exchanges.add_request(sent.subject, &head, stack),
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
        self.exchanges.get_mut(ExchangeKey { sent_ns: sent.header.at_ns, socket: sent.detail })?.frames =
            frames.collect();
        Some(())
    }

    pub(super) fn add_peer(&mut self, bytes: &[u8]) -> Option<()> {
        let (sent, name) = parse_peer(bytes)?;
        let head = sent.header;
        let blocker = self.symbolizer.blockers.of_record(&sent, name);
        match head.record {
            record::OUTSIDE_REPLY => _ = self.exchanges.add_reply(&sent, blocker),
            record::REPLY => {
                let exchange = self
                    .exchanges
                    .add_reply(&sent, blocker)
                    .map(|exchange| (exchange.key, exchange.stack.site));
                let telemetry = self.count_mark(&head);
                if sent.flags & flag::ENDS_ROUND_TRIP != 0 {
                    telemetry.add_round_trip(exchange.map(|(_, site)| site).unwrap_or_default(), blocker);
                }
                // The call may be running an event loop, whose coroutines have yet to count the exchange too.
                if let Some((key, _)) = exchange.filter(|_| self.suspended_calls.is_empty()) {
                    self.exchanges.remove(key);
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
            // A child that has woken the releasing thread is named too, but has not held the lock.
            Cause::Lock if named.thread != BlockerId::default() => named.thread,
            Cause::Lock | Cause::Workers => named.process,
            _ => BlockerId::default(),
        }
    }
}
