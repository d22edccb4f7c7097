//! Finds a span's ancestors, and the span that is current.
//!
//! The context variable holds the span that has started last. Setting it is much of the cost of a call, so a span
//! with no children stays there after its end. The current span is then its nearest ancestor that is in progress.

use pyo3::prelude::*;

use super::state::Span;
use crate::sys::{context, lock};

pub fn parent_of<'py>(span: &Bound<'py, Span>) -> Option<Bound<'py, Span>> {
    lock(&span.get().state).parent.as_ref().map(|parent| parent.bind(span.py()).clone())
}

/// Lists `span`, and then its ancestors.
pub fn lineage(span: Option<Bound<'_, Span>>) -> impl Iterator<Item = Bound<'_, Span>> {
    std::iter::successors(span, parent_of)
}

/// Returns the span in the context variable, which may have ended.
pub fn in_context(py: Python<'_>) -> PyResult<Option<Bound<'_, Span>>> {
    Ok(context::get(py)?.cast_into_exact().ok())
}

pub fn set_context(py: Python<'_>, span: Option<&Bound<'_, Span>>) -> PyResult<()> {
    context::set(span.map_or(py.None().bind(py), Bound::as_any))
}

/// Returns `span` if it is in progress, or else its nearest ancestor that is.
pub fn nearest_in_progress(span: Option<Bound<'_, Span>>) -> Option<Bound<'_, Span>> {
    let mut span = span?;
    loop {
        let state = lock(&span.get().state);
        if state.clocks.is_in_progress() {
            drop(state);
            return Some(span);
        }
        let parent = state.parent.as_ref()?.bind(span.py()).clone();
        drop(state);
        span = parent;
    }
}

/// Changes the parent of a span that is not in progress.
pub fn set_parent(span: &Span, parent: Option<&Bound<'_, Span>>) {
    let parent = parent.map(|parent| parent.clone().unbind());
    let replaced = std::mem::replace(&mut lock(&span.state).parent, parent);
    drop(replaced);
}
