//! Converts the kernel's monotonic timestamps to dates.

use std::time::{Duration, SystemTime};

use crate::sys::clock::monotonic_ns;

/// The offset between the monotonic clock and the wall clock, read once.
#[derive(Clone, Copy)]
pub struct WallClock {
    monotonic_zero: SystemTime,
}

impl WallClock {
    pub fn new() -> Self {
        Self { monotonic_zero: SystemTime::now() - Duration::from_nanos(monotonic_ns()) }
    }

    /// Formats a monotonic timestamp as an RFC 3339 date in UTC.
    pub fn date(self, monotonic_ns: u64) -> String {
        let time = (self.monotonic_zero + Duration::from_nanos(monotonic_ns)).max(SystemTime::UNIX_EPOCH);
        humantime::format_rfc3339_micros(time).to_string()
    }
}
