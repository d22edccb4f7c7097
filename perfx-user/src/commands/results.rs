//! `perfx compare`, `perfx report` and `perfx merge`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use perfx_results::analysis::comparison::{self, Findings};
use perfx_results::analysis::merge::Merger;
use perfx_results::analysis::regression::Ratio;
use perfx_results::analysis::traces::censoring;
use perfx_results::error::{Error, Result};
use perfx_results::model::run::Run;
use perfx_results::report::{RunFormat, Scope};

use super::delivery::{self, Delivery};
use crate::benchmark::local_code::LocalCode;
use crate::benchmark::subject::find_python;
use crate::cli::measuring::{CompareOptions, MergeOptions, ReportOptions};
use crate::config::Config;
use crate::cpython::Selector;
use crate::store::runs::Store;
use crate::store::{self, Comparable, Saved};
use crate::sys::stderr;

pub fn compare(options: &CompareOptions) -> Result<ExitCode> {
    let [baseline, current] = [&options.baseline, &options.current];
    let delivery =
        Delivery::check_for(&options.output, RunFormat::Console, Scope::Verdicts, &[baseline, current])?;
    let config = Config::nearest()?;
    let thresholds = |function: &str| options.gate.settings().or(config.of(function)).thresholds();
    let files = [store::read_comparable(baseline)?, store::read_comparable(current)?];
    let findings = match &files {
        [Comparable::Result(baseline), Comparable::Result(current)] => {
            comparison::compare(&baseline.run, &current.run, thresholds)
        }
        _ if baseline
            .canonicalize()
            .is_ok_and(|one| current.canonicalize().is_ok_and(|other| one == other)) =>
        {
            Err(Error::refusal("a file would be compared with itself", "give the baseline and a new result"))
        }
        [baseline, current] => by_threshold_alone(baseline, current, |function| thresholds(function).runtime),
    };
    let Findings { comparisons, warnings } = findings.map_err(|error| {
        error.within(&format!("cannot compare {} with {}", baseline.display(), current.display()))
    })?;
    let environment = files.into_iter().rev().find_map(|file| match file {
        Comparable::Result(saved) => Some(saved.run.environment),
        Comparable::WallTime(_) => None,
    });
    let environment = environment.unwrap_or_else(|| crate::machine::environment("unknown".to_owned()));
    let mut run = Run { comparisons, warnings, ..Run::new("comparison", environment) };
    delivery::warn_of_inconclusive(&mut run);
    delivery.deliver_verdicts(&run, options.gate.fail_on_inconclusive)
}

/// One of the two, at least, is a single time with no name.
fn by_threshold_alone(
    baseline: &Comparable,
    current: &Comparable,
    threshold: impl Fn(&str) -> f64,
) -> Result<Findings> {
    let time = |file: &Comparable| {
        match file {
        Comparable::WallTime(time_ns) => Ok((None, *time_ns)),
        Comparable::Result(saved) => match (saved.run.kind.as_str(), &saved.run.functions[..]) {
            ("benchmark" | "trace", [only]) => only.metrics.value("wall_ns").map(|wall| (Some(only.name.clone()), wall.median)),
            _ => None,
        }
        .ok_or_else(|| Error::refusal("a wall_time_ns can be matched only with a benchmark or a trace of one function that was called", "write one with `perfx baseline mod.fn`")),
    }
    };
    let [before, now] = [baseline, current].map(|file| match file {
        Comparable::Result(saved) => saved.run.functions.first(),
        Comparable::WallTime(_) => None,
    });
    let ((old_name, baseline), (name, current)) = (time(baseline)?, time(current)?);
    let name = name.or(old_name).unwrap_or_else(|| "the function".to_owned());
    let mut comparison = Ratio::bare(baseline.max(1e-3), current).judge(&name, "wall_ns", threshold(&name));
    censoring::restrict(&mut comparison, before, now);
    Ok(Findings {
        comparisons: vec![comparison],
        warnings: vec![
            "a wall_time_ns has no spread, environment or memory, so the verdict is by the threshold alone, and noise can decide it. Write a new baseline with `perfx baseline`".to_owned(),
        ],
    })
}

/// The name that a result has for a function which is typed with its file, or as a call.
pub fn stored_name(typed: &str) -> String {
    match typed.parse::<Selector>() {
        Ok(selector) if selector.file.is_some() || typed.ends_with(')') => selector.name,
        _ => typed.to_owned(),
    }
}

/// Another project's result will do if this one has none, since a container's files have other paths.
fn latest_preferring_this_project(store: &Store, function: &str) -> Result<Option<Saved>> {
    let Some(latest) = store.latest(function, |_, _| true)? else { return Ok(None) };
    let Some(local) = LocalCode::find(function, &find_python(None)) else { return Ok(Some(latest)) };
    let file = latest.run.functions.first().map_or("", |function| &function.file);
    if local.holds(file) {
        return Ok(Some(latest));
    }
    let Some(own) = store.latest(function, |_, file| local.holds(file))? else {
        if local.is_certain() {
            stderr::warn(&format!(
                "this result is of the {function} in {file}, and not of the one in {local}"
            ));
        }
        return Ok(Some(latest));
    };
    stderr::say(&format!(
        "perfx: a newer result is of the {function} in {file}; run perfx outside this project to get that one"
    ));
    Ok(Some(own))
}

pub fn report(options: &ReportOptions) -> Result<()> {
    let (path, name, store) = (&options.what, options.what.to_string_lossy(), Store::locate(None));
    let stored = if path.exists() && !path.is_dir() {
        None
    } else {
        latest_preferring_this_project(&store, &stored_name(&name))?
    };
    let saved = match stored {
        Some(saved) => saved,
        None if path.exists()
            || name.contains('/')
            || path.extension().is_some_and(|ending| ending == "json") =>
        {
            Saved::read(path)?
        }
        None => {
            return Err(Error::refusal(
                format!(
                    "{name} is no file, and {} holds no result with calls of such a function",
                    store.path().display()
                ),
                "trace or benchmark it first, and use the name that the result shows",
            ));
        }
    };
    Delivery::check_for(&options.output, RunFormat::Json, Scope::of(&saved.run), &[path])?.deliver_as(
        &saved.run,
        &saved.json,
        false,
    )
}

pub fn merge(options: &MergeOptions) -> Result<()> {
    let inputs: Vec<&Path> = options.files.iter().map(PathBuf::as_path).collect();
    let delivery = Delivery::check_for(&options.output, RunFormat::Json, Scope::Figures, &inputs)?;
    let merged = if let [only] = inputs[..] {
        Saved::read(only)?
    } else {
        let mut merger = Merger::default();
        for path in &inputs {
            let Saved { run, json } = Saved::read(path)?;
            merger.add(run, json).map_err(|error| {
                error.within(&format!("cannot merge {} with {}", path.display(), inputs[0].display()))
            })?;
        }
        Saved::of(merger.finish()?, "the merged result")?
    };
    delivery.deliver_as(&merged.run, &merged.json, false)
}
