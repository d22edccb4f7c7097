//! Reads results from files, and refuses those that make no sense.

#[cfg(test)]
mod fuzz;
mod parse;
pub mod runs;

use std::path::Path;

use perfx_results::error::{Error, Result};
use perfx_results::model::run::{Measurement, Run};
use perfx_results::model::{FORMAT, Trace, VERSION};
use serde_json::Value;

use crate::input::read_text;

/// A pipe or a device may never end. A file can be as large as the memory allows, since perfx's own can.
const MAX_STREAM_BYTES: u64 = 128 << 20;
const USUAL_NAME_BYTES: usize = 256;
const MAX_REPEATED_BYTES: usize = 2 << 20;
const KINDS: [&str; 5] = ["trace", "benchmark", "complexity", "comparison", "overhead"];
const AGAIN: &str = "write it again, with `perfx baseline --output FILE` or `--format json`";

pub struct Saved {
    pub json: Value,
    pub run: Run,
}

/// A result, or a baseline of the `perfx` package on PyPI, which is one time.
pub enum Comparable {
    Result(Box<Saved>),
    WallTime(f64),
}

pub fn read_comparable(path: &Path) -> Result<Comparable> {
    let name = path.display().to_string();
    let size = path.metadata().map_or(0, |file| file.len());
    // The buffer doubles as it grows.
    parse::check_memory((size as usize).saturating_mul(2), &name)?;
    let text = read_text(path, size.max(MAX_STREAM_BYTES))?;
    let json = parse::json(&text, &name)?;
    match json.get("wall_time_ns").filter(|_| json.get("format").is_none()) {
        Some(time) => (time.as_f64().filter(|&time| time > 0.0).map(Comparable::WallTime)).ok_or_else(|| {
            Error::refusal(format!("{name} has a wall_time_ns that is not a positive number"), AGAIN)
        }),
        None => Saved::checked(json, Some(&text), &name).map(Box::new).map(Comparable::Result),
    }
}

impl Saved {
    pub fn read(path: &Path) -> Result<Self> {
        match read_comparable(path)? {
            Comparable::Result(saved) => Ok(*saved),
            Comparable::WallTime(_) => Err(Error::refusal(
                format!("{} holds only a wall_time_ns", path.display()),
                "only `perfx compare` reads such a file",
            )),
        }
    }

    /// `name` is for errors.
    pub fn of(json: Value, name: &str) -> Result<Self> {
        Self::checked(json, None, name)
    }

    /// `text` is what `json` was parsed from, which gives an error its line.
    fn checked(json: Value, text: Option<&str>, name: &str) -> Result<Self> {
        if json["format"] != FORMAT {
            return Err(Error::refusal(
                format!("{name} is not a perfx result: its \"format\" is not \"{FORMAT}\""),
                AGAIN,
            ));
        }
        if let Some(version) = json["version"].as_u64().filter(|&version| version > VERSION.into()) {
            return Err(Error::refusal(
                format!(
                    "{name} is from a newer perfx: it has format version {version}, and this one reads up to {VERSION}"
                ),
                "upgrade perfx",
            ));
        }
        let damaged = |why: String| Error::refusal(format!("{name} is damaged: {why}"), AGAIN);
        let run: Run = parse::typed(&json, text).map_err(damaged)?;
        if !KINDS.contains(&run.kind.as_str()) {
            return Err(damaged(format!(
                "its \"kind\" is {:?}, and must be one of {}",
                run.kind,
                KINDS.join(", ")
            )));
        }
        if run.kind == "trace" {
            parse::typed::<Trace>(&json, text).map_err(damaged)?;
        }
        // A comparison repeats a function's name for each of its tests.
        let excess = |one: &Measurement| one.name.len().saturating_sub(USUAL_NAME_BYTES) * one.tests.len();
        if run.functions.iter().map(excess).sum::<usize>() > MAX_REPEATED_BYTES {
            return Err(damaged("its functions' names are too long for so many tests".to_owned()));
        }
        for function in &run.functions {
            let is_time = |time: &f64| *time >= 0.0;
            let is_sound = function.benchmark.as_ref().is_none_or(|benchmark| {
                let mut samples = benchmark.samples.iter();
                !benchmark.samples.is_empty()
                    && function.tests.is_empty()
                    && samples.all(|one| {
                        let mut times = one.wall_ns.iter().chain(&one.cpu_ns);
                        !one.wall_ns.is_empty()
                            && one.wall_ns.len() == one.reference_ns.len()
                            && times.all(is_time)
                            && one.reference_ns.iter().all(|&time| time > 0.0)
                    })
            });
            let all = std::iter::once(&function.metrics).chain(function.tests.iter().map(|row| &row.metrics));
            let mut walls = all.filter_map(|metrics| metrics.value("wall_ns"));
            if !is_sound || walls.any(|wall| wall.count == 0 || !is_time(&wall.median)) {
                return Err(damaged(format!("the times of {} make no sense", function.name)));
            }
        }
        Ok(Self { json, run })
    }
}
