//! What a call waited for: the other end of a socket, a file, or whoever held what the call needed.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pid::Pid;
use super::place::Place;

/// The name of the peer to which SQLite's queries are counted.
pub const SQLITE: &str = "SQLite";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Blocker {
    /// An address with its port, the path of a Unix socket, or [`SQLITE`].
    Peer(String),
    File(String),
    Holder(Holder),
}

impl Blocker {
    /// Returns the name of a peer or of a file.
    pub fn peer(&self) -> Option<&str> {
        match self {
            Self::Peer(name) | Self::File(name) => Some(name),
            Self::Holder(_) => None,
        }
    }

    pub fn holder(&self) -> Option<&Holder> {
        match self {
            Self::Holder(holder) => Some(holder),
            _ => None,
        }
    }
}

/// The thread that held the GIL or a lock, or the process that a call waited for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
pub struct Holder {
    /// The thread's name. It is missing if several threads took turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// The lines that lead to the one that held the GIL or released the lock, which comes last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<Place>,
    /// The process. If there were several of the same command, this is the one that was awaited longest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<Pid>,
    /// The process's name as the kernel has it, without any arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Whether the thread was serving no traced call, request or task.
    #[serde(skip)]
    pub is_background: bool,
}

/// What one line of the user's code has had to do with one peer or file.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct PeerUse {
    /// An address with its port, the path of a Unix socket or of a file, or `SQLite`.
    pub peer: String,
    #[serde(flatten)]
    pub place: Option<Place>,
    /// The number of round trips, or of SQLite's queries.
    pub round_trips: u64,
    /// The time in waits for the peer.
    pub time_ns: u64,
}

impl PeerUse {
    /// A list has this many with the longest waits, and as many of the others with the most round trips.
    const KEPT: usize = 10;

    /// Keeps the uses that a result lists, with the longest waits first.
    pub fn main(mut all: Vec<Self>) -> Vec<Self> {
        all.sort_by_key(|one| Reverse((one.time_ns, one.round_trips)));
        if let Some(others) = all.get_mut(Self::KEPT..) {
            others.sort_by_key(|one| Reverse(one.round_trips));
        }
        all.truncate(2 * Self::KEPT);
        all
    }
}
