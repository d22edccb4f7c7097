//! A reason's differential flame graphs. The widths are those of one side, and the colours show the change.

use crate::model::origin::Origin;
use crate::model::reason::{FrameChange, MAX_FRAMES, Reason};
use crate::report::view::elements::{Block, Card, FlameBox, FlameGraph, Placement};
use crate::report::{clip, units};

/// A change of at least this share of the whole difference gets the stronger colour.
const LARGE_SHARE: f64 = 0.5;
/// A library's frame only passes its cost on if one child has this share of it, on both sides.
const MIN_PASSED_SHARE: f64 = 0.95;
const BASELINE: usize = 0;
const CURRENT: usize = 1;

const LEGEND: [(&str, &str); 5] = [
    ("much-more", "grew by half of the difference or more"),
    ("more", "grew"),
    ("same", "no clear change"),
    ("less", "shrank"),
    ("gone", "vanished"),
];

fn hue(reason: &Reason, frame: &FrameChange) -> &'static str {
    let [baseline, current] = frame.cost;
    match current - baseline {
        _ if !frame.has_changed => "same",
        increase if increase >= LARGE_SHARE * (reason.cost[CURRENT] - reason.cost[BASELINE]) => "much-more",
        0.0.. => "more",
        _ if current > 0.0 => "less",
        _ => "gone",
    }
}

fn draw(reason: &Reason, side: usize) -> FlameGraph {
    let frames = &reason.frames;
    let mut children = vec![Vec::new(); frames.len()];
    for (index, frame) in frames.iter().enumerate() {
        if let Some(parent) = frame.parent
            && frame.cost[side] > 0.0
        {
            children[parent as usize].push(index);
        }
    }
    let format = units::for_key(&reason.metric);
    let unit = if reason.is_of_time() { "" } else { " instructions" };
    let describe = |placement: Placement| {
        let frame = &frames[placement.node];
        let has_nearly_all = |&child: &usize| {
            [BASELINE, CURRENT]
                .iter()
                .all(|&side| frames[child].cost[side] >= MIN_PASSED_SHARE * frame.cost[side])
        };
        let [baseline, current] = frame.cost.map(format);
        FlameBox {
            x: placement.x,
            width: placement.width,
            level: placement.level,
            hue: hue(reason, frame),
            label: clip::label(&frame.function),
            passes_on: placement.level > 0
                && Origin::of(&frame.file) != Origin::Application
                && children[placement.node].iter().any(has_nearly_all),
            figures: format!("from {baseline} to {current}{unit}"),
        }
    };
    let placements = Placement::of_tree(|node| frames[node].cost[side], |node| children[node].clone());
    let mut legend = LEGEND.to_vec();
    if side == CURRENT {
        legend.pop();
    }
    let boxes = placements.into_iter().map(describe).collect();
    FlameGraph {
        is_of_work: !reason.is_of_time(),
        legend,
        ..FlameGraph::new(boxes, frames.len() < MAX_FRAMES)
    }
}

pub fn cards(reason: &Reason) -> Vec<Card> {
    let [whole, _, ..] = &reason.frames[..] else { return Vec::new() };
    let measure = if reason.is_of_time() { "time" } else { "instructions" };
    let mut cards = Vec::new();
    if whole.cost[CURRENT] > 0.0 {
        let card = Card::detail("Differential flame graph").note(format!(
            "a frame's width is its {measure} on the current side, and its colour is the change"
        ));
        cards.push(card.with(Block::FlameGraph(draw(reason, CURRENT))));
    }
    if whole.cost[BASELINE] > 0.0 {
        let card = Card::detail("The baseline, with what vanished")
            .note(format!("a frame's width is its {measure} in the baseline"))
            .with(Block::FlameGraph(draw(reason, BASELINE)));
        cards.push(Card { is_folded: true, ..card });
    }
    cards
}
