//! Pauses a generator's span at a `yield`, and resumes it as a child of whoever asks for the next item.

use pyo3::prelude::*;

use super::clocks::Phase;
use super::lineage::{in_context, lineage, nearest_in_progress, parent_of, set_context, set_parent};
use super::state::Span;
use crate::sys::lock;

/// Lists the blocks that are open inside a generator, with the innermost first.
fn open_blocks(generator: &Bound<'_, Span>) -> PyResult<Vec<Py<Span>>> {
    let mut blocks = Vec::new();
    for span in lineage(in_context(generator.py())?) {
        if span.is(generator) {
            return Ok(blocks);
        }
        if span.get().phase() == Phase::Running {
            blocks.push(span.unbind());
        }
    }
    Ok(Vec::new())
}

/// Stops the clocks of a generator and of its open blocks, and gives the context back to the consumer.
pub fn pause(generator: &Bound<'_, Span>) -> PyResult<()> {
    let py = generator.py();
    let this = generator.get();
    if this.phase() != Phase::Running {
        return Ok(());
    }
    let blocks = open_blocks(generator)?;
    for block in &blocks {
        block.get().change_phase(py, Phase::Running, Phase::Paused);
    }
    this.change_phase(py, Phase::Running, Phase::Paused);
    lock(&this.state).paused_blocks = blocks;
    let consumer = parent_of(generator);
    set_parent(this, None);
    set_context(py, consumer.as_ref())
}

pub fn resume(generator: &Bound<'_, Span>) -> PyResult<()> {
    let py = generator.py();
    let this = generator.get();
    let blocks = std::mem::take(&mut lock(&this.state).paused_blocks);
    let mut consumer = nearest_in_progress(in_context(py)?);
    // A task that the generator has started may consume it, and must not become its ancestor too.
    let has_tasks = this.has_open_children() || blocks.iter().any(|block| block.get().has_open_children());
    if has_tasks && lineage(consumer.clone()).any(|ancestor| ancestor.is(generator)) {
        consumer = None;
    }
    set_parent(this, consumer.as_ref());
    set_context(py, Some(blocks.first().map_or(generator, |innermost| innermost.bind(py))))?;
    this.change_phase(py, Phase::Paused, Phase::Running);
    for block in blocks.iter().rev() {
        block.get().change_phase(py, Phase::Paused, Phase::Running);
    }
    Ok(())
}
