//! perfx's side of the rings in which the hook engine's helpers record their events.
//!
//! The session's thread finds the rings and reads the requests in them. The reader's thread runs the
//! [`Replay`], which turns the events into the same records that the kernel programs send under any other
//! engine. docs/internals/recorder.md describes the method.

mod arena;
mod clock;
mod cost;
mod doorbell;
mod lease;
mod replay;
mod rings;

use std::cell::Cell;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard};

use perfx_results::error::Result;

pub use self::arena::{ArenaOrigin, RingHandle, TimeSource};
pub use self::clock::TickSource;
pub use self::cost::RecorderCosts;
use self::doorbell::Doorbell;
pub use self::lease::Lease;
pub use self::replay::{Replay, ReplayOptions, ReplayTotals};
pub use self::rings::{SharedRings, WindowEnd};
use super::backend::RecordStream;
use crate::sys::locking::lock;

pub struct Recorder {
    /// This id tells this trace's helpers from those that an earlier perfx left behind. It is never zero.
    pub session: u32,
    pub clock: TickSource,
    pub rings: SharedRings,
    costs: RecorderCosts,
    doorbell: Doorbell,
    leases: Cell<u32>,
    totals: Arc<Mutex<ReplayTotals>>,
}

impl Recorder {
    pub fn new(clock: TickSource) -> Self {
        Self {
            session: uuid::Uuid::new_v4().as_u128() as u32 | 1,
            clock,
            rings: SharedRings::new(clock),
            costs: RecorderCosts::measure(clock),
            doorbell: Doorbell::default(),
            leases: Cell::new(0),
            totals: Arc::default(),
        }
    }

    /// Writes a lease to `file`, and renews it until the result is dropped.
    pub fn start_lease(&self, file: File) -> Result<Lease> {
        self.leases.update(|count| count + 1);
        Lease::start(file, self.session, self.leases.get(), self.clock, self.doorbell.clone())
    }

    /// Returns the stream of completed calls and their marks. `kernel` has the scheduler's events.
    pub fn replay(&self, kernel: Box<dyn RecordStream>, options: ReplayOptions) -> Replay {
        Replay::new(
            kernel,
            self.rings.clone(),
            Arc::clone(&self.totals),
            Arc::clone(&self.doorbell.reader),
            options,
        )
    }

    /// Returns once a helper has asked for perfx's attention.
    pub async fn doorbell(&self) {
        self.doorbell.session.notified().await;
    }

    /// Returns what the replay has found so far, apart from the completed calls.
    pub fn totals(&self) -> MutexGuard<'_, ReplayTotals> {
        lock(&self.totals)
    }

    pub fn costs(&self) -> RecorderCosts {
        RecorderCosts { replay_ns: self.totals().event_ns.unwrap_or(self.costs.replay_ns), ..self.costs }
    }
}
