//! TEMPORARY: the old names. Delete this file once nothing uses it.
#![allow(unused_imports, dead_code, clippy::all, clippy::pedantic)] // TEMPORARY

pub use super::aggregate::Aggregates;
pub use super::completed_call::CompletedCall as Ended;

pub mod agent {
    pub use crate::trace::pipeline::read::{Observer, RingReader as Agent};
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
