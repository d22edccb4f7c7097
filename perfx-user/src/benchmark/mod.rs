//! Calls a user's function in fresh Python processes, and times it there. This needs no privilege.
//!
//! A command builds a [`BenchmarkConfig`], whose *subject* is the function to call and its arguments. It
//! starts a [`worker::Worker`], a Python process that imports the function, and passes the worker to
//! [`timing`] or [`complexity`]. The Python code that a worker runs is in the folder `perfx_worker`.

pub mod background_load;
pub mod checkout;
pub mod child_trace;
pub mod complexity;
pub mod conditions;
mod config;
mod git;
pub mod local_code;
mod progress;
pub mod python_env;
mod repeatable;
pub mod revisions;
pub mod subject;
pub mod temp_dir;
pub mod timing;
pub mod worker;

pub use config::BenchmarkConfig;
pub use progress::progress_bar;
