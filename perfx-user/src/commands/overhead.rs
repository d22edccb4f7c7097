//! `perfx overhead` measures the time that each engine adds to a call of a function, by timing the function
//! in a traced process and in an untraced one.

use perfx_host::config::Settings;
use perfx_results::analysis::benchmark_comparison::Design;
use perfx_results::analysis::regression::Ratio;
use perfx_results::analysis::statistics::TAIL;
use perfx_results::error::Result;

use perfx_results::model::engine_cost::{Cost, EngineCost};
use perfx_results::model::run::Run;
use perfx_results::model::{Measured, OverheadRun, Report};
use perfx_results::report::{Contents, ReportFormat};

use super::benchmark_steps;
use super::delivery::Delivery;
use crate::benchmark::child_trace::Tracer;
use crate::benchmark::measurement::Measurement;
use crate::benchmark::rounds::Rounds;
use crate::benchmark::schedule::{DEFAULT_ITERATIONS, DEFAULT_WARMUP};
use crate::benchmark::side::Side;
use crate::benchmark::turns::{on_each_side, take_turns};
use crate::benchmark::worker::Worker;
use crate::benchmark::{BenchmarkConfig, conditions, progress_bar, side_result};
use crate::cli::OverheadOptions;
use crate::trace::engines::EngineKind;

/// The default number of traced processes for each engine. It is lower than a benchmark's default, because
/// perfx must attach to each process.
const DEFAULT_PROCESSES: usize = 3;

pub fn run(options: &OverheadOptions) -> Result<()> {
    let timing = &options.timing;
    let delivery =
        Delivery::for_function(&options.output, ReportFormat::Console, Contents::Figures, &timing.code())?;
    let config = timing.config(
        timing.subject(&options.function.name),
        Settings::default(),
        &crate::config::nearest()?,
    );
    benchmark_steps::prepare_for_workers();

    let mut measurement = [Measurement::new(&config, Vec::new())];
    Rounds { design: Design::Alternatives, comparisons: 0, baseline: None, tolerates: &|_, _| false }
        .run(&mut measurement)?;
    let bare = &measurement[0].sides[0];
    let function = side_result::function(bare, &measurement[0].schedule());
    let mut run = Run::new(conditions::environment(&bare.loaded));
    // `took_turns` is true in order to suppress the warnings about noise and drift. The engines' costs do not
    // rest on this first timing, but on processes that take turns.
    run.warnings.extend(side_result::warnings(bare, &function, true));
    run.functions.push(function);

    let mut engines = Vec::new();
    for engine in EngineKind::ALL {
        engines.push(EngineCost {
            engine: engine.name().to_owned(),
            cost: measure_cost(&config, bare, engine)?,
        });
    }
    delivery.deliver(&Report::Overhead(OverheadRun { run, engines }))
}

/// Times an untraced (bare) process and a traced one in turns. The cost is unavailable if the engine cannot
/// be used here.
fn measure_cost(config: &BenchmarkConfig, calibrated: &Side, engine: EngineKind) -> Result<Measured<Cost>> {
    let BenchmarkConfig { subject, plan, .. } = config;
    let iterations = plan.iterations.unwrap_or(DEFAULT_ITERATIONS);
    let processes = plan.processes.unwrap_or(DEFAULT_PROCESSES).min(iterations);
    let progress = progress_bar(engine.name(), processes);
    let mut side = Side { samples: Vec::new(), second_batch: None, ..calibrated.clone() };
    side.batch.calls = 1;
    let mut sides = [side.clone(), side];
    for process in 0..processes {
        let traced = Worker::start(subject)?;
        let tracer = match Tracer::attach(&traced, &subject.name, engine, plan.measures_gpu) {
            Ok(tracer) => tracer,
            Err(reason) => return Ok(Measured::unavailable(&reason)),
        };
        let mut workers = [Worker::start(subject)?, traced];
        let warmed_up = on_each_side(&mut sides, &mut workers, process, |side, worker| {
            side.calibrate(worker, |_| plan.warmup.unwrap_or(DEFAULT_WARMUP))?;
            side.start_samples(None);
            Ok(())
        });
        warmed_up.map_err(|failure| *failure.error)?;
        // This is one process's share of the iterations. Adding `process` spreads the remainder, so that the
        // shares add up to the total.
        take_turns(&mut sides, &mut workers, process, (iterations + process) / processes)
            .map_err(|failure| *failure.error)?;
        progress.inc(1);
        if let Err(reason) = tracer.finish() {
            return Ok(Measured::unavailable(&reason));
        }
    }
    let [bare, traced] = sides;
    let Ratio { baseline: bare_ns, estimate, .. } = Ratio::paired(&bare.samples, &traced.samples, TAIL);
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
