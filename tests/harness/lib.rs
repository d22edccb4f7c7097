//! Starts real interpreters and the real binary. It panics on any surprise, as a test should.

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
pub mod workload;

use std::io::Write;

/// Reports a check that cannot run here. In CI that is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "cannot run in CI: {reason}");
    skip_for_hardware(reason);
}

/// Reports a check that needs hardware which this machine lacks.
pub fn skip_for_hardware(reason: &str) {
    // Written directly, because the test runner hides `eprintln!` of passing tests.
    writeln!(std::io::stderr(), "\n!!! SKIPPED: {reason}").expect("stderr is open");
}
