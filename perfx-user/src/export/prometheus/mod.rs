//! `--prometheus`: each function's histogram and counters, with a bounded number of labels.

mod exposition;
mod server;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use perfx_common::calls::flag;
use perfx_results::error::{Context, Error, Result};
use perfx_results::text::count;

use self::exposition::Scrape;
use super::inert;
use super::otlp::Counts;
use crate::sys::locking::lock;
use crate::trace::pipeline::Ended;
use crate::trace::pipeline::split::Split;
use crate::trace::registry::Registry;
use crate::trace::session::{SessionContext, SharedStatus, Status};

const MAX_LABELS: usize = 256;
/// No selector can hold brackets.
const OVERFLOW: &str = "(other)";
/// In microseconds.
const BOUNDS: [u64; 21] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        Error::refusal(
            format!("cannot serve metrics at {address}: {error}"),
            "give --prometheus a free port on an address of this machine; port 0 picks one",
        )
    })
}

/// The calls that go under one label.
#[derive(Clone, Debug, Default)]
struct Row {
    label: String,
    calls: u64,
    errors: u64,
    wall_ns: u128,
    buckets: [u64; BOUNDS.len()],
    split: Split,
    time: Presence,
    cpu_time: Presence,
}

/// How much time the processes that have a function have spent, and the part in which its calls were not counted.
#[derive(Clone, Copy, Debug, Default)]
struct Presence {
    present_ns: u64,
    unseen_ns: u64,
}

impl Presence {
    fn add(&mut self, present_ns: u64, seen_ns: u64) {
        self.present_ns = self.present_ns.saturating_add(present_ns);
        self.unseen_ns = self.unseen_ns.saturating_add(present_ns.saturating_sub(seen_ns));
    }

    /// An exec is booked a little after it happened, and a counter that fell would read as a reset.
    fn raise_to(&mut self, latest: Self) {
        self.present_ns = self.present_ns.max(latest.present_ns);
        self.unseen_ns = self.unseen_ns.max(latest.unseen_ns);
    }
}

impl Row {
    /// Since the trace began. It is not a number while no process has had the function.
    fn cpu_coverage(&self) -> f64 {
        let Presence { present_ns, unseen_ns } =
            if self.cpu_time.present_ns > 0 { self.cpu_time } else { self.time };
        1.0 - unseen_ns as f64 / present_ns as f64
    }
}

#[derive(Default)]
struct Table {
    rows: Vec<Row>,
    by_name: HashMap<String, usize>,
    /// The row of each function, by its number.
    by_number: Vec<usize>,
}

impl Table {
    fn row_for(&mut self, name: &str) -> usize {
        if let Some(&row) = self.by_name.get(name) {
            return row;
        }
        let row = self.rows.len().min(MAX_LABELS);
        if row == self.rows.len() {
            let mut label = if row == MAX_LABELS { OVERFLOW.to_owned() } else { inert(name) };
            // Two names can become one by being cut or escaped.
            while row < MAX_LABELS
                && (label == OVERFLOW || self.rows.iter().any(|other| other.label == label))
            {
                label = format!("{label}~{row}");
            }
            self.rows.push(Row { label, ..Row::default() });
        }
        self.by_name.insert(name.to_owned(), row);
        row
    }

    fn catch_up(&mut self, registry: &Registry) {
        let names: Vec<String> =
            registry.lock().entries[self.by_number.len()..].iter().map(|entry| entry.name.clone()).collect();
        for name in names {
            let row = self.row_for(&name);
            self.by_number.push(row);
        }
    }

    fn book_exposures(&mut self, status: &Status) {
        let mut sums = vec![[Presence::default(); 2]; self.rows.len()];
        for (function, &row) in (0..).zip(&self.by_number) {
            let Some(exposure) = status.exposure(function, self.rows[row].calls > 0) else { continue };
            let [time, cpu_time] = &mut sums[row];
            time.add(exposure.life.wall_ns, exposure.seen.wall_ns);
            cpu_time.add(exposure.life.cpu_ns, exposure.seen.cpu_ns);
        }
        for (row, [time, cpu_time]) in self.rows.iter_mut().zip(sums) {
            row.time.raise_to(time);
            row.cpu_time.raise_to(cpu_time);
        }
    }
}

pub struct Metrics {
    table: Arc<Mutex<Table>>,
    registry: Registry,
    _server: server::Server,
}

impl Metrics {
    pub fn serve(
        listener: TcpListener,
        context: SessionContext,
        status: SharedStatus,
        spans: Option<Arc<Counts>>,
    ) -> Result<Self> {
        let mut table = Table::default();
        // What is named outright has its series before any process has the function.
        for choice in
            context.config.selection.choices().filter(|&choice| !context.config.selection.is_glob(choice))
        {
            table.row_for(&context.config.selection.name(choice));
        }
        let (table, address) = (Arc::new(Mutex::new(table)), listener.local_addr().or_fail("serve metrics")?);
        let (shared, registry) = (Arc::clone(&table), context.functions.registry.clone());
        let explains = context.backend.explanations().is_ok();
        let page = move || {
            let (mut table, status) = (lock(&shared), status.latest());
            table.catch_up(&registry);
            table.book_exposures(&status);
            let rows = table.rows.clone();
            drop(table);
            Scrape { rows, status, explains, spans: spans.clone() }.into_text()
        };
        let server = server::start(listener, page).or_fail("serve metrics")?;
        context.diagnostics.say(format!("perfx: serving metrics at http://{address}/metrics"));
        Ok(Self { table, registry: context.functions.registry.clone(), _server: server })
    }

    pub fn add(&mut self, ended: &Ended) {
        let (mut table, call) = (lock(&self.table), ended.event);
        if usize::from(call.function) >= table.by_number.len() {
            table.catch_up(&self.registry);
        }
        let row = table.by_number[usize::from(call.function)];
        let row = &mut table.rows[row];
        row.calls += 1;
        row.errors += u64::from(call.has(flag::RAISED));
        row.wall_ns += u128::from(call.wall_ns);
        if let Some(bucket) =
            row.buckets.get_mut(BOUNDS.partition_point(|bound| bound * 1_000 < call.wall_ns))
        {
            *bucket += 1;
        }
        row.split.add_to_total(ended);
    }

    /// Stops serving. Returns a warning for the result.
    pub fn finish(self) -> Option<String> {
        let mut table = lock(&self.table);
        table.catch_up(&self.registry);
        let lumped = table.by_number.iter().filter(|&&row| row == MAX_LABELS).count() as u64;
        (lumped > 0).then(|| {
            format!(
                "Prometheus got {} together as function=\"{OVERFLOW}\", since only {MAX_LABELS} have labels of their own. Name those that matter outright, or give a narrower pattern",
                count(lumped, "function")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn labels_are_distinct_and_bounded_in_number_and_length() {
        let (mut table, long) = (Table::default(), "é".repeat(500));
        let odd = [
            "a\n".into(),
            "a\\n".into(),
            OVERFLOW.into(),
            format!("{long}1{long}"),
            format!("{long}2{long}"),
        ];
        let names: Vec<String> =
            odd.into_iter().chain((0..1_000).map(|number| format!("m.f{number}"))).collect();
        let rows: Vec<usize> = names.iter().map(|name| table.row_for(name)).collect();
        assert!(rows.iter().enumerate().all(|(at, &row)| row == at.min(MAX_LABELS)));
        assert_eq!(table.rows.iter().map(|row| &row.label).collect::<HashSet<_>>().len(), MAX_LABELS + 1);
        assert!(table.rows.iter().all(|row| row.label.chars().count() <= 204));
        assert_eq!((table.row_for("a\n"), table.rows[MAX_LABELS].label.as_str()), (0, OVERFLOW));
    }
}
