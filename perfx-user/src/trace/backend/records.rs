//! The stream of records about calls, which the pipeline reads.

use std::sync::Arc;

use tokio::sync::Notify;

/// A backend reports the context switches of some processes for as long as this lives.
pub type SchedulerEvents = Box<dyn Send + Sync>;

/// What a stream has left after a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    None,
    /// More records can be read at once.
    Ready,
    /// More records are due, but not just yet.
    Delayed,
}

/// What the kernel may have dropped, because a stream was not read in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dropped {
    #[default]
    Nothing,
    Marks,
    Anything,
}

/// The pipeline reads this on a thread of its own.
pub trait RecordStream: Send {
    /// Passes each record that is waiting to `handle`, up to `limit` of them. It does not wait for more.
    fn read(&mut self, limit: usize, handle: &mut dyn FnMut(&[u8]));

    fn backlog(&self) -> Backlog {
        Backlog::None
    }

    /// Says what may have been dropped since this was last asked.
    fn dropped(&mut self) -> Dropped {
        Dropped::Nothing
    }

    /// Returns what is notified when the stream should be read before the next poll is due.
    fn wakeup(&self) -> Option<Arc<Notify>> {
        None
    }
}
