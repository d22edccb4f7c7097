//! Starts real interpreters and the real perfx binary, for the end-to-end tests and for xtask.
//!
//! Everything here panics on an unexpected error, as a test should.

pub mod attach_cycles;
pub mod deb;
pub mod depth;
pub mod fake_gpu;
pub mod launched;
pub mod line_reader;
pub mod paths;
pub mod project;
pub mod python;
pub mod tracer;
pub mod wheel;
pub mod workload;

use std::io::Write;

/// Reports that a check cannot run here. In CI, that is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "cannot run in CI: {reason}");
    skip_for_hardware(reason);
}

/// Reports that a check needs hardware which this machine lacks. That is no failure, even in CI.
pub fn skip_for_hardware(reason: &str) {
    // This writes to stderr directly, because the test runner hides the `eprintln!` of a passing test.
    writeln!(std::io::stderr(), "\n!!! SKIPPED: {reason}").expect("stderr is open");
}
