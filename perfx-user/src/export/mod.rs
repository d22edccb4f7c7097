//! Exports calls to monitoring systems. Nothing here ever makes the trace wait for one of them.

pub mod otlp;
pub mod prometheus;
mod sanitize;
