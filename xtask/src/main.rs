//! `cargo xtask` has the commands that a developer of perfx needs and that cargo itself lacks.

mod attach_cycles;
mod bench;
mod conda;
mod debian;
mod demo;
mod ebpf;
mod fuzz;
mod layouts;
mod pictures;
mod provision;
mod random_programs;
mod shell;
mod soak;
mod test;
mod vm;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build perfx, start the example service and trace it
    Demo,
    /// Install what the tests need, then run every check and test
    Test(test::Options),
    /// Run the core end-to-end tests on Debian's kernels, in QEMU
    Vm(vm::Options),
    /// Check the NVIDIA path on a real GPU, against PyTorch's own counts
    Gpu {
        /// A Python that has PyTorch for CUDA
        #[arg(long, default_value = "python3")]
        python: std::path::PathBuf,
    },
    /// Pack a release build as a .deb, in the target folder
    Deb,
    /// Measure what tracing costs
    Bench(bench::Options),
    /// Attach and detach the hook engine many times, killing perfx in a tenth of them
    Cycles {
        /// The number of cycles, which are shared among the interpreters
        #[arg(default_value_t = 1_000)]
        total: usize,
    },
    /// Trace for a long time, while threads and worker processes start and exit
    Soak {
        #[arg(value_parser = ["watch", "hook"])]
        engine: String,
        #[arg(long, default_value_t = 20.0)]
        minutes: f64,
    },
    /// Run the fuzzers on many more cases than `test` does
    Fuzz {
        /// Run this many times as many cases as `test` does
        #[arg(default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        rounds: u32,
    },
    /// Trace random programs with every engine, and compare the counts with those that the programs log
    Random(random_programs::Options),
    /// Rebuild the committed eBPF object
    Ebpf {
        /// Do not replace the committed object, but fail if it differs
        #[arg(long)]
        check: bool,
    },
    /// Regenerate the layout table from the headers of every CPython release on conda-forge
    Layouts,
    /// Regenerate the manual's pictures from real traces of the example service
    Pictures,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test(options) => test::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Gpu { python } => test::run_on_gpu(&python),
        Task::Deb => {
            let folder = perfx_tests::paths::root().join("target");
            std::fs::create_dir_all(&folder)?;
            println!("{}", perfx_tests::deb::build(&folder).display());
            Ok(())
        }
        Task::Bench(options) => bench::run(&options),
        Task::Cycles { total } => attach_cycles::run(total),
        Task::Soak { engine, minutes } => soak::run(&engine, minutes),
        Task::Fuzz { rounds } => fuzz::run(rounds),
        Task::Random(options) => random_programs::run(&options),
        Task::Ebpf { check: true } => ebpf::check(),
        Task::Ebpf { check: false } => ebpf::update(),
        Task::Layouts => layouts::update(),
        Task::Pictures => pictures::run(),
    }
}
