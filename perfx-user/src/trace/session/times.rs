//! Times on two clocks at once: the wall clock, and the CPU clock of one process.

use std::ops::{Add, AddAssign, Sub};

use crate::process::Pid;
use crate::sys::clock::monotonic_ns;

/// A moment, or a length of time, on the wall clock and on one process's CPU clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub wall_ns: u64,
    pub cpu_ns: u64,
}

impl Times {
    /// The shortest length of time. Counting it as unseen marks a coverage as incomplete, and barely lowers
    /// it.
    pub const INSTANT: Self = Self { wall_ns: 1, cpu_ns: 1 };

    /// Estimates a process's clocks at a moment in the past, by assuming that it has kept one CPU busy since.
    /// The CPU clock stops at zero, so for a process that was born at that moment all CPU time counts as
    /// later.
    pub fn at(pid: Pid, wall_ns: u64) -> Self {
        let cpu_ns = pid.cpu_ns().unwrap_or(0).saturating_sub(monotonic_ns().saturating_sub(wall_ns));
        Self { wall_ns, cpu_ns }
    }
}

impl Add for Times {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { wall_ns: self.wall_ns + other.wall_ns, cpu_ns: self.cpu_ns + other.cpu_ns }
    }
}

impl AddAssign for Times {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Times {
    type Output = Self;

    /// Subtracts on both clocks, and stops at zero.
    fn sub(self, other: Self) -> Self {
        Self {
            wall_ns: self.wall_ns.saturating_sub(other.wall_ns),
            cpu_ns: self.cpu_ns.saturating_sub(other.cpu_ns),
        }
    }
}
