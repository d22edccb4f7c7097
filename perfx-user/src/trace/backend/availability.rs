//! What a backend can measure beside the times of the calls.

use super::counter_name::CounterName;

/// The index at which the kernel programs report a counter, or the reason why it is unavailable.
pub type CounterSlot = Result<usize, &'static str>;

/// Says which measurements this trace can make. Each `Err` holds the reason why one cannot be made.
#[derive(Clone, Debug)]
pub struct Availability {
    /// Whether the calls are explained at all. Every other measurement depends on this.
    pub explanations: Result<(), &'static str>,
    pub file_bytes: Result<(), &'static str>,
    pub socket_bytes: Result<(), &'static str>,
    pub throttling: Result<(), &'static str>,
    /// By how many bytes the kernel's running count of resident memory can be off.
    pub resident_resolution: u64,
    /// Each counter that was asked for, with its index among the counter values of a record.
    pub counters: Vec<(CounterName, CounterSlot)>,
}

impl Availability {
    /// Says that nothing can be measured beside the times, not even the `counters`.
    pub fn none(reason: &'static str, counters: &[CounterName]) -> Self {
        Self {
            explanations: Err(reason),
            file_bytes: Err(reason),
            socket_bytes: Err(reason),
            throttling: Err(reason),
            resident_resolution: 0,
            counters: counters.iter().map(|counter| (counter.clone(), Err(reason))).collect(),
        }
    }
}
