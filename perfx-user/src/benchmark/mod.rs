//! Calls a user's function in fresh Python processes, and times it there. This needs no privilege.

pub mod checkout;
pub mod complexity;
pub mod local_code;
pub mod machine;
mod orphans;
mod repeatable;
pub mod rounds;
pub mod scratch;
pub mod subject;
pub mod tracing;
pub mod worker;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It shows only on a terminal.
pub fn progress(name: &str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}")
        .unwrap_or(ProgressStyle::default_bar());
    let bar = ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.with_message(perfx_results::text::printable(name))
}
