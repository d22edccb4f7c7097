//! Draws when the callees and the waits of one call happened.

use super::elements::{Interval, Timeline};
use crate::model::Call;
use crate::model::breakdown;
use crate::model::call_profile::{CallSpan, CallWait};

/// A timeline has at most this many spans, and as many waits.
const MAX_BOXES: usize = 200;
const MAX_SPAN_ROWS: usize = 16;
/// A library's span is left out if one span directly inside it has this share of its time.
const PASSED_ON_SHARE: f64 = 0.9;

/// Returns whether a library's span only passes its time on. `later` are the spans that began after it.
fn passes_time_on(span: &CallSpan, later: &[CallSpan]) -> bool {
    let inside = later.iter().take_while(|other| other.depth > span.depth);
    let longest_ns = inside.map(|other| other.wall_ns).max();
    !span.is_own && longest_ns.is_some_and(|time_ns| time_ns as f64 >= PASSED_ON_SHARE * span.wall_ns as f64)
}

fn span_interval(span: &CallSpan) -> Interval {
    let (hue, meaning) = if span.is_own { ("warm", "your code") } else { ("library", "a library") };
    Interval { start_ns: span.start_ns, length_ns: span.wall_ns, label: span.function.clone(), hue, meaning }
}

fn wait_interval(wait: &CallWait) -> Interval {
    Interval {
        start_ns: wait.start_ns,
        length_ns: wait.time_ns,
        label: breakdown::located(wait.cause, wait.place.as_ref()),
        hue: breakdown::key(wait.cause),
        meaning: breakdown::words(wait.cause),
    }
}

/// Puts each span under the one that encloses it, and the waits in a row under them all. Gives `None` if
/// there is nothing to draw.
pub fn draw(call: &Call) -> Option<Timeline> {
    let recorded = call.timeline.as_ref()?;
    let spans = &recorded.spans[..recorded.spans.len().min(MAX_BOXES)];
    let mut timeline = Timeline::new(call.wall_ns);
    // These are the depths of the drawn spans that enclose the current one.
    let mut enclosing: Vec<u32> = Vec::new();
    for (index, span) in spans.iter().enumerate() {
        enclosing.retain(|&depth| depth < span.depth);
        if enclosing.len() < MAX_SPAN_ROWS && !passes_time_on(span, &spans[index + 1..]) {
            timeline.add(enclosing.len(), &span_interval(span));
            enclosing.push(span.depth);
        }
    }
    let row_of_waits = timeline.rows();
    for wait in recorded.waits.iter().take(MAX_BOXES) {
        timeline.add(row_of_waits, &wait_interval(wait));
    }
    (timeline.rows() > 0).then_some(timeline)
}
