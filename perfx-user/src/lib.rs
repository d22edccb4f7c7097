//! perfx times single calls of Python functions in a running process.
//!
//! Its interface is the command line and the result format; [`run`] is the whole Rust API.
//! Data flows one way: `target` finds the code, `engine` arms probes on it, `collect`
//! gathers the calls, `analysis` draws conclusions, `assemble` puts both into a `model`, and
//! `report` renders that.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("perfx runs on x86-64 Linux only");

mod arch;
mod benchmark;
mod cli;
mod commands;
mod config;
mod cpython;
mod devices;
mod elf;
mod export;
#[cfg(test)]
mod fuzz;
mod input;
mod launch;
mod machine;
mod output;
mod process;
mod store;
mod sys;
mod trace;
mod tui;

use std::process::ExitCode;

use clap::Parser;

use crate::sys::stderr;
use cli::Command;

/// Runs the command in this process's arguments, and returns its exit code.
pub fn run() -> ExitCode {
    let fine = |()| ExitCode::SUCCESS;
    let outcome = match Command::parse() {
        Command::Trace(options) => commands::trace::run(&options),
        Command::Top(options) => commands::top::run(&options).map(fine),
        Command::List(options) => commands::list::run(&options).map(fine),
        Command::Doctor(options) => commands::doctor::run(&options).map(fine),
        Command::Devices(options) => commands::devices::run(&options).map(fine),
        Command::Completions { shell } => commands::manual::completions(shell).map(fine),
        Command::Man => commands::manual::man().map(fine),
        Command::Benchmark(options) => commands::benchmark::run(&options),
        Command::Complexity(options) => commands::complexity::run(&options).map(fine),
        Command::Baseline(options) => commands::benchmark::baseline(&options).map(fine),
        Command::Compare(options) => commands::results::compare(&options),
        Command::Report(options) => commands::results::report(&options).map(fine),
        Command::Merge(options) => commands::results::merge(&options).map(fine),
        Command::Overhead(options) => commands::overhead::run(&options).map(fine),
    };
    outcome.unwrap_or_else(|error| stderr::report(&error))
}
