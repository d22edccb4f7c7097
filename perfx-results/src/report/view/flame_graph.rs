//! A trace's flame graphs: one of the time on the CPU, and one of the time off it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use super::elements::{Block, Card, FlameBox, FlameGraph, Placement, Section, Visibility};
use super::unavailable::Unavailable;
use crate::model::Trace;
use crate::model::breakdown::{self, Cause};
use crate::model::origin::Origin;
use crate::report::checked_stacks::{CheckedStacks, TRUNCATED, Totals};
use crate::report::clip;
use crate::text::{duration, nanoseconds, percent};

/// A graph with more nodes than this keeps only the widest.
const MAX_BOXES: usize = 1_200;
/// The index of the root among the nodes.
const ROOT: usize = 0;
/// A frame only passes its time on if it keeps less than this share. Even thin middleware does some work
/// before and after its one call.
const MAX_KEPT_SHARE: f64 = 0.1;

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
    /// The node, or one under it, is a frame of the user's code.
    has_own_code: bool,
    children: Vec<usize>,
}

impl Node {
    fn new(kind: NodeKind, time_ns: u128) -> Self {
        Self { kind, time_ns, has_own_code: false, children: Vec::new() }
    }
}

/// Gives the index of a frame's node. Time without a Python frame belongs to the root.
fn node_index(frame: Option<u32>) -> usize {
    frame.map_or(ROOT, |frame| frame as usize + 1)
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
    /// The files of the functions that the user named. They count as the user's, even in a library.
    traced_files: &'a HashSet<&'a str>,
    graph: Graph,
}

impl GraphBuilder<'_> {
    fn is_own(&self, frame: u32) -> bool {
        let file = &*self.stacks.place(frame).file;
        self.traced_files.contains(file) || Origin::of(file) == Origin::Application
    }

    /// Builds the tree: the root, then a node for each frame in its order, and then the causes.
    fn build_tree(&self, totals: &Totals) -> Vec<Node> {
        let frames = &self.stacks.stacks.frames;
        let mut nodes = vec![Node::new(NodeKind::Root, 0)];
        nodes.extend((0..frames.len() as u32).map(|frame| Node::new(NodeKind::Frame(frame), 0)));

        for (&(frame, cause), total) in totals {
            if cause.is_sampled() != (self.graph == Graph::OnCpu) {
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
                nodes[child].has_own_code |= self.is_own(index as u32);
                let has_own_code = nodes[child].has_own_code;
                let parent = &mut nodes[node_index(frame.parent)];
                parent.has_own_code |= has_own_code;
                parent.time_ns += time_ns;
                parent.children.push(child);
            }
        }
        nodes
    }

    /// Returns whether a node is a library's frame that passes nearly all its time to one other frame.
    fn passes_on(&self, node: &Node, nodes: &[Node], kept: &HashSet<usize>) -> bool {
        let NodeKind::Frame(frame) = node.kind else { return false };
        let Some(&widest) = node.children.iter().max_by_key(|&&child| nodes[child].time_ns) else {
            return false;
        };
        let rest_ns = (node.time_ns - nodes[widest].time_ns) as f64;
        let hides_own_code = node.children.iter().any(|&child| child != widest && nodes[child].has_own_code);
        !self.is_own(frame)
            && !hides_own_code
            && kept.contains(&widest)
            && matches!(nodes[widest].kind, NodeKind::Frame(_))
            && rest_ns < MAX_KEPT_SHARE * node.time_ns as f64
    }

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
                    _ if !self.is_own(frame) => "library",
                    Graph::OnCpu => "warm",
                    Graph::OffCpu => "cool",
                };
                (hue, clip::label(&format!("{} {place}", place.function)))
            }
        }
    }

    fn place_boxes(&self, nodes: &[Node], kept: &HashSet<usize>) -> Vec<FlameBox> {
        let time_ns = |node: usize| nodes[node].time_ns as f64;
        let kept_children =
            |node: usize| nodes[node].children.iter().copied().filter(|child| kept.contains(child)).collect();
        let describe = |Placement { node, x, width, level }| {
            let (hue, label) = self.hue_and_label(nodes[node].kind, level);
            let figures = format!("{}, {}", duration(time_ns(node)), percent(time_ns(node) / time_ns(ROOT)));
            FlameBox {
                x,
                width,
                level,
                hue,
                label,
                passes_on: self.passes_on(&nodes[node], nodes, kept),
                figures,
            }
        };
        Placement::of_tree(time_ns, kept_children).into_iter().map(describe).collect()
    }

    /// Gives a graph with no boxes if `totals` has no time of this graph's kind.
    fn draw(&self, totals: &Totals) -> FlameGraph {
        let nodes = self.build_tree(totals);
        let (kept, is_whole) = widest_nodes(&nodes);
        let boxes = if nodes[ROOT].time_ns == 0 { Vec::new() } else { self.place_boxes(&nodes, &kept) };
        FlameGraph::new(boxes, is_whole)
    }

    /// Gives `None` if the graph has no time in it.
    fn card(&self) -> Option<Card> {
        let of_all_calls = self.draw(&self.stacks.totals);
        if of_all_calls.boxes.is_empty() {
            return None;
        }
        let period = nanoseconds(self.stacks.stacks.sample_period_ns);
        let mut card = match self.graph {
            Graph::OnCpu => Card::new("On the CPU")
                .note(format!("estimated from a sample every {period} inside the traced calls")),
            Graph::OffCpu => Card::new("Off the CPU")
                .note("every wait inside the traced calls, but not the time that a coroutine was suspended"),
        };
        card = card.note("grey frames are in libraries");
        if !of_all_calls.is_whole {
            card = card.note("the narrowest frames are left out, and --format pprof has them all");
        }
        if self.stacks.stacks.is_truncated {
            card = card.note(TRUNCATED);
        }
        card = card.with(Block::FlameGraph(of_all_calls));
        if !self.stacks.slow_totals.is_empty() {
            let of_slow_calls = FlameGraph { is_of_slow_calls: true, ..self.draw(&self.stacks.slow_totals) };
            card = card.with(Block::FlameGraph(of_slow_calls));
        }
        Some(card)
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
    let named = trace.functions.iter().filter(|function| !function.is_entry_point());
    let traced_files = named.map(|function| &*function.file).collect();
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
    if !cards.is_empty() {
        cards.insert(
            0,
            Card::untitled(Block::FlameControls { has_slow_calls: !stacks.slow_totals.is_empty() }),
        );
    }
    cards
}

pub fn section(trace: &Trace, unavailable: &mut Unavailable) -> Section {
    Section::new("Flame graphs", cards(trace, unavailable)).shown(Visibility::DETAIL)
}
