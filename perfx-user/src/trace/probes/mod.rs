//! Probes that work beside any engine: on native functions, on GPU drivers and on pytest's test ids.

pub mod gpu_drivers;
pub mod native;
pub mod pytest;
