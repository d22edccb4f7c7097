//! `perfx compare`, `perfx report` and `perfx merge`

use std::process::ExitCode;

use super::delivery::{self, Delivery};
use crate::analysis::comparison::{self, Findings};
use crate::analysis::merge;
use crate::analysis::regression::Ratio;
use crate::cli::measuring::{CompareOptions, MergeOptions, ReportOptions};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::Environment;
use crate::model::run::Run;
use crate::report::{RunFormat, Scope};
use crate::saved::store::Store;
use crate::saved::{self, Comparable, Saved};

pub fn compare(options: &CompareOptions) -> Result<ExitCode> {
    let delivery = Delivery::check(&options.output, RunFormat::Console, true)?;
    let config = Config::nearest()?;
    let thresholds = |function: &str| options.gate.settings().or(config.of(function)).thresholds();
    let [baseline, current] = [&options.baseline, &options.current];
    let files = [saved::read_comparable(baseline)?, saved::read_comparable(current)?];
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
    let environment = environment.unwrap_or_else(|| Environment::here("unknown".to_owned()));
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
    let ((old_name, baseline), (name, current)) = (time(baseline)?, time(current)?);
    let name = name.or(old_name).unwrap_or_else(|| "the function".to_owned());
    Ok(Findings {
        comparisons: vec![Ratio::bare(baseline.max(1e-3), current).judge(&name, "wall_ns", threshold(&name))],
        warnings: vec![
            "a wall_time_ns has no spread, environment or memory, so the verdict is by the threshold alone, and noise can decide it. Write a new baseline with `perfx baseline`".to_owned(),
        ],
    })
}

pub fn report(options: &ReportOptions) -> Result<()> {
    let (path, name, store) = (&options.what, options.what.to_string_lossy(), Store::locate(None));
    let stored = if path.exists() && !path.is_dir() { None } else { store.latest(&name, |_| true)? };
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
    Delivery::check_for(&options.output, RunFormat::Json, Scope::of(&saved.run))?.deliver_as(
        &saved.run,
        &saved.json,
        false,
    )
}

pub fn merge(options: &MergeOptions) -> Result<()> {
    let delivery = Delivery::check(&options.output, RunFormat::Json, false)?;
    let mut files = options.files.iter();
    let Some(first) = files.next() else { return Ok(()) };
    // One at a time, so that a thousand hosts' files need the memory of two.
    let merged = files.try_fold(Saved::read(first)?, |merged, path| {
        let next = Saved::read(path)?;
        let json =
            merge::merge(&[(&merged.run, &merged.json), (&next.run, &next.json)]).map_err(|error| {
                error.within(&format!("cannot merge {} with {}", path.display(), first.display()))
            })?;
        Saved::of(json, "the merged result")
    })?;
    delivery.deliver_as(&merged.run, &merged.json, false)
}
