//! Everywhere that a trace's calls go while it runs.

use std::net::TcpListener;

use crate::cli::TraceOptions;
use crate::collect::agent::Observer;
use crate::collect::{Aggregates, Ended};
use crate::engine::family::Bulletin;
use crate::engine::rig::{News, Rig};
use crate::error::{Error, Result};
use crate::export::otlp::{self, Endpoint, Spans};
use crate::export::prometheus::{self, Metrics};
use crate::launch::sudo;
use crate::live::{Handover, Live, Printer, Setting};
use crate::output::{Destination, PendingFile};

/// All was found in order before anything was armed. No thread runs yet.
pub struct Outlets {
    subject: String,
    log: Option<PendingFile>,
    listener: Option<TcpListener>,
    endpoint: Option<Endpoint>,
}

pub fn open_files(options: &TraceOptions) -> Result<(Destination, Option<PendingFile>)> {
    let result = options.output.path.as_deref().map(PendingFile::create).transpose()?;
    let log = options.calls.as_deref().map(PendingFile::create).transpose()?;
    if result.as_ref().zip(log.as_ref()).is_some_and(|(result, log)| result.collides_with(log)) {
        return Err(Error::refusal("--output and --calls name the same file", "give each a file of its own"));
    }
    Ok((result.map_or(Destination::Stdout, PendingFile::reserve), log))
}

impl Outlets {
    /// `subject` is what is traced, such as "process 7".
    pub fn open(
        options: &TraceOptions,
        subject: &str,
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
        Ok((destination, Self { subject: subject.to_owned(), log, listener, endpoint }))
    }

    pub fn start(
        self,
        options: &TraceOptions,
        rig: &Rig,
        bulletin: &Bulletin,
        handover: &Handover,
    ) -> Result<Observers> {
        let registry = &rig.registry;
        let spans =
            self.endpoint.map(|to| Spans::start(to, registry.clone(), options.slower_than)).transpose()?;
        let serve =
            |listener| Metrics::serve(listener, rig, bulletin.clone(), spans.as_ref().map(Spans::counts));
        let metrics = self.listener.map(serve).transpose()?;
        // A launched command has the terminal to itself, and so has `--calls /dev/stdout`.
        let may_draw =
            !options.launches() && !options.calls.as_ref().is_some_and(|path| path.starts_with("/dev"));
        let setting = may_draw.then(|| Setting {
            subject: self.subject,
            slower_than: options.slower_than,
            bulletin: bulletin.clone(),
            handover: handover.clone(),
        });
        let printer = options.export.is_any().then(Printer::start).transpose()?;
        Ok(Observers { live: Live::new(registry.clone(), setting, self.log, printer), metrics, spans })
    }
}

pub struct Observers {
    pub live: Live,
    metrics: Option<Metrics>,
    spans: Option<Spans>,
}

impl Observers {
    pub fn reads_status(&self) -> bool {
        self.metrics.is_some() || self.live.wants_view()
    }

    /// Whether the `--calls` file was written, and the warnings for the result.
    pub fn finish(mut self) -> (Result<()>, Vec<String>) {
        let warnings = [
            self.metrics.and_then(Metrics::finish),
            self.spans.and_then(Spans::finish),
            self.live.stop_printing(),
        ];
        (self.live.finish(), warnings.into_iter().flatten().collect())
    }
}

impl Observer for Observers {
    fn call(&mut self, function: &str, ended: &Ended) {
        self.metrics.iter_mut().for_each(|metrics| metrics.add(ended));
        self.spans.iter_mut().for_each(|spans| spans.add(ended));
        self.live.call(function, ended);
    }

    fn news(&mut self, news: News) {
        self.live.news(news);
    }

    fn batch_done(&mut self, aggregates: &Aggregates) {
        if let Some(trouble) = self.spans.as_mut().and_then(Spans::first_trouble) {
            self.live.news(News::Line(format!("perfx: warning: {trouble}")));
        }
        self.live.batch_done(aggregates);
    }
}
