//! Probes that work beside any engine: on native functions, GPU drivers and pytest.

pub mod drivers;
pub mod native;
pub mod pytest;
