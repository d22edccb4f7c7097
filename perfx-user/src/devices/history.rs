//! Keeps the readings of one metric over time, in bounded memory.

use std::ops::Range;

use perfx_results::model::Measured;
use perfx_results::model::device::{Gauge, Missed, Scope, unit_of};

use super::reading::{NoValue, Reading};

const MAX_POINTS: usize = 120;
/// The number of points at each end of the history that are never merged. The measured span starts and ends
/// near the history's ends, and `gauge` leaves out a point that lies partly outside the span. If that point
/// were a merged one, all of its readings would be lost.
const UNMERGED_AT_ENDS: usize = 10;

/// One reading, or several consecutive ones that have been merged.
#[derive(Clone, Copy)]
struct Point {
    from_ns: u64,
    to_ns: u64,
    count: u64,
    /// The number of failed readings, which `count` does not include.
    missed: u64,
    sum: f64,
    min: f64,
    max: f64,
    last: f64,
    /// The sum of the readings' windows.
    windows_ns: u64,
}

impl Point {
    fn merge(self, later: Self) -> Self {
        Self {
            from_ns: self.from_ns,
            to_ns: later.to_ns,
            count: self.count + later.count,
            missed: self.missed + later.missed,
            sum: self.sum + later.sum,
            min: self.min.min(later.min),
            max: self.max.max(later.max),
            last: if later.count > 0 { later.last } else { self.last },
            windows_ns: self.windows_ns.saturating_add(later.windows_ns),
        }
    }
}

pub struct History {
    pub key: String,
    scope: Scope,
    points: Vec<Point>,
    last_failure: Option<String>,
}

impl History {
    pub fn new(first: &Reading) -> Self {
        Self { key: first.key.clone(), scope: first.scope, points: Vec::new(), last_failure: None }
    }

    /// Adds a reading. `during` runs from the start to the end of the sample that produced the reading.
    pub fn add(&mut self, reading: Reading, during: &Range<u64>) {
        let value = match reading.value {
            Ok(value) => Some(value),
            Err(NoValue::Pending) => return,
            Err(NoValue::Failed(reason)) => {
                self.last_failure = Some(reason);
                None
            }
        };
        if self.points.len() == MAX_POINTS {
            self.merge_smallest_pair();
        }
        self.points.push(Point {
            from_ns: reading.since_ns.unwrap_or(during.start.saturating_sub(reading.window_ns.unwrap_or(0))),
            to_ns: during.end,
            count: value.is_some().into(),
            missed: value.is_none().into(),
            sum: value.unwrap_or(0.0),
            min: value.unwrap_or(f64::INFINITY),
            max: value.unwrap_or(f64::NEG_INFINITY),
            last: value.unwrap_or(0.0),
            windows_ns: value.and(reading.window_ns).unwrap_or(0),
        });
    }

    /// Merges the two neighbours that hold the fewest readings, which keeps the points evenly spread.
    fn merge_smallest_pair(&mut self) {
        let weight = |&first: &usize| {
            self.points[first..=first + 1].iter().map(|point| point.count + point.missed).sum::<u64>()
        };
        if let Some(first) = (UNMERGED_AT_ENDS..MAX_POINTS - UNMERGED_AT_ENDS - 1).min_by_key(weight) {
            let second = self.points.remove(first + 1);
            self.points[first] = self.points[first].merge(second);
        }
    }

    /// Summarises the readings that lie wholly within `span`. Without a span it summarises all of them,
    /// and gives no series. `too_short` is the reason that is given if the span holds no reading.
    pub fn gauge(&self, span: Option<&Range<u64>>, too_short: &str) -> Measured<Gauge> {
        let is_within =
            |point: &Point| span.is_none_or(|span| span.start <= point.from_ns && point.to_ns <= span.end);
        let points: Vec<Point> = self.points.iter().copied().filter(is_within).collect();
        let total = points.iter().copied().reduce(Point::merge);
        let Some(total) = total.filter(|total| total.count > 0) else {
            let only_failed = !points.is_empty() || self.points.iter().all(|point| point.count == 0);
            return Measured::unavailable(match &self.last_failure {
                Some(reason) if only_failed => reason,
                _ => too_short,
            });
        };
        let unit = unit_of(&self.key).unwrap_or("count");
        let missed = match &self.last_failure {
            Some(reason) if total.missed > 0 => Some(Missed { count: total.missed, reason: reason.clone() }),
            _ => None,
        };
        let mean_window_ns = total.windows_ns / total.count;
        let gauge = Gauge {
            scope: self.scope,
            unit: unit.to_owned(),
            window_ns: (mean_window_ns > 0).then_some(mean_window_ns),
            count: total.count,
            min: total.min,
            mean: (total.sum / total.count as f64).clamp(total.min, total.max),
            max: total.max,
            last: total.last,
            series: span.map(|span| series(&points, span.start)).unwrap_or_default(),
            missed,
        };
        if unit != "joules" {
            return Measured::Value(gauge);
        }
        // Each reading of energy is the growth of a counter, so together they make one reading.
        Measured::Value(Gauge {
            window_ns: Some(total.windows_ns),
            count: 1,
            min: total.sum,
            mean: total.sum,
            max: total.sum,
            last: total.sum,
            series: Vec::new(),
            ..gauge
        })
    }
}

/// Returns the time since `start_ns` and the mean value of each point that has a value.
fn series(points: &[Point], start_ns: u64) -> Vec<(u64, f64)> {
    let with_values = points.iter().filter(|point| point.count > 0);
    with_values
        .map(|point| (point.from_ns.midpoint(point.to_ns) - start_ns, point.sum / point.count as f64))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::reading::{CounterDelta, DeviceSample, ReadResult};

    fn history(times: Range<u64>, fill: impl Fn(&mut DeviceSample, u64)) -> History {
        let mut history = None;
        for now in times {
            let mut sample = DeviceSample::default();
            fill(&mut sample, now);
            let reading = sample.readings.remove(0);
            history.get_or_insert_with(|| History::new(&reading)).add(reading, &(now..now));
        }
        history.unwrap()
    }

    #[test]
    fn a_long_series_is_merged_evenly_and_its_figures_stay_exact() {
        let history = history(0..20_000, |sample, now| _ = sample.put("x_count", Ok(now as f64)));
        let Measured::Value(gauge) = history.gauge(Some(&(3..19_996)), "") else { panic!() };
        assert_eq!(
            (gauge.count, gauge.min, gauge.mean, gauge.max, gauge.last),
            (19_994, 3.0, 9_999.5, 19_996.0, 19_996.0)
        );
        assert!((100..=MAX_POINTS).contains(&gauge.series.len()));
        assert!(gauge.series.windows(2).all(|pair| (1..500).contains(&(pair[1].0 - pair[0].0))));
    }

    #[test]
    fn energy_is_summed_over_the_readings_within_the_span() {
        let delta = |now: u64| Ok(CounterDelta { amount: 2.0, since_ns: now - 1, elapsed_ns: 1 });
        let history = history(1..20, |sample, now| {
            _ = sample.put_delta("energy_joules", &delta(now), |delta| delta.amount);
        });
        let Measured::Value(gauge) = history.gauge(Some(&(5..10)), "") else { panic!() };
        assert_eq!((gauge.mean, gauge.last, gauge.window_ns), (10.0, 10.0, Some(5)));
    }

    #[test]
    fn a_mean_that_reaches_back_before_the_span_is_left_out() {
        let window = Some(std::time::Duration::from_nanos(4));
        let history = history(10..20, |sample, now| sample.put_mean("x_percent", Ok(now as f64), window));
        let Measured::Value(gauge) = history.gauge(Some(&(10..20)), "") else { panic!() };
        assert_eq!((gauge.count, gauge.min), (6, 14.0));
        assert!(history.gauge(Some(&(10..13)), "").value().is_none());
    }

    #[test]
    fn failures_and_junk_are_counted_and_never_averaged() {
        let values: [ReadResult; 5] = [Ok(10.0), Err("lost".into()), Ok(30.0), Ok(f64::NAN), Ok(101.0)];
        let history = history(0..5, |sample, now| _ = sample.put("x_percent", values[now as usize].clone()));
        let shown = |span| serde_json::to_value(history.gauge(Some(&span), "too short")).unwrap();
        assert_eq!((&shown(0..9)["mean"], &shown(0..9)["missed"]["count"]), (&20.0.into(), &3.into()));
        assert_eq!(shown(3..9)["unavailable"], "the source gave an impossible value, 101");
        assert_eq!(shown(7..9)["unavailable"], "too short");
    }
}
