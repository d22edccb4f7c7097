//! The readings of one call's stack, and how they add to what the kernel has reported about the call.

use perfx_common::telemetry::Cause;

use crate::cpython::live::TEMPLATE_FUNCTION;
use crate::trace::pipeline::correlate::{LoggedWait, TimeByLine};
use crate::trace::pipeline::symbolize::{ResolvedStack, SiteId, Symbolizer, ViewId};

const MAX_SAMPLES: usize = 128;

/// One reading, or several in a row that found the same. It stands for the time since the reading before.
#[derive(Clone, Copy)]
pub struct Sample {
    pub from_ns: u64,
    /// The times of the first of the readings and of the last.
    pub first_ns: u64,
    pub at_ns: u64,
    pub stack: ResolvedStack,
    pub cause: Cause,
    /// Whether the call's own frame was suspended. The thread or the task that it awaited may have been running.
    pub is_suspended: bool,
}

impl Sample {
    pub fn time_ns(&self) -> u64 {
        self.at_ns - self.from_ns
    }
}

#[derive(Default)]
pub struct Samples(Vec<Sample>);

impl Samples {
    pub fn iter(&self) -> impl Iterator<Item = &Sample> + Clone {
        self.0.iter()
    }

    /// Returns the time that all the readings stand for.
    pub fn time_ns(&self) -> u64 {
        self.iter().map(Sample::time_ns).sum()
    }

    pub fn last(&self) -> Option<&Sample> {
        self.0.last()
    }

    pub fn add(&mut self, sample: Sample) {
        if let Some(last) = self.0.last_mut()
            && (last.stack.site, last.stack.id, last.cause)
                == (sample.stack.site, sample.stack.id, sample.cause)
        {
            last.at_ns = sample.at_ns;
            return;
        }
        if self.0.len() >= MAX_SAMPLES {
            // Every second reading is dropped, and the next stands for its time too.
            self.0 =
                self.0.chunks_exact(2).map(|pair| Sample { from_ns: pair[0].from_ns, ..pair[1] }).collect();
        }
        self.0.push(sample);
    }

    /// Drops the readings from after the call's end, which are of a later call in the same frame.
    pub fn cut_at(&mut self, end_ns: u64) {
        self.0.retain(|sample| sample.first_ns <= end_ns);
    }

    pub fn view(&self) -> Option<ViewId> {
        self.0.iter().find_map(|sample| sample.stack.view)
    }

    /// Divides all of a call's time among the readings. Returns `None` if there is none.
    pub fn estimate(&self, wall_ns: u64) -> Option<TimeByLine> {
        let mut times = TimeByLine::default();
        divide(wall_ns, self.iter(), &mut times);
        (!times.is_empty()).then_some(times)
    }

    /// Moves the time whose line only a reading can show: that in templates, and if `follows_awaits`, that at
    /// awaits too.
    pub fn refine(&self, times: &mut TimeByLine, follows_awaits: bool, symbolizer: &Symbolizer) {
        let awaiting = self.iter().filter(|sample| sample.is_suspended && sample.cause != Cause::EventLoop);
        if follows_awaits {
            // An entry point's own `await` is in the framework, and says nothing.
            let [awaited_ns, loop_ns] =
                [Cause::Suspended, Cause::EventLoop].map(|wanted| times.take(|cause, _| cause == wanted));
            times.raise_to(&[Cause::EventLoop], loop_ns);
            if awaiting.clone().next().is_some() {
                divide(awaited_ns, awaiting, times);
            } else {
                times.raise_to(&[Cause::Suspended], awaited_ns);
            }
        }
        let site = |id: SiteId| symbolizer.site(id);
        let is_template_line = |id| site(id).is_some_and(|site| &*site.place.function == TEMPLATE_FUNCTION);
        for cause in Cause::ALL {
            let as_read = if cause.is_sampled() { Cause::Compute } else { cause };
            let in_template =
                self.iter().filter(|sample| sample.cause == as_read && is_template_line(sample.stack.site));
            if in_template.clone().next().is_some() {
                let time_ns =
                    times.take(|own, id| own == cause && site(id).is_some_and(|site| site.is_in_template));
                divide(time_ns, in_template, times);
            }
        }
    }

    /// Returns a wait for each stretch in which the call was not on a CPU.
    pub fn waits(&self) -> Vec<LoggedWait> {
        let wait = |sample: &Sample| LoggedWait {
            start_ns: sample.from_ns,
            time_ns: sample.time_ns(),
            cause: sample.cause,
            site: sample.stack.site,
        };
        self.iter().filter(|sample| !sample.cause.is_sampled()).map(wait).collect()
    }

    /// Returns the site of a reading that fell in a wait.
    pub fn site_during(&self, wait: &LoggedWait) -> Option<SiteId> {
        let is_during =
            |sample: &&Sample| (wait.start_ns..=wait.start_ns + wait.time_ns).contains(&sample.at_ns);
        let covers = |sample: &&Sample| {
            sample.from_ns <= wait.start_ns && wait.start_ns + wait.time_ns <= sample.at_ns
        };
        let suspended = self.iter().filter(|sample| sample.is_suspended);
        suspended.clone().find(is_during).or(suspended.clone().find(covers)).map(|sample| sample.stack.site)
    }
}

/// Adds `time_ns` to `times`, divided among the samples in proportion to the time that each stands for.
fn divide<'a>(time_ns: u64, samples: impl Iterator<Item = &'a Sample> + Clone, times: &mut TimeByLine) {
    let total_ns: u64 = samples.clone().map(Sample::time_ns).sum();
    for sample in samples {
        let part_ns = u128::from(time_ns) * u128::from(sample.time_ns()) / u128::from(total_ns.max(1));
        if part_ns > 0 {
            times.add_estimate(sample.cause, sample.stack.site, part_ns as u64);
        }
    }
}
