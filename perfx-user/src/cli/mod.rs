//! Defines the command line: the commands here, and their options in the child modules.
//!
//! clap prints the doc comment of each field and variant as its help text.

mod benchmark;
mod devices;
mod export;
mod inspect;
mod output;
mod results;
mod target;
mod trace;
mod values;

use clap::Subcommand;
use clap::{ArgAction, Parser};

pub use self::benchmark::{
    BaselineOptions, BaselineSource, BenchmarkOptions, ComplexityOptions, OverheadOptions, RecordingOptions,
    function_name,
};
pub use self::devices::DevicesOptions;
pub use self::inspect::{DoctorOptions, DumpOptions, ListOptions, TopOptions};
pub use self::results::{CompareOptions, MergeOptions, ReportOptions, RunOutput};
pub use self::target::TargetOptions;
pub use self::trace::TraceOptions;

/// Times single calls of Python functions in a running process, with no code change.
#[derive(Parser)]
#[command(
    name = "perfx",
    version,
    after_help = "Example: sudo perfx trace --pid 1234 --func shop.views.checkout"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Log each step and decision to stderr; -vv adds detail
    #[arg(short, long, action = ArgAction::Count, global = true, display_order = 900)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Time every call of some functions, in a running process, a service, a container or a command
    Trace(Box<TraceOptions>),
    /// Sample a whole process, service, container or command, to find the functions that are worth tracing
    Top(TopOptions),
    /// Print the stack of every thread and asyncio task, without stopping the process
    Dump(DumpOptions),
    /// List the functions in a running process
    List(ListOptions),
    /// Check what works on this machine, and how to fix what does not
    Doctor(DoctorOptions),
    /// List the CPUs, GPUs, TPUs and NPUs, and say why a kind is absent
    Devices(DevicesOptions),
    /// Time a function or a suite in fresh processes, alone or side by side with another version
    Benchmark(Box<BenchmarkOptions>),
    /// Estimate how a function's time and memory grow with its input
    Complexity(ComplexityOptions),
    /// Write a result to compare later ones with
    Baseline(BaselineOptions),
    /// Compare two results, and exit with 1 on a regression
    Compare(CompareOptions),
    /// Print a function's latest stored result, or a saved one
    Report(ReportOptions),
    /// Combine results from many workers or hosts
    Merge(MergeOptions),
    /// Measure what each engine adds to a function's calls
    Overhead(OverheadOptions),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, for `man -l -`
    Man,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verbose_flags_count_before_the_launched_command_and_not_inside_it() {
        for (line, verbosity) in [
            ("perfx trace --func a.b -- python -v x.py", 0),
            ("perfx -v trace --func a.b -- python -v x.py", 1),
            ("perfx trace --func a.b -vv -- python -v x.py", 2),
        ] {
            let cli = Cli::parse_from(line.split(' '));
            let Command::Trace(options) = cli.command else { panic!("{line}") };
            assert_eq!(cli.verbose, verbosity, "{line}");
            assert_eq!(options.target.command, ["python", "-v", "x.py"], "{line}");
        }
    }
}
