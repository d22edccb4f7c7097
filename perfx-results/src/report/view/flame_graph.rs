//! A trace's flame graphs: one of the time on the CPU, and one of the time off it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use super::elements::{Block, Card, FlameBox, FlameGraph, Section, Visibility};
use super::unavailable::Unavailable;
use crate::model::Trace;
use crate::model::breakdown::{self, Cause};
use crate::report::checked_stacks::{CheckedStacks, TRUNCATED};
use crate::report::clip;
use crate::text::{duration, nanoseconds, percent};

/// A graph with more nodes than this keeps only the widest.
const MAX_BOXES: usize = 1_200;
/// The index of the root among the nodes.
const ROOT: usize = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Graph {
    OnCpu,
    OffCpu,
}

#[derive(Clone, Copy)]
enum NodeKind {
    Root,
    Frame(u32),
    /// A leaf that says what its parent spent the time on.
    Cause(Cause),
}

struct Node {
    kind: NodeKind,
    /// The time includes that of the children.
    time_ns: u128,
    children: Vec<usize>,
}

impl Node {
    fn new(kind: NodeKind, time_ns: u128) -> Self {
        Self { kind, time_ns, children: Vec::new() }
    }
}

/// Gives the index of a frame's node. Time without a Python frame belongs to the root.
fn node_index(frame: Option<u32>) -> usize {
    frame.map_or(ROOT, |frame| frame as usize + 1)
}

/// Builds the tree: the root, then a node for each frame in its order, and then the causes.
fn build_tree(stacks: &CheckedStacks, graph: Graph) -> Vec<Node> {
    let frames = &stacks.stacks.frames;
    let mut nodes = vec![Node::new(NodeKind::Root, 0)];
    nodes.extend((0..frames.len() as u32).map(|frame| Node::new(NodeKind::Frame(frame), 0)));

    for (&(frame, cause), total) in &stacks.totals {
        if cause.is_sampled() != (graph == Graph::OnCpu) {
            continue;
        }
        let parent = node_index(frame);
        nodes[parent].time_ns += u128::from(total.time_ns);
        // Computing is the usual cause on the CPU, so it gets no leaf under a frame. Every other cause gets
        // one.
        if cause != Cause::Compute || frame.is_none() {
            let leaf = nodes.len();
            nodes[parent].children.push(leaf);
            nodes.push(Node::new(NodeKind::Cause(cause), total.time_ns.into()));
        }
    }
    // A parent comes before its children, so going backwards completes each node before its parent.
    for (index, frame) in frames.iter().enumerate().rev() {
        let child = node_index(Some(index as u32));
        let time_ns = nodes[child].time_ns;
        if time_ns > 0 {
            let parent = &mut nodes[node_index(frame.parent)];
            parent.time_ns += time_ns;
            parent.children.push(child);
        }
    }
    nodes
}

/// Picks the nodes to draw, and says whether those are all that the tree has.
fn widest_nodes(nodes: &[Node]) -> (HashSet<usize>, bool) {
    let mut kept = HashSet::new();
    let mut candidates = BinaryHeap::from([(0, Reverse(ROOT))]);
    while kept.len() < MAX_BOXES
        && let Some((_, Reverse(index))) = candidates.pop()
    {
        kept.insert(index);
        candidates.extend(nodes[index].children.iter().map(|&child| (nodes[child].time_ns, Reverse(child))));
    }
    (kept, candidates.is_empty())
}

struct GraphBuilder<'a> {
    stacks: &'a CheckedStacks<'a>,
    traced_files: &'a HashSet<&'a str>,
    graph: Graph,
}

impl GraphBuilder<'_> {
    fn hue_and_label(&self, kind: NodeKind, level: usize) -> (&'static str, String) {
        match kind {
            NodeKind::Root => ("library", "all".to_owned()),
            NodeKind::Cause(cause) => {
                let remark = if level == 1 { ", with no Python frame" } else { "" };
                (breakdown::key(cause), format!("{}{remark}", breakdown::words(cause)))
            }
            NodeKind::Frame(frame) => {
                let place = self.stacks.place(frame);
                let hue = match self.graph {
                    _ if !self.traced_files.contains(&*place.file) => "library",
                    Graph::OnCpu => "warm",
                    Graph::OffCpu => "cool",
                };
                (hue, clip::label(&format!("{} {place}", place.function)))
            }
        }
    }

    /// Places the `kept` nodes, with the widest of each node's children on the left.
    fn place_boxes(&self, nodes: &[Node], kept: &HashSet<usize>) -> Vec<FlameBox> {
        let total_ns = nodes[ROOT].time_ns as f64;
        // Positions are finer than a chart's, since zooming magnifies them.
        let to_percent = |time_ns: u128| (time_ns as f64 / total_ns * 1e8).round() / 1e6;

        let mut boxes = Vec::new();
        let mut pending = vec![(ROOT, 0, 0_u128)];
        while let Some((index, level, start_ns)) = pending.pop() {
            let node = &nodes[index];
            let (hue, label) = self.hue_and_label(node.kind, level);
            let time_ns = node.time_ns as f64;
            let figures = format!("{}, {}", duration(time_ns), percent(time_ns / total_ns));
            boxes.push(FlameBox {
                x: to_percent(start_ns),
                width: to_percent(node.time_ns),
                level,
                hue,
                label,
                figures,
            });

            // The children are pushed from right to left, so that the leftmost is placed next.
            let mut children: Vec<usize> =
                node.children.iter().copied().filter(|child| kept.contains(child)).collect();
            children.sort_by_key(|&child| nodes[child].time_ns);
            let mut edge_ns = start_ns + children.iter().map(|&child| nodes[child].time_ns).sum::<u128>();
            for child in children {
                edge_ns -= nodes[child].time_ns;
                pending.push((child, level + 1, edge_ns));
            }
        }
        boxes
    }

    /// Gives `None` if the graph has no time in it.
    fn card(&self) -> Option<Card> {
        let nodes = build_tree(self.stacks, self.graph);
        if nodes[ROOT].time_ns == 0 {
            return None;
        }
        let (kept, is_whole) = widest_nodes(&nodes);
        let boxes = self.place_boxes(&nodes, &kept);
        let levels = boxes.iter().map(|placed| placed.level + 1).max()?;

        let period = nanoseconds(self.stacks.stacks.sample_period_ns);
        let mut card = match self.graph {
            Graph::OnCpu => Card::new("On the CPU")
                .note(format!("estimated from a sample every {period} inside the traced calls")),
            Graph::OffCpu => Card::new("Off the CPU")
                .note("every wait inside the traced calls, but not the time that a coroutine was suspended"),
        };
        card = card.note("grey frames are outside the traced files");
        if !is_whole {
            card = card.note("the narrowest frames are left out, and --format pprof has them all");
        }
        if self.stacks.stacks.is_truncated {
            card = card.note(TRUNCATED);
        }
        Some(card.with(Block::FlameGraph(FlameGraph { levels, boxes })))
    }
}

fn cards(trace: &Trace, unavailable: &mut Unavailable) -> Vec<Card> {
    let stacks = match CheckedStacks::of(trace) {
        Ok(stacks) => stacks,
        Err(reason) => {
            unavailable.add("stacks, for flame graphs", "", &reason.to_string());
            return Vec::new();
        }
    };
    let traced_files = trace.functions.iter().map(|function| &*function.file).collect();
    let mut cards = Vec::new();
    for (graph, name, event) in [(Graph::OnCpu, "on-CPU", "CPU sample"), (Graph::OffCpu, "off-CPU", "wait")] {
        let builder = GraphBuilder { stacks: &stacks, traced_files: &traced_files, graph };
        if let Some(card) = builder.card() {
            cards.push(card);
        } else {
            let reason = format!("no {event} fell inside a traced call");
            unavailable.add(&format!("the {name} flame graph"), "", &reason);
        }
    }
    cards
}

pub fn section(trace: &Trace, unavailable: &mut Unavailable) -> Section {
    Section::new("Flame graphs", cards(trace, unavailable)).shown(Visibility::DETAIL)
}
