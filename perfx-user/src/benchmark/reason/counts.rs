//! Reads the exact calls and instructions of each stack. `perfx_worker/work_places.py` writes them.

use perfx_results::analysis::reason::{Calls, Weight};
use serde::Deserialize;

use super::recorder::Recorder;

#[derive(Deserialize)]
pub struct Counts {
    /// This is `None` if the call has too many places for one reply.
    places: Option<Places>,
}

#[derive(Deserialize)]
struct Places {
    functions: Vec<CountedFunction>,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct CountedFunction {
    name: String,
    module: String,
    file: String,
    line: u32,
}

/// A function, as called through one stack. The reply has the fields as a list, in this order.
#[derive(Deserialize)]
struct Row {
    /// The index of the caller's row, which is an earlier one.
    parent: Option<usize>,
    parent_line: u32,
    function: usize,
    calls: u64,
    /// Each line, with its number of instructions.
    lines: Vec<(u32, u64)>,
}

impl Counts {
    /// Adds the calls to a profile, and the instructions as its weights if `are_weights`. Returns `None` if
    /// the reply has no places, or none that make sense.
    pub fn record(&self, recorder: &mut Recorder, are_weights: bool) -> Option<()> {
        let places = self.places.as_ref()?;
        let mut functions = Vec::new();
        for CountedFunction { name, module, file, line } in &places.functions {
            let function = recorder.add_function(name, file, *line);
            recorder.set_module(function, module);
            functions.push(function);
        }

        let profile = &mut recorder.profile;
        let mut calls: Vec<Calls> = Vec::new();
        for row in &places.rows {
            let function = *functions.get(row.function)?;
            let mut caller = None;
            if let Some(parent) = row.parent {
                let parent = calls.get(parent)?;
                caller = Some(profile.add_frame(parent.caller, parent.function, row.parent_line));
            }
            calls.push(Calls { caller, function, count: row.calls });
            if are_weights {
                for &(line, instructions) in &row.lines {
                    let frame = Some(profile.add_frame(caller, function, line));
                    profile.weights.push(Weight { frame, amount: instructions as f64, turn: 0 });
                }
            }
        }
        profile.calls = Some(calls);
        Some(())
    }
}
