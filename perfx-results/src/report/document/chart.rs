//! Charts as shapes. Places are in percent from the top left, so a chart fits any width.

use std::fmt::Write as _;

use serde::Serialize;

use super::axis::{Axis, Tick, percent};
use super::{Block, units};

#[derive(Serialize)]
pub struct Chart {
    /// For those who cannot see it.
    description: String,
    #[serde(skip)]
    axes: (Axis, Axis),
    x_ticks: Vec<Tick>,
    y_ticks: Vec<Tick>,
    is_low: bool,
    bars: Vec<Bar>,
    lines: Vec<Line>,
    dots: Vec<Dot>,
    /// Upright lines.
    marks: Vec<Tick>,
    /// Hues and their meanings.
    legend: Vec<(&'static str, String)>,
}

#[derive(Serialize)]
pub struct Bar {
    pub x: f64,
    pub width: f64,
    pub y: f64,
    pub height: f64,
    pub hue: &'static str,
    pub tip: String,
}

#[derive(Serialize)]
struct Line {
    /// SVG's commands and numbers, and nothing else.
    path: String,
    hue: &'static str,
}

#[derive(Serialize)]
struct Dot {
    x: f64,
    y: f64,
    hue: &'static str,
    tip: String,
}

/// A few calls in a million still get a bar that can be seen.
const LEAST_HEIGHT: f64 = 1.5;

impl Chart {
    pub fn new(description: &str, x: Axis, y: Axis) -> Self {
        Self {
            description: units::name(description),
            axes: (x, y),
            x_ticks: x.ticks(),
            y_ticks: y.ticks(),
            is_low: false,
            bars: Vec::new(),
            lines: Vec::new(),
            dots: Vec::new(),
            marks: Vec::new(),
            legend: Vec::new(),
        }
    }

    /// For what has one dimension. Its shapes are at the height 0.5.
    pub fn strip(description: &str, x: Axis) -> Self {
        Self {
            y_ticks: Vec::new(),
            is_low: true,
            ..Self::new(description, x, Axis::linear([1.0], units::plain))
        }
    }

    /// For counts, which have no ticks between whole numbers.
    pub fn counting(description: &str, x: Axis, most: u64) -> Self {
        Self::new(description, x, Axis::linear([most.max(3) as f64], units::plain).roomy())
    }

    pub fn low(self) -> Self {
        Self { is_low: true, ..self }
    }

    fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (percent(self.axes.0.share(x)), percent(1.0 - self.axes.1.share(y)))
    }

    pub fn bar(&mut self, [from, to]: [f64; 2], top: f64, hue: &'static str, tip: String) {
        let (start, end) = (self.axes.0.share(from), self.axes.0.share(to));
        let height = percent(self.axes.1.share(top)).max(LEAST_HEIGHT);
        self.bars.push(Bar {
            x: percent(start),
            width: percent(end - start),
            y: percent(1.0 - height / 100.0),
            height,
            hue,
            tip,
        });
    }

    /// A stretch of the chart that shows `tip` under the pointer.
    pub fn region(&mut self, ends: [f64; 2], hue: &'static str, tip: String) {
        self.bar(ends, f64::MAX, hue, tip);
    }

    /// It breaks at each `None`, and where it leaves the chart.
    pub fn line(&mut self, points: impl IntoIterator<Item = Option<(f64, f64)>>, hue: &'static str) {
        let (mut path, mut is_drawing) = (String::new(), false);
        for point in points {
            let point = point.filter(|&(_, y)| (-0.001..=1.001).contains(&self.axes.1.share(y)));
            if let Some((x, y)) = point.map(|point| self.place(point)) {
                // A lone point is a line of no length, which round ends make a dot.
                let _ = if is_drawing {
                    write!(path, "L{x:.2} {y:.2}")
                } else {
                    write!(path, "M{x:.2} {y:.2}h0")
                };
            }
            is_drawing = point.is_some();
        }
        self.lines.push(Line { path, hue });
    }

    pub fn dot(&mut self, point: (f64, f64), hue: &'static str, tip: String) {
        let (x, y) = self.place(point);
        self.dots.push(Dot { x, y, hue, tip });
    }

    pub fn mark(&mut self, x: f64, label: String) {
        self.marks.push(Tick { at: percent(self.axes.0.share(x)), label });
    }

    pub fn key(&mut self, hue: &'static str, meaning: &str) {
        self.legend.push((hue, units::label(meaning)));
    }

    pub fn block(self) -> Block {
        Block::Chart(Box::new(self))
    }
}
