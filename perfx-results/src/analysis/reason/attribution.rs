//! Decides which line answers for the cost of each stack: the innermost one of the user's code.

use std::collections::HashMap;

use super::profile::{Function, Profile};

/// A line of a function of one profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    pub function: usize,
    pub number: u32,
}

#[derive(Clone, Copy)]
pub struct Attribution {
    /// The user's innermost line, or the innermost line of all if the stack has none of the user's.
    pub line: Line,
    /// The library's function that `line` has called, if the stack goes on into one.
    pub inside: Option<usize>,
}

/// Returns the attribution of each of a profile's frames.
pub fn attribute(profile: &Profile) -> Vec<Attribution> {
    let is_own: Vec<bool> = profile.functions.iter().map(Function::is_own).collect();
    let mut body_lengths: HashMap<usize, u32> = HashMap::new();
    let mut all: Vec<Attribution> = Vec::with_capacity(profile.frames.len());
    for frame in &profile.frames {
        let function = &profile.functions[frame.function];
        let own_caller = frame.parent.map(|parent| all[parent]).filter(|caller| is_own[caller.line.function]);
        let mut line = Line { function: frame.function, number: frame.line };
        let mut inside = None;
        match own_caller {
            Some(caller) if !is_own[frame.function] => {
                line = caller.line;
                inside = caller.inside.or(Some(frame.function));
            }
            // A comprehension's lines belong to the function in which it is written.
            Some(Attribution { line: Line { function: outer, .. }, .. }) if function.is_anonymous() => {
                let length = *body_lengths.entry(outer).or_insert_with(|| profile.body(outer).len() as u32);
                let first_line = profile.functions[outer].first_line;
                let is_within =
                    (first_line..first_line.saturating_add(length)).contains(&function.first_line);
                if is_within && profile.functions[outer].file == function.file {
                    line.function = outer;
                }
            }
            _ => {}
        }
        all.push(Attribution { line, inside });
    }
    all
}
