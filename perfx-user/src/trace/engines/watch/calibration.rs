pub use crate::trace::backend::bpf::watchpoints::Calibration; // TEMPORARY
