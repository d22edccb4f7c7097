//! Remembers the latest exchanges on sockets, until the calls that they belong to are known.
//!
//! An *exchange* is a request, and the reply if one has come. An event loop receives a coroutine's reply outside the
//! coroutine's steps, and a worker thread is in no traced call at all. So such an exchange is matched to its call by the
//! time of its send, or by the frames on the stack of that.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use perfx_common::telemetry::marks::MarkHeader;
use perfx_common::telemetry::peer::{PeerHeader, flag};

use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::fast_map::FastMap;
use crate::trace::pipeline::symbolize::{BlockerId, ResolvedStack};

const MAX_EXCHANGES: usize = 8_192;

/// The order of the fields sorts the exchanges by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExchangeKey {
    /// The time of the send. For a blocking socket, it is that of the wait for the reply.
    pub sent_ns: u64,
    pub socket: u64,
}

pub struct Exchange {
    pub key: ExchangeKey,
    pub process: ProcessKey,
    pub thread: u32,
    pub stack: ResolvedStack,
    /// The low halves of the addresses of the frames that sent the request.
    pub frames: Box<[u32]>,
    pub reply: Option<Reply>,
    /// The start of the coroutine's call in whose step the request was sent, or zero.
    pub owner_ns: u64,
}

#[derive(Clone, Copy)]
pub struct Reply {
    pub peer: BlockerId,
    /// The times of the first receive and of the last.
    pub first_ns: u64,
    pub last_ns: u64,
}

#[derive(Default)]
pub struct Exchanges {
    by_time: BTreeMap<ExchangeKey, Exchange>,
    /// The exchange on each socket that has been answered last.
    answered: FastMap<u64, ExchangeKey>,
    /// The exchanges that await a reply, by socket and time. Their stacks can be reported ahead of an earlier reply.
    unanswered: BTreeMap<(u64, u64), ExchangeKey>,
    /// The time of the latest exchange that has been evicted.
    pub forgotten_until_ns: u64,
}

impl Exchanges {
    /// Notes that a line has sent on a socket, or waits for a reply there.
    pub fn add_request(&mut self, socket: u64, head: &MarkHeader, stack: ResolvedStack) {
        if self.by_time.len() >= MAX_EXCHANGES
            && let Some((&oldest, _)) = self.by_time.first_key_value()
        {
            self.forgotten_until_ns = oldest.sent_ns;
            self.remove(oldest);
        }
        let key = ExchangeKey { sent_ns: head.at_ns, socket };
        let exchange = Exchange {
            key,
            process: ProcessKey(head.process),
            thread: head.thread,
            stack,
            frames: Box::default(),
            reply: None,
            owner_ns: 0,
        };
        self.by_time.insert(key, exchange);
        self.unanswered.insert((socket, head.at_ns), key);
    }

    pub fn get_mut(&mut self, key: ExchangeKey) -> Option<&mut Exchange> {
        self.by_time.get_mut(&key)
    }

    /// Adds a receive to its exchange, and returns that if the receive has ended a round trip.
    pub fn add_reply(&mut self, receive: &PeerHeader, peer: BlockerId) -> Option<&Exchange> {
        let socket = receive.subject;
        let at_ns = receive.header.at_ns;
        // The earliest stack since the send is the request's. Any later one is that of a wait for the same reply.
        let earlier: Vec<ExchangeKey> = self
            .unanswered
            .extract_if((socket, 0)..=(socket, at_ns), |_, _| true)
            .map(|(_, key)| key)
            .collect();
        let ends_round_trip = receive.flags & flag::ENDS_ROUND_TRIP != 0;
        let own = earlier.iter().copied().find(|key| ends_round_trip && key.sent_ns >= receive.asked_ns);
        for key in earlier.into_iter().filter(|&key| Some(key) != own) {
            self.by_time.remove(&key);
        }
        if !ends_round_trip {
            self.by_time.get_mut(self.answered.get(&socket)?)?.reply.as_mut()?.last_ns = at_ns;
            return None;
        }
        self.answered.remove(&socket);
        let exchange = self.by_time.get_mut(&own?)?;
        self.answered.insert(socket, exchange.key);
        exchange.reply = Some(Reply { peer, first_ns: at_ns, last_ns: at_ns });
        Some(exchange)
    }

    pub fn remove(&mut self, key: ExchangeKey) {
        self.by_time.remove(&key);
        self.unanswered.remove(&(key.socket, key.sent_ns));
        if self.answered.get(&key.socket) == Some(&key) {
            self.answered.remove(&key.socket);
        }
    }

    /// Lists the exchanges that a process has begun in a stretch of time.
    pub fn sent(
        &mut self,
        process: ProcessKey,
        during: RangeInclusive<u64>,
    ) -> impl Iterator<Item = &mut Exchange> {
        let first = ExchangeKey { sent_ns: *during.start(), socket: 0 };
        let later = self.by_time.range_mut(first..).map(|(_, exchange)| exchange);
        later
            .take_while(move |exchange| exchange.key.sent_ns <= *during.end())
            .filter(move |exchange| exchange.process == process)
    }
}
