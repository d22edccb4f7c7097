//! Opens and feeds everything that a trace's calls go to while it runs: the live view, `--calls` and the
//! exporters.

use std::io::IsTerminal;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;
use perfx_results::model::finding::Finding;
use perfx_results::report::ReportFormat;

use crate::cli::TraceOptions;
use crate::export::otlp::{self, Endpoint, SpanExporter};
use crate::export::prometheus::{self, PrometheusExporter};
use crate::launch::sudo;
use crate::output::{self, Destination, PendingFile};
use crate::trace::diagnostics::Message;
use crate::trace::handshake::Handshake;
use crate::trace::pipeline::CompletedCall;
use crate::trace::pipeline::aggregate::Aggregates;
use crate::trace::pipeline::read::Observer;
use crate::trace::session::{SessionContext, SharedStatus};
use crate::tui::{BackgroundPrinter, LiveOutput, SuspendHandle, ViewOptions};

/// The outputs once they have been opened and checked, before any of their threads runs.
pub struct Outputs {
    /// What is traced, such as "process 7".
    subject: String,
    /// A note on what perfx has chosen to trace, if the user named nothing.
    pub choice: Option<String>,
    log: Option<PendingFile>,
    listener: Option<TcpListener>,
    endpoint: Option<Endpoint>,
}

/// Returns where the result is to go, and the file for `--calls`.
pub fn open_files(options: &TraceOptions) -> Result<(Destination, Option<PendingFile>)> {
    if let Some(path) = &options.calls
        && !matches!(ReportFormat::for_file(path), None | Some(ReportFormat::Console | ReportFormat::Json))
    {
        return Err(Error::refusal(
            format!("{} would not hold what its name says: --calls writes lines of JSON", path.display()),
            "use the extension .jsonl, and --output for a report",
        ));
    }
    let mut inputs = options.target.inputs();
    inputs.extend(options.devices.plugins.iter().map(PathBuf::as_path));
    let create = |path: &Path| PendingFile::create(path, &inputs);
    let result = options.output.path.as_deref().map(create).transpose()?;
    let log = options.calls.as_deref().map(create).transpose()?;
    let destination = match (result, &log) {
        (Some(result), Some(log)) if result.collides_with(log) => {
            return Err(Error::refusal(
                "--output and --calls name the same file",
                "give each a file of its own",
            ));
        }
        (Some(result), _) => result.into(),
        // The calls go to stdout, whose reader expects nothing but JSON, so the console report goes to
        // stderr.
        (None, Some(log)) if log.is_stdout() && options.output.is_console() => Destination::Stderr,
        (None, _) => Destination::Stdout,
    };
    Ok((destination, log))
}

impl Outputs {
    /// Opens and checks the outputs. Returns them together with the destination of the final result.
    pub fn open(
        options: &TraceOptions,
        subject: String,
        container: Option<&str>,
    ) -> Result<(Destination, Self)> {
        let (destination, log) = open_files(options)?;
        let endpoint = options.export.otlp.as_deref().map(|url| {
            let variables =
                if options.raised_by.is_some() { sudo::variables_of_launcher()? } else { otlp::variables() };
            Endpoint::new(url, &variables, container)
        });
        let endpoint = endpoint.transpose()?;
        let listener = options.export.prometheus.map(prometheus::listen).transpose()?;
        Ok((destination, Self { subject, choice: None, log, listener, endpoint }))
    }

    pub fn start(
        self,
        options: &TraceOptions,
        context: SessionContext,
        status: &SharedStatus,
        suspend: &SuspendHandle,
    ) -> Result<Observers> {
        let registry = &context.functions.registry;
        let exports_values = options.export.export_values;
        let spans = self
            .endpoint
            .map(|to| {
                SpanExporter::start(to, registry.clone(), status.clone(), options.slower_than, exports_values)
            })
            .transpose()?;
        let serve = |listener| {
            PrometheusExporter::serve(
                listener,
                context,
                status.clone(),
                spans.as_ref().map(SpanExporter::counts),
                exports_values,
            )
        };
        let metrics = self.listener.map(serve).transpose()?;
        // The live view is not drawn over a launched command, or over calls that are written to the terminal.
        let is_a_device = |path: &Path| output::is_dash(path) || path.starts_with("/dev");
        let may_draw = !options.target.launches() && !options.calls.as_deref().is_some_and(is_a_device);
        let setting = may_draw.then(|| ViewOptions {
            subject: self.subject,
            choice: self.choice,
            slower_than: options.slower_than,
            status: status.clone(),
            suspend: suspend.clone(),
        });
        let printer = options.export.is_any().then(BackgroundPrinter::start).transpose()?;
        // A log gets the findings as they appear, unless the trace has an end at which the report will come.
        let logs_findings =
            !options.target.launches() && options.duration.is_none() && !std::io::stderr().is_terminal();
        Ok(Observers {
            live: LiveOutput::new(registry.clone(), setting, self.log, printer, logs_findings),
            metrics,
            spans,
            sends_handshake: options.handshake,
        })
    }
}

pub struct Observers {
    pub live: LiveOutput,
    metrics: Option<PrometheusExporter>,
    spans: Option<SpanExporter>,
    sends_handshake: bool,
}

impl Observers {
    pub fn reads_status(&self) -> bool {
        // The live view and the line of progress are both drawn on stderr.
        self.metrics.is_some() || self.spans.is_some() || std::io::stderr().is_terminal()
    }

    /// Returns whether the `--calls` file was written, and the warnings for the result.
    pub fn finish(mut self) -> (Result<()>, Vec<Warning>) {
        let warnings = [
            self.metrics.and_then(PrometheusExporter::shut_down),
            self.spans.and_then(SpanExporter::shut_down),
            self.live.finish_printing(),
        ];
        (self.live.finish(), warnings.into_iter().flatten().collect())
    }
}

impl Observer for Observers {
    fn on_call(&mut self, function: &str, call: &CompletedCall) {
        self.metrics.iter_mut().for_each(|metrics| metrics.add(call));
        self.spans.iter_mut().for_each(|spans| spans.add(call));
        self.live.on_call(function, call);
    }

    fn on_message(&mut self, message: Message) {
        if self.sends_handshake && matches!(message, Message::Armed(_)) {
            Handshake::Armed.send();
        }
        self.live.on_message(message);
    }

    fn on_batch_end(&mut self, aggregates: &Aggregates) {
        if let Some(warning) = self.spans.as_mut().and_then(SpanExporter::take_first_warning) {
            self.live.on_message(Message::Warning(warning));
        }
        self.live.on_batch_end(aggregates);
    }

    fn shows_findings(&self) -> bool {
        self.live.shows_findings()
    }

    fn on_findings(&mut self, findings: Vec<Finding>) {
        self.live.on_findings(findings);
    }
}
