//! Reads the ring buffer in which the kernel programs send their records.

use aya::maps::{MapData, RingBuf};
use perfx_common::calls::InFlightCall;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::maps::Table;
use crate::trace::backend::{Backlog, CallInProgress, Dropped, RecordStream};
use crate::trace::ids::ProcessKey;

/// The kernel programs drop marks while half of the 4 MiB is unread, and anything once it is full. These
/// figures are a little lower, since the ring fills on while it is being read.
const BYTES_THAT_DROP_MARKS: usize = 7 << 18;
const BYTES_THAT_DROP_ANYTHING: usize = 15 << 18;
/// The size of the kernel's own header of each record.
const HEADER_BYTES: usize = 8;

pub struct RecordRing {
    ring: RingBuf<MapData>,
    /// The size of the records that have been read since the ring was last found empty.
    unbroken_bytes: usize,
    dropped: Dropped,
}

impl RecordRing {
    pub fn new(ring: RingBuf<MapData>) -> Self {
        Self { ring, unbroken_bytes: 0, dropped: Dropped::Nothing }
    }
}

impl RecordStream for RecordRing {
    fn read(&mut self, limit: usize, handle: &mut dyn FnMut(&[u8])) {
        let mut is_empty = false;
        for _ in 0..limit {
            let Some(record) = self.ring.next() else {
                is_empty = true;
                break;
            };
            self.unbroken_bytes += HEADER_BYTES + record.len();
            handle(&record);
        }
        self.dropped = self.dropped.max(match self.unbroken_bytes {
            BYTES_THAT_DROP_ANYTHING.. => Dropped::Anything,
            BYTES_THAT_DROP_MARKS.. => Dropped::Marks,
            _ => Dropped::Nothing,
        });
        if is_empty {
            self.unbroken_bytes = 0;
        }
    }

    /// A read stops at a record that another CPU is still writing, so only the kernel knows whether there are
    /// more.
    fn backlog(&self) -> Backlog {
        let ready = poll(&mut [PollFd::new(&self.ring, PollFlags::IN)], Some(&Timespec::default()));
        if ready == Ok(0) { Backlog::None } else { Backlog::Delayed }
    }

    fn dropped(&mut self) -> Dropped {
        std::mem::take(&mut self.dropped)
    }
}

/// The ring of a trace's records, together with the table of its calls in flight.
pub struct CallRecords {
    pub ring: RecordRing,
    pub in_flight: Table<[u64; 2], InFlightCall>,
}

impl RecordStream for CallRecords {
    fn read(&mut self, limit: usize, handle: &mut dyn FnMut(&[u8])) {
        self.ring.read(limit, handle);
    }

    fn backlog(&self) -> Backlog {
        self.ring.backlog()
    }

    fn dropped(&mut self) -> Dropped {
        self.ring.dropped()
    }

    fn open_calls(&self) -> Vec<CallInProgress> {
        let calls = self.in_flight.entries(|_| true).into_iter();
        calls
            .filter_map(|([process, token], call)| CallInProgress::of(ProcessKey(process), token, &call))
            .collect()
    }
}
