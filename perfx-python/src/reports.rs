//! Classifies and renders results with perfx-results, exactly as the command does.

use std::path::PathBuf;

use perfx_results::analysis::regions::{Profile, Recording, Totals};
use perfx_results::error::Error;
use perfx_results::model::instrumented::RegionCall;
use perfx_results::model::{Environment, Pid, Report};
use perfx_results::report::{self, Contents, ReportFormat};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::sys::process::Thread;

pub fn to_exception(error: Error) -> PyErr {
    PyValueError::new_err(format!("{}. To fix it, {}", error.cause, error.fix))
}

pub fn to_json(value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|error| PyValueError::new_err(error.to_string()))
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> PyResult<T> {
    serde_json::from_str(text)
        .map_err(|error| PyValueError::new_err(format!("the result is damaged: {error}")))
}

/// Reads a report. Its call tree may be nested more deeply than `serde_json` allows by default.
fn read_report(text: &str) -> PyResult<Report> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    let json = serde::Deserialize::deserialize(&mut parser).map_err(|error| error.to_string());
    json.and_then(|json| Report::from_json(&json, None)).map_err(PyValueError::new_err)
}

pub fn environment() -> Environment {
    perfx_host::machine::environment(Python::version_str().split(' ').next().unwrap_or_default().to_owned())
}

/// Describes a recording in this process. The caller fills in its times.
pub fn recording(costs: &str) -> PyResult<Recording> {
    Ok(Recording {
        environment: environment(),
        pid: Pid(Thread::current().pid),
        started_at_ns: 0,
        duration_ns: 0,
        costs: from_json(costs)?,
    })
}

/// Returns the JSON of a trace of some calls.
#[pyfunction]
pub fn calls_report(calls: &str, costs: &str) -> PyResult<String> {
    let calls: Vec<RegionCall> = from_json(calls)?;
    let mut recording = recording(costs)?;
    recording.pid = calls.first().map_or(recording.pid, |call| Pid(call.pid));
    recording.started_at_ns = calls.iter().map(|call| call.started_at_ns).min().unwrap_or_default();
    let ends_ns = calls.iter().map(|call| call.started_at_ns + call.inclusive_time_ns);
    recording.duration_ns = ends_ns.max().unwrap_or_default() - recording.started_at_ns;
    to_json(&Report::Trace(Profile::of_calls(&calls).trace(recording)))
}

/// Returns the JSON of a call's bottleneck, with the time of each cause.
#[pyfunction]
pub fn classify(call: &str) -> PyResult<String> {
    let totals = Totals::of(&from_json(call)?);
    let bottleneck = totals.bottleneck();
    let causes_ns =
        totals.causes().map(|(cause, time_ns)| (perfx_results::model::breakdown::key(cause), time_ns));
    to_json(&json!({"share": bottleneck.share, "bottleneck": bottleneck, "causes_ns": causes_ns}))
}

/// Writes a report in the format that a file of this name would have.
#[pyfunction]
pub fn render(report: &str, file: PathBuf) -> PyResult<Vec<u8>> {
    let report = read_report(report)?;
    let format = ReportFormat::for_output(&file, Contents::of(&report)).map_err(|_| {
        PyValueError::new_err(format!(
            "this result cannot be written in the format of {}. End the name in .json, .html, .md or .txt",
            file.display()
        ))
    })?;
    Ok(format.unwrap_or(ReportFormat::Json).render(&report, false).map_err(to_exception)?.bytes)
}

/// Writes the statistics and the tree of the regions in a trace.
#[pyfunction]
pub fn region_summary(report: &str) -> PyResult<String> {
    match read_report(report)? {
        Report::Trace(trace) => Ok(report::region_summary(&trace)),
        _ => Err(PyValueError::new_err("only a trace has regions")),
    }
}
