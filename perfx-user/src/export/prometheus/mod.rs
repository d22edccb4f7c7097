//! `--prometheus`: serves a histogram and counters for each traced function, route and task.

mod exposition;
mod groups;
mod histogram;
mod server;
mod table;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use perfx_results::error::{Context, Error, Result};
use perfx_results::model::Warning;

use self::exposition::Scrape;
use self::table::MetricsTable;
use super::otlp::SpanCounts;
use crate::sys::locking::lock;
use crate::trace::pipeline::CompletedCall;
use crate::trace::registry::Registry;
use crate::trace::session::{SessionContext, SharedStatus};

/// Binds the address. This is a step of its own, so that a port in use is reported before any probe is armed.
pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        Error::refusal(
            format!("cannot serve metrics at {address}: {error}"),
            "give --prometheus a free port on an address of this machine; port 0 picks one",
        )
        .with_source(error)
    })
}

/// Adds calls to the metrics on the pipeline's reader thread, while the server's thread answers scrapes.
pub struct PrometheusExporter {
    table: Arc<Mutex<MetricsTable>>,
    registry: Registry,
    /// Whether the label `group` may hold a value of `--group-by`.
    exports_values: bool,
    _server: server::Server,
}

impl PrometheusExporter {
    /// Starts the server. `span_counts` are those of the OTLP exporter, if that runs too.
    pub fn serve(
        listener: TcpListener,
        context: SessionContext,
        status: SharedStatus,
        span_counts: Option<Arc<SpanCounts>>,
        exports_values: bool,
    ) -> Result<Self> {
        // A function that is named without a glob gets its row now, so that its series are exported even
        // before the function is found in a process. An optional one may never be found.
        let mut table = MetricsTable::default();
        let selection = &context.config.selection;
        if !selection.is_optional {
            for selector_id in selection.ids().filter(|&selector_id| !selection.is_glob(selector_id)) {
                table.row_for(&selection.name(selector_id));
            }
        }
        let table = Arc::new(Mutex::new(table));
        let registry = context.functions.registry.clone();
        let has_explanations = context.backend.availability().explanations.is_ok();
        let render = {
            let table = Arc::clone(&table);
            let registry = registry.clone();
            move || {
                let status = status.latest();
                let rows = lock(&table).snapshot(&registry, &status);
                Scrape { rows, status, has_explanations, span_counts: span_counts.clone() }.into_text()
            }
        };
        let address = listener.local_addr().or_fail("serve metrics")?;
        let server = server::start(listener, render).or_fail("serve metrics")?;
        context.diagnostics.say(format!("perfx: serving metrics at http://{address}/metrics"));
        Ok(Self { table, registry, exports_values, _server: server })
    }

    pub fn add(&mut self, call: &CompletedCall) {
        let group = if self.exports_values { call.shown_group() } else { call.group };
        lock(&self.table).add_call(call, group, &self.registry);
    }

    /// Stops the server. Returns a warning for the result if functions have had to share a label.
    pub fn shut_down(self) -> Option<Warning> {
        lock(&self.table).overflow_warning(&self.registry)
    }
}
