//! Calls a user's function in fresh Python processes, and times it there. This needs no privilege.
//!
//! A command builds a [`BenchmarkConfig`], whose *subject* is the function to call and its arguments. A
//! [`worker::Worker`] is a Python process that has imported it. [`rounds`] starts workers again and again, and
//! gives them to each benchmark's [`measurement`]. [`complexity`] needs only one worker. The Python code that a
//! worker runs is in the folder `perfx_worker`.

pub mod background_load;
pub mod child_trace;
pub mod complexity;
pub mod conditions;
mod config;
mod git;
pub mod local_code;
pub mod measurement;
pub mod native_growth;
mod progress;
pub mod python_env;
pub mod reason;
mod repeatable;
pub mod revisions;
pub mod rounds;
pub mod schedule;
pub mod side;
pub mod side_result;
pub mod subject;
pub mod temp_dir;
pub mod turns;
mod work;
pub mod worker;

pub use config::{BenchmarkConfig, Metric};
pub use progress::progress_bar;
