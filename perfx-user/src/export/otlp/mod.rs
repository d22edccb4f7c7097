//! `--otlp`: slow calls as OpenTelemetry spans.

mod endpoint;
mod protocol;
mod queue;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use perfx_common::calls::flag;
use perfx_results::error::Result;
use perfx_results::model::breakdown;
use uuid::Uuid;

pub use self::endpoint::{Endpoint, variables};
use self::protocol::{Attribute, ERROR_STATUS, INTERNAL_SPAN, Span, Status};
pub use self::queue::Counts;
use self::queue::Queue;
use super::inert;
use crate::sys::clock::monotonic_ns;
use crate::trace::pipeline::CompletedCall;
use crate::trace::pipeline::aggregate::{SlowCallDetector, TimeSplit};
use crate::trace::registry::Registry;
use crate::trace::session::processes::Bulletin;

pub struct Spans {
    queue: Queue,
    registry: Registry,
    bulletin: Bulletin,
    /// By function. `None` if `--slower-than` says what is slow.
    tails: Option<HashMap<u16, SlowCallDetector>>,
    has_told: bool,
}

impl Spans {
    pub fn start(
        endpoint: Endpoint,
        registry: Registry,
        bulletin: Bulletin,
        slower_than: Option<Duration>,
    ) -> Result<Self> {
        let tails = slower_than.is_none().then(HashMap::new);
        Ok(Self { queue: Queue::start(endpoint)?, registry, bulletin, tails, has_told: false })
    }

    pub fn counts(&self) -> Arc<Counts> {
        self.queue.counts()
    }

    pub fn add(&mut self, ended: &CompletedCall) {
        let tail = self.tails.as_mut().map(|tails| tails.entry(ended.event.function).or_default());
        if tail.map_or(ended.is_slow, |tail| tail.add(ended.event.wall_ns) || tail.has_too_few_calls()) {
            self.queue.offer(|| span(&self.registry, &self.bulletin, ended));
        }
    }

    /// Given once, as soon as something has gone wrong.
    pub fn first_trouble(&mut self) -> Option<String> {
        (!self.has_told).then(|| self.queue.trouble())?.inspect(|_| self.has_told = true)
    }

    /// Returns a warning for the result.
    pub fn finish(self) -> Option<String> {
        self.queue.finish()
    }
}

fn span(registry: &Registry, bulletin: &Bulletin, ended: &CompletedCall) -> Span {
    let call = ended.event;
    let entry = registry.lock().entries[usize::from(call.function)].clone();
    let name = inert(&entry.name);
    let mut attributes = vec![
        Attribute::text("code.function.name", &name),
        Attribute::text("code.file.path", inert(&entry.file)),
        Attribute::number("process.pid", ended.pid.raw()),
        Attribute::number("thread.id", call.thread),
        Attribute::number("perfx.self_ns", call.self_ns),
    ];
    attributes.extend((entry.line != 0).then(|| Attribute::number("code.line.number", entry.line)));
    if let Some(exposure) = bulletin.latest().exposure(call.function, true) {
        attributes.push(Attribute::real("perfx.cpu_coverage", exposure.cpu_coverage()));
    }
    let mut split = TimeSplit::default();
    split.add(ended);
    let times = split.times_ns.into_iter();
    attributes.extend(
        times.map(|(part, time_ns)| Attribute::number(&format!("perfx.time.{}_ns", part.key()), time_ns)),
    );
    if let Some(mostly) = ended.breakdown().and_then(|time| time.mostly()) {
        attributes.push(Attribute::text("perfx.cause.name", breakdown::key(mostly.cause)));
        attributes.extend(mostly.place.into_iter().flat_map(|place| {
            [
                Attribute::text("perfx.cause.function", inert(&place.function)),
                Attribute::text("perfx.cause.file", inert(&place.file)),
                Attribute::number("perfx.cause.line", place.line),
            ]
        }));
    }
    // Read for each span, since over weeks the two clocks drift apart.
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let start_unix_ns = (now.as_nanos() as u64).saturating_sub(monotonic_ns().saturating_sub(call.start_ns));
    Span {
        trace_id: Uuid::new_v4().as_bytes().to_vec(),
        id: Uuid::new_v4().as_bytes()[8..].to_vec(),
        name,
        kind: INTERNAL_SPAN,
        start_unix_ns,
        end_unix_ns: start_unix_ns.saturating_add(call.wall_ns),
        attributes,
        status: call
            .has(flag::RAISED)
            .then(|| Status { message: "the call raised".to_owned(), code: ERROR_STATUS }),
    }
}
