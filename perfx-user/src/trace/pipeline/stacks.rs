//! Sums samples and waits by their whole stacks, in a tree of bounded size.

use std::collections::{BTreeMap, HashMap};

use perfx_results::model::breakdown::{Cause, Place};
use perfx_results::model::stacks::{Frame, Stacks, Weight};

use crate::trace::backend::bpf::telemetry::sampler::PERIOD_NS;

const MAX_FRAMES: usize = 8_192;
const MAX_NAME_BYTES: usize = 1 << 20;

/// The innermost frame. The default is no stack at all.
pub type StackId = Option<u32>;

#[derive(Default)]
pub struct StackTree {
    places: HashMap<Place, u32>,
    name_bytes: usize,
    frames: HashMap<Frame, u32>,
    weights: BTreeMap<(StackId, Cause), (u64, u64)>,
    is_truncated: bool,
}

impl StackTree {
    /// `places` are from the outside in. What finds no room is left off.
    pub fn number(&mut self, places: impl Iterator<Item = Place>) -> StackId {
        let mut parent = None;
        for place in places {
            let Some(frame) = self.child(parent, place) else {
                self.is_truncated = true;
                break;
            };
            parent = Some(frame);
        }
        parent
    }

    fn child(&mut self, parent: StackId, place: Place) -> Option<u32> {
        let known = self.places.get(&place).copied();
        if let Some(frame) = known.and_then(|place| self.frames.get(&Frame { parent, place })) {
            return Some(*frame);
        }
        let name_bytes = self.name_bytes + known.map_or(place.function.len() + place.file.len(), |_| 0);
        if self.frames.len() >= MAX_FRAMES || name_bytes > MAX_NAME_BYTES {
            return None;
        }
        self.name_bytes = name_bytes;
        let (next_place, frame) = (self.places.len() as u32, self.frames.len() as u32);
        self.frames.insert(Frame { parent, place: *self.places.entry(place).or_insert(next_place) }, frame);
        Some(frame)
    }

    pub fn add_sample(&mut self, stack: StackId, cause: Cause) {
        self.add_wait(stack, cause, PERIOD_NS);
    }

    pub fn add_wait(&mut self, stack: StackId, cause: Cause, time_ns: u64) {
        let sums = self.weights.entry((stack, cause)).or_default();
        *sums = (sums.0.saturating_add(time_ns), sums.1 + 1);
    }

    pub fn summary(&self) -> Stacks {
        fn by_number<T: Clone>(numbered: &HashMap<T, u32>) -> Vec<T> {
            let sorted: BTreeMap<u32, &T> = numbered.iter().map(|(item, &number)| (number, item)).collect();
            sorted.into_values().cloned().collect()
        }
        let weights = self.weights.iter();
        Stacks {
            sample_period_ns: PERIOD_NS,
            places: by_number(&self.places),
            frames: by_number(&self.frames),
            weights: weights
                .map(|(&(frame, cause), &(time_ns, count))| Weight { frame, cause, time_ns, count })
                .collect(),
            is_truncated: self.is_truncated,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_share_their_callers_and_lose_no_time_when_the_tree_is_full() {
        let (mut tree, at) =
            (StackTree::default(), |line| Place { function: "f".into(), file: "a.py".into(), line });
        for line in 1..=10_000 {
            let stack = tree.number([at(0), at(line)].into_iter());
            tree.add_wait(stack, Cause::Lock, 5);
        }
        let stacks = tree.summary();
        assert_eq!((stacks.frames.len(), stacks.is_truncated), (MAX_FRAMES, true));
        assert!(stacks.frames[1..].iter().all(|frame| frame.parent == Some(0)));
        assert_eq!(stacks.weights.iter().map(|weight| weight.time_ns).sum::<u64>(), 50_000);
    }
}
