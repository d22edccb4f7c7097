//! The stream of records about calls, which the pipeline reads.

/// The pipeline reads this on a thread of its own.
pub trait RecordStream: Send {
    /// Passes each record that is waiting to `handle`, up to `limit` of them. It does not wait for more.
    fn read(&mut self, limit: usize, handle: &mut dyn FnMut(&[u8]));
}
