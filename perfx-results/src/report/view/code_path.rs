//! Writes a path through the user's code on one line.

use super::elements::Text;
use crate::model::breakdown::Place;
use crate::model::origin::{Origin, library_module};
use crate::report::clip;

/// The summary leaves out a path's outer steps until the rest fits in this many columns.
const SUMMARY_WIDTH: usize = 77;
/// The full report shows at most this many of the innermost steps.
const MAX_STEPS: usize = 8;

/// Names a library's function with its module, such as `socket.SocketIO.readinto`.
fn library_function(place: &Place) -> String {
    match library_module(&place.file) {
        Some(module) if !place.function.starts_with(&format!("{module}.")) => {
            format!("{module}.{}", place.function)
        }
        _ => place.function.to_string(),
    }
}

fn step_with_function(place: &Place) -> String {
    clip::label(&format!("{place} {}", place.function))
}

fn join(is_cut: bool, steps: &[String], inside: Option<&Place>) -> String {
    let start = if is_cut { "… → " } else { "" };
    let path = format!("{start}{}", steps.join(" → "));
    match inside.map(|place| clip::label(&library_function(place))) {
        Some(function) if steps.is_empty() => format!("in {function}"),
        Some(function) => format!("{path}, in {function}"),
        None => path,
    }
}

/// Writes the user's lines from the outermost inwards, and then the library's function that the last one was
/// in. The summary names only the function of the last line.
pub fn of_lines(path: &[Place], inside: Option<&Place>) -> Text {
    let kept = &path[path.len().saturating_sub(MAX_STEPS)..];
    let is_cut = kept.len() < path.len();
    let mut steps: Vec<String> = kept.iter().map(step_with_function).collect();
    let full = join(is_cut, &steps, inside);

    let outer_steps = steps.len().saturating_sub(1);
    for (step, place) in steps.iter_mut().zip(kept).take(outer_steps) {
        *step = clip::label(&place.to_string());
    }
    let from = |first: usize| join(is_cut || first > 0, &steps[first..], inside);
    let fitting = (0..outer_steps).map(from).find(|line| line.chars().count() <= SUMMARY_WIDTH);
    Text::abridged(fitting.unwrap_or_else(|| from(outer_steps)), full)
}

/// Writes a whole stack, with its library frames folded into the user's lines that called them.
pub fn of_stack(stack: &[Place]) -> Text {
    let is_own = |place: &&Place| Origin::of(&place.file) == Origin::Application;
    let path: Vec<Place> = stack.iter().filter(is_own).cloned().collect();
    of_lines(&path, stack.last().filter(|place| !is_own(place)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(file: &str, function: &str) -> Place {
        Place { function: function.into(), file: file.into(), line: 7 }
    }

    #[test]
    fn a_long_path_loses_its_outer_steps_in_the_summary() {
        let mut stack = vec![place("/srv/middleware.py", "call"); 7];
        stack.push(place("/v/site-packages/django/base.py", "get"));
        stack.push(place("/srv/views.py", "show"));
        stack.push(place("/usr/lib/python3.12/socket.py", "read"));
        let text = of_stack(&stack);
        assert_eq!(text.summary(), "… → middleware.py:7 → middleware.py:7 → views.py:7 show, in socket.read");
        assert_eq!(text.full().matches("middleware.py:7 call → ").count(), 7);
        assert_eq!(of_stack(&stack[9..]).summary(), "in socket.read");
        assert_eq!(of_stack(&[]).summary(), "");
    }
}
