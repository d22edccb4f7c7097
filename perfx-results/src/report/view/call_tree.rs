//! The tree of which traced function ran inside which.

use std::collections::HashMap;
use std::iter;

use super::cells::count_cell;
use super::elements::{Card, Cell, Column, Limit, Section, Table, Text};
use crate::model::{Completeness, Node, Trace};
use crate::text::nanoseconds;

const NODES: Limit = Limit { summary: 40, full: 200 };

/// Yields each node with its depth, a parent before its children.
fn depth_first(roots: &[Node]) -> impl Iterator<Item = (usize, &Node)> {
    let mut pending: Vec<(usize, &Node)> = roots.iter().rev().map(|root| (0, root)).collect();
    iter::from_fn(move || {
        let (depth, node) = pending.pop()?;
        pending.extend(node.children.iter().rev().map(|child| (depth + 1, child)));
        Some((depth, node))
    })
}

/// Gives `None` unless some traced call ran inside another.
pub fn section(trace: &Trace) -> Option<Section> {
    if trace.tree.iter().all(|root| root.children.is_empty()) {
        return None;
    }
    // A node has only its function's name, so that is how its lower bounds are looked up.
    let by_name: HashMap<&str, Completeness> =
        trace.functions.iter().map(|function| (function.name.as_str(), function.completeness())).collect();
    let seen = |node: &Node| by_name.get(node.function.as_str()).copied().unwrap_or_default();
    let longest_ns = trace.tree.iter().map(|root| root.wall_ns).fold(1, u64::max) as f64;

    let table = Table::of(depth_first(&trace.tree), NODES)
        .column(Column::name(Text::detail("function")), |&(depth, node)| Cell {
            depth,
            ..Cell::code(&node.function)
        })
        .column(Column::figure("calls"), |(_, node)| count_cell(node.calls, seen(node)))
        .column(Column::figure("errors").detail(), |(_, node)| count_cell(node.errors, seen(node)))
        .column(Column::figure("total"), |(_, node)| {
            Cell::from(seen(node).total(nanoseconds(node.wall_ns)))
                .bar(node.wall_ns as f64 / longest_ns, "main")
        })
        .column(Column::figure("self"), |(_, node)| seen(node).total(nanoseconds(node.self_ns)));
    let card = Card::untitled(table).note("self is the time outside the traced calls within").attached();
    Some(Section::new("Call tree", [card]))
}
