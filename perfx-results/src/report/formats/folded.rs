//! Writes a trace's stacks in the folded format that flame graph tools read. Each line is one stack, with
//! semicolons between its frames, followed by its time in nanoseconds.

use std::fmt::Write as _;

use crate::error::{Error, Result};
use crate::model::Trace;
use crate::model::breakdown::{self, Place};
use crate::report::checked_stacks::CheckedStacks;
use crate::report::clip;
use crate::report::format_definition::{Definition, Rendered, Renderer};
use crate::text;

pub const FORMAT: Definition = Definition {
    name: "folded",
    aliases: &[],
    help: "Folded stacks for flame graph tools, for a trace",
    noun: "folded stacks",
    extensions: &[".folded"],
    is_binary: false,
    renderer: Renderer::Trace(render),
};

const MAX_BYTES: usize = 256 << 20;

fn frame_label(place: &Place) -> String {
    let label = format!("{} ({}:{})", clip::name(&place.function), clip::name(&place.file), place.line);
    // A semicolon would start another frame.
    label.replace(';', r"\u{3b}")
}

fn render(trace: &Trace) -> Result<Rendered> {
    let stacks = CheckedStacks::required(trace)?;
    let labels: Vec<String> = stacks.stacks.places.iter().map(frame_label).collect();
    let mut folded = String::new();
    for (&(frame, cause), total) in &stacks.totals {
        let mut frames: Vec<&str> = stacks.place_indices(frame).map(|place| &*labels[place]).collect();
        frames.push(if cause.is_sampled() { "on-cpu" } else { "off-cpu" });
        frames.reverse();
        let _ = writeln!(folded, "{};[{}] {}", frames.join(";"), breakdown::words(cause), total.time_ns);
        if folded.len() > MAX_BYTES {
            return Err(Error::refusal(
                format!("the folded stacks are over the limit of {}", text::bytes(MAX_BYTES as f64)),
                "use --format pprof, which writes each name once",
            ));
        }
    }
    Ok(Rendered { bytes: folded.into_bytes(), warnings: stacks.caveats() })
}
