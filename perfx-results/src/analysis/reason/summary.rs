//! Puts a reason into one sentence.

use crate::model::reason::{CallChange, FunctionChange, LineChange, Reason, place};
use crate::text::{duration, percent, plural_ending, with_commas};

/// A place with more than this share of the difference is offset by savings elsewhere.
const MAX_SHARE: f64 = 1.1;

fn increase([baseline, current]: [f64; 2]) -> f64 {
    current - baseline
}

fn times(calls: u64) -> String {
    if calls == 1 { "once".to_owned() } else { format!("{} times", with_commas(calls)) }
}

fn more_often([baseline, current]: [u64; 2]) -> String {
    format!("{}, up from {}", times(current), with_commas(baseline))
}

fn amount(reason: &Reason, cost: f64) -> String {
    if reason.is_of_time() { duration(cost) } else { with_commas(cost.round() as u64) }
}

fn located(function: &str, file: &str, line: u32) -> String {
    if file.is_empty() { function.to_owned() } else { format!("{function} ({})", place(file, line)) }
}

fn opening(reason: &Reason) -> String {
    let difference = increase(reason.cost);
    let amount = amount(reason, difference);
    let change = if reason.metric.ends_with("cpu_ns") {
        format!("uses {amount} more CPU time")
    } else if reason.is_of_time() {
        format!("takes {amount} longer")
    } else {
        format!(
            "executes {amount} more instruction{}",
            plural_ending(difference.round() as u64, "instruction")
        )
    };
    let state = match reason.metric.split('_').next() {
        Some("cold") => " with a cold cache",
        Some("warm") => " with a warm cache",
        _ => "",
    };
    format!("{} {change}{state}", reason.function)
}

/// Says what a line does more of.
fn line_detail(line: &LineChange) -> Option<String> {
    match (&line.callee, &line.inside) {
        (Some(CallChange { function, calls, .. }), _) => {
            Some(format!(", which now calls {function} {}", more_often(*calls)))
        }
        (None, Some(library)) => Some(format!(", inside {library}")),
        (None, None) => None,
    }
}

/// Says how much of the difference lies in `subject`, and then adds `detail`.
fn share_of(reason: &Reason, cost: [f64; 2], subject: &str, detail: &str) -> String {
    let share = increase(cost) / increase(reason.cost);
    let has_savings = reason.functions.iter().any(|function| increase(function.cost) < 0.0);
    // Without a saving that stands out from the noise, the excess of an estimate is noise too.
    if share > MAX_SHARE && (has_savings || !reason.is_of_time()) {
        let added = amount(reason, increase(cost));
        let saved = amount(reason, increase(cost) - increase(reason.cost));
        let comma = if detail.is_empty() { "" } else { "," };
        format!("{subject}{detail}{comma} adds {added}, and other code saves {saved}")
    } else {
        format!("{} of that is in {subject}{detail}", percent(share.min(1.0)))
    }
}

/// Names the function with the largest increase, and its line if one has most of that.
fn main_cost(reason: &Reason) -> Option<String> {
    let mut grown_lines = reason.lines.iter().filter(|line| increase(line.cost) > 0.0);
    // A function's total has more noise than one of its lines, so the top line's function may not be listed.
    let top_line_increase = reason.lines.first().map_or(0.0, |line| increase(line.cost));
    let is_main = |function: &&FunctionChange| {
        let has_top_line = reason.lines.first().is_some_and(|line| line.function == function.function);
        increase(function.cost) > if has_top_line { 0.0 } else { top_line_increase.max(0.0) }
    };
    let Some(function) = reason.functions.first().filter(is_main) else {
        let line = grown_lines.next()?;
        let subject = located(&line.function, &line.file, line.line);
        return Some(share_of(reason, line.cost, &subject, &line_detail(line).unwrap_or_default()));
    };
    let main_line = grown_lines
        .find(|line| line.function == function.function && line.file == function.file)
        .filter(|line| increase(line.cost) >= increase(function.cost) / 2.0);
    let number = main_line.map_or(function.line, |line| line.line);
    let detail = match function.calls {
        Some(calls) if calls[0] > 0 && calls[1] > calls[0] => {
            format!(", which is now called {}", more_often(calls))
        }
        // Under `--vs` the benchmark itself is never called in the baseline, which is no news.
        Some([0, calls]) if calls > 0 && function.function != reason.function => {
            format!(", which is now called {}, and was not before", times(calls))
        }
        _ => main_line.and_then(line_detail).unwrap_or_default(),
    };
    let subject = located(&function.function, &function.file, number);
    Some(share_of(reason, function.cost, &subject, &detail))
}

pub fn sentence(reason: &Reason) -> String {
    let opening = opening(reason);
    if let Some(cost) = main_cost(reason) {
        return format!("{opening}; {cost}");
    }
    let calls = reason.calls.first().map(|CallChange { function, calls, from }| {
        let from = from.as_ref().map(|from| format!(" (from {from})")).unwrap_or_default();
        format!("it now calls {function}{from} {}", more_often(*calls))
    });
    let no_place = match reason.frames.len() {
        0 => None,
        1 => Some("that is in native code, outside every Python function".to_owned()),
        _ if reason.is_of_time() => {
            Some("no single function or line accounts for that beyond the noise".to_owned())
        }
        _ => Some("that is spread over many functions".to_owned()),
    };
    match (no_place, calls) {
        (Some(no_place), Some(calls)) => format!("{opening}; {no_place}, but {calls}"),
        (Some(only), None) | (None, Some(only)) => format!("{opening}; {only}"),
        (None, None) => format!("{opening}; perfx could not tell where"),
    }
}
