//! These tests run the release binary against real interpreters and the real kernel.
//!
//! Run them with `cargo xtask test`. docs/development.md says how to add one.

mod accuracy;
mod commands;
mod culprits;
mod devices;
mod docs;
mod explanations;
mod findings;
mod gpu;
mod hard_targets;
mod hook_engine;
mod kernel_versions;
mod memory_peaks;
mod output;
mod overhead;
mod packaging;
mod python_api;
mod selectors;
mod support;
mod targets;
mod values;
mod without_root;
