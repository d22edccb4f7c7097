//! A chart as shapes to draw. Positions are in percent from the top left, so a chart fits any width.

use std::fmt::Write as _;

use serde::Serialize;

use super::axis::{Axis, Tick, position_percent};
use crate::report::{clip, units};

/// No bar is lower than this, in percent, so that a few calls in a million can still be seen.
const MIN_BAR_HEIGHT: f64 = 1.5;

#[derive(Serialize)]
pub struct Chart {
    /// The text alternative, for a screen reader.
    description: String,
    #[serde(skip)]
    x_axis: Axis,
    #[serde(skip)]
    y_axis: Axis,
    x_ticks: Vec<Tick>,
    y_ticks: Vec<Tick>,
    /// The chart is drawn at less than half the usual height.
    is_low: bool,
    bars: Vec<Bar>,
    lines: Vec<Polyline>,
    dots: Vec<Dot>,
    /// Each marker is a labelled vertical line.
    markers: Vec<Tick>,
    /// Each entry is a hue and its meaning.
    legend: Vec<(&'static str, String)>,
}

#[derive(Serialize)]
pub struct Bar {
    pub x: f64,
    pub width: f64,
    pub y: f64,
    pub height: f64,
    pub hue: &'static str,
    pub tooltip: String,
}

#[derive(Serialize)]
struct Polyline {
    /// The SVG path data, which holds only commands and numbers.
    path: String,
    hue: &'static str,
}

#[derive(Serialize)]
struct Dot {
    x: f64,
    y: f64,
    hue: &'static str,
    tooltip: String,
}

impl Chart {
    pub fn new(description: &str, x_axis: Axis, y_axis: Axis) -> Self {
        Self {
            description: clip::name(description),
            x_axis,
            y_axis,
            x_ticks: x_axis.ticks(),
            y_ticks: y_axis.ticks(),
            is_low: false,
            bars: Vec::new(),
            lines: Vec::new(),
            dots: Vec::new(),
            markers: Vec::new(),
            legend: Vec::new(),
        }
    }

    /// Makes a chart with only an x axis. Its shapes belong at a y of 0.5.
    pub fn number_line(description: &str, x_axis: Axis) -> Self {
        let chart = Self::new(description, x_axis, Axis::linear([1.0], units::unitless));
        Self { y_ticks: Vec::new(), is_low: true, ..chart }
    }

    /// Makes a chart of counts. Its y axis reaches 3 at least, so that no tick falls between whole numbers.
    pub fn of_counts(description: &str, x_axis: Axis, max_count: u64) -> Self {
        let y_axis = Axis::linear([max_count.max(3) as f64], units::unitless);
        Self::new(description, x_axis, y_axis.with_headroom())
    }

    pub fn low(self) -> Self {
        Self { is_low: true, ..self }
    }

    fn position(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (position_percent(self.x_axis.share(x)), position_percent(1.0 - self.y_axis.share(y)))
    }

    pub fn add_bar(&mut self, [from, to]: [f64; 2], top: f64, hue: &'static str, tooltip: String) {
        let start = self.x_axis.share(from);
        let end = self.x_axis.share(to);
        let height = position_percent(self.y_axis.share(top)).max(MIN_BAR_HEIGHT);
        self.bars.push(Bar {
            x: position_percent(start),
            width: position_percent(end - start),
            y: position_percent(1.0 - height / 100.0),
            height,
            hue,
            tooltip,
        });
    }

    /// Adds a bar of the chart's whole height, to shade a range or to give it a tooltip.
    pub fn add_region(&mut self, range: [f64; 2], hue: &'static str, tooltip: String) {
        self.add_bar(range, f64::MAX, hue, tooltip);
    }

    /// Adds a line through the points. It breaks at each `None`, and where it leaves the chart.
    pub fn add_line(&mut self, points: impl IntoIterator<Item = Option<(f64, f64)>>, hue: &'static str) {
        let mut path = String::new();
        let mut is_drawing = false;
        for point in points {
            let Some(point) = point.filter(|&(_, y)| (-0.001..=1.001).contains(&self.y_axis.share(y))) else {
                is_drawing = false;
                continue;
            };
            let (x, y) = self.position(point);
            if is_drawing {
                let _ = write!(path, "L{x:.2} {y:.2}");
            } else {
                // `h0` draws a line of no length, so that round line caps show a lone point as a dot.
                let _ = write!(path, "M{x:.2} {y:.2}h0");
            }
            is_drawing = true;
        }
        self.lines.push(Polyline { path, hue });
    }

    pub fn add_dot(&mut self, point: (f64, f64), hue: &'static str, tooltip: String) {
        let (x, y) = self.position(point);
        self.dots.push(Dot { x, y, hue, tooltip });
    }

    pub fn add_marker(&mut self, x: f64, label: String) {
        self.markers.push(Tick { at: position_percent(self.x_axis.share(x)), label });
    }

    pub fn add_legend(&mut self, hue: &'static str, meaning: &str) {
        self.legend.push((hue, clip::label(meaning)));
    }
}
