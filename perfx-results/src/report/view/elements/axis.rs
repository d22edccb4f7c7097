//! A chart's axis, which maps values to positions and picks round values to label.

use serde::Serialize;

use crate::report::units::Formatter;

const MAX_TICKS: usize = 6;
/// Values are clamped to this, since the arithmetic on an axis would overflow beyond it.
const MAX_VALUE: f64 = 1e30;
const MIN_LOGARITHMIC_VALUE: f64 = 1e-6;

#[derive(Serialize)]
pub struct Tick {
    /// The position along the axis, in percent.
    pub at: f64,
    pub label: String,
}

/// Turns a share into a percentage that is safe to write into SVG: it is from 0 to 100, has three
/// decimals at most, and is never NaN.
pub fn position_percent(share: f64) -> f64 {
    if share.is_nan() { 0.0 } else { (share.clamp(0.0, 1.0) * 1e5).round() / 1e3 }
}

#[derive(Clone, Copy)]
pub struct Axis {
    low: f64,
    high: f64,
    is_logarithmic: bool,
    formatter: Formatter,
}

/// Gives the lowest and the highest of the values, after raising each to `floor`.
fn range(values: impl IntoIterator<Item = f64>, floor: f64) -> (f64, f64) {
    let mut low = f64::INFINITY;
    let mut high = f64::NEG_INFINITY;
    for value in values.into_iter().filter(|value| !value.is_nan()) {
        let value = value.clamp(floor, MAX_VALUE);
        low = low.min(value);
        high = high.max(value);
    }
    if low <= high { (low, high) } else { (1.0, 1.0) }
}

impl Axis {
    /// Makes a linear axis that spans the values and zero.
    pub fn linear(values: impl IntoIterator<Item = f64>, formatter: Formatter) -> Self {
        let (low, high) = range(values.into_iter().chain([0.0]), -MAX_VALUE);
        let high = if high - low < 1e-9 { low + 1.0 } else { high };
        Self { low, high, is_logarithmic: false, formatter }
    }

    /// Makes a logarithmic axis that spans the values, with a small margin at each end.
    pub fn logarithmic(values: impl IntoIterator<Item = f64>, formatter: Formatter) -> Self {
        let (low, high) = range(values, MIN_LOGARITHMIC_VALUE);
        let margin = (high / low).powf(0.04).max(1.02);
        Self { low: low / margin, high: high * margin, is_logarithmic: true, formatter }
    }

    /// Widens a logarithmic axis until its ends differ by `ratio`, so that noise does not fill the chart.
    pub fn spanning_at_least(self, ratio: f64) -> Self {
        let margin = (ratio * self.low / self.high).sqrt().max(1.0);
        Self { low: self.low / margin, high: self.high * margin, ..self }
    }

    /// Adds room above the highest value.
    pub fn with_headroom(self) -> Self {
        Self { high: self.value_at(1.08), ..self }
    }

    /// Gives the position of a value, which is from 0 to 1 if the value is on the axis.
    pub fn share(&self, value: f64) -> f64 {
        if self.is_logarithmic {
            (value.max(f64::MIN_POSITIVE) / self.low).ln() / (self.high / self.low).ln()
        } else {
            (value - self.low) / (self.high - self.low)
        }
    }

    /// Gives the value at a position. This is the inverse of [`Self::share`].
    pub fn value_at(&self, share: f64) -> f64 {
        if self.is_logarithmic {
            self.low * (self.high / self.low).powf(share)
        } else {
            self.low + (self.high - self.low) * share
        }
    }

    /// Lists the values on the axis that are one of `factors` times a power of ten.
    fn multiples_of_powers(&self, factors: &[f64]) -> Vec<f64> {
        let mut values = Vec::new();
        for power in self.low.log10().floor() as i32..=self.high.log10().ceil() as i32 {
            values.extend(factors.iter().map(|factor| factor * 10_f64.powi(power)));
        }
        values.retain(|value| (self.low..=self.high).contains(value));
        values
    }

    fn logarithmic_tick_values(&self) -> Vec<f64> {
        for factors in [&[1.0, 2.0, 5.0][..], &[1.0, 3.0]] {
            let values = self.multiples_of_powers(factors);
            if values.len() <= MAX_TICKS {
                return values;
            }
        }
        let powers = self.multiples_of_powers(&[1.0]);
        let stride = powers.len().div_ceil(MAX_TICKS).max(1);
        powers.into_iter().step_by(stride).collect()
    }

    fn evenly_spaced_tick_values(&self) -> Vec<f64> {
        let min_step = (self.high - self.low) / (MAX_TICKS as f64 - 0.5);
        let power = 10_f64.powf(min_step.log10().floor());
        let factor = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= min_step).unwrap_or(10.0);
        let step = factor * power;
        // Adding zero turns -0 into 0.
        let values = (0..MAX_TICKS).map(|index| ((self.low / step).ceil() + index as f64) * step + 0.0);
        values.filter(|&value| value <= self.high).collect()
    }

    /// Formats a round value without the zeros that end its decimals: "5 ms" and not "5.00 ms".
    fn tick_label(&self, value: f64) -> String {
        if value == 0.0 {
            return "0".to_owned();
        }
        let label = (self.formatter)(value);
        let (number, unit) = label.split_at(label.find(' ').unwrap_or(label.len()));
        if number.contains('.') && !number.contains('e') {
            format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
        } else {
            label
        }
    }

    pub(super) fn ticks(&self) -> Vec<Tick> {
        let values = if self.is_logarithmic && self.high > 6.0 * self.low {
            self.logarithmic_tick_values()
        } else {
            self.evenly_spaced_tick_values()
        };
        let tick = |value| Tick { at: position_percent(self.share(value)), label: self.tick_label(value) };
        let mut ticks: Vec<Tick> = values.into_iter().map(tick).collect();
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
    fn any_values_give_positions_on_the_chart() {
        let odd = [0.0, -1.0, 1e-300, f64::MAX, f64::MIN, f64::NAN, f64::INFINITY];
        for values in odd.into_iter().flat_map(|low| odd.map(|high| [low, high])) {
            for ticks in [Axis::linear(values, duration).ticks(), Axis::logarithmic(values, duration).ticks()]
            {
                assert!(
                    ticks.len() <= MAX_TICKS && ticks.iter().all(|tick| (0.0..=100.0).contains(&tick.at))
                );
            }
        }
    }
}
