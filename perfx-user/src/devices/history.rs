//! The readings of one metric, in bounded room.

use std::ops::Range;

use perfx_results::model::Measured;
use perfx_results::model::device::{Gauge, Missed, Scope, unit_of};

use super::backend::{Gap, Reading};

const MAX_POINTS: usize = 120;
/// So many at each end stay single, because the measurement starts and ends about there.
const KEPT_APART: usize = 10;

/// Neighbouring readings.
#[derive(Clone, Copy)]
struct Point {
    from_ns: u64,
    to_ns: u64,
    count: u64,
    missed: u64,
    sum: f64,
    min: f64,
    max: f64,
    last: f64,
    windows_ns: u64,
}

impl Point {
    fn join(self, later: Self) -> Self {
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

    /// `during` is when the backend took the reading.
    pub fn add(&mut self, reading: Reading, during: &Range<u64>) {
        let value = match reading.value {
            Ok(value) => Some(value),
            Err(Gap::NotYet) => return,
            Err(Gap::Failed(reason)) => {
                self.last_failure = Some(reason);
                None
            }
        };
        if self.points.len() == MAX_POINTS {
            self.merge_two();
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

    /// Merging the lightest pair keeps the points about evenly spread.
    fn merge_two(&mut self) {
        let weight = |&first: &usize| {
            self.points[first..=first + 1].iter().map(|one| one.count + one.missed).sum::<u64>()
        };
        if let Some(first) = (KEPT_APART..MAX_POINTS - KEPT_APART - 1).min_by_key(weight) {
            let second = self.points.remove(first + 1);
            self.points[first] = self.points[first].join(second);
        }
    }

    /// Of the readings that lie wholly within `span`. Without one it is of all, and has no series.
    pub fn gauge(&self, span: Option<&Range<u64>>, too_short: &str) -> Measured<Gauge> {
        let is_within =
            |point: &&Point| span.is_none_or(|span| span.start <= point.from_ns && point.to_ns <= span.end);
        let within = || self.points.iter().filter(is_within);
        let all = within().copied().reduce(Point::join);
        let Some(all) = all.filter(|all| all.count > 0) else {
            let has_failed = all.is_some() || self.points.iter().all(|point| point.count == 0);
            return Measured::unavailable(
                self.last_failure.as_deref().filter(|_| has_failed).unwrap_or(too_short),
            );
        };
        let unit = unit_of(&self.key).unwrap_or("count");
        let place = |point: &Point| Some(point.from_ns.midpoint(point.to_ns) - span?.start);
        let gauge = Gauge {
            scope: self.scope,
            unit: unit.to_owned(),
            window_ns: Some(all.windows_ns / all.count).filter(|&window| window > 0),
            count: all.count,
            min: all.min,
            mean: (all.sum / all.count as f64).clamp(all.min, all.max),
            max: all.max,
            last: all.last,
            series: within()
                .filter(|point| point.count > 0)
                .filter_map(|point| Some((place(point)?, point.sum / point.count as f64)))
                .collect(),
            missed: self
                .last_failure
                .clone()
                .filter(|_| all.missed > 0)
                .map(|reason| Missed { count: all.missed, reason }),
        };
        if unit != "joules" {
            return Measured::Value(gauge);
        }
        // The steps of an energy counter add up to one reading.
        let (total, window_ns) = (all.sum, Some(all.windows_ns));
        Measured::Value(Gauge {
            window_ns,
            count: 1,
            min: total,
            mean: total,
            max: total,
            last: total,
            series: Vec::new(),
            ..gauge
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::backend::{Read, Sheet, Step};

    fn history(looks: Range<u64>, fill: impl Fn(&mut Sheet, u64)) -> History {
        let mut history = None;
        for now in looks {
            let mut sheet = Sheet::default();
            fill(&mut sheet, now);
            let reading = sheet.readings.remove(0);
            history.get_or_insert_with(|| History::new(&reading)).add(reading, &(now..now));
        }
        history.unwrap()
    }

    #[test]
    fn a_long_series_is_merged_evenly_and_its_figures_stay_exact() {
        let history = history(0..20_000, |sheet, now| _ = sheet.put("x_count", Ok(now as f64)));
        let Measured::Value(gauge) = history.gauge(Some(&(3..19_996)), "") else { panic!() };
        assert_eq!(
            (gauge.count, gauge.min, gauge.mean, gauge.max, gauge.last),
            (19_994, 3.0, 9_999.5, 19_996.0, 19_996.0)
        );
        assert!((100..=MAX_POINTS).contains(&gauge.series.len()));
        assert!(gauge.series.windows(2).all(|pair| (1..500).contains(&(pair[1].0 - pair[0].0))));
    }

    #[test]
    fn energy_is_summed_over_the_steps_within_the_span() {
        let step = |now: u64| Ok(Step { amount: 2.0, since_ns: now - 1, elapsed_ns: 1 });
        let history =
            history(1..20, |sheet, now| _ = sheet.put_step("energy_joules", &step(now), |step| step.amount));
        let Measured::Value(gauge) = history.gauge(Some(&(5..10)), "") else { panic!() };
        assert_eq!((gauge.mean, gauge.last, gauge.window_ns), (10.0, 10.0, Some(5)));
    }

    #[test]
    fn a_mean_that_reaches_back_before_the_span_is_left_out() {
        let window = Some(std::time::Duration::from_nanos(4));
        let history = history(10..20, |sheet, now| sheet.put_mean("x_percent", Ok(now as f64), window));
        let Measured::Value(gauge) = history.gauge(Some(&(10..20)), "") else { panic!() };
        assert_eq!((gauge.count, gauge.min), (6, 14.0));
        assert!(history.gauge(Some(&(10..13)), "").value().is_none());
    }

    #[test]
    fn failures_and_junk_are_counted_and_never_averaged() {
        let values: [Read; 5] = [Ok(10.0), Err("lost".into()), Ok(30.0), Ok(f64::NAN), Ok(101.0)];
        let history = history(0..5, |sheet, now| _ = sheet.put("x_percent", values[now as usize].clone()));
        let shown = |span| serde_json::to_value(history.gauge(Some(&span), "too short")).unwrap();
        assert_eq!((&shown(0..9)["mean"], &shown(0..9)["missed"]["count"]), (&20.0.into(), &3.into()));
        assert_eq!(shown(3..9)["unavailable"], "the source gave an impossible value, 101");
        assert_eq!(shown(7..9)["unavailable"], "too short");
    }
}
