//! The clock by which the helpers stamp their events, and the conversion of its *ticks* to the monotonic
//! clock, on which the kernel reports.

use std::collections::VecDeque;
use std::time::Duration;

use crate::arch::{COUNTER_CLOCK_SOURCE, cpu_counter, ordered_cpu_counter};
use crate::sys::clock::monotonic_ns;

const CLOCK_SOURCE_FILE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
const CALIBRATION_TIME: Duration = Duration::from_millis(1);
/// Two anchors are at least this far apart, or the error in reading them would distort the rate in between.
const MIN_SEGMENT_NS: u64 = 500_000;
const MAX_SEGMENTS: usize = 4_096;
/// A rate is a fixed-point number with this many bits after the point.
const RATE_BITS: u32 = 32;

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub ticks: u64,
    pub ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct TickSource {
    /// Whether ticks are those of the CPU's counter. Otherwise they are monotonic nanoseconds.
    pub uses_cpu_counter: bool,
    ticks_per_ns: f64,
}

impl TickSource {
    pub const MONOTONIC: Self = Self { uses_cpu_counter: false, ticks_per_ns: 1.0 };

    /// Chooses the CPU's counter if the kernel's own clock is based on it.
    pub fn detect() -> Self {
        if !std::fs::read_to_string(CLOCK_SOURCE_FILE).is_ok_and(|name| name.trim() == COUNTER_CLOCK_SOURCE) {
            return Self::MONOTONIC;
        }
        let source = Self { uses_cpu_counter: true, ..Self::MONOTONIC };
        let first = source.now();
        std::thread::sleep(CALIBRATION_TIME);
        let last = source.now();
        Self { ticks_per_ns: (last.ticks - first.ticks) as f64 / (last.ns - first.ns) as f64, ..source }
    }

    pub fn ticks(self) -> u64 {
        if self.uses_cpu_counter { cpu_counter() } else { monotonic_ns() }
    }

    /// Reads both clocks. The tightest of a few readings is taken, since any one may be interrupted.
    pub fn now(self) -> Anchor {
        if !self.uses_cpu_counter {
            let ns = monotonic_ns();
            return Anchor { ticks: ns, ns };
        }
        let read = |_| {
            let before = ordered_cpu_counter();
            let ns = monotonic_ns();
            let spread = ordered_cpu_counter().saturating_sub(before);
            (spread, Anchor { ticks: before + spread / 2, ns })
        };
        (0..4).map(read).min_by_key(|(spread, _)| *spread).expect("there are readings").1
    }

    pub fn ticks_in(self, duration: Duration) -> u64 {
        (duration.as_nanos() as f64 * self.ticks_per_ns) as u64
    }

    /// Converts a recent time, to within a few parts in a hundred thousand of its age.
    pub fn estimate_ns(self, ticks: u64) -> u64 {
        let now = self.now();
        now.ns.saturating_sub((now.ticks.saturating_sub(ticks) as f64 / self.ticks_per_ns) as u64)
    }
}

/// The conversion for the ticks from one anchor up to the next.
#[derive(Clone, Copy, Default)]
pub struct Segment {
    start_ticks: u64,
    length_ticks: u64,
    start_ns: u64,
    /// Nanoseconds for each tick.
    rate: u64,
}

impl Segment {
    fn between(start: Anchor, end: Anchor) -> Self {
        let length_ticks = end.ticks.saturating_sub(start.ticks).max(1);
        let rate = (u128::from(end.ns - start.ns) << RATE_BITS) / u128::from(length_ticks);
        Self { start_ticks: start.ticks, length_ticks, start_ns: start.ns, rate: rate as u64 }
    }

    #[inline]
    fn convert(&self, ticks: u64) -> u64 {
        let offset = u128::from(ticks.saturating_sub(self.start_ticks));
        self.start_ns.saturating_add(((offset * u128::from(self.rate)) >> RATE_BITS) as u64)
    }
}

/// Converts ticks by interpolating between anchors, and so follows any drift of the kernel's clock.
pub struct TickConverter {
    pub source: TickSource,
    segments: VecDeque<Segment>,
    /// The latest anchor. Every time up to it has its final conversion.
    pub latest: Anchor,
}

impl TickConverter {
    pub fn new(source: TickSource) -> Self {
        Self { source, segments: VecDeque::new(), latest: source.now() }
    }

    /// Adds an anchor, unless the latest one is very recent.
    pub fn add_anchor(&mut self, now: Anchor) {
        if now.ns >= self.latest.ns + MIN_SEGMENT_NS {
            if self.segments.len() == MAX_SEGMENTS {
                self.segments.pop_front();
            }
            self.segments.push_back(Segment::between(self.latest, now));
            self.latest = now;
        }
    }

    /// Converts a time. `recent` remembers the segment of the last one, which nearly always has this one too.
    /// A time before all anchors becomes the earliest anchor's, and one after them is extrapolated.
    #[inline]
    pub fn to_ns(&self, ticks: u64, recent: &mut Segment) -> u64 {
        if ticks.wrapping_sub(recent.start_ticks) >= recent.length_ticks {
            *recent = self.segment_of(ticks);
        }
        recent.convert(ticks)
    }

    #[cold]
    fn segment_of(&self, ticks: u64) -> Segment {
        let later = self.segments.partition_point(|segment| segment.start_ticks <= ticks);
        self.segments.get(later.saturating_sub(1)).copied().unwrap_or(Segment {
            start_ticks: self.latest.ticks,
            length_ticks: 0,
            start_ns: self.latest.ns,
            rate: ((1_u64 << RATE_BITS) as f64 / self.source.ticks_per_ns) as u64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_conversion_follows_a_change_of_rate_and_never_goes_back() {
        let start = Anchor { ticks: 5_000, ns: 1_000 };
        let mut converter = TickConverter { latest: start, ..TickConverter::new(TickSource::MONOTONIC) };
        converter.add_anchor(Anchor { ticks: 4_005_000, ns: 1_001_000 });
        converter.add_anchor(Anchor { ticks: 6_005_000, ns: 2_001_000 });
        let mut recent = Segment::default();
        let times = [0, 5_400, 4_005_000, 4_005_400, 6_005_400, 5_400]
            .map(|ticks| converter.to_ns(ticks, &mut recent));
        assert_eq!(times, [1_000, 1_100, 1_001_000, 1_001_200, 2_001_200, 1_100]);
    }

    #[test]
    fn a_converted_time_lies_between_the_readings_around_it() {
        let source = TickSource::detect();
        let mut converter = TickConverter::new(source);
        let before_ns = monotonic_ns();
        std::thread::sleep(CALIBRATION_TIME);
        let ticks = source.ticks();
        std::thread::sleep(CALIBRATION_TIME);
        converter.add_anchor(source.now());
        let margin_ns = CALIBRATION_TIME.as_nanos() as u64 * 9 / 10;
        let converted_ns = converter.to_ns(ticks, &mut Segment::default());
        assert!((before_ns + margin_ns..monotonic_ns() - margin_ns).contains(&converted_ns));
    }
}
