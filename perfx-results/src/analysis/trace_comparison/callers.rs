//! Reads from a trace's call tree how much of each function ran inside each traced caller.

use std::collections::BTreeMap;

use crate::model::{FunctionResult, Node, Trace};

/// A function needs this many calls to serve as a caller. One with fewer, such as `main`, gives no estimate
/// of how much its calls vary.
const MIN_CALLER_CALLS: u64 = 5;

/// One function's calls inside one caller, at any depth.
#[derive(Clone, Copy)]
pub struct CallsInCaller<'a> {
    pub caller: &'a FunctionResult,
    /// The number of the caller's own calls.
    pub caller_calls: f64,
    pub calls: f64,
    pub wall_ns: f64,
}

/// One function's calls, grouped by the name of the outermost traced caller that has `MIN_CALLER_CALLS` calls
/// and is not recursive.
pub type CallsByCaller<'a> = BTreeMap<&'a str, CallsInCaller<'a>>;

/// Returns each function's calls by caller, under the function's name.
pub fn by_function(trace: &Trace) -> BTreeMap<&str, CallsByCaller<'_>> {
    let functions: BTreeMap<&str, &FunctionResult> =
        trace.functions.iter().map(|function| (function.name.as_str(), function)).collect();
    let mut by_function: BTreeMap<&str, CallsByCaller> = BTreeMap::new();
    let mut caller_calls: BTreeMap<&str, f64> = BTreeMap::new();
    let mut to_visit: Vec<(&Node, Option<&FunctionResult>)> =
        trace.tree.iter().map(|root| (root, None)).collect();
    while let Some((node, mut caller)) = to_visit.pop() {
        if let Some(caller) = caller {
            let empty = CallsInCaller { caller, caller_calls: 0.0, calls: 0.0, wall_ns: 0.0 };
            let sum = by_function.entry(&node.function).or_default().entry(&caller.name).or_insert(empty);
            sum.calls += node.calls as f64;
            sum.wall_ns += node.wall_ns as f64;
        } else if let Some(function) = functions.get(node.function.as_str())
            && node.calls >= MIN_CALLER_CALLS
            && function.recursive_calls == 0
        {
            *caller_calls.entry(&node.function).or_default() += node.calls as f64;
            caller = Some(function);
        }
        to_visit.extend(node.children.iter().map(|child| (child, caller)));
    }
    for (caller, sum) in by_function.values_mut().flatten() {
        sum.caller_calls = caller_calls[caller];
    }
    by_function
}
