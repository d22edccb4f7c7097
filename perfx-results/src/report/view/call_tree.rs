//! The tree of which function ran inside which, and the callees that took most time.

use std::collections::HashMap;

use super::cells::count_cell;
use super::elements::{Card, Cell, Column, Limit, Section, Table, Text, Visibility};
use super::folding::{self, Role, TreeNode};
use crate::model::callees::Callees;
use crate::model::{Completeness, FunctionResult, Node, Trace};
use crate::text::nanoseconds;

pub const ANCHOR: &str = "call-tree";
const NODES: Limit = Limit { summary: 40, full: 200 };
const CALLEES: Limit = Limit { summary: 0, full: 20 };

impl TreeNode for Node {
    fn name(&self) -> &str {
        &self.function
    }

    fn wall_ns(&self) -> u64 {
        self.wall_ns
    }

    fn self_ns(&self) -> u64 {
        self.self_ns
    }

    fn children(&self) -> &[Self] {
        &self.children
    }
}

fn package(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// Tells the traced functions, the user's callees and the libraries' callees apart, by their names.
struct Roles<'a> {
    by_name: HashMap<&'a str, Role>,
    /// The list of callees may be cut short, so any other name is judged by its top-level package.
    by_package: HashMap<&'a str, Role>,
}

impl<'a> Roles<'a> {
    fn new(functions: &'a [FunctionResult], callees: &'a Callees) -> Self {
        let mut roles = Self { by_name: HashMap::new(), by_package: HashMap::new() };
        for callee in &callees.functions {
            let role = if callee.is_own { Role::Own } else { Role::Library };
            roles.by_name.insert(&callee.name, role);
            let of_package = roles.by_package.entry(package(&callee.name)).or_insert(role);
            if callee.is_own {
                *of_package = Role::Own;
            }
        }
        roles.by_name.extend(functions.iter().map(|function| (function.name.as_str(), Role::Traced)));
        roles
    }

    fn of(&self, name: &str) -> Role {
        self.by_name.get(name).or_else(|| self.by_package.get(package(name))).copied().unwrap_or(Role::Own)
    }
}

/// Returns how complete the callees' figures are. A callee is timed only while a traced call is.
fn completeness_of_callees(trace: &Trace) -> Completeness {
    trace.functions.iter().map(FunctionResult::completeness).max().unwrap_or_default()
}

pub fn tree_card(trace: &Trace, limit: Limit) -> Card {
    // A node has only its function's name, so that is how its lower bounds are looked up.
    let by_name: HashMap<&str, Completeness> =
        trace.functions.iter().map(|function| (function.name.as_str(), function.completeness())).collect();
    let of_callees = completeness_of_callees(trace);
    let seen = |node: &Node| by_name.get(node.function.as_str()).copied().unwrap_or(of_callees);
    let longest_ns = trace.tree.iter().map(|root| root.wall_ns).fold(1, u64::max) as f64;
    let roles = trace.callees.as_ref().map(|callees| Roles::new(&trace.functions, callees));
    let role_of = |node: &Node| roles.as_ref().map_or(Role::Traced, |roles| roles.of(&node.function));

    let table = Table::of(folding::rows(&trace.tree, role_of), limit)
        .column(Column::name(Text::detail("function")), folding::Row::name_cell)
        .column(Column::figure("calls"), |row| count_cell(row.node.calls, seen(row.node)))
        .column(Column::figure("errors").detail(), |row| count_cell(row.node.errors, seen(row.node)))
        .column(Column::figure("total"), |row| {
            Cell::from(seen(row.node).total(nanoseconds(row.node.wall_ns)))
                .bar(row.node.wall_ns as f64 / longest_ns, "main")
        })
        .column(Column::figure("self"), |row| seen(row.node).total(nanoseconds(row.self_ns)));
    let card = Card::untitled(table).attached();
    match trace.callees {
        Some(_) => card.note("self is the time outside the timed calls within").note(folding::NOTE),
        None => card.note("self is the time outside the traced calls within"),
    }
}

fn callees_card(callees: &Callees, seen: Completeness) -> Card {
    let longest_ns = callees.functions.iter().map(|callee| callee.self_ns).fold(1, u64::max) as f64;
    let table = Table::top(&callees.functions, CALLEES)
        .column(Column::name("function"), |callee| Cell {
            is_muted: !callee.is_own,
            ..Cell::code(&callee.name)
        })
        .column(Column::figure("calls"), |callee| count_cell(callee.calls, seen))
        .column(Column::figure("errors"), |callee| count_cell(callee.errors, seen))
        .column(Column::figure("total"), |callee| seen.total(nanoseconds(callee.wall_ns)))
        .column(Column::figure("self"), |callee| {
            Cell::from(seen.total(nanoseconds(callee.self_ns)))
                .bar(callee.self_ns as f64 / longest_ns, "main")
        });
    Card::detail("Callees with the most self time").with(table)
}

/// Gives `None` unless some timed call ran inside another.
pub fn section(trace: &Trace) -> Option<Section> {
    if trace.tree.iter().all(|root| root.children.is_empty()) {
        return None;
    }
    let mut cards = vec![tree_card(trace, NODES)];
    cards.extend(trace.callees.as_ref().map(|callees| callees_card(callees, completeness_of_callees(trace))));
    let visibility = Visibility::detail_unless(!trace.has_only_entry_points());
    Some(Section { anchor: Some(ANCHOR.to_owned()), ..Section::new("Call tree", cards).shown(visibility) })
}
