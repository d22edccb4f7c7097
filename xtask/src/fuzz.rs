//! The fuzzers among the unit tests, run long.

use anyhow::Result;

use crate::provision;
use crate::shell::{cargo, run as run_command, step};

pub fn run(rounds: u32) -> Result<()> {
    provision::interpreters()?;
    step(&format!("the fuzzers, with {rounds} times their usual cases"));
    // Not a release build, in which an overflow would pass unseen.
    let mut tests = cargo("test --locked --package perfx --lib -- --show-output ::fuzz_");
    run_command(tests.env("PERFX_FUZZ_ROUNDS", rounds.to_string()))
}
