//! What recording an event costs.

use std::hint::black_box;
use std::time::Instant;

use super::clock::TickSource;
use crate::sys::clock::thread_cpu_ns;

/// What the interpreter takes to call the helper, and the helper to write an event, beside reading the clock.
/// perfx runs no Python of its own to measure this on, so the figure is from `cargo xtask bench hook-call`.
const CALLBACK_NS: f64 = 20.0;
/// The cost of replaying an event is taken to be this until it has been measured.
const FIRST_REPLAY_NS: f64 = 60.0;
const ROUNDS: u32 = 5;
const READINGS_PER_ROUND: u32 = 20;

#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_field_names, reason = "the suffix is the unit")]
pub struct RecorderCosts {
    /// What an event costs the target.
    pub event_ns: f64,
    /// What an event costs perfx's reader, including its share of the pipeline's work on the call.
    pub replay_ns: f64,
    /// What the target pays for a reading of its thread's CPU clock.
    pub cpu_reading_ns: f64,
}

impl RecorderCosts {
    pub fn measure(clock: TickSource) -> Self {
        Self {
            event_ns: CALLBACK_NS + time_ns(|| clock.ticks()),
            replay_ns: FIRST_REPLAY_NS,
            cpu_reading_ns: time_ns(thread_cpu_ns),
        }
    }
}

/// Returns how long `read` takes when nothing interrupts it.
fn time_ns(read: impl Fn() -> u64) -> f64 {
    let round = |_| {
        let started = Instant::now();
        for _ in 0..READINGS_PER_ROUND {
            black_box(read());
        }
        started.elapsed().as_nanos() as f64 / f64::from(READINGS_PER_ROUND)
    };
    (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
}
