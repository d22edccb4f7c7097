//! `cargo xtask fuzz` runs the fuzzers among the unit tests for longer than usual.

use anyhow::Result;

use crate::provision;
use crate::shell::{cargo, run as run_command, step};

pub fn run(rounds: u32) -> Result<()> {
    provision::interpreters()?;
    step(&format!("the fuzzers, with {rounds} times their usual cases"));
    // This is a debug build, because in a release build an overflow would go unnoticed.
    let mut tests = cargo("test --locked --package perfx --lib -- --show-output ::fuzz_");
    run_command(tests.env("PERFX_FUZZ_ROUNDS", rounds.to_string()))
}
