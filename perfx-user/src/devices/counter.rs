//! Turns a counter that only grows into the steps between looks.

use super::backend::{Gap, Read, Step};

#[derive(Default)]
pub struct Counter {
    /// The value at which it starts again from 0.
    range: Option<f64>,
    last: Option<(u64, f64)>,
}

impl Counter {
    pub fn wrapping_at(range: Option<f64>) -> Self {
        Self { range, last: None }
    }

    pub fn advance(&mut self, now_ns: u64, value: Read) -> Read<Step> {
        if value == Err(Gap::NotYet) {
            return Err(Gap::NotYet);
        }
        // After a failure the counter may have wrapped or been reset unseen.
        let last = self.last.take();
        let value = value?;
        self.last = Some((now_ns, value));
        let (since_ns, before) = last.filter(|(then, _)| *then < now_ns).ok_or(Gap::NotYet)?;
        let amount = match self.range {
            _ if value >= before => value - before,
            // No counter goes half way round between two looks.
            Some(range) if (0.0..range / 2.0).contains(&(range - before + value)) => range - before + value,
            _ => return Err("the counter was reset".into()),
        };
        Ok(Step { amount, since_ns, elapsed_ns: now_ns - since_ns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrap_is_bridged_and_a_reset_is_not() {
        let steps = |mut counter: Counter| {
            let looks = [(1, 900.0), (2, 990.0), (3, 20.0), (4, 10.0)];
            looks.map(|(now, value)| counter.advance(now, Ok(value)).ok().map(|step| step.amount))
        };
        assert_eq!(steps(Counter::wrapping_at(Some(1000.0))), [None, Some(90.0), Some(30.0), None]);
        assert_eq!(steps(Counter::default()), [None, Some(90.0), None, None]);
    }
}
