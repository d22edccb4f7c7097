//! All that is kept of the calls.

use std::collections::{BTreeMap, HashMap};

use perfx_common::calls::{CallEvent, flag};
use perfx_results::model::{Call, Measured, Metrics, Usage};

use super::Ended;
use super::distribution::Accumulator;
use super::explained::Explained;
use super::periods::Periods;
use crate::cpython::Kind;
use crate::process::Pid;

const SLOWEST_KEPT: usize = 10;
/// Workers come and go without end, so later ones share a row.
const ROWS_PER_FUNCTION: usize = 256;
const ROWS: usize = 4_096;
const NODES: usize = 65_536;
/// Of one cause, among the calls of one function that take about as long.
const LINES: usize = 131_072;

/// The first so many functions to be called have their latency over time.
pub const FUNCTIONS_OVER_TIME: usize = 32;

pub const NO_CALLS: &str = "no call was seen from start to end";

/// One function's calls in one process.
#[derive(Default)]
pub struct Row {
    pub calls: u64,
    pub errors: u64,
    pub wall: Accumulator,
}

impl Row {
    pub fn add(&mut self, call: &CallEvent) {
        self.calls += 1;
        self.errors += u64::from(call.has(flag::RAISED));
        self.wall.add(call.wall_ns, call.has(flag::RECURSIVE));
    }
}

/// One function's calls.
#[derive(Default)]
pub struct Aggregate {
    pub all: Row,
    /// `None` stands for the processes that found no room.
    pub by_process: BTreeMap<Option<Pid>, Row>,
    pub copy_samples: u64,
    pub recursive_calls: u64,
    /// Slowest first.
    pub slowest: Vec<Call>,
    pub explained: Explained,
    pub periods: Option<Periods>,
    was_suspended: bool,
    own: Accumulator,
    cpu: Accumulator,
    runqueue: Accumulator,
    blocked: Accumulator,
    suspended: Accumulator,
    context_switches: Accumulator,
}

impl Aggregate {
    fn add(&mut self, ended: &Ended) {
        let (call, is_recursive) = (ended.event, ended.event.has(flag::RECURSIVE));
        self.all.add(call);
        if let Some(periods) = &mut self.periods {
            periods.add(call.start_ns + call.wall_ns, call.wall_ns, call.has(flag::RAISED));
        }
        self.recursive_calls += u64::from(is_recursive);
        self.own.add(call.self_ns, false);
        if !call.has(flag::UNSTEPPED) {
            self.copy_samples += if is_recursive { 0 } else { call.copy_samples.into() };
            self.was_suspended |= call.suspended_ns > 0;
            self.cpu.add(call.cpu_ns(), is_recursive);
            self.runqueue.add(call.runqueue_ns, is_recursive);
            self.blocked.add(call.blocked_ns, is_recursive);
            self.suspended.add(call.suspended_ns, is_recursive);
            self.context_switches.add(call.context_switches.into(), is_recursive);
        }
        let rank = self.slowest.partition_point(|slow| slow.wall_ns >= call.wall_ns);
        if rank < SLOWEST_KEPT {
            self.slowest.truncate(SLOWEST_KEPT - 1);
            self.slowest.insert(rank, ended.describe());
        }
    }

    /// `why_no_split` is for calls of which only the wall time is known.
    pub fn metrics(&self, can_be_suspended: bool, why_no_split: &str, usage: Usage) -> Metrics {
        let why_not = if self.all.calls == 0 { NO_CALLS } else { why_no_split };
        let measured = |values: &Accumulator| Measured::or_because(values.summary(), why_not);
        Metrics {
            wall_ns: measured(&self.all.wall),
            self_ns: measured(&self.own),
            cpu_ns: measured(&self.cpu),
            runqueue_ns: measured(&self.runqueue),
            blocked_ns: measured(&self.blocked),
            suspended_ns: (can_be_suspended || self.was_suspended).then(|| measured(&self.suspended)),
            context_switches: measured(&self.context_switches),
            usage,
        }
    }
}

/// One function's calls at one place in the call tree.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub calls: u64,
    pub errors: u64,
    pub wall_ns: u64,
    pub self_ns: u64,
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.wall_ns = self.wall_ns.saturating_add(other.wall_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
    }
}

#[derive(Default)]
pub struct Aggregates {
    /// By the function's number.
    pub functions: Vec<Aggregate>,
    /// By path and function.
    pub nodes: HashMap<(u64, u16), Sums>,
    pub off_tree: u64,
    called: usize,
    rows: usize,
    lines: usize,
}

impl Aggregates {
    pub fn function(&mut self, number: u16) -> &mut Aggregate {
        let index = usize::from(number);
        if index >= self.functions.len() {
            self.functions.resize_with(index + 1, Aggregate::default);
        }
        &mut self.functions[index]
    }

    pub fn add(&mut self, ended: &Ended, kind: Option<Kind>) {
        let (call, pid, mut room) = (ended.event, ended.pid, LINES - self.lines);
        if self.called < FUNCTIONS_OVER_TIME && self.function(call.function).all.calls == 0 {
            self.function(call.function).periods = Some(Periods::default());
            self.called += 1;
        }
        self.function(call.function).add(ended);
        let function = &mut self.functions[usize::from(call.function)];
        if let Some(details) = ended.details {
            let is_first =
                !function.by_process.contains_key(&Some(pid)) && !function.by_process.contains_key(&None);
            function.explained.add(ended, details, (kind, is_first), &mut room);
        }
        if let Some(omission) = ended.omission {
            *function.explained.omitted_calls.entry(omission).or_default() += 1;
        }
        self.lines = LINES - room;

        let rows = &mut function.by_process;
        let is_new = !rows.contains_key(&Some(pid));
        let has_room = !is_new || rows.is_empty() || rows.len() < ROWS_PER_FUNCTION && self.rows < ROWS;
        self.rows += usize::from(is_new && has_room && !rows.is_empty());
        rows.entry(has_room.then_some(pid)).or_default().add(call);

        let place = (call.path, call.function);
        if call.has(flag::OFF_TREE) || self.nodes.len() >= NODES && !self.nodes.contains_key(&place) {
            self.off_tree += 1;
            return;
        }
        let (errors, wall_ns) =
            (call.has(flag::RAISED).into(), if call.has(flag::RECURSIVE) { 0 } else { call.wall_ns });
        self.nodes.entry(place).or_default().add(&Sums { calls: 1, errors, wall_ns, self_ns: call.self_ns });
    }
}
