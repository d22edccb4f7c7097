//! Maps values to places on a chart, and picks round ones to label.

use serde::Serialize;

use super::units::Show;

const MOST_TICKS: usize = 6;
/// Beyond this, the arithmetic on an axis would overflow.
const LARGEST: f64 = 1e30;

#[derive(Serialize)]
pub struct Tick {
    /// In percent.
    pub at: f64,
    pub label: String,
}

/// Short, in range, and a number whatever `share` is.
pub fn percent(share: f64) -> f64 {
    if share.is_nan() { 0.0 } else { (share.clamp(0.0, 1.0) * 1e5).round() / 1e3 }
}

#[derive(Clone, Copy)]
pub struct Axis {
    low: f64,
    high: f64,
    is_logarithmic: bool,
    pub show: Show,
}

fn range(values: impl IntoIterator<Item = f64>, least: f64) -> (f64, f64) {
    let values = values.into_iter().filter(|value| !value.is_nan()).map(|value| value.clamp(least, LARGEST));
    values
        .fold(None, |range: Option<(f64, f64)>, value| {
            Some(range.map_or((value, value), |(low, high)| (low.min(value), high.max(value))))
        })
        .unwrap_or((1.0, 1.0))
}

impl Axis {
    /// It takes in zero.
    pub fn linear(values: impl IntoIterator<Item = f64>, show: Show) -> Self {
        let (low, high) = range(values.into_iter().chain([0.0]), -LARGEST);
        Self { low, high: if high - low < 1e-9 { low + 1.0 } else { high }, is_logarithmic: false, show }
    }

    pub fn logarithmic(values: impl IntoIterator<Item = f64>, show: Show) -> Self {
        let (low, high) = range(values, 1e-6);
        let margin = (high / low).powf(0.04).max(1.02);
        Self { low: low / margin, high: high * margin, is_logarithmic: true, show }
    }

    /// Widens a logarithmic axis to this ratio, so that noise does not fill the chart.
    pub fn at_least(self, ratio: f64) -> Self {
        let margin = (ratio * self.low / self.high).sqrt().max(1.0);
        Self { low: self.low / margin, high: self.high * margin, ..self }
    }

    /// With room above the highest value.
    pub fn roomy(self) -> Self {
        Self { high: self.value_at(1.08), ..self }
    }

    /// From 0 to 1 for a value on the axis.
    pub fn share(&self, value: f64) -> f64 {
        if self.is_logarithmic {
            (value.max(f64::MIN_POSITIVE) / self.low).ln() / (self.high / self.low).ln()
        } else {
            (value - self.low) / (self.high - self.low)
        }
    }

    pub fn value_at(&self, share: f64) -> f64 {
        if self.is_logarithmic {
            self.low * (self.high / self.low).powf(share)
        } else {
            self.low + (self.high - self.low) * share
        }
    }

    fn round_values(&self) -> Vec<f64> {
        if self.is_logarithmic && self.high > 6.0 * self.low {
            let powers = self.low.log10().floor() as i32..=self.high.log10().ceil() as i32;
            let with = |factors: &[f64]| -> Vec<f64> {
                let all = powers
                    .clone()
                    .flat_map(|power| factors.iter().map(move |factor| factor * 10_f64.powi(power)));
                all.filter(|value| (self.low..=self.high).contains(value)).collect()
            };
            let few = [with(&[1.0, 2.0, 5.0]), with(&[1.0, 3.0])]
                .into_iter()
                .find(|values| values.len() <= MOST_TICKS);
            let values = few.unwrap_or_else(|| with(&[1.0]));
            return values.iter().copied().step_by(values.len().div_ceil(MOST_TICKS).max(1)).collect();
        }
        let least_step = (self.high - self.low) / (MOST_TICKS as f64 - 0.5);
        let power = 10_f64.powf(least_step.log10().floor());
        let step =
            [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least_step).unwrap_or(10.0) * power;
        // Adding zero turns -0 into 0.
        let values = (0..MOST_TICKS).map(|index| ((self.low / step).ceil() + index as f64) * step + 0.0);
        values.filter(|&value| value <= self.high).collect()
    }

    pub fn ticks(&self) -> Vec<Tick> {
        let tick = |value: f64| {
            let shown = (self.show)(value);
            let (number, unit) = shown.split_at(shown.find(' ').unwrap_or(shown.len()));
            let has_spare_zeros = number.contains('.') && !number.contains('e');
            let number =
                if has_spare_zeros { number.trim_end_matches('0').trim_end_matches('.') } else { number };
            Tick {
                at: percent(self.share(value)),
                label: if value == 0.0 { "0".to_owned() } else { format!("{number}{unit}") },
            }
        };
        let mut ticks: Vec<Tick> = self.round_values().into_iter().map(tick).collect();
        ticks.dedup_by(|later, earlier| later.label == earlier.label);
        ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::duration;

    fn labels(axis: Axis) -> Vec<String> {
        axis.ticks().into_iter().map(|tick| tick.label).collect()
    }

    #[test]
    fn ticks_are_round_and_few() {
        assert_eq!(labels(Axis::linear([4.2e9], duration)), ["0", "1 s", "2 s", "3 s", "4 s"]);
        assert_eq!(labels(Axis::logarithmic([4e6, 7e7], duration)), ["5 ms", "10 ms", "20 ms", "50 ms"]);
        assert_eq!(labels(Axis::logarithmic([9e2, 2e6], duration)), ["1 µs", "10 µs", "100 µs", "1 ms"]);
    }

    #[test]
    fn any_values_give_places_on_the_chart() {
        let odd = [0.0, -1.0, 1e-300, f64::MAX, f64::MIN, f64::NAN, f64::INFINITY];
        for values in odd.into_iter().flat_map(|low| odd.map(|high| [low, high])) {
            for ticks in [Axis::linear(values, duration).ticks(), Axis::logarithmic(values, duration).ticks()]
            {
                assert!(
                    ticks.len() <= MOST_TICKS && ticks.iter().all(|tick| (0.0..=100.0).contains(&tick.at))
                );
            }
        }
    }
}
