//! The worker's Python modules that count what a call executes.

/// The name and the source of each module. A module comes after those that it imports.
pub const WORK_MODULES: &[[&str; 2]] = &[["work", include_str!("../perfx_worker/work.py")]];
