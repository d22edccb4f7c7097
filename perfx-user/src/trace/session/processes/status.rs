//! What only the session knows of a trace that is still running, for others to show.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use perfx_common::process::Loss;
use perfx_results::error::Result;

use super::Family;
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::trace::session::stats::{Exposure, Unseen};

const REFRESH: Duration = Duration::from_millis(200);
/// Refreshing takes at most one part in this many of perfx's time.
const THRIFT: u32 = 100;

#[derive(Debug, Default)]
pub struct Status {
    /// Each function's own exposure, over all processes, living and gone. [`Self::exposure`] adds `unseen` to it.
    pub exposures: HashMap<u16, Exposure>,
    pub unseen: Unseen,
    /// Under the keys of a result's `lost`.
    pub lost: Vec<(&'static str, u64)>,
    /// Those that have any of the functions now.
    pub processes: u64,
    /// Those whose probes are not as they should be.
    pub unprobed_processes: u64,
    /// Those that ended before any of the functions was found in them.
    pub missed_processes: u64,
}

impl Status {
    /// `None` if no process has had the function yet.
    pub fn exposure(&self, function: u16, was_called: bool) -> Option<Exposure> {
        self.exposures.get(&function).map(|&own| self.unseen.added_to(own, was_called))
    }
}

/// Holds the latest status. Its lock is held only to pass a pointer, so no reader stalls the session.
#[derive(Clone, Debug, Default)]
pub struct Bulletin(Arc<Mutex<Arc<Status>>>);

impl Bulletin {
    pub fn latest(&self) -> Arc<Status> {
        Arc::clone(&lock(&self.0))
    }
}

impl Family<'_> {
    /// Returns when to do so again.
    pub fn publish(&self, bulletin: &Bulletin) -> Result<Instant> {
        let (started, now_ns, histories) = (Instant::now(), monotonic_ns(), &self.tally.histories);
        let mut exposures: HashMap<u16, Exposure> =
            histories.iter().map(|(&function, history)| (function, history.exposure)).collect();
        let mut cut_calls: u64 = histories.values().map(|history| history.cut_calls).sum();
        let mut ended_unseen = self.tally.ended_unseen;
        let mut unseen = self.tally.unseen;
        unseen.unprobed += self.unenrolled.life();
        for member in self.members.values() {
            let (coverage, its_ended_unseen) = member.books();
            ended_unseen += its_ended_unseen;
            let now = coverage.at(now_ns);
            unseen.add(member.unseen_copies(now));
            if member.unsupported().is_some() {
                unseen.unprobed += member.time_in_doubt(now_ns);
            }
            for (&function, sight) in &coverage.sights {
                exposures.entry(function).or_default().add(coverage.exposure(sight, now));
                cut_calls += sight.cut_calls;
            }
        }
        let counts = self.rig.kernel.lost.get()?;
        let lost = |cause: Loss| counts[cause as usize];
        let turned_away = self.gathering.as_ref().map_or(0, |gathering| gathering.turned_away.len());
        let failed = self.members.values().filter(|member| member.failure.is_some()).count();
        let status = Arc::new(Status {
            exposures,
            unseen,
            lost: vec![
                ("ring_buffer_full", lost(Loss::RingBufferFull)),
                ("table_full", lost(Loss::TableFull)),
                ("start_not_seen", lost(Loss::StartNotSeen)),
                ("end_not_seen", lost(Loss::EndNotSeen) + ended_unseen),
                ("cut_by_gap", cut_calls),
                ("unexpected_state", lost(Loss::UnexpectedState)),
            ],
            processes: self.with_functions().count() as u64,
            unprobed_processes: (turned_away + failed) as u64,
            missed_processes: self.tally.missed_processes,
        });
        *lock(&bulletin.0) = status;
        Ok(Instant::now() + REFRESH.max(started.elapsed() * THRIFT))
    }
}
