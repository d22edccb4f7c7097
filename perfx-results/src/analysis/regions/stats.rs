//! The statistics of one region's calls, in bounded memory.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use indexmap::IndexMap;

use super::totals::Totals;
use crate::analysis::histogram::Accumulator;
use crate::model::instrumented::{self, Region, RegionCall};
use crate::model::{Call, Distribution, FunctionResult, Keyed, Measured, Metrics, Pid, Usage};

pub const NEEDS_TRACE: &str = "a region measures only itself; perfx.trace measures this too";
const NO_CALLS: &str = "no call has ended";
const MAX_SLOWEST_CALLS: usize = 5;
/// The errors of any further types of exception are counted together.
const MAX_EXCEPTION_TYPES: usize = 20;

type Read = fn(&RegionCall) -> Option<u64>;

/// The figures that a result has only if they were measured, by their keys.
const FIGURES: [(&str, Read); 11] = [
    ("process_cpu_ns", |call| call.timing.process_cpu_time_ns),
    ("python_peak_bytes", |call| call.memory.python_peak_bytes),
    ("python_current_bytes", |call| call.memory.python_current_bytes),
    ("gc_ns", |call| call.memory.gc_time_ns),
    ("gc_gen0_collections", |call| Some(call.memory.gc_collections?.gen0)),
    ("gc_gen1_collections", |call| Some(call.memory.gc_collections?.gen1)),
    ("gc_gen2_collections", |call| Some(call.memory.gc_collections?.gen2)),
    ("gpu_stream_ns", |call| call.gpu.kernel_time_ns),
    ("process_gpu_memory_bytes", |call| call.gpu.vram_allocated_bytes),
    ("compilation_ns", |call| call.accelerator.compilation_time_ns),
    ("accelerator_ns", |call| call.accelerator.execution_time_ns),
];

#[derive(Default)]
pub struct RegionStats {
    pub region: Arc<Region>,
    pub open_calls: u64,
    calls: u64,
    recursive_calls: u64,
    exceptions: IndexMap<String, u64>,
    wall: Accumulator,
    own: Accumulator,
    suspended: Accumulator,
    cpu: Accumulator,
    switches: Accumulator,
    rss: Accumulator,
    rss_change: Accumulator,
    figures: [Accumulator; FIGURES.len()],
    memory_resolution: Option<u64>,
    /// Why some call lacks its CPU time, or a figure of memory.
    no_cpu: Option<String>,
    no_memory: Option<String>,
    totals: Totals,
    slowest: Vec<Call>,
}

pub fn timestamp(unix_ns: u64) -> String {
    humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

fn kept_call(call: &RegionCall) -> Call {
    Call {
        started_at: timestamp(call.started_at_ns),
        pid: Pid(call.pid),
        thread: call.thread,
        error: call.exception.is_some(),
        wall_ns: call.inclusive_time_ns,
        self_ns: call.exclusive_time_ns,
        group: None,
        captured: Keyed::default(),
        exception: None,
        tree: Vec::new(),
        lines: Vec::new(),
        timeline: None,
        split: None,
        details: None,
    }
}

fn measured<T>(values: Option<T>, reason: Option<&String>) -> Measured<T> {
    Measured::or_because(values, reason.map_or(NO_CALLS, String::as_str))
}

impl RegionStats {
    pub fn new(region: Arc<Region>) -> Self {
        Self { region, ..Self::default() }
    }

    /// Adds a call. The outer call already includes the figures of one that `is_recursive`.
    pub fn add(&mut self, call: &RegionCall, is_recursive: bool) {
        self.calls += 1;
        self.wall.add(call.inclusive_time_ns, is_recursive);
        self.own.add(call.exclusive_time_ns, false);
        self.suspended.add(call.timing.suspended_time_ns, is_recursive);
        self.add_optional_figures(call, is_recursive);
        if is_recursive {
            self.recursive_calls += 1;
        } else {
            self.totals.add(call);
        }
        if let Some(class) = &call.exception_type {
            let has_room = self.exceptions.len() < MAX_EXCEPTION_TYPES || self.exceptions.contains_key(class);
            *self
                .exceptions
                .entry(if has_room { class.clone() } else { "(other)".to_owned() })
                .or_default() += 1;
        }
        let rank = self.slowest.partition_point(|kept| kept.wall_ns >= call.inclusive_time_ns);
        if rank < MAX_SLOWEST_CALLS {
            self.slowest.insert(rank, kept_call(call));
            self.slowest.truncate(MAX_SLOWEST_CALLS);
        }
    }

    fn add_optional_figures(&mut self, call: &RegionCall, is_recursive: bool) {
        let add = |values: &mut Accumulator, value: Option<u64>| {
            if let Some(value) = value {
                values.add(value, is_recursive);
            }
        };
        add(&mut self.cpu, call.timing.thread_cpu_time_ns);
        add(&mut self.switches, call.cpu.context_switches);
        for (values, (_, read)) in self.figures.iter_mut().zip(FIGURES) {
            add(values, read(call));
        }
        if let (Some(rss), Some(change)) = (call.memory.rss_bytes, call.memory.rss_delta_bytes) {
            self.rss.add_signed(rss, is_recursive);
            self.rss_change.add_signed(change, is_recursive);
        }
        self.memory_resolution = self.memory_resolution.or(call.memory.resolution_bytes);
        self.no_cpu = self.no_cpu.take().or_else(|| call.cpu.reason.clone());
        self.no_memory = self.no_memory.take().or_else(|| call.memory.reason.clone());
    }

    fn usage(&self) -> Usage {
        let mut figures = Keyed::default();
        for (values, (key, _)) in self.figures.iter().zip(FIGURES) {
            let Some(values) = values.summary() else { continue };
            let resolution = if key.starts_with("python_") { self.memory_resolution } else { None };
            figures.insert(key.into(), Measured::Value(Distribution { resolution, ..values }));
        }
        Usage {
            figures,
            rss_bytes: measured(self.rss.signed_summary(), self.no_memory.as_ref()),
            rss_change_bytes: measured(self.rss_change.signed_summary(), self.no_memory.as_ref()),
            ipc: None,
        }
    }

    fn metrics(&self) -> Metrics {
        let suspended = self.suspended.summary().filter(|values| values.max > 0);
        Metrics {
            wall_ns: measured(self.wall.summary(), None),
            self_ns: measured(self.own.summary(), None),
            cpu_ns: measured(self.cpu.summary(), self.no_cpu.as_ref()),
            runqueue_ns: Measured::unavailable(NEEDS_TRACE),
            blocked_ns: Measured::unavailable(NEEDS_TRACE),
            suspended_ns: suspended.map(Measured::Value),
            context_switches: measured(self.switches.summary(), self.no_cpu.as_ref()),
            usage: self.usage(),
        }
    }

    pub fn result(&self, may_lack_lost_calls: bool) -> FunctionResult {
        let mut exceptions: Vec<_> =
            self.exceptions.iter().map(|(class, &count)| (class.clone().into(), count)).collect();
        exceptions.sort_by_key(|&(_, count)| Reverse(count));
        FunctionResult {
            name: self.region.name.clone(),
            file: self.region.file.clone(),
            line: self.region.line,
            code_digest: None,
            kind: self.region.kind.clone(),
            notes: Vec::new(),
            engine: instrumented::ENGINE.to_owned(),
            calls: self.calls,
            errors: self.exceptions.values().sum(),
            exceptions: Measured::Value(Keyed(exceptions)),
            recursive_calls: self.recursive_calls,
            open_call_count: self.open_calls,
            open_calls: Vec::new(),
            coverage: 1.0,
            cpu_coverage: Measured::Value(1.0),
            censored: None,
            may_lack_lost_calls,
            metrics: self.metrics(),
            bottleneck: self.totals.bottleneck(),
            explanation: Measured::unavailable(NEEDS_TRACE),
            slowest_calls: self.slowest.clone(),
            failed_calls: Vec::new(),
            complexity: None,
            unit_of_work: None,
            grouped_by: None,
            groups: Vec::new(),
            over_time: Measured::unavailable(NEEDS_TRACE),
            processes: Vec::new(),
            tests: Vec::new(),
        }
    }
}
