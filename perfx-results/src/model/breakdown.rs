//! The wall time of a group of calls, split by cause and by source line. It is the input to the analyses of
//! bottlenecks and of slow calls.

use std::collections::BTreeMap;
use std::sync::Arc;

pub use perfx_common::telemetry::Cause;
use schemars::JsonSchema;

use super::blocker::Blocker;
pub use super::place::Place;

/// The name that a line of a template has in place of a function's.
pub const TEMPLATE_FUNCTION: &str = "<template>";

/// A stack, reduced to the lines that a report shows for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// The innermost line in the user's own code, or else in a package.
    pub place: Place,
    /// The innermost line of all, if that is in a library.
    pub inside: Option<Place>,
    /// Whether `place` is in the user's own code.
    pub is_own: bool,
    /// The user's lines that lead to `place`, the outermost first. If `place` is not the user's, these are the
    /// packages' functions that lead to it.
    pub callers: Arc<[Place]>,
    /// Whether the stack is rendering a template whose line is not known, and would be a better `place`.
    pub is_in_template: bool,
    /// Whether `place` is in a library's function that fetches the next part of one large result.
    pub is_paging: bool,
}

impl Site {
    /// Returns the callers, and then the place itself.
    pub fn path(&self) -> impl Iterator<Item = &Place> {
        self.callers.iter().chain([&self.place])
    }
}

/// The time that one cause took at one site.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    pub cause: Cause,
    pub site: Option<&'a Site>,
    pub blocker: Option<&'a Blocker>,
    pub time_ns: f64,
    /// The number of samples for a cause on the CPU, and otherwise the number of waits.
    pub count: u64,
    /// The number of round trips to the blocker. They may have taken no wait at all.
    pub round_trips: u64,
}

impl<'a> Entry<'a> {
    /// Makes an entry that has no blocker.
    pub fn new(cause: Cause, site: Option<&'a Site>, time_ns: f64, count: u64) -> Self {
        Self { cause, site, blocker: None, time_ns, count, round_trips: 0 }
    }
}

/// The wall time of a group of calls, split by cause and site. The entries add up to `wall_ns`.
#[derive(Clone, Debug, Default)]
pub struct Breakdown<'a> {
    pub calls: u64,
    pub wall_ns: u64,
    /// The wall time of the shortest call.
    pub shortest_ns: u64,
    pub entries: Vec<Entry<'a>>,
}

impl<'a> Breakdown<'a> {
    fn entries_of(&self, causes: &[Cause]) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(move |entry| causes.contains(&entry.cause))
    }

    pub fn time_ns(&self, causes: &[Cause]) -> f64 {
        self.entries_of(causes).fold(0.0, |sum, entry| sum + entry.time_ns)
    }

    pub fn count(&self, causes: &[Cause]) -> u64 {
        self.entries_of(causes).map(|entry| entry.count).sum()
    }

    pub fn samples(&self) -> u64 {
        self.count(&Cause::SAMPLED)
    }

    pub fn by_place(&self, cause: Cause) -> BTreeMap<&'a Place, f64> {
        let mut times = BTreeMap::new();
        for entry in self.entries_of(&[cause]) {
            if let Some(site) = entry.site {
                *times.entry(&site.place).or_default() += entry.time_ns;
            }
        }
        times
    }

    /// The line at which this cause took most time, and that time.
    pub fn main_place(&self, cause: Cause) -> Option<(&'a Place, f64)> {
        self.by_place(cause).into_iter().max_by(|left, right| left.1.total_cmp(&right.1))
    }

    /// The cause that took most time, of those given.
    pub fn main_cause(&self, among: &[Cause]) -> Option<Cause> {
        among.iter().copied().max_by(|&left, &right| self.time_ns(&[left]).total_cmp(&self.time_ns(&[right])))
    }
}

/// Returns a cause's name in JSON, and its name in a sentence.
fn names(cause: Cause) -> (&'static str, &'static str) {
    match cause {
        Cause::Compute => ("compute", "computing"),
        Cause::Gc => ("gc", "garbage collection"),
        Cause::Memory => ("memory", "page faults and memory mapping"),
        Cause::IoWork => ("io_work", "kernel work for I/O"),
        Cause::Runqueue => ("runqueue", "waiting for a CPU"),
        Cause::Throttled => ("throttled", "cgroup CPU throttling"),
        Cause::Gil => ("gil", "GIL wait"),
        Cause::Lock => ("lock", "lock wait"),
        Cause::Workers => ("workers", "waiting for workers"),
        Cause::Network => ("network", "network wait"),
        Cause::Disk => ("disk", "disk wait"),
        Cause::OtherIo => ("other_io", "pipe, terminal or epoll wait"),
        Cause::Sleep => ("sleep", "sleep"),
        Cause::Other => ("other", "other waiting"),
        Cause::Suspended => ("suspended", "suspension"),
        Cause::EventLoop => ("event_loop", "waiting for the event loop"),
        Cause::GpuWait => ("gpu_wait", "waiting for the GPU"),
        Cause::GpuCopy => ("gpu_copy", "GPU copying"),
        Cause::GpuLaunch => ("gpu_launch", "launching kernels"),
        Cause::GpuAllocation => ("gpu_allocation", "GPU memory management"),
        Cause::Compile => ("compile", "compiling"),
        Cause::CompileWait => ("compile_wait", "waiting for a compiler"),
    }
}

pub fn key(cause: Cause) -> &'static str {
    names(cause).0
}

/// A later perfx may know more causes, so an unknown key is read as `other`.
fn with_key(name: &str) -> Cause {
    Cause::ALL.into_iter().find(|&cause| key(cause) == name).unwrap_or(Cause::Other)
}

pub fn words(cause: Cause) -> &'static str {
    names(cause).1
}

/// Says what a thread with this cause is doing, as in "waiting on a socket".
pub fn activity(cause: Cause) -> &'static str {
    match cause {
        Cause::Compute => "computing",
        Cause::Gc => "collecting garbage",
        Cause::Memory => "faulting in memory",
        Cause::IoWork => "making system calls for I/O",
        Cause::Runqueue => "waiting for a CPU",
        Cause::Throttled => "held back by the cgroup's CPU quota",
        Cause::Gil => "waiting for the GIL",
        Cause::Lock => "waiting for a lock",
        Cause::Workers => "waiting for workers",
        Cause::Network => "waiting on a socket",
        Cause::Disk => "waiting for the disk",
        Cause::OtherIo => "waiting on a pipe, a terminal or epoll",
        Cause::Sleep => "sleeping",
        Cause::Other => "blocked in the kernel",
        Cause::Suspended => "waiting at an await",
        Cause::EventLoop => "waiting for the event loop",
        Cause::GpuWait => "waiting for the GPU",
        Cause::GpuCopy => "copying to or from the GPU",
        Cause::GpuLaunch => "launching GPU kernels",
        Cause::GpuAllocation => "managing GPU memory",
        Cause::Compile => "compiling",
        Cause::CompileWait => "waiting for a compiler",
    }
}

/// Names a cause with its line, such as "lock wait at cache.py:31".
pub fn located(cause: Cause, place: Option<&Place>) -> String {
    place.map_or_else(|| words(cause).to_owned(), |place| format!("{} at {place}", words(cause)))
}

/// What a thread was doing or waiting for. docs/reference/causes.md lists the causes.
#[derive(JsonSchema)]
#[schemars(rename = "Cause", extend("examples" = Cause::ALL.map(key)))]
#[expect(dead_code, reason = "the type only gives the schema a definition")]
pub(super) struct CauseKey(String);

/// Writes and reads a cause as its key.
pub(super) mod by_key {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Cause, key};

    // serde requires the reference.
    #[allow(clippy::trivially_copy_pass_by_ref)]
    pub fn serialize<S: Serializer>(cause: &Cause, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(key(*cause))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Cause, D::Error> {
        Ok(super::with_key(&String::deserialize(deserializer)?))
    }
}

/// Writes and reads an optional cause as its key.
pub(super) mod by_optional_key {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Cause, key};

    // serde requires the reference.
    #[allow(clippy::trivially_copy_pass_by_ref, clippy::ref_option)]
    pub fn serialize<S: Serializer>(cause: &Option<Cause>, serializer: S) -> Result<S::Ok, S::Error> {
        cause.map(key).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Cause>, D::Error> {
        Ok(Option::<String>::deserialize(deserializer)?.map(|name| super::with_key(&name)))
    }
}
