//! Scales the weights of a place to the comparison's figures, and tells a change from the noise.

use std::ops::AddAssign;

use super::profile::{Profile, Weight};
use crate::model::comparison::Comparison;

/// The turns are dealt into this many groups, whose spread shows noise that neighbouring samples share.
const GROUPS: usize = 12;
const MIN_GROUPS: usize = 4;
/// A change must be this many standard errors. It is high because many places are tested at once.
const STANDARD_ERRORS: f64 = 4.0;
/// The same code differs by about this share of its time from one process to the next.
const MIN_RELATIVE_MARGIN: f64 = 0.02;
/// A smaller share of the whole difference is not worth a reader's attention, even if it is certain.
const MIN_SHARE: f64 = 0.02;

/// The weight of one place on each side, in each group of turns.
#[derive(Clone, Copy, Default)]
pub struct Weights([[f64; GROUPS]; 2]);

impl Weights {
    pub fn add(&mut self, side: usize, weight: &Weight) {
        self.0[side][weight.turn % GROUPS] += weight.amount;
    }

    fn sum(&self, side: usize) -> f64 {
        self.0[side].iter().sum()
    }
}

impl AddAssign for Weights {
    fn add_assign(&mut self, other: Self) {
        for (own, added) in self.0.as_flattened_mut().iter_mut().zip(other.0.as_flattened()) {
            *own += added;
        }
    }
}

pub struct Estimator {
    figures: [f64; 2],
    totals: Weights,
    /// This is `None` if the weights are exact counts.
    samples: Option<[usize; 2]>,
    /// The uncertainty of the comparison's ratio, which scaling passes on to every place.
    relative_margin: f64,
}

impl Estimator {
    pub fn new(row: &Comparison, profiles: [&Profile; 2], is_sampled: bool) -> Self {
        let mut totals = Weights::default();
        for (side, profile) in profiles.into_iter().enumerate() {
            profile.weights.iter().for_each(|weight| totals.add(side, weight));
        }
        // The true ratio may be as low as the interval's lower end. An unchanged place then seems to have grown.
        let of_ratio = row.interval.map_or(0.0, |[low, _]| (row.ratio / low - 1.0).min(1.0));
        Self {
            figures: [row.baseline, row.current],
            totals,
            samples: is_sampled.then(|| profiles.map(|profile| profile.weights.len())),
            relative_margin: of_ratio.max(MIN_RELATIVE_MARGIN),
        }
    }

    fn share(&self, weights: &Weights, side: usize) -> f64 {
        let total = self.totals.sum(side);
        if total > 0.0 { weights.sum(side) / total } else { 0.0 }
    }

    pub fn cost(&self, weights: &Weights) -> [f64; 2] {
        [0, 1].map(|side| match self.samples {
            Some(_) => self.figures[side] * self.share(weights, side),
            None => weights.sum(side),
        })
    }

    pub fn increase(&self, weights: &Weights) -> f64 {
        let [baseline, current] = self.cost(weights);
        current - baseline
    }

    /// Returns the variance of a share: that of independent samples, or that between the groups if it is more.
    fn variance(&self, weights: &Weights, side: usize, samples: usize) -> f64 {
        let samples = samples as f64;
        let share = self.share(weights, side);
        // The added samples keep a place that was never sampled from being certain to cost nothing.
        let smoothed = (share * samples + 2.0) / (samples + 4.0);
        let independent = smoothed * (1.0 - smoothed) / (samples + 4.0);

        let totals = &self.totals.0[side];
        let groups = totals.iter().filter(|&&total| total > 0.0).count();
        if groups < MIN_GROUPS {
            return 2.0 * independent;
        }
        let residuals = weights.0[side].iter().zip(totals).map(|(own, total)| (own - share * total).powi(2));
        let between = residuals.sum::<f64>() / self.totals.sum(side).powi(2);
        independent.max(between * groups as f64 / (groups - 1) as f64)
    }

    pub fn has_changed(&self, weights: &Weights) -> bool {
        let [baseline, current] = self.cost(weights);
        let margin = self.samples.map_or(0.0, |samples| {
            let variance =
                |side: usize| self.figures[side].powi(2) * self.variance(weights, side, samples[side]);
            let of_sampling = STANDARD_ERRORS * (variance(0) + variance(1)).sqrt();
            of_sampling.hypot(self.relative_margin * baseline.min(current))
        });
        (current - baseline).abs() > margin.max(MIN_SHARE * (self.figures[1] - self.figures[0]))
    }
}
