//! `perfx baseline` writes a result for later ones to be compared with: a stored trace or a new benchmark.

use perfx_results::error::{Error, Result};
use perfx_results::model::{Report, ReportKind};
use perfx_results::report::{Contents, ReportFormat};

use super::session::Session;
use crate::benchmark::local_code::LocalCode;
use crate::benchmark::measurement::Measurement;
use crate::benchmark::subject::find_python;
use crate::cli::{BaselineOptions, BaselineSource};
use crate::commands::benchmark_steps;
use crate::commands::delivery::Delivery;
use crate::commands::results::stored_name;
use crate::devices;
use crate::output::stderr;
use crate::store::{ResultFile, Store};

/// Writes the function's latest stored result if that is a trace, and otherwise a fresh benchmark.
pub fn baseline(options: &BaselineOptions) -> Result<()> {
    let timing = &options.timing;
    let delivery =
        Delivery::for_function(&options.output, ReportFormat::Json, Contents::Figures, &timing.code())?;
    let store = Store::locate(None);
    if options.from != Some(BaselineSource::Benchmark)
        && let Some(file) = latest_of_this_project(options, &store)?
        && let Report::Trace(trace) = &file.report
    {
        let function = &trace.functions[0];
        stderr::say(&format!(
            "perfx: the baseline is the stored trace of {} in {}, from {}; nothing was called, and no benchmark \
             option was used. --from benchmark runs a fresh benchmark",
            function.name, function.file, trace.started_at
        ));
        return delivery.deliver_file(&file);
    }
    if options.from == Some(BaselineSource::Trace) {
        return Err(Error::refusal(
            format!("{} holds no trace with calls of {}", store.path().display(), options.function.name),
            "trace it first, without --no-save; `perfx report` gives the trace of a copy elsewhere",
        ));
    }
    let subject = timing.subject(&options.function.name);
    let config = timing.config(subject, options.recording.devices.settings(), &crate::config::nearest()?);
    benchmark_steps::prepare_for_workers();
    devices::require(&options.recording.devices.plugins, config.device_settings)?;
    let session =
        Session { config: &config, recording: &options.recording, baseline: None, is_one_function: true };
    let report = Report::Benchmark(session.run(vec![Measurement::new(&config, Vec::new())])?.run);
    benchmark_steps::save(&report, &options.recording);
    stderr::say(&format!("perfx: the baseline is a fresh benchmark of {}", config.subject.dotted()));
    delivery.deliver(&report)
}

/// Returns the function's latest stored result. Two projects can have functions of the same name, so if the
/// current project has this one, results whose source file lies elsewhere are passed over.
fn latest_of_this_project(options: &BaselineOptions, store: &Store) -> Result<Option<ResultFile>> {
    let subject = &options.timing.subject;
    let name = stored_name(&options.function.name);
    let is_wanted_kind = |kind| options.from.is_none() || kind == ReportKind::Trace;
    let Some(latest) = store.latest(&name, |kind, _| is_wanted_kind(kind))? else { return Ok(None) };
    let Some(local) = LocalCode::find(&name, &find_python(subject.python.as_deref())) else {
        return Ok(Some(latest));
    };
    let file = latest.first_source_file();
    if local.contains_file(file) {
        return Ok(Some(latest));
    }
    let own = store.latest(&name, |kind, file| is_wanted_kind(kind) && local.contains_file(file))?;
    if own.is_none() && !local.is_known_local() {
        return Ok(Some(latest));
    }
    stderr::say(&format!(
        "perfx: passing over the stored result of the {name} in {file}, which is not the one in {local}"
    ));
    Ok(own)
}
