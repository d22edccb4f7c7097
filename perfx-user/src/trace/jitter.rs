//! Varies the samplers' periods at random, so that they cannot fall in step with a periodic job.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

/// The length of an interval, in mean periods. Each change of period interrupts every CPU once.
const LENGTH: Range<f64> = 16.0..48.0;
/// How many more or fewer samples an interval takes than it would at the mean period. The drift is at least
/// one, so that even a job which repeats at exactly the mean period is sampled at every phase of its cycle.
const DRIFT: Range<f64> = 1.0..3.0;
/// Setting a period restarts the timer, which loses half a sample on average.
const LOST_AT_RESTART: f64 = 0.5;

/// A span of time during which the kernel's timers keep the same period.
pub struct JitterInterval {
    pub period_ns: u64,
    pub length: Duration,
}

/// Returns an endless series of intervals, in pairs whose drifts cancel. So the number of samples stays
/// within a few of what the mean period gives, and every sample can stand for that period.
pub fn intervals(mut random: Rng, mean_period_ns: u64) -> impl Iterator<Item = JitterInterval> {
    let pair = move || {
        let periods = within(&mut random, LENGTH);
        let length_ns = periods * mean_period_ns as f64;
        let sign = if random.bool() { 1.0 } else { -1.0 };
        let drift = sign * within(&mut random, DRIFT);
        [drift, -drift].map(|drift| JitterInterval {
            period_ns: (length_ns / (periods + drift + LOST_AT_RESTART)) as u64,
            length: Duration::from_nanos(length_ns as u64),
        })
    };
    std::iter::repeat_with(pair).flatten()
}

/// Returns a random pause around `mean`, for a sampler in user space. Such a sampler measures the time
/// that each sample stands for, so its pauses need not cancel.
pub fn pause(mean: Duration) -> Duration {
    mean.mul_f64(0.5 + fastrand::f64())
}

fn within(random: &mut Rng, range: Range<f64>) -> f64 {
    range.start + random.f64() * (range.end - range.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEAN_NS: u64 = 2_003_000;
    const SAMPLES: u64 = 10_000;

    /// Returns the times at which a timer fires, if it is restarted for each interval.
    fn sample_times(seed: u64) -> Vec<u64> {
        let mut times = Vec::new();
        let mut start_ns = 0;
        for JitterInterval { period_ns, length } in intervals(Rng::with_seed(seed), MEAN_NS) {
            let end_ns = (start_ns + length.as_nanos() as u64).min(SAMPLES * MEAN_NS);
            times.extend((start_ns + period_ns..end_ns).step_by(period_ns as usize));
            start_ns = end_ns;
            if end_ns == SAMPLES * MEAN_NS {
                break;
            }
        }
        times
    }

    #[test]
    fn a_sample_stands_for_the_mean_period() {
        for seed in 0..10 {
            assert!(sample_times(seed).len().abs_diff(SAMPLES as usize) < 30);
        }
    }

    #[test]
    fn no_periodic_job_is_sampled_unevenly() {
        let times = sample_times(1);
        let near_the_mean = (80..=120).map(|percent| MEAN_NS * percent / 100);
        for job_ns in near_the_mean.chain([MEAN_NS / 4, MEAN_NS / 2, 2 * MEAN_NS, 32 * MEAN_NS]) {
            let in_first_quarter = times.iter().filter(|&time| time % job_ns < job_ns / 4).count();
            let share = in_first_quarter as f64 / times.len() as f64;
            assert!((0.21..0.29).contains(&share), "{share} for a job of {job_ns} ns");
        }
    }
}
