//! Code that several test files share. Shared code that xtask needs too is in tests/harness.

pub mod assertions;
pub mod benchmarks;
pub mod builds;
pub mod cgroups;
pub mod exporter;
pub mod fake_machine;
pub mod ground_truth;
pub mod json;
pub mod native_library;
pub mod processes;
pub mod reports;
pub mod repository;
pub mod schema;
pub mod users;
