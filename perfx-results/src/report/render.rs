//! Writes a result in a chosen format. It passes the format's renderer a view, the whole result or the trace,
//! whichever that renderer takes.

use std::slice;

use serde_json::Value;

use super::format_definition::{RenderOptions, Rendered, Renderer};
use super::formats::{ReportFormat, console, json};
use super::view;
use super::view::elements::View;
use crate::error::Result;
use crate::model::{Call, Measurements, Report, Trace};

fn view_of(report: &Report) -> View {
    match report.measurements() {
        Measurements::Traced(trace) => view::trace::view(trace),
        Measurements::Timed(run) => view::run::view(report, run),
    }
}

impl ReportFormat {
    /// Writes the result in this format. With `fails_on_inconclusive`, a format that marks failures, such as
    /// JUnit XML, marks an inconclusive comparison as a failure too.
    pub fn render(self, report: &Report, fails_on_inconclusive: bool) -> Result<Rendered> {
        match (self.definition().renderer, report) {
            (Renderer::View(render), _) => render(view_of(report)),
            (Renderer::Data(render), _) => render(report),
            (Renderer::Trace(render), Report::Trace(trace)) => render(trace),
            (Renderer::Trace(_), _) | (Renderer::Comparison(_), Report::Trace(_)) => Err(self.does_not_fit()),
            (Renderer::Comparison(render), _) => render(report, RenderOptions { fails_on_inconclusive }),
        }
    }

    /// Renders a result that was read from a file. As JSON it is a copy of `original_json`, so that
    /// it keeps the keys that a later perfx may have added.
    pub fn render_stored(self, report: &Report, original_json: &Value) -> Result<Rendered> {
        if self == Self::Json {
            return Ok(json::render(original_json)?.into());
        }
        self.render(report, false)
    }
}

/// Writes the statistics and the tree of a `Profiler`'s regions, for the console.
pub fn region_summary(trace: &Trace) -> String {
    console::render(&view::regions::view(trace))
}

/// Describes a call on one line, in the words of the console's table of the slowest calls. Names in
/// it are not escaped.
pub fn call_line(call: &Call) -> String {
    let lines = console::table_lines(&view::calls::call_table(slice::from_ref(call)).build());
    lines.iter().map(|line| line.trim_start()).collect::<Vec<_>>().join("  ")
}
