//! Flame graphs of the time on the CPU and off it. They hang from their root.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use serde::Serialize;

use super::context::Unavailable;
use super::{Block, Card, Chapter, units};
use crate::model::FunctionResult;
use crate::model::breakdown::{Cause, key, words};
use crate::report::stacks::{Forest, TRUNCATED};
use crate::text::{duration, nanoseconds, percent};

/// The widest are kept.
const MOST_BOXES: usize = 1_200;

#[derive(Serialize)]
pub struct Flame {
    levels: usize,
    /// Each comes before those under it, and those on one level from left to right.
    boxes: Vec<Placed>,
}

#[derive(Serialize)]
struct Placed {
    x: f64,
    width: f64,
    level: usize,
    hue: &'static str,
    label: String,
    figures: String,
}

#[derive(Clone, Copy)]
enum What {
    All,
    Frame(u32),
    Cause(Cause),
}

struct Node {
    what: What,
    time_ns: u128,
    children: Vec<usize>,
}

/// The root is first, and the frames follow in their order.
fn nodes(forest: &Forest, is_on_cpu: bool) -> Vec<Node> {
    let frames = &forest.stacks.frames;
    let node_of = |frame: Option<u32>| frame.map_or(0, |frame| frame as usize + 1);
    let all = [What::All].into_iter().chain((0..frames.len() as u32).map(What::Frame));
    let mut nodes: Vec<Node> = all.map(|what| Node { what, time_ns: 0, children: Vec::new() }).collect();
    for (&(frame, cause), amount) in
        forest.amounts.iter().filter(|((_, cause), _)| cause.is_sampled() == is_on_cpu)
    {
        let (parent, leaf, time_ns) = (node_of(frame), nodes.len(), amount.time_ns.into());
        nodes[parent].time_ns += time_ns;
        // On the CPU, computing goes without saying.
        if cause != Cause::Compute || frame.is_none() {
            nodes[parent].children.push(leaf);
            nodes.push(Node { what: What::Cause(cause), time_ns, children: Vec::new() });
        }
    }
    for (index, frame) in frames.iter().enumerate().rev() {
        let (time_ns, parent) = (nodes[index + 1].time_ns, &mut nodes[node_of(frame.parent)]);
        parent.time_ns += time_ns;
        parent.children.extend((time_ns > 0).then_some(index + 1));
    }
    nodes
}

/// The nodes to draw, and whether that is all of them.
fn widest(nodes: &[Node]) -> (HashSet<usize>, bool) {
    let (mut kept, mut next) = (HashSet::new(), BinaryHeap::from([(0, Reverse(0))]));
    while kept.len() < MOST_BOXES
        && let Some((_, Reverse(index))) = next.pop()
    {
        kept.insert(index);
        next.extend(nodes[index].children.iter().map(|&child| (nodes[child].time_ns, Reverse(child))));
    }
    (kept, next.is_empty())
}

fn card(forest: &Forest, traced_files: &HashSet<&str>, is_on_cpu: bool) -> Option<Card> {
    let nodes = nodes(forest, is_on_cpu);
    let total_ns = Some(nodes[0].time_ns as f64).filter(|&total_ns| total_ns > 0.0)?;

    let (kept, is_whole) = widest(&nodes);

    let (mut boxes, mut waiting) = (Vec::new(), vec![(0, 0, 0_u128)]);
    while let Some((index, level, start_ns)) = waiting.pop() {
        let Node { what, time_ns, ref children } = nodes[index];
        let (hue, label) = match what {
            What::All => ("library", "all".to_owned()),
            What::Cause(cause) if level == 1 => {
                (key(cause), format!("{}, with no Python frame", words(cause)))
            }
            What::Cause(cause) => (key(cause), words(cause).to_owned()),
            What::Frame(frame) => {
                let place = forest.place(frame);
                let hue = if !traced_files.contains(&*place.file) {
                    "library"
                } else if is_on_cpu {
                    "warm"
                } else {
                    "cool"
                };
                (hue, units::label(&format!("{} {place}", place.function)))
            }
        };
        let share = time_ns as f64 / total_ns;
        let figures = format!("{}, {}", duration(time_ns as f64), percent(share));
        // Finer than a chart's places, since zooming magnifies them.
        let [x, width] = [start_ns as f64 / total_ns, share].map(|share| (share * 1e8).round() / 1e6);
        boxes.push(Placed { x, width, level, hue, label, figures });

        let mut children: Vec<usize> =
            children.iter().copied().filter(|child| kept.contains(child)).collect();
        children.sort_by_key(|&child| nodes[child].time_ns);
        let mut end_ns = start_ns + children.iter().map(|&child| nodes[child].time_ns).sum::<u128>();
        for child in children {
            end_ns -= nodes[child].time_ns;
            waiting.push((child, level + 1, end_ns));
        }
    }
    let (title, what) = if is_on_cpu {
        (
            "On the CPU",
            format!(
                "estimated from a sample every {} inside the traced calls",
                nanoseconds(forest.stacks.sample_period_ns)
            ),
        )
    } else {
        (
            "Off the CPU",
            "every wait inside the traced calls, but not the time that a coroutine was suspended".to_owned(),
        )
    };
    let cut = (!is_whole).then_some("the narrowest frames are left out, and --format pprof has them all");
    let notes = [
        Some(&*what),
        Some("grey frames are outside the traced files"),
        cut,
        forest.stacks.is_truncated.then_some(TRUNCATED),
    ];
    let flame = Flame { levels: boxes.iter().map(|placed| placed.level + 1).max()?, boxes };
    Some(
        Card::new(title)
            .note(notes.into_iter().flatten().collect::<Vec<_>>().join("; "))
            .with(Block::Flame(flame)),
    )
}

pub fn chapter(forest: &Forest, functions: &[FunctionResult], unavailable: &mut Unavailable) -> Chapter {
    let traced_files = functions.iter().map(|function| &*function.file).collect();
    let cards =
        [(true, "on-CPU", "CPU sample"), (false, "off-CPU", "wait")].map(|(is_on_cpu, which, event)| {
            let card = card(forest, &traced_files, is_on_cpu);
            if card.is_none() {
                unavailable.add(
                    &format!("the {which} flame graph"),
                    "",
                    &format!("no {event} fell inside a traced call"),
                );
            }
            card
        });
    Chapter::new("Flame graphs", cards.into_iter().flatten())
}
