//! A flame graph as boxes to draw, with its root at the top.

use serde::Serialize;

#[derive(Serialize)]
pub struct FlameGraph {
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
    /// The box's time and its share of the whole, for the tooltip.
    pub figures: String,
}
