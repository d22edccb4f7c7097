//! Calls a user's function in fresh Python processes, and times it there. This needs no privilege.
//!
//! A command builds a [`BenchmarkConfig`], starts a [`worker::Worker`] for its subject, and passes that to
//! [`timing`] or [`complexity`]. The Python code that a worker runs is in the folder `perfx_worker`.

pub mod background_load;
pub mod checkout;
pub mod complexity;
pub mod conditions;
mod config;
mod git;
pub mod local_code;
mod orphans;
mod progress;
mod repeatable;
pub mod subject;
pub mod temp_dir;
pub mod timing;
pub mod tracer;
pub mod worker;

pub use config::BenchmarkConfig;
#[allow(unused_imports)] // TEMPORARY
pub use progress::progress_bar;

#[allow(unused_imports)] // TEMPORARY
pub use self::{progress::progress_bar as progress, temp_dir as scratch}; // TEMPORARY
#[allow(unused_imports)] // TEMPORARY
pub mod machine {
    pub use super::{background_load::BackgroundLoad as Bystanders, conditions::environment}; // TEMPORARY
}
#[allow(unused_imports)] // TEMPORARY
pub mod rounds {
    pub use super::{config::TimingPlan as Plan, timing::*}; // TEMPORARY
}
#[allow(unused_imports)] // TEMPORARY
pub mod tracing {
    pub use super::tracer::{Tracer as Tracing, trace_batches as telemetry}; // TEMPORARY
}
