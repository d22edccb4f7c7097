//! Chooses which faults a test plants under which engine, and runs them all before it fails.

use std::env;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use perfx_tests::depth::Depth;
use perfx_tests::python::{Python, WEB_MINORS};

use super::faults::Fault;

/// This variable picks cases at any depth. A case runs if its name has each word of the value.
const VARIABLE: &str = "PERFX_CASE";

pub const WATCH: &str = "watch";
pub const HOOK: &str = "hook";

/// A fault and an engine.
pub type Case = (Fault, &'static str);

/// Lists the versions that have the web frameworks in a heavy run, and otherwise only the `usual` one.
pub fn web_pythons(usual: u32) -> Vec<Python> {
    let is_heavy = Depth::current() == Depth::Heavy;
    WEB_MINORS.into_iter().filter(|&minor| is_heavy || minor == usual).map(Python::conda).collect()
}

/// Runs `check` for each of the `faults` under each engine in a heavy run, and otherwise for the `usual` cases.
pub fn run_cases<F: Copy + PartialEq + Display>(
    program: &str,
    faults: &[F],
    usual: &[(F, &'static str)],
    mut check: impl FnMut(F, &'static str),
) {
    let words = env::var(VARIABLE).ok();
    let mut failed = Vec::new();
    for case @ (fault, engine) in faults.iter().flat_map(|&fault| [(fault, WATCH), (fault, HOOK)]) {
        let name = format!("{fault} under {engine} in {program}");
        let is_chosen = match &words {
            Some(words) => words.split_whitespace().all(|word| name.contains(word)),
            None => Depth::current() == Depth::Heavy || usual.contains(&case),
        };
        if !is_chosen {
            continue;
        }
        println!("\n=== {name}");
        if panic::catch_unwind(AssertUnwindSafe(|| check(fault, engine))).is_err() {
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "these cases failed, and {VARIABLE} can pick one by its words: {failed:#?}");
}
