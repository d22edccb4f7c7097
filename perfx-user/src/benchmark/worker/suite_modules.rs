//! The worker's Python modules that find and run suites.

/// The name and the source of each module. A module comes after those that it imports.
pub const SUITE_MODULES: &[[&str; 2]] = &[];
