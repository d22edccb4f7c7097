//! Joins what the kernel has reported about a call with the readings of its stack.

use std::borrow::Cow;

use perfx_common::calls::CallEvent;

use super::correlate::{CallDetails, TimeByLine};
use super::inspect::Samples;
use super::symbolize::Symbolizer;

/// Returns the best account of a call's time by cause and line. An entry point `follows_awaits` into the user's
/// code.
#[inline]
pub fn times_of<'a>(
    call: &CallEvent,
    details: Option<&'a CallDetails>,
    samples: Option<&Samples>,
    follows_awaits: bool,
    symbolizer: &Symbolizer,
) -> Option<Cow<'a, TimeByLine>> {
    let Some(details) = details else { return samples?.estimate(call.wall_ns).map(Cow::Owned) };
    let mut times = Cow::Borrowed(&details.telemetry.times);
    if samples.is_some() || follows_awaits && call.suspended_ns > 0 {
        samples.unwrap_or(&Samples::default()).refine(times.to_mut(), follows_awaits, symbolizer);
    }
    Some(times)
}

/// Adds to the flame graph the samples of which the kernel has seen nothing. If the call `is_slow`, all its stacks are
/// marked so.
pub fn add_to_flame_graph(
    symbolizer: &mut Symbolizer,
    details: Option<&CallDetails>,
    samples: Option<&Samples>,
    is_slow: bool,
) {
    let stacks = &mut symbolizer.stacks;
    for sample in samples.iter().flat_map(|samples| samples.iter()) {
        if sample.is_suspended || details.is_none() {
            stacks.add_wait(sample.stack.id, sample.cause, sample.time_ns());
            if is_slow {
                stacks.add_slow(sample.stack.id, sample.cause, sample.time_ns(), 1);
            }
        }
    }
    if is_slow && let Some(details) = details {
        for time in &details.telemetry.log.stacks {
            stacks.add_slow(time.stack, time.cause, time.time_ns, time.count);
        }
    }
}
