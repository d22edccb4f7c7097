//! One call's timeline as boxes to draw, with time running from left to right.

use serde::Serialize;

use super::axis::{Axis, Tick, position_percent};
use crate::report::clip;
use crate::text::{duration, nanoseconds};

/// No box is narrower than this, in percent, so that a short wait can still be seen.
const MIN_WIDTH: f64 = 0.15;

#[derive(Serialize)]
pub struct Timeline {
    #[serde(skip)]
    axis: Axis,
    ticks: Vec<Tick>,
    rows: usize,
    boxes: Vec<TimelineBox>,
    /// Each entry is a hue and its meaning.
    legend: Vec<(&'static str, &'static str)>,
}

#[derive(Serialize)]
struct TimelineBox {
    /// The left edge and the width are in percent of the timeline's width.
    x: f64,
    width: f64,
    row: usize,
    hue: &'static str,
    label: String,
    /// When the box began and how long it lasted, for the tooltip.
    figures: String,
}

/// A stretch of time to draw.
pub struct Interval {
    pub start_ns: u64,
    pub length_ns: u64,
    pub label: String,
    pub hue: &'static str,
    /// What the legend says that the hue means.
    pub meaning: &'static str,
}

impl Timeline {
    pub fn new(length_ns: u64) -> Self {
        let axis = Axis::linear([length_ns as f64], duration);
        Self { axis, ticks: axis.ticks(), rows: 0, boxes: Vec::new(), legend: Vec::new() }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn add(&mut self, row: usize, interval: &Interval) {
        let x = position_percent(self.axis.share(interval.start_ns as f64)).min(100.0 - MIN_WIDTH);
        let width = position_percent(self.axis.share(interval.length_ns as f64).min(1.0 - x / 100.0));
        self.boxes.push(TimelineBox {
            x,
            width: width.max(MIN_WIDTH),
            row,
            hue: interval.hue,
            label: clip::label(&interval.label),
            figures: format!("{}, from {}", nanoseconds(interval.length_ns), nanoseconds(interval.start_ns)),
        });
        self.rows = self.rows.max(row + 1);
        if !self.legend.contains(&(interval.hue, interval.meaning)) {
            self.legend.push((interval.hue, interval.meaning));
        }
    }
}
