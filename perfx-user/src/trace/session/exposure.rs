//! Measures the share of a function's lifetime during which it was traced.

use super::times::Times;

/// The time for which a function existed in a process, and the part of it in which its calls were seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exposure {
    pub life: Times,
    pub seen: Times,
}

impl Exposure {
    pub fn new(life: Times, seen: Times) -> Self {
        Self { life, seen }
    }

    pub fn add(&mut self, other: Self) {
        self.life += other.life;
        self.seen += other.seen;
    }

    /// Returns the share of the CPU time that was seen. If there was none, it is the share of the wall time.
    pub fn cpu_coverage(self) -> f64 {
        if self.life.cpu_ns == 0 {
            self.coverage()
        } else {
            (self.seen.cpu_ns as f64 / self.life.cpu_ns as f64).min(1.0)
        }
    }

    /// Returns the share of the wall time that was seen.
    pub fn coverage(self) -> f64 {
        if self.life.wall_ns == 0 {
            1.0
        } else {
            (self.seen.wall_ns as f64 / self.life.wall_ns as f64).min(1.0)
        }
    }
}

/// The time in which calls of any function may have been missed. It lowers the coverage of them all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unseen {
    /// The time of processes that may have run any of the functions without perfx finding them there.
    pub unprobed: Times,
    /// The time of workers that may have run copies of the functions, though no copy was found on their
    /// stacks.
    pub possible_copies: Times,
}

impl Unseen {
    pub fn add(&mut self, other: Self) {
        self.unprobed += other.unprobed;
        self.possible_copies += other.possible_copies;
    }

    /// Adds the unseen time to one function's own exposure. If no call of the function was seen, all of
    /// `possible_copies` counts, since the function may have run only as copies. Otherwise an instant is
    /// added in its place, which is just enough to mark the coverage as incomplete.
    pub fn added_to(self, mut exposure: Exposure, was_called: bool) -> Exposure {
        exposure.life += self.unprobed;
        if self.possible_copies != Times::default() {
            exposure.life += if was_called { Times::INSTANT } else { self.possible_copies };
        }
        exposure
    }
}
