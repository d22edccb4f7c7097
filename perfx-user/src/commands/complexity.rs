//! `perfx complexity` times a function on inputs of growing size, and fits models of its time and memory.

use std::ops::RangeInclusive;

use perfx_results::analysis::benchmark::machine_warnings;
use perfx_results::analysis::{growth, statistics};
use perfx_results::error::{Error, Result};
use perfx_results::model::run::{Run, TimedFunction};
use perfx_results::model::{Keyed, Measured, Report};
use perfx_results::report::{Contents, ReportFormat};

use super::benchmark_steps::{self, DeviceRecorder};
use super::delivery::Delivery;
use crate::benchmark::background_load::BackgroundLoad;
use crate::benchmark::complexity::{Growth, measure_growth};
use crate::benchmark::worker::Worker;
use crate::benchmark::{conditions, native_growth, side_result};
use crate::cli::ComplexityOptions;

/// How many different sizes `--sizes` may give.
const NUMBER_OF_SIZES: RangeInclusive<usize> = 4..=200;

pub fn run(options: &ComplexityOptions) -> Result<()> {
    let sizes = distinct_sizes(&options.sizes)?;
    let delivery =
        Delivery::for_function(&options.output, ReportFormat::Console, Contents::Figures, &options.code())?;
    let config = options.config()?;
    benchmark_steps::prepare_for_workers();
    crate::devices::require(&options.recording.devices.plugins, config.device_settings)?;

    let background_load = BackgroundLoad::watch();
    let mut worker = Worker::start(&config.subject)?;
    let mut run = Run::new(conditions::environment(&worker.loaded));
    let recorder = DeviceRecorder::start(&options.recording, &config);
    let Growth { points, batch, first, times_ns, calls } =
        measure_growth(&mut worker, &config, &sizes, options.budget)?;
    let device_warnings = recorder.finish(&mut run);

    let wall_ns = Measured::or_because(statistics::distribution(&times_ns), "no round was timed");
    let mut function = TimedFunction {
        calls,
        metrics: Keyed(vec![("wall_ns".into(), wall_ns)]),
        ..side_result::describe_function(&config.subject, &worker.loaded, &batch.kind)
    };
    let traced = benchmark_steps::trace_batches(&mut worker, &batch, &options.recording, &config)?;
    benchmark_steps::add_telemetry(&mut function, traced, &batch);
    let may_allocate_natively = config.plan.measures_memory && native_growth::has_extensions(&mut worker)?;
    // The worker is ended and reaped first, or its CPU time would count as background load.
    drop(worker);
    run.warnings.extend(machine_warnings(&run.environment, background_load.busy_cpus()));
    run.warnings.extend(side_result::untimed_work_warnings(&function.name, &first, &batch));
    run.warnings.extend(growth::size_warning(&points));
    run.warnings.append(device_warnings);

    let mut native_points = Vec::new();
    if may_allocate_natively {
        let timed_sizes: Vec<u64> = points.iter().map(|point| point.n).collect();
        let budget = if sizes.is_empty() { Some(options.budget) } else { None };
        native_points = native_growth::measure(&config.subject, &timed_sizes, budget)?;
    }
    function.complexity = Some(growth::estimate(points, native_points, &options.workload, batch.is_fresh));
    run.functions.push(function);
    let report = Report::Complexity(run);
    benchmark_steps::save(&report, &options.recording);
    delivery.deliver(&report)
}

/// Returns the sizes in rising order, without repetitions. An empty list leaves the choice to perfx.
fn distinct_sizes(given: &[u64]) -> Result<Vec<u64>> {
    let mut sizes = given.to_vec();
    sizes.sort_unstable();
    sizes.dedup();
    if !sizes.is_empty() && !NUMBER_OF_SIZES.contains(&sizes.len()) {
        return Err(Error::refusal(
            format!(
                "--sizes has {} different sizes, and a fit takes from {} to {}",
                sizes.len(),
                NUMBER_OF_SIZES.start(),
                NUMBER_OF_SIZES.end()
            ),
            "give a wide range, such as 100,1000,10000,100000, or leave --sizes out",
        ));
    }
    Ok(sizes)
}
