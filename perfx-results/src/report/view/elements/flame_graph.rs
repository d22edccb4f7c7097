//! A flame graph as boxes to draw, with its root at the top.

use serde::Serialize;

#[derive(Serialize)]
pub struct FlameGraph {
    /// The graph has the slow calls alone. It takes the place of the graph of all calls when the reader asks.
    pub is_of_slow_calls: bool,
    /// No box was left out for being too narrow.
    pub is_whole: bool,
    pub levels: usize,
    /// Each box comes before those under it, and the boxes of one level run from left to right.
    pub boxes: Vec<FlameBox>,
}

#[derive(Serialize)]
pub struct FlameBox {
    /// The left edge and the width are in percent of the graph's width.
    pub x: f64,
    pub width: f64,
    /// The root is at level 0.
    pub level: usize,
    pub hue: &'static str,
    pub label: String,
    /// The box is a library's frame that only passes its time on to its first child. A run of such boxes is
    /// folded into one.
    pub passes_on: bool,
    /// The box's time and its share of the whole, for the tooltip.
    pub figures: String,
}
