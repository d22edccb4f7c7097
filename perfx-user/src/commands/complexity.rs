//! `perfx complexity`

use perfx_results::analysis::benchmark::{SWITCHED_OFF, machine_spoilers};
use perfx_results::analysis::{complexity, statistics};
use perfx_results::error::{Error, Result};
use perfx_results::model::run::{Complexity, Point, Run};
use perfx_results::model::{Keyed, Measured};
use perfx_results::report::RunFormat;

use super::delivery::Delivery;
use super::measuring;
use crate::benchmark::complexity::{Growth, measure};
use crate::benchmark::machine::{self, Bystanders};
use crate::benchmark::subject::Subject;
use crate::benchmark::worker::Worker;
use crate::cli::measuring::ComplexityOptions;
use crate::config::Switch;

const SIZES: std::ops::RangeInclusive<usize> = 4..=200;

pub fn run(options: &ComplexityOptions) -> Result<()> {
    let mut sizes = options.sizes.clone();
    sizes.sort_unstable();
    sizes.dedup();
    if !sizes.is_empty() && !SIZES.contains(&sizes.len()) {
        return Err(Error::refusal(
            format!(
                "--sizes has {} different sizes, and a fit takes from {} to {}",
                sizes.len(),
                SIZES.start(),
                SIZES.end()
            ),
            "give a wide range, such as 100,1000,10000,100000, or leave --sizes out",
        ));
    }
    let delivery =
        Delivery::check(&options.output, RunFormat::Console, false, &options.subject, &options.workload)?;
    let (subject, settings) = measuring::prepare(&options.subject, options.keeping.devices.settings())?;
    crate::devices::require(&options.keeping.devices.plugins, settings)?;
    let (subject, bystanders) =
        (Subject { workload: Some(options.workload.clone()), ..subject }, Bystanders::watch());
    let mut worker = Worker::start(&subject)?;
    let mut run = Run::new("complexity", machine::environment(&worker.loaded));
    let how = (subject.has_fresh_arguments, settings.memory != Some(Switch::Off));
    let watched = measuring::Watched::start(&options.keeping, settings);
    let Growth { points, batch, times_ns, calls } =
        measure(&mut worker, &subject.dotted(), &sizes, how, options.budget)?;

    let of_devices = watched.finish(&mut run);

    let wall = Measured::or_because(statistics::distribution(&times_ns), "no round was timed");
    let mut function = measuring::measurement(
        &subject,
        &worker.loaded,
        &batch.kind,
        calls,
        Keyed(vec![("wall_ns".into(), wall)]),
    );
    measuring::add_telemetry(
        &mut function,
        measuring::trace(&mut worker, &batch, &options.keeping, settings)?,
        batch.calls,
    );
    drop(worker);
    run.warnings = machine_spoilers(&run.environment, bystanders.busy_cpus());
    run.warnings.extend(mismatch(&points).into_iter().chain(of_devices));
    let times: Vec<_> = points.iter().map(|point| (point.n as f64, point.time_ns)).collect();
    let peaks: Option<Vec<_>> = points
        .iter()
        .map(|point| Some((point.n as f64, point.peak_memory_bytes? + complexity::MEMORY_FLOOR_BYTES)))
        .collect();
    function.complexity = Some(Complexity {
        label: "Empirical Complexity Estimate".to_owned(),
        time: complexity::estimate(&times, complexity::TIME),
        memory: Measured::or_because(
            peaks.map(|peaks| complexity::estimate(&peaks, complexity::MEMORY)),
            SWITCHED_OFF,
        ),
        workload: options.workload.clone(),
        fresh_args: batch.is_fresh,
        points,
    });
    run.functions.push(function);
    measuring::keep(&run, &options.keeping);
    delivery.deliver(&run)
}

fn mismatch(points: &[Point]) -> Option<String> {
    let (first, last) = (points.first()?, points.last()?);
    let (small, large) = (first.size?, last.size?);
    let proportion = (large.max(1) as f64 / last.n as f64) / (small.max(1) as f64 / first.n as f64);
    (!(0.5..=2.0).contains(&proportion)).then(|| {
        format!("the input's size is not in proportion to n: it is {small} at n = {}, and {large} at n = {}. The models are in n; check --workload", first.n, last.n)
    })
}
