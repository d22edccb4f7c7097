//! Merges the stacks of several traces into one tree.

use indexmap::{IndexMap, IndexSet};

use crate::model::Measured;
use crate::model::breakdown::{Cause, Place};
use crate::model::stacks::{Frame, Stacks, Weight};

/// The merged tree has at most this many frames. The time of a further one counts for its caller.
const FRAMES_KEPT: usize = 32_768;

/// The key is a stack's innermost frame in the merged tree, if it has any, and a cause.
type Weights = IndexMap<(Option<u32>, Cause), Weight>;

#[derive(Default)]
struct MergedStacks {
    sample_period_ns: u64,
    places: IndexSet<Place>,
    frames: IndexSet<Frame>,
    weights: Weights,
    slow_weights: Weights,
    is_truncated: bool,
}

/// Where one trace's frame is in the merged tree.
#[derive(Clone, Copy, Default)]
struct Position {
    frame: Option<u32>,
    /// There was no room for the frame or for one of its callers, so `frame` is a caller's.
    is_cut: bool,
}

/// Gives `None` if the frame is not among the positions, which happens only in a damaged file.
fn position_of(positions: &[Position], frame: Option<u32>) -> Option<Position> {
    frame.map_or(Some(Position::default()), |frame| positions.get(frame as usize).copied())
}

fn add_weights(sums: &mut Weights, weights: &[Weight], positions: &[Position]) -> Option<()> {
    for weight in weights {
        let frame = position_of(positions, weight.frame)?.frame;
        let cause = weight.cause;
        let sum = sums.entry((frame, cause)).or_insert(Weight { frame, cause, time_ns: 0, count: 0 });
        sum.time_ns = sum.time_ns.saturating_add(weight.time_ns);
        sum.count = sum.count.saturating_add(weight.count);
    }
    Some(())
}

impl MergedStacks {
    /// Finds or adds a frame. Gives `None` if it is new and there is no room for it.
    fn frame(&mut self, parent: Option<u32>, place: &Place) -> Option<u32> {
        if self.frames.len() >= FRAMES_KEPT {
            let place = self.places.get_index_of(place)? as u32;
            return self.frames.get_index_of(&Frame { parent, place }).map(|index| index as u32);
        }
        let place = self.places.insert_full(place.clone()).0 as u32;
        Some(self.frames.insert_full(Frame { parent, place }).0 as u32)
    }

    /// Gives `None` if the stacks are damaged.
    fn add(&mut self, stacks: &Stacks) -> Option<()> {
        let mut positions = Vec::new();
        for frame in &stacks.frames {
            let caller = position_of(&positions, frame.parent)?;
            let place = stacks.places.get(frame.place as usize)?;
            let merged = if caller.is_cut { None } else { self.frame(caller.frame, place) };
            self.is_truncated |= merged.is_none();
            positions.push(Position { frame: merged.or(caller.frame), is_cut: merged.is_none() });
        }
        self.is_truncated |= stacks.is_truncated;
        self.sample_period_ns = self.sample_period_ns.max(stacks.sample_period_ns);
        add_weights(&mut self.weights, &stacks.weights, &positions)?;
        add_weights(&mut self.slow_weights, &stacks.slow_weights, &positions)
    }
}

pub fn merge_stacks<'a>(all: impl Iterator<Item = &'a Measured<Stacks>>) -> Measured<Stacks> {
    let mut merged = MergedStacks::default();
    for stacks in all {
        if stacks.value().and_then(|stacks| merged.add(stacks)).is_none() {
            return Measured::unavailable("not every merged result has stacks that can be read");
        }
    }
    Measured::Value(Stacks {
        sample_period_ns: merged.sample_period_ns,
        places: merged.places.into_iter().collect(),
        frames: merged.frames.into_iter().collect(),
        weights: merged.weights.into_values().collect(),
        slow_weights: merged.slow_weights.into_values().collect(),
        is_truncated: merged.is_truncated,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes stacks with one root, and a frame of 1 ns under it for each of the lines.
    fn stacks(lines: std::ops::Range<u32>) -> Measured<Stacks> {
        let place = |line| Place { function: "f".into(), file: "app.py".into(), line };
        let mut stacks = Stacks::default();
        stacks.places.push(place(0));
        stacks.frames.push(Frame { parent: None, place: 0 });
        for (index, line) in (1..).zip(lines) {
            stacks.places.push(place(line));
            stacks.frames.push(Frame { parent: Some(0), place: index });
            stacks.weights.push(Weight { frame: Some(index), cause: Cause::Compute, time_ns: 1, count: 1 });
        }
        Measured::Value(stacks)
    }

    #[test]
    fn the_time_of_frames_beyond_the_limit_is_their_callers() {
        let merged = merge_stacks([stacks(1..30_001), stacks(20_001..40_001)].iter()).into_value().unwrap();
        assert!(merged.is_truncated && merged.frames.len() == FRAMES_KEPT);
        assert_eq!(merged.weights.iter().map(|weight| weight.time_ns).sum::<u64>(), 50_000);
        let of_root = merged.weights.iter().find(|weight| weight.frame == Some(0)).unwrap();
        assert_eq!(of_root.time_ns, 40_001 - FRAMES_KEPT as u64);
    }

    #[test]
    fn damaged_stacks_make_the_merged_ones_unavailable() {
        let mut damaged = stacks(1..3).into_value().unwrap();
        damaged.frames[1].parent = Some(2);
        assert!(merge_stacks([stacks(1..3), Measured::Value(damaged)].iter()).value().is_none());
    }
}
