//! Numbers the peers, the files and the holders that calls wait for.

use std::collections::HashMap;

use indexmap::IndexSet;
use perfx_common::telemetry::peer::{PeerHeader, kind};
use perfx_results::model::blocker::{Blocker, Holder};
use perfx_results::model::breakdown::Site;

use super::peer_names;
use crate::cpython::thread_names;
use crate::sys::clock::monotonic_ns;
use crate::trace::ids::ProcessKey;
use crate::trace::registry::Registry;

/// The most blockers of each [`Class`]. A wait for any further one is kept without it.
const MAX_OF_CLASS: usize = 512;
/// Once a class has this many holders, a new one is kept without its thread or its pid.
const MAX_IN_FULL: usize = 256;
/// The names of a process's threads are read at most this often, and only when a thread is new.
const NAMES_INTERVAL_NS: u64 = 200_000_000;
const MAX_THREAD_NAMES: usize = 8_192;
const MAX_NAME_CHARACTERS: usize = 80;

/// The number of a blocker. The default value means that there is none, or that it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockerId(u16);

/// Each class has its own limit, so that many blockers of one leave room for the others.
#[derive(Clone, Copy)]
enum Class {
    Peer,
    File,
    Process,
    /// A thread that serves a traced call.
    BusyThread,
    OtherThread,
}

pub struct Blockers {
    registry: Registry,
    /// The blockers in the order of their ids, which start at 1.
    all: IndexSet<Blocker>,
    counts: [usize; Class::OtherThread as usize + 1],
    thread_names: HashMap<(ProcessKey, u32), String>,
    names_read_ns: HashMap<ProcessKey, u64>,
}

impl Blockers {
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            all: IndexSet::new(),
            counts: Default::default(),
            thread_names: HashMap::new(),
            names_read_ns: HashMap::new(),
        }
    }

    pub fn get(&self, id: BlockerId) -> Option<&Blocker> {
        self.all.get_index(usize::from(id.0.checked_sub(1)?))
    }

    /// Numbers a peer or a file.
    pub fn named(&mut self, blocker: Blocker) -> BlockerId {
        let class = if matches!(blocker, Blocker::File(_)) { Class::File } else { Class::Peer };
        self.intern(class, blocker)
    }

    /// Numbers what a kernel program's record names.
    pub fn of_record(&mut self, head: &PeerHeader, name: &[u8]) -> BlockerId {
        if head.kind != kind::PROCESS {
            return peer_names::parse(head, name).map(|blocker| self.named(blocker)).unwrap_or_default();
        }
        let key = ProcessKey(head.subject);
        let pid = self.registry.lock_to_read().pids.get(key);
        // Of a process in another namespace, perfx knows its own pid only if it traces the process.
        let is_known = head.subject != 0 && (key.is_in_own_namespace() || pid != key.inner_pid());
        let holder = Holder {
            pid: is_known.then(|| pid.into()),
            command: Some(peer_names::text(name)),
            ..Holder::default()
        };
        self.holder(Class::Process, holder)
    }

    /// Numbers a thread that is at `site`.
    pub fn thread(
        &mut self,
        process: ProcessKey,
        thread: u32,
        site: &Site,
        is_background: bool,
    ) -> BlockerId {
        let holder = Holder {
            thread: self.thread_name(process, thread),
            path: site.path().cloned().collect(),
            is_background,
            ..Holder::default()
        };
        self.holder(if is_background { Class::OtherThread } else { Class::BusyThread }, holder)
    }

    fn holder(&mut self, class: Class, holder: Holder) -> BlockerId {
        let mut blocker = Blocker::Holder(holder);
        if self.counts[class as usize] >= MAX_IN_FULL
            && !self.all.contains(&blocker)
            && let Blocker::Holder(holder) = &mut blocker
        {
            holder.thread = None;
            holder.pid = None;
        }
        self.intern(class, blocker)
    }

    fn intern(&mut self, class: Class, blocker: Blocker) -> BlockerId {
        if let Some(index) = self.all.get_index_of(&blocker) {
            return BlockerId(index as u16 + 1);
        }
        if self.counts[class as usize] >= MAX_OF_CLASS {
            return BlockerId::default();
        }
        self.counts[class as usize] += 1;
        self.all.insert(blocker);
        BlockerId(self.all.len() as u16)
    }

    fn thread_name(&mut self, process: ProcessKey, thread: u32) -> Option<String> {
        let is_due = |read_ns: &u64| monotonic_ns() - read_ns >= NAMES_INTERVAL_NS;
        if !self.thread_names.contains_key(&(process, thread))
            && self.names_read_ns.get(&process).is_none_or(is_due)
        {
            self.read_thread_names(process);
        }
        self.thread_names.get(&(process, thread)).cloned()
    }

    fn read_thread_names(&mut self, process: ProcessKey) {
        if self.thread_names.len() + self.names_read_ns.len() >= MAX_THREAD_NAMES {
            self.thread_names.clear();
            self.names_read_ns.clear();
        }
        let python = self.registry.lock_to_read().pythons.get(&process).cloned();
        let names = python.map(|python| thread_names::by_id(&python.runtime)).unwrap_or_default();
        for (thread, name) in names.into_iter().take(MAX_THREAD_NAMES) {
            self.thread_names.insert((process, thread), name.chars().take(MAX_NAME_CHARACTERS).collect());
        }
        self.names_read_ns.insert(process, monotonic_ns());
    }
}
