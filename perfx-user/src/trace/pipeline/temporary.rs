//! TEMPORARY: the old names. Delete this file once nothing uses it.
#![allow(unused_imports, dead_code, clippy::all, clippy::pedantic)] // TEMPORARY

pub use super::aggregate::{Aggregates, FunctionStats as Aggregate};
pub use super::completed_call::CompletedCall as Ended;
pub use super::symbolize::compile_functions as compilers;

pub mod agent {
    pub use crate::trace::pipeline::read::{Observer, RingReader as Agent};
}
pub mod explained {
    pub use crate::trace::pipeline::aggregate::{
        BLOCKING_STEP_NS as BLOCKING_NS, runs_on_event_loop as runs_on_a_loop,
    };
}
pub mod figures {
    pub use crate::trace::pipeline::metrics::MetricSet as Meter;
}
pub mod profile {
    pub use crate::trace::pipeline::aggregate::{Profiler, selector_of};
}
pub mod split {
    pub use crate::trace::pipeline::aggregate::{TimePart as Part, TimeSplit as Split};
}
pub mod tail {
    pub use crate::trace::pipeline::aggregate::SlowCallDetector as Tail;
}

impl super::collector::Collector {
    pub fn recent(&self) -> &super::aggregate::RecentEvents {
        &self.timeline
    }
    pub fn sites(&self) -> &super::symbolize::Symbolizer {
        self.symbolizer()
    }
}

impl super::aggregate::RecentEvents {
    pub fn summary(
        &self,
        (registry, symbolizer): (&crate::trace::registry::Contents, &super::symbolize::Symbolizer),
        started_ns: u64,
        index_of: impl Fn(u16) -> Option<usize>,
    ) -> perfx_results::model::timeline::Timeline {
        self.to_timeline(registry, symbolizer, started_ns, index_of)
    }
}

impl super::aggregate::MetricDistributions {
    pub fn summary(
        &self,
        metrics: &super::metrics::MetricSet,
        has_steps: bool,
        [a, b]: [&str; 2],
    ) -> perfx_results::model::Usage {
        self.to_usage(metrics, has_steps, a, b)
    }
}

impl super::aggregate::ExplainedCalls {
    pub fn lack_gpu_figures(&self) -> u64 {
        self.calls_without_gpu_metrics()
    }
}

impl crate::trace::sampler::Listener for super::aggregate::Profiler {
    fn record(&mut self, bytes: &[u8]) {
        self.handle_record(bytes);
    }
    fn asleep(
        &mut self,
        (key, version): (u64, u32),
        nap: &crate::trace::sampler::Nap,
        time: std::time::Duration,
    ) {
        self.add_idle_stack(
            super::symbolize::Interpreter { process: key, version },
            &nap.frames,
            nap.is_cut,
            time,
        );
    }
    fn part_with(&mut self, runtime: &crate::cpython::Runtime) {
        self.resolve_selectors(runtime);
    }
}
