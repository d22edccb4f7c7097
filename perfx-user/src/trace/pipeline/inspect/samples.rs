//! The readings of one call's stack, and how they add to what the kernel has reported about the call.

use perfx_common::telemetry::Cause;
use perfx_results::model::breakdown::TEMPLATE_FUNCTION;

use crate::trace::pipeline::correlate::{LoggedWait, TimeByLine};
use crate::trace::pipeline::symbolize::{BlockerId, ResolvedStack, SiteId, Symbolizer, ViewId};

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
    /// See [`crate::cpython::live::Position::root`].
    pub root: u64,
    /// This is false at an await that is known to be for something else, such as a timer or a lock.
    pub may_await_socket: bool,
    /// The peer that was awaited, and for what share of the time. They are found when the call ends.
    pub peer: BlockerId,
    pub peer_share: f32,
}

impl Sample {
    pub fn time_ns(&self) -> u64 {
        self.at_ns - self.from_ns
    }

    /// Adds some time at the sample's line to `times`.
    pub fn add_to(&self, times: &mut TimeByLine, time_ns: u64) {
        let has_peer = self.peer != BlockerId::default();
        let for_peer_ns =
            if has_peer { time_ns.min((time_ns as f64 * f64::from(self.peer_share)) as u64) } else { 0 };
        if for_peer_ns > 0 {
            times.add_wait(self.cause, self.stack.site, self.peer, for_peer_ns);
        }
        if time_ns > for_peer_ns {
            times.add_estimate(self.cause, self.stack.site, time_ns - for_peer_ns);
        }
    }
}

#[derive(Default)]
pub struct Samples {
    readings: Vec<Sample>,
    /// The round trips that were made for the call outside its own steps.
    pub round_trips: TimeByLine,
}

impl Samples {
    pub fn iter(&self) -> impl Iterator<Item = &Sample> + Clone {
        self.readings.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Sample> {
        self.readings.iter_mut()
    }

    /// Returns the time that all the readings stand for.
    pub fn time_ns(&self) -> u64 {
        self.iter().map(Sample::time_ns).sum()
    }

    pub fn last(&self) -> Option<&Sample> {
        self.readings.last()
    }

    pub fn add(&mut self, sample: Sample) {
        if let Some(last) = self.readings.last_mut()
            && (last.stack.site, last.stack.id, last.cause, last.root)
                == (sample.stack.site, sample.stack.id, sample.cause, sample.root)
        {
            last.at_ns = sample.at_ns;
            return;
        }
        if self.readings.len() >= MAX_SAMPLES {
            // Every second reading is dropped, and the next stands for its time too.
            self.readings = self
                .readings
                .chunks_exact(2)
                .map(|pair| Sample { from_ns: pair[0].from_ns, ..pair[1] })
                .collect();
        }
        self.readings.push(sample);
    }

    /// Drops the readings from after the call's end, which are of a later call in the same frame.
    pub fn cut_at(&mut self, end_ns: u64) {
        self.readings.retain(|sample| sample.first_ns <= end_ns);
    }

    pub fn view(&self) -> Option<ViewId> {
        self.readings.iter().find_map(|sample| sample.stack.view)
    }

    /// Divides all of a call's time among the readings. Returns `None` if there is none.
    pub fn estimate(&self, wall_ns: u64) -> Option<TimeByLine> {
        let mut times = TimeByLine::default();
        divide(wall_ns, self.iter(), &mut times);
        if times.is_empty() {
            return None;
        }
        times.merge(&self.round_trips, TimeByLine::MAX_ENTRIES_PER_CALL);
        Some(times)
    }

    /// Moves the time whose line only a reading can show: that in templates, and if `follows_awaits`, that at
    /// awaits too.
    pub fn refine(&self, times: &mut TimeByLine, follows_awaits: bool, symbolizer: &Symbolizer) {
        times.merge(&self.round_trips, TimeByLine::MAX_ENTRIES_PER_CALL);
        if follows_awaits {
            self.follow_awaits(times);
        }
        let site = |id: SiteId| symbolizer.site(id);
        let is_template_line = |id| site(id).is_some_and(|site| &*site.place.function == TEMPLATE_FUNCTION);
        for cause in Cause::ALL {
            let as_read = if cause.is_sampled() { Cause::Compute } else { cause };
            let in_template =
                self.iter().filter(|sample| sample.cause == as_read && is_template_line(sample.stack.site));
            if in_template.clone().next().is_some() {
                let taken =
                    times.take(|own, id, _| own == cause && site(id).is_some_and(|site| site.is_in_template));
                for (blocker, time_ns) in taken {
                    let blocked = in_template.clone().map(|sample| Sample {
                        peer: blocker,
                        peer_share: 1.0,
                        ..*sample
                    });
                    divide(time_ns, blocked.collect::<Vec<_>>().iter(), times);
                }
            }
        }
    }

    /// Moves the time at an entry point's own `await`, which is in the framework and says nothing. A wait that has
    /// its peer is at the line of the send already.
    fn follow_awaits(&self, times: &mut TimeByLine) {
        let awaiting = self.iter().filter(|sample| sample.is_suspended && sample.cause != Cause::EventLoop);
        let is_sampled = awaiting.clone().next().is_some();
        let mut take = |wanted| -> u64 {
            let taken =
                times.take(|cause, _, peer| cause == wanted && (is_sampled || peer == BlockerId::default()));
            taken.values().sum()
        };
        let awaited_ns = take(Cause::Suspended);
        let loop_ns = take(Cause::EventLoop);
        times.raise_to(&[Cause::EventLoop], loop_ns);
        if is_sampled {
            divide(awaited_ns, awaiting, times);
        } else {
            times.raise_to(&[Cause::Suspended], times.time_ns(&[Cause::Suspended]) + awaited_ns);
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
        sample.add_to(times, part_ns as u64);
    }
}
