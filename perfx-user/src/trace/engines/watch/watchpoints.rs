pub use crate::trace::backend::bpf::watchpoints::*; // TEMPORARY
