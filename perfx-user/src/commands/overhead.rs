//! `perfx overhead` measures the time that each engine adds to a call of a function, by timing the function
//! in a traced process and in an untraced one.

use perfx_results::analysis::regression::Ratio;
use perfx_results::error::Result;
use perfx_results::model::benchmark::Samples;
use perfx_results::model::engine_cost::{Cost, EngineCost};
use perfx_results::model::run::Run;
use perfx_results::model::{Measured, OverheadRun, Report};
use perfx_results::report::{Contents, ReportFormat};

use super::benchmark_steps;
use super::delivery::Delivery;
use crate::benchmark::child_trace::Tracer;
use crate::benchmark::timing::{self, Side};
use crate::benchmark::worker::Worker;
use crate::benchmark::{BenchmarkConfig, conditions, progress_bar};
use crate::cli::{OverheadOptions, TimingOptions};
use crate::config::Settings;
use crate::trace::engines::EngineKind;

/// The default number of traced processes for each engine. It is lower than a benchmark's default, because
/// perfx must attach to each process.
const DEFAULT_PROCESSES: usize = 3;

pub fn run(options: &OverheadOptions) -> Result<()> {
    let TimingOptions { subject, args, .. } = &options.timing;
    let delivery =
        Delivery::for_function(&options.output, ReportFormat::Console, Contents::Figures, subject, args)?;
    let config = options.timing.config(Settings::default())?;
    benchmark_steps::prepare_for_workers();

    let mut bare = Side::new(config.subject.clone());
    let first_worker = bare.start(config.plan)?;
    timing::measure(std::slice::from_mut(&mut bare), vec![first_worker], config.plan)?;
    let mut run = Run::new(conditions::environment(&bare.loaded));
    // `took_turns` is true in order to suppress the warnings about noise and drift. The engines' costs do not
    // rest on this first timing, but on processes that take turns.
    benchmark_steps::add_side(&mut run, bare, &config, true);

    let mut engines = Vec::new();
    for engine in EngineKind::ALL {
        engines.push(EngineCost { engine: engine.name().to_owned(), cost: measure_cost(&config, engine)? });
    }
    delivery.deliver(&Report::Overhead(OverheadRun { run, engines }))
}

/// Times an untraced (bare) process and a traced one in turns. The cost is unavailable if the engine cannot
/// be used here.
fn measure_cost(config: &BenchmarkConfig, engine: EngineKind) -> Result<Measured<Cost>> {
    let BenchmarkConfig { subject, plan, .. } = config;
    let processes = plan.processes.unwrap_or(DEFAULT_PROCESSES).min(plan.iterations);
    let progress = progress_bar(engine.name(), plan.iterations);
    let mut sides = [Side::new(subject.clone()), Side::new(subject.clone())];
    for process in 0..processes {
        let traced = Worker::start(subject)?;
        let tracer = match Tracer::attach(&traced, &subject.name, engine, plan.measures_gpu) {
            Ok(tracer) => tracer,
            Err(reason) => return Ok(Measured::unavailable(&reason)),
        };
        let mut workers = [Worker::start(subject)?, traced];
        for (side, worker) in sides.iter_mut().zip(&mut workers) {
            side.warm_up_first(worker, *plan)?;
            side.samples.push(Samples::default());
        }
        // This is one process's share of the iterations. Adding `process` spreads the remainder, so that the
        // shares add up to the total.
        let iterations = (plan.iterations + process) / processes;
        timing::take_turns(&mut sides, &mut workers, iterations, || progress.inc(1))?;
        if let Err(reason) = tracer.finish() {
            return Ok(Measured::unavailable(&reason));
        }
    }
    let [bare, traced] = sides;
    let Ratio { baseline: bare_ns, estimate, .. } = Ratio::paired(&bare.samples, &traced.samples);
    let Some(interval) = estimate.bounds else {
        return Ok(Measured::unavailable("there were too few processes"));
    };
    Ok(Measured::Value(Cost {
        bare_ns,
        added_ns: bare_ns * (estimate.value - 1.0),
        ratio: estimate.value,
        interval,
    }))
}
