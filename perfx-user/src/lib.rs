//! perfx times single calls of Python functions in a running process.
//!
//! Its interface is the command line and the result format, and [`run`] is its whole Rust API. To follow
//! a command, start in `commands`, which has a module for each. docs/architecture.md describes the rest.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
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
mod launch;
mod logging;
mod output;
mod process;
mod store;
#[allow(unsafe_code)]
mod sys;
mod trace;
mod tui;

use std::process::ExitCode;

use clap::Parser;
use perfx_results::error::Result;

use crate::cli::{Cli, Command};
use crate::output::stderr;

/// Runs the command that this process's arguments name, and returns its exit code.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let log = logging::start(cli.verbose);
    // The arguments are not logged, because the URL of `--otlp` may hold a password.
    tracing::debug!(version = env!("CARGO_PKG_VERSION"), pid = std::process::id(), "starting");
    let outcome = run_command(cli.command);
    if let Err(error) = &outcome {
        tracing::debug!(kind = ?error.kind, "the command has failed");
    }
    if let Some(log) = log {
        log.flush();
    }
    outcome.unwrap_or_else(|error| stderr::report(&error))
}

fn run_command(command: Command) -> Result<ExitCode> {
    let success = |()| ExitCode::SUCCESS;
    match command {
        Command::Trace(options) => commands::trace::run(&options),
        Command::Top(options) => commands::top::run(&options).map(success),
        Command::Dump(options) => commands::dump::run(&options).map(success),
        Command::List(options) => commands::list::run(&options).map(success),
        Command::Doctor(options) => commands::doctor::run(&options).map(success),
        Command::Devices(options) => commands::devices::run(&options).map(success),
        Command::Completions { shell } => commands::man_and_completions::completions(shell).map(success),
        Command::Man => commands::man_and_completions::man().map(success),
        Command::Benchmark(options) => commands::benchmark::run(&options),
        Command::Complexity(options) => commands::complexity::run(&options).map(success),
        Command::Baseline(options) => commands::benchmark::baseline(&options).map(success),
        Command::Compare(options) => commands::results::compare(&options),
        Command::Report(options) => commands::results::report(&options).map(success),
        Command::Merge(options) => commands::results::merge(&options).map(success),
        Command::Overhead(options) => commands::overhead::run(&options).map(success),
    }
}
