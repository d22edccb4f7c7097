//! Computes how much a cumulative counter, such as one of energy, has grown between two samples.

use super::reading::{CounterDelta, NoValue, ReadResult};

#[derive(Default)]
pub struct DeltaCounter {
    /// The value at which the counter starts again from 0, if it does.
    wraps_at: Option<f64>,
    /// The time and the value of the previous sample.
    previous: Option<(u64, f64)>,
}

impl DeltaCounter {
    pub fn wrapping_at(wraps_at: Option<f64>) -> Self {
        Self { wraps_at, previous: None }
    }

    /// Takes the counter's present value, and returns its growth since the previous one.
    pub fn advance(&mut self, now_ns: u64, value: ReadResult) -> ReadResult<CounterDelta> {
        if value == Err(NoValue::Pending) {
            return Err(NoValue::Pending);
        }
        // A failed read discards the previous value, since the counter may wrap or be reset before the next
        // successful read.
        let previous = self.previous.take();
        let value = value?;
        self.previous = Some((now_ns, value));
        let (since_ns, before) = previous.filter(|(then_ns, _)| *then_ns < now_ns).ok_or(NoValue::Pending)?;
        let amount = self.growth(before, value).ok_or("the counter was reset")?;
        Ok(CounterDelta { amount, since_ns, elapsed_ns: now_ns - since_ns })
    }

    fn growth(&self, before: f64, value: f64) -> Option<f64> {
        if value >= before {
            return Some(value - before);
        }
        let range = self.wraps_at?;
        let growth = range - before + value;
        // No counter covers half of its range between two samples, so a larger jump is a reset.
        (0.0..range / 2.0).contains(&growth).then_some(growth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrap_is_bridged_and_a_reset_is_not() {
        let deltas = |mut counter: DeltaCounter| {
            let values = [(1, 900.0), (2, 990.0), (3, 20.0), (4, 10.0)];
            values.map(|(now, value)| counter.advance(now, Ok(value)).ok().map(|delta| delta.amount))
        };
        assert_eq!(deltas(DeltaCounter::wrapping_at(Some(1000.0))), [None, Some(90.0), Some(30.0), None]);
        assert_eq!(deltas(DeltaCounter::default()), [None, Some(90.0), None, None]);
    }
}
