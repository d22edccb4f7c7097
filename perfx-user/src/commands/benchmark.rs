//! `perfx benchmark` and `perfx baseline`

use std::process::ExitCode;

use perfx_results::analysis::benchmark::machine_spoilers;
use perfx_results::analysis::regression::Ratio;
use perfx_results::error::{Error, Result};
use perfx_results::model::run::{Comparison, Measurement, Run};
use perfx_results::report::RunFormat;

use super::delivery::{self, Delivery};
use super::measuring::{self, Watched};
use super::results::stored_name;
use crate::benchmark::checkout::Checkout;
use crate::benchmark::local_code::LocalCode;
use crate::benchmark::machine::{self, Bystanders};
use crate::benchmark::rounds::{self, Plan, Side};
use crate::benchmark::subject::{Subject, find_python};
use crate::benchmark::worker::{Failure, Worker};
use crate::cli::measuring::{BaselineOptions, BaselineSource, BenchmarkOptions, KeepingOptions};
use crate::config::Settings;
use crate::devices;
use crate::store::Saved;
use crate::store::runs::Store;
use crate::sys::stderr;

/// The sides of one benchmark, with the first process of each.
struct Lineup {
    sides: Vec<Side>,
    workers: Vec<Worker>,
    notes: Vec<String>,
    bystanders: Bystanders,
    plan: Plan,
}

impl Lineup {
    /// Everything is imported, and known to be repeatable, before anything is called.
    fn new(subject: &Subject, others: &[String], plan: Plan) -> Result<Self> {
        let mut lineup = Self {
            sides: Vec::new(),
            workers: Vec::new(),
            notes: Vec::new(),
            bystanders: Bystanders::watch(),
            plan,
        };
        let subjects = std::iter::once(&subject.name)
            .chain(others)
            .map(|name| Subject { name: name.clone(), ..subject.clone() });
        let (mut started, mut skipped) = (Vec::new(), Vec::new());
        let mut skip = |index, name: String, failure: Failure| {
            let may_be_skipped = index > 0 && others.len() > 1 && failure.is_missing;
            if may_be_skipped {
                skipped.push(format!("{name} is skipped: {}", failure.error.cause));
                Ok(())
            } else {
                Err(failure.error)
            }
        };
        for (index, subject) in subjects.enumerate() {
            match Worker::start(&subject) {
                Ok(worker) => started.push((index, Side::new(subject), worker)),
                Err(failure) => skip(index, subject.dotted(), failure)?,
            }
        }
        for (index, mut side, mut worker) in started {
            match side.warm_up_first(&mut worker, plan) {
                Ok(()) => lineup.add(side, worker),
                Err(failure) => skip(index, side.subject.dotted(), failure)?,
            }
        }
        if !others.is_empty() && lineup.sides.len() == 1 {
            return Err(Error::refusal(
                format!("nothing is left to compare with: {}", skipped.join("; ")),
                "install one of them",
            ));
        }
        Ok(Self { notes: skipped, ..lineup })
    }

    fn add(&mut self, side: Side, worker: Worker) {
        self.sides.push(side);
        self.workers.push(worker);
    }

    fn add_revision(&mut self, checkout: &Checkout, revision: &str) -> Result<()> {
        let mut side = Side::new(checkout.subject(&self.sides[0].subject, &mut self.workers[0])?);
        let mut worker = side.start(self.plan).map_err(|Failure { mut error, is_missing, .. }| {
            if is_missing {
                "compare with a revision that has it; a new function has nothing to be compared with"
                    .clone_into(&mut error.fix);
            }
            error.within(&format!("at {revision}"))
        })?;
        checkout.check(&mut worker)?;
        self.add(side, worker);
        Ok(())
    }

    fn measure(mut self, settings: Settings, options: &KeepingOptions) -> Result<Run> {
        let took_turns = self.sides.len() > 1;
        let mut run = Run::new(
            if took_turns { "comparison" } else { "benchmark" },
            machine::environment(&self.sides[0].loaded),
        );
        let watched = Watched::start(options, settings);
        let mut workers = rounds::measure(&mut self.sides, self.workers, self.plan)?;
        self.notes.extend(watched.finish(&mut run));
        let batch = self.sides[0].batch.clone();
        let traced = measuring::trace(&mut workers[0], &batch, options, settings)?;
        drop(workers);
        run.warnings = [self.notes, machine_spoilers(&run.environment, self.bystanders.busy_cpus())].concat();
        for side in self.sides {
            measuring::add_side(&mut run, side, (settings, self.plan), took_turns);
        }
        measuring::add_telemetry(&mut run.functions[0], traced, batch.calls);
        Ok(run)
    }
}

/// Two implementations may well trade memory for time, so only a revision is held to its memory.
fn judge(
    own: &Measurement,
    other: &Measurement,
    revision: Option<&str>,
    settings: Settings,
) -> Vec<Comparison> {
    let thresholds = settings.thresholds();
    let time = own
        .benchmark
        .as_ref()
        .zip(other.benchmark.as_ref())
        .map(|(own, other)| Ratio::paired(&other.samples, &own.samples));
    let ratio = |(metric, threshold)| {
        let [own, other] = [own, other].map(|side| side.metrics.value(metric));
        let ratio = match metric {
            "wall_ns" => time,
            "gpu_sync_ns" => None,
            _ if metric.ends_with("_bytes") && revision.is_none() => None,
            _ => own.zip(other).map(|(own, other)| Ratio::of_figures(metric, other, own)),
        };
        (ratio, metric, threshold)
    };
    let ratios = thresholds.by_metric().map(ratio);
    let against = Some(revision.unwrap_or(&other.name).to_owned());
    let judge = |(ratio, metric, threshold): (Option<Ratio>, _, _)| {
        Some(Comparison { against: against.clone(), ..ratio?.judge(&own.name, metric, threshold) })
    };
    ratios.into_iter().filter_map(judge).collect()
}

pub fn run(options: &BenchmarkOptions) -> Result<ExitCode> {
    let (revision, has_others) = (options.against.as_deref(), !options.vs.is_empty());
    let delivery = Delivery::check(
        &options.output,
        RunFormat::Console,
        has_others || revision.is_some(),
        &options.timing.subject,
        &options.timing.args,
    )?;
    let flags = options.gate.settings().or(options.keeping.devices.settings());
    let (subject, settings, plan) = measuring::prepare_timing(&options.timing, flags)?;
    devices::require(&options.keeping.devices.plugins, settings)?;
    let checkout = revision.map(Checkout::new).transpose()?;
    let mut lineup = Lineup::new(&subject, &options.vs, plan)?;
    if let Some((checkout, revision)) = checkout.as_ref().zip(revision) {
        lineup.add_revision(checkout, revision)?;
    }
    let mut run = lineup.measure(settings, &options.keeping)?;
    if let Some(checkout) = &checkout {
        let other = &mut run.functions[1];
        (other.revision, other.file) = (Some(checkout.commit.clone()), checkout.original(&other.file));
    }
    run.comparisons = run.functions[1..]
        .iter()
        .flat_map(|other| judge(&run.functions[0], other, revision, settings))
        .collect();
    delivery::warn_of_inconclusive(&mut run);
    measuring::keep(&run, &options.keeping);
    delivery.deliver_verdicts(&run, options.gate.fail_on_inconclusive)
}

/// The function's latest stored result. If its name means a function here, only results of that one count.
fn stored(options: &BaselineOptions, store: &Store) -> Result<Option<Saved>> {
    let subject = &options.timing.subject;
    let name = stored_name(&subject.function);
    let is_of_the_kind = |kind: &str| options.from.is_none() || kind == "trace";
    let Some(latest) = store.latest(&name, |kind, _| is_of_the_kind(kind))? else {
        return Ok(None);
    };
    let file = latest.run.functions.first().map_or("", |function| &function.file);
    let local = LocalCode::find(&name, &find_python(subject.python.as_deref()));
    let Some(local) = local.filter(|local| !local.holds(file)) else { return Ok(Some(latest)) };
    let own = store.latest(&name, |kind, file| is_of_the_kind(kind) && local.holds(file))?;
    if own.is_none() && !local.is_certain() {
        return Ok(Some(latest));
    }
    stderr::say(&format!(
        "perfx: passing over the stored result of the {name} in {file}, which is not the one in {local}"
    ));
    Ok(own)
}

pub fn baseline(options: &BaselineOptions) -> Result<()> {
    let delivery = Delivery::check(
        &options.output,
        RunFormat::Json,
        false,
        &options.timing.subject,
        &options.timing.args,
    )?;
    let (name, store) = (&options.timing.subject.function, Store::locate(None));
    let latest =
        if options.from == Some(BaselineSource::Benchmark) { None } else { stored(options, &store)? };
    if let Some(trace) = latest.filter(|latest| latest.run.kind == "trace") {
        let function = &trace.run.functions[0];
        stderr::say(&format!(
            "perfx: the baseline is the stored trace of {} in {}, from {}; nothing was called, and no benchmark option was used. --from benchmark runs a fresh benchmark",
            function.name, function.file, trace.run.started_at
        ));
        return delivery.deliver_as(&trace.run, &trace.json, false);
    }
    if options.from == Some(BaselineSource::Trace) {
        return Err(Error::refusal(
            format!("{} holds no trace with calls of {name}", store.path().display()),
            "trace it first, without --no-save; `perfx report` gives the trace of a copy elsewhere",
        ));
    }
    let (subject, settings, plan) =
        measuring::prepare_timing(&options.timing, options.keeping.devices.settings())?;
    devices::require(&options.keeping.devices.plugins, settings)?;
    let run = Lineup::new(&subject, &[], plan)?.measure(settings, &options.keeping)?;
    measuring::keep(&run, &options.keeping);
    stderr::say(&format!("perfx: the baseline is a fresh benchmark of {}", subject.dotted()));
    delivery.deliver(&run)
}
