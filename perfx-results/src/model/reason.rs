//! What accounts for a regression.
//!
//! Each pair of figures is for one call of the benchmark, and has the baseline first. A *cost* is in the unit
//! of the reason's metric: nanoseconds, or instructions for a metric of work.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most functions, lines, calls and notes that a reason lists, of each.
pub const MAX_ROWS: usize = 20;
pub const MAX_FRAMES: usize = 400;

/// The functions and lines that account for one regression. Each pair of figures is for one call of the
/// benchmark, in the baseline and then on the current side.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Reason {
    /// The reason in one sentence, without a full stop.
    pub summary: String,
    /// The benchmark, as the comparison names it.
    pub function: String,
    /// The metric that regressed. Every `cost` is in nanoseconds if this ends in `_ns`, and otherwise in
    /// instructions.
    pub metric: String,
    /// The comparison's two figures.
    pub cost: [f64; 2],
    /// The number of stack samples from which the times are estimated. Counts of work are exact, and have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<[u64; 2]>,
    /// The functions whose cost changed by more than the noise, the largest increase first.
    #[serde(default)]
    pub functions: Vec<FunctionChange>,
    /// The lines whose cost changed by more than the noise, the largest increase first.
    #[serde(default)]
    pub lines: Vec<LineChange>,
    /// The Python and native functions that are called more often, the largest increase first.
    #[serde(default)]
    pub calls: Vec<CallChange>,
    /// The tree of the costliest stacks. The first frame is the whole call, and a parent comes before its children.
    #[serde(default)]
    pub frames: Vec<FrameChange>,
    /// What could not be measured, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// The cost of a function's own lines, with that of the libraries that they call.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct FunctionChange {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub cost: [f64; 2],
    /// How many times the function is called, unless calls were not counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<[u64; 2]>,
}

/// The cost of one line, with that of the libraries that it calls.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct LineChange {
    pub function: String,
    pub file: String,
    /// The line's number on the current side, or in the baseline if `is_removed`.
    pub line: u32,
    /// The line's source. It is empty if the file could not be read.
    pub text: String,
    /// Whether only the baseline has the line.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_removed: bool,
    pub cost: [f64; 2],
    /// The library's function inside which most of the increase lies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inside: Option<String>,
    /// A library's or a native function that this line calls more often.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callee: Option<CallChange>,
}

/// The exact number of calls of one function.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct CallChange {
    pub function: String,
    pub calls: [u64; 2],
    /// The line that makes most of the added calls, such as `cart.py:8`. It is the user's, if the stack has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
}

/// A function in one stack. Its cost includes that of all that it calls.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct FrameChange {
    /// The caller's index in `frames`, or null for the first frame.
    pub parent: Option<u32>,
    pub function: String,
    pub file: String,
    pub cost: [f64; 2],
    /// Whether the two costs differ by more than the noise.
    pub has_changed: bool,
}

impl Reason {
    pub fn is_of_time(&self) -> bool {
        self.metric.ends_with("_ns")
    }

    /// Returns whether the lists are within their bounds, the costs are not negative, and the frames form a tree.
    pub(super) fn is_valid(&self) -> bool {
        let lengths = [self.functions.len(), self.lines.len(), self.calls.len(), self.notes.len()];
        let of_functions = self.functions.iter().map(|function| function.cost);
        let of_lines = self.lines.iter().map(|line| line.cost);
        let of_frames = self.frames.iter().map(|frame| frame.cost);
        let mut costs = of_functions.chain(of_lines).chain(of_frames).chain([self.cost]).flatten();
        let follows_parent = |(index, frame): (u32, &FrameChange)| match frame.parent {
            Some(parent) => parent < index,
            None => index == 0,
        };
        lengths.iter().all(|&length| length <= MAX_ROWS)
            && self.frames.len() <= MAX_FRAMES
            && costs.all(|cost| (0.0..1e30).contains(&cost))
            && (0..).zip(&self.frames).all(follows_parent)
    }
}

/// Writes a file's name and a line, such as `tax.py:14`. Without a file, it writes nothing.
pub fn place(file: &str, line: u32) -> String {
    if file.is_empty() {
        return String::new();
    }
    format!("{}:{line}", file.rsplit('/').next().unwrap_or_default())
}
