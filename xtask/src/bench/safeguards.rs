//! Measures the safeguards that the watch and hook engines both have: the overhead guard, and giving the
//! target its speed back when perfx is stopped or killed.

use std::time::Duration;

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use rustix::process::Signal;

use super::statistics::{Comparison, Estimate, compare};
use super::{comparison_row, number, row, stop, twin_processes};

/// How long a throughput is measured for. Each round has three measurements of `seconds` each.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub rounds: usize,
    pub seconds: u32,
}

/// A throughput under the default guard against bare, with what the traces recorded meanwhile.
pub struct GuardedThroughput {
    throughput: Comparison,
    coverage: Estimate,
    /// The calls that were dropped because perfx fell behind, in all rounds together.
    dropped_calls: f64,
}

impl GuardedThroughput {
    /// Compares the figure that `work` returns with perfx attached, and without.
    pub fn measure(workload: &mut Workload, rounds: usize, arguments: &str, work: &str) -> Self {
        let mut coverages = Vec::new();
        let mut dropped_calls = 0.0;
        let throughput = compare(rounds, |treated| {
            let tracer = treated.then(|| Tracer::guarded(workload.pid, arguments));
            let figure = number(&workload.ask(work));
            if let Some(tracer) = tracer {
                let result = tracer.stop().json();
                assert!(number(&result["functions"][0]["calls"]) > 0.0, "no call was traced");
                coverages.push(number(&result["functions"][0]["coverage"]));
                dropped_calls += number(&result["lost"]["ring_buffer_full"]);
            }
            figure
        });
        Self { throughput, coverage: Estimate::of(coverages), dropped_calls }
    }

    pub fn print(&self, measure: &str) {
        comparison_row(measure, &self.throughput, "at least 0.9", self.throughput.ratio.at_least(0.9));
        let measure = format!("the coverage of those traces, which dropped {} calls", self.dropped_calls);
        row(&measure, &self.coverage.to_string(), "", "");
    }
}

pub fn guard_on_a_hot_function(engine: &str, Schedule { rounds, seconds }: Schedule) {
    let mut workload = Workload::start(&Python::conda(13), "overhead_timing");
    let arguments = format!("--func overhead_timing.empty --engine {engine}");
    let work = format!("overhead_timing.hot_calls({seconds})");
    let found = GuardedThroughput::measure(&mut workload, rounds, &arguments, &work);
    let millions = found.throughput.baseline / f64::from(seconds) / 1e6;
    found.print(&format!("default guard, throughput of {millions:.0} million calls a second"));
}

pub fn guard_on_many_workers(engine: &str, Schedule { rounds, seconds }: Schedule) {
    let mut workload = Workload::start(&Python::conda(13), "busy_service");
    workload.ask("(workers := busy_service.Workers(20, cpus=2)) and None");
    let arguments = format!("--func busy_service.handle --engine {engine}");
    let work = format!("workers.calls_per_second({seconds})");
    let found = GuardedThroughput::measure(&mut workload, rounds, &arguments, &work);
    let rate = found.throughput.baseline;
    found.print(&format!("default guard, throughput of 20 workers on two CPUs, at {rate:.0} calls a second"));
}

pub fn after_a_kill(engine: &str) {
    let kill = |tracer: Tracer| {
        tracer.signal(Signal::KILL);
        tracer.wait()
    };
    traced_function_after("after `kill -9` of perfx", engine, kill, drop);
}

pub fn after_a_stop(engine: &str) {
    let suspend = |tracer: Tracer| {
        tracer.signal(Signal::STOP);
        std::thread::sleep(Duration::from_secs(1));
        tracer
    };
    let resume_and_end = |tracer: Tracer| {
        tracer.signal(Signal::CONT);
        stop(tracer);
    };
    traced_function_after("a second after SIGSTOP of perfx", engine, suspend, resume_and_end);
}

/// Prints the row for a traced function's time once `interrupt` has been applied to perfx. What `interrupt`
/// returns is given to `finish` when the time has been taken.
fn traced_function_after<T>(when: &str, engine: &str, interrupt: impl Fn(Tracer) -> T, finish: impl Fn(T)) {
    let arguments = format!("--func overhead_timing.empty --engine {engine}");
    let treat = |pid| interrupt(Tracer::attach(pid, &arguments));
    let time = twin_processes::against_itself(13, 30, "overhead_timing.empty_call_ns(2000)", treat, finish);
    let measure = format!("the traced function {when}, time against bare");
    comparison_row(&measure, &time, "at most 1.02", time.ratio.at_most(1.02));
}
