//! Implements the commands. Each command connects other modules of the crate, and none of those modules
//! depends on `commands`.

pub mod benchmark;
mod benchmark_steps;
pub mod complexity;
mod delivery;
pub mod devices;
pub mod doctor;
pub mod dump;
pub mod list;
pub mod man_and_completions;
pub mod overhead;
pub mod results;
mod subject;
pub mod top;
pub mod trace;
