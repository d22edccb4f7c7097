//! Reads from a trace's call tree how much of each function ran inside each traced caller.

use std::collections::BTreeMap;

use crate::model::Node;
use crate::model::run::{Measurement, Run};

/// A caller with fewer calls, such as `main`, says nothing of the spread between its calls.
const LEAST_CALLS: u64 = 5;

/// One function's calls inside one caller, at any depth.
#[derive(Clone, Copy)]
pub struct Inside<'a> {
    pub caller: &'a Measurement,
    pub caller_calls: f64,
    pub calls: f64,
    pub wall_ns: f64,
}

/// By the function's name, and then by that of its outermost caller with enough calls.
pub type Callers<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Inside<'a>>>;

pub fn of(run: &Run) -> Callers<'_> {
    let by_name: BTreeMap<&str, &Measurement> =
        run.functions.iter().map(|function| (function.name.as_str(), function)).collect();
    let mut callers = Callers::new();
    let mut caller_calls: BTreeMap<&str, f64> = BTreeMap::new();
    let mut waiting: Vec<(&Node, Option<&Measurement>)> = run.tree.iter().map(|root| (root, None)).collect();
    while let Some((node, mut caller)) = waiting.pop() {
        if let Some(caller) = caller {
            let empty = Inside { caller, caller_calls: 0.0, calls: 0.0, wall_ns: 0.0 };
            let inside = callers.entry(&node.function).or_default().entry(&caller.name).or_insert(empty);
            inside.calls += node.calls as f64;
            inside.wall_ns += node.wall_ns as f64;
        } else if let Some(function) = by_name.get(node.function.as_str())
            && node.calls >= LEAST_CALLS
            && function.recursive_calls == 0
        {
            *caller_calls.entry(&node.function).or_default() += node.calls as f64;
            caller = Some(function);
        }
        waiting.extend(node.children.iter().map(|child| (child, caller)));
    }
    for (name, inside) in callers.values_mut().flatten() {
        inside.caller_calls = caller_calls[name];
    }
    callers
}
