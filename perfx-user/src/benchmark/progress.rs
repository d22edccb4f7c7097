//! Shows how far a benchmark has got.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use perfx_results::text::printable;

/// Returns a bar that is drawn on stderr if that is a terminal, and that is erased when it is dropped.
pub fn progress_bar(name: &str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}")
        .unwrap_or(ProgressStyle::default_bar());
    let bar = ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.with_message(printable(name))
}
