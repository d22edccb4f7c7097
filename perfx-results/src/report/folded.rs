//! A trace's stacks as flame graph tools read them: a line for each, with its nanoseconds.

use std::fmt::Write as _;

use super::stacks::Forest;
use super::units::name;
use crate::error::{Error, Result};
use crate::model::Trace;
use crate::model::breakdown::{Place, words};
use crate::text;

const MAX_BYTES: usize = 256 << 20;

fn label(place: &Place) -> String {
    // A semicolon would start another frame.
    format!("{} ({}:{})", name(&place.function), name(&place.file), place.line).replace(';', r"\u{3b}")
}

pub fn render(trace: &Trace) -> Result<String> {
    let forest = Forest::required(trace)?;
    let labels: Vec<String> = forest.stacks.places.iter().map(label).collect();
    let mut folded = String::new();
    for (&(frame, cause), amount) in &forest.amounts {
        let mut frames: Vec<&str> = forest.places(frame).map(|place| &*labels[place]).collect();
        frames.push(if cause.is_sampled() { "on-cpu" } else { "off-cpu" });
        frames.reverse();
        let _ = writeln!(folded, "{};[{}] {}", frames.join(";"), words(cause), amount.time_ns);
        if folded.len() > MAX_BYTES {
            return Err(Error::refusal(
                format!("the folded stacks are over the limit of {}", text::bytes(MAX_BYTES as f64)),
                "use --format pprof, which writes each name once",
            ));
        }
    }
    Ok(folded)
}
