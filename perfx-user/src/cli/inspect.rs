//! The options of `perfx top`, `perfx dump`, `perfx list` and `perfx doctor`, which look at a process without
//! tracing it.

use std::time::Duration;

use clap::Args;

use super::output::OutputOptions;
use super::target::TargetOptions;
use super::values::positive_duration;
use crate::process::Pid;

#[derive(Args)]
#[command(
    override_usage = "perfx top [OPTIONS] (--pid <PID> | --cgroup <PATH> | --container <ID> | -- <COMMAND>...)"
)]
pub struct TopOptions {
    #[command(flatten)]
    pub target: TargetOptions,
    /// Stop after this long, such as 10s or 2m
    #[arg(long, value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// Samples a second
    #[arg(long, value_name = "HZ", default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub rate: u32,
    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct DumpOptions {
    /// The Python process, or its parent
    #[arg(long)]
    pub pid: Pid,
    /// Read this process alone, and none of its workers
    #[arg(long)]
    pub no_subprocesses: bool,
    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct ListOptions {
    /// The Python process
    #[arg(long)]
    pub pid: Pid,
    /// A glob such as 'shop.views.*', or any part of a name
    pub pattern: Option<String>,
    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct DoctorOptions {
    /// Also check that this process can be traced
    #[arg(long)]
    pub pid: Option<Pid>,
    #[command(flatten)]
    pub output: OutputOptions,
}
