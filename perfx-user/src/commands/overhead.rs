//! `perfx overhead`

use perfx_results::analysis::regression::Ratio;
use perfx_results::error::Result;
use perfx_results::model::run::{Cost, EngineCost, Run, Samples};
use perfx_results::report::RunFormat;

use super::delivery::Delivery;
use super::measuring;
use crate::benchmark::machine;
use crate::benchmark::rounds::{self, Plan, Side};
use crate::benchmark::subject::Subject;
use crate::benchmark::tracing::Tracing;
use crate::benchmark::worker::Worker;
use crate::cli::measuring::OverheadOptions;
use crate::config::Settings;
use crate::trace::engines::Engine;

/// Each costs an attach.
const PROCESSES: usize = 3;

pub fn run(options: &OverheadOptions) -> Result<()> {
    let delivery = Delivery::check(
        &options.output,
        RunFormat::Console,
        false,
        &options.timing.subject,
        &options.timing.args,
    )?;
    let (subject, settings, plan) = measuring::prepare_timing(&options.timing, Settings::default())?;
    let mut bare = [Side::new(subject.clone())];
    let first = bare[0].start(plan)?;
    rounds::measure(&mut bare, vec![first], plan)?;
    let [bare] = bare;
    let mut run = Run::new("overhead", machine::environment(&bare.loaded));
    measuring::add_side(&mut run, bare, (settings, plan), true);
    for engine in Engine::ALL {
        let cost = cost(&subject, engine, plan)?.into();
        run.engines.push(EngineCost { engine: engine.name().to_owned(), cost });
    }
    delivery.deliver(&run)
}

/// A bare process and a traced one take turns. The inner error is why the engine cannot be used.
fn cost(subject: &Subject, engine: Engine, plan: Plan) -> Result<std::result::Result<Cost, String>> {
    let processes = plan.processes.unwrap_or(PROCESSES).min(plan.iterations);
    let progress = crate::benchmark::progress(engine.name(), plan.iterations);
    let mut sides = [(); 2].map(|()| Side::new(subject.clone()));
    for process in 0..processes {
        let traced = Worker::start(subject)?;
        let tracing = match Tracing::attach(&traced, &subject.name, engine, plan.measures_gpu) {
            Ok(tracing) => tracing,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut workers = [Worker::start(subject)?, traced];
        for (side, worker) in sides.iter_mut().zip(&mut workers) {
            side.warm_up_first(worker, plan)?;
            side.samples.push(Samples::default());
        }
        rounds::take_turns(&mut sides, &mut workers, (plan.iterations + process) / processes, || {
            progress.inc(1);
        })?;
        if let Err(reason) = tracing.finish() {
            return Ok(Err(reason));
        }
    }
    let Ratio { baseline, estimate, .. } = Ratio::paired(&sides[0].samples, &sides[1].samples);
    let cost = |interval| Cost {
        bare_ns: baseline,
        added_ns: baseline * (estimate.value - 1.0),
        ratio: estimate.value,
        interval,
    };
    Ok(estimate.bounds.map(cost).ok_or_else(|| "there were too few processes".to_owned()))
}
