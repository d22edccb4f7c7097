//! The functions that Python calls when a frame starts or stops running.

pub mod deep_recursion;
pub mod evaluator;
mod frames;
pub mod monitoring;
