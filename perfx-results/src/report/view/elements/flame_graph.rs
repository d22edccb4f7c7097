//! A flame graph as boxes to draw, with its root at the top.

use serde::Serialize;

#[derive(Serialize)]
pub struct FlameGraph {
    /// The graph has the slow calls alone. It takes the place of the graph of all calls when the reader asks.
    pub is_of_slow_calls: bool,
    /// No box was left out for being too narrow.
    pub is_whole: bool,
    /// The widths stand for instructions, and not for time.
    pub is_of_work: bool,
    /// Each hue with its meaning. It is empty if the card's note explains the colours.
    pub legend: Vec<(&'static str, &'static str)>,
    pub levels: usize,
    /// Each box comes before those under it, and the boxes of one level run from left to right.
    pub boxes: Vec<FlameBox>,
}

impl FlameGraph {
    pub fn new(boxes: Vec<FlameBox>, is_whole: bool) -> Self {
        let levels = boxes.iter().map(|placed| placed.level + 1).max().unwrap_or(0);
        Self { is_of_slow_calls: false, is_whole, is_of_work: false, legend: Vec::new(), levels, boxes }
    }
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

/// Where the box of one node of a tree lies. The other fields are those of [`FlameBox`].
pub struct Placement {
    pub node: usize,
    pub x: f64,
    pub width: f64,
    pub level: usize,
}

impl Placement {
    /// Places the tree whose root is node 0, with the widest of each node's children on the left. The order is
    /// that of [`FlameGraph::boxes`].
    pub fn of_tree(weight: impl Fn(usize) -> f64, children: impl Fn(usize) -> Vec<usize>) -> Vec<Self> {
        // Positions are finer than a chart's, since zooming magnifies them.
        let to_percent = |part: f64| ((part / weight(0)).clamp(0.0, 1.0) * 1e8).round() / 1e6;
        let mut placements = Vec::new();
        let mut pending = vec![(0, 0, 0.0)];
        while let Some((node, level, start)) = pending.pop() {
            placements.push(Self { node, x: to_percent(start), width: to_percent(weight(node)), level });

            // The children are pushed from right to left, so that the leftmost is placed next.
            let mut children = children(node);
            children.sort_by(|&one, &other| weight(one).total_cmp(&weight(other)));
            let mut edge = start + children.iter().map(|&child| weight(child)).sum::<f64>();
            for child in children {
                edge -= weight(child);
                pending.push((child, level + 1, edge));
            }
        }
        placements
    }
}
