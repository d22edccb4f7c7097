//! Shows how far a benchmark has got.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use perfx_results::text::printable;

use super::measurement::Measurement;
use crate::output::stderr;

/// Where stderr is no terminal, as in CI, a run of several benchmarks prints a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(15);

/// Returns a bar that is drawn on stderr if that is a terminal, and that is erased when it is dropped.
pub fn progress_bar(name: &str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}")
        .unwrap_or(ProgressStyle::default_bar());
    let bar = ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.with_message(printable(name))
}

/// Shows how many rounds are done, and how long the rest will take.
pub struct Progress {
    bar: ProgressBar,
    prints_lines: bool,
    next_line: Instant,
}

/// Estimates how long the benchmarks take until each is next judged. One that has had no round yet is taken to
/// be like the others.
fn time_left(all: &[Measurement]) -> Option<Duration> {
    let round_time = |one: &Measurement| one.spent.checked_div(one.rounds as u32);
    let known: Vec<Duration> = all.iter().filter_map(round_time).collect();
    let usual = known.iter().sum::<Duration>().checked_div(known.len() as u32)?;
    Some(all.iter().map(|one| round_time(one).unwrap_or(usual) * one.rounds_left() as u32).sum())
}

impl Progress {
    pub fn new(benchmarks: usize) -> Self {
        let bar = progress_bar("", 0);
        Self { prints_lines: bar.is_hidden() && benchmarks > 1, bar, next_line: Instant::now() }
    }

    /// Shows that a round of the benchmark at index `next` begins.
    pub fn show(&mut self, all: &[Measurement], next: usize) {
        let rounds: usize = all.iter().map(|one| one.rounds).sum();
        let rounds_left: usize = all.iter().map(Measurement::rounds_left).sum();
        let time_left = match time_left(all) {
            Some(left) => {
                format!("about {} left", humantime::format_duration(Duration::from_secs(left.as_secs() + 1)))
            }
            None => "starting".to_owned(),
        };
        self.bar.set_length((rounds + rounds_left) as u64);
        self.bar.set_position(rounds as u64);
        self.bar
            .set_message(format!("rounds, {time_left}: {}", printable(&all[next].sides[0].subject.dotted())));

        if self.prints_lines && rounds > 0 && Instant::now() >= self.next_line {
            self.next_line = Instant::now() + LINE_INTERVAL;
            let finished = all.iter().filter(|one| one.is_finished()).count();
            stderr::say(&format!(
                "perfx: {rounds} of {} rounds done, {finished} of {} benchmarks finished, {time_left}",
                rounds + rounds_left,
                all.len()
            ));
        }
    }
}
