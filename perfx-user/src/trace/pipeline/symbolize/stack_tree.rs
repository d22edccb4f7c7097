//! Numbers whole stacks in a tree of bounded size, and sums the samples and the waits at each stack.

use std::collections::{BTreeMap, HashMap};

use perfx_results::model::breakdown::{Cause, Place};
use perfx_results::model::stacks::{Frame, Stacks, Weight};

use crate::trace::backend::bpf::telemetry::sampler::PERIOD_NS;

const MAX_FRAMES: usize = 8_192;
const MAX_NAME_BYTES: usize = 1 << 20;

/// Identifies a stack by the number of its innermost frame. `None` is the empty stack.
pub type StackId = Option<u32>;

#[derive(Default)]
struct Totals {
    time_ns: u64,
    count: u64,
}

#[derive(Default)]
pub struct StackTree {
    /// The number of each distinct line.
    places: HashMap<Place, u32>,
    /// The size of the names in `places`.
    name_bytes: usize,
    /// The number of each frame, which is a line together with the frame of its caller.
    frames: HashMap<Frame, u32>,
    weights: BTreeMap<(StackId, Cause), Totals>,
    slow_weights: BTreeMap<(StackId, Cause), Totals>,
    /// Whether some stack has lost its inner frames because the tree was full.
    is_truncated: bool,
}

impl StackTree {
    /// Returns the id of a stack, whose `places` come outermost first. If the tree is full, the inner
    /// frames that it does not have yet are left off.
    pub fn intern(&mut self, places: impl Iterator<Item = Place>) -> StackId {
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

    /// Finds or adds the frame for `place` under `parent`. Returns `None` if the tree is full.
    fn child(&mut self, parent: StackId, place: Place) -> Option<u32> {
        let mut name_bytes = self.name_bytes;
        match self.places.get(&place) {
            Some(&place) => {
                if let Some(&frame) = self.frames.get(&Frame { parent, place }) {
                    return Some(frame);
                }
            }
            None => name_bytes += place.function.len() + place.file.len(),
        }
        if self.frames.len() >= MAX_FRAMES || name_bytes > MAX_NAME_BYTES {
            return None;
        }
        self.name_bytes = name_bytes;
        let next_place = self.places.len() as u32;
        let place = *self.places.entry(place).or_insert(next_place);
        let frame = self.frames.len() as u32;
        self.frames.insert(Frame { parent, place }, frame);
        Some(frame)
    }

    pub fn add_sample(&mut self, stack: StackId, cause: Cause) {
        self.add_wait(stack, cause, PERIOD_NS);
    }

    pub fn add_wait(&mut self, stack: StackId, cause: Cause, time_ns: u64) {
        let totals = self.weights.entry((stack, cause)).or_default();
        totals.time_ns = totals.time_ns.saturating_add(time_ns);
        totals.count += 1;
    }

    /// Marks some of the time that has been added as that of a slow call.
    pub fn add_slow(&mut self, stack: StackId, cause: Cause, time_ns: u64, count: u64) {
        let totals = self.slow_weights.entry((stack, cause)).or_default();
        totals.time_ns = totals.time_ns.saturating_add(time_ns);
        totals.count += count;
    }

    pub fn summary(&self) -> Stacks {
        fn by_number<T: Clone>(numbered: &HashMap<T, u32>) -> Vec<T> {
            let sorted: BTreeMap<u32, &T> = numbered.iter().map(|(item, &number)| (number, item)).collect();
            sorted.into_values().cloned().collect()
        }
        let listed = |weights: &BTreeMap<(StackId, Cause), Totals>| {
            let weight =
                |(&(frame, cause), &Totals { time_ns, count })| Weight { frame, cause, time_ns, count };
            weights.iter().map(weight).collect()
        };
        Stacks {
            sample_period_ns: PERIOD_NS,
            places: by_number(&self.places),
            frames: by_number(&self.frames),
            weights: listed(&self.weights),
            slow_weights: listed(&self.slow_weights),
            is_truncated: self.is_truncated,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_share_their_callers_and_lose_no_time_when_the_tree_is_full() {
        let mut tree = StackTree::default();
        let at = |line| Place { function: "f".into(), file: "a.py".into(), line };
        for line in 1..=10_000 {
            let stack = tree.intern([at(0), at(line)].into_iter());
            tree.add_wait(stack, Cause::Lock, 5);
        }
        let stacks = tree.summary();
        assert_eq!((stacks.frames.len(), stacks.is_truncated), (MAX_FRAMES, true));
        assert!(stacks.frames[1..].iter().all(|frame| frame.parent == Some(0)));
        assert_eq!(stacks.weights.iter().map(|weight| weight.time_ns).sum::<u64>(), 50_000);
    }
}
