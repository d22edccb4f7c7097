//! Merges one function's bottlenecks and explanations from several results.

use super::lists::{group_by, largest, sum, take_all};
use crate::analysis::bottleneck;
use crate::model::Measured;
use crate::model::blocker::PeerUse;
use crate::model::explanation::{BlockingSteps, Bottleneck, Explanation, Line, Part};

const LINES_KEPT: usize = 20;
const STEPS_KEPT: usize = 10;
/// This goes before each piece of evidence, whose figures are from one run and not from the sum.
const OF_ONE_RUN: &str = "in the run with the most calls, ";

/// What one result concluded about a function that it saw called.
pub struct Conclusions {
    pub calls: u64,
    pub bottleneck: Option<Bottleneck>,
    pub explanation: Option<Explanation>,
}

pub fn merge_conclusions(mut all: Vec<Conclusions>) -> (Bottleneck, Measured<Explanation>) {
    let explanations: Option<Vec<Explanation>> = all.iter_mut().map(|one| one.explanation.take()).collect();
    let explanation = explanations.and_then(merge_explanations);
    let bottleneck = common_bottleneck(all).unwrap_or_else(|| {
        bottleneck::unknown("agreement between the merged results: see each on its own".to_owned())
    });
    (bottleneck, Measured::or_because(explanation, "not every merged result has one"))
}

/// Returns the bottleneck of the run with the most calls, if all runs agree on its class.
fn common_bottleneck(all: Vec<Conclusions>) -> Option<Bottleneck> {
    let class = &all.first()?.bottleneck.as_ref()?.class;
    if !all.iter().all(|one| one.bottleneck.as_ref().is_some_and(|other| other.class == *class)) {
        return None;
    }
    let is_of_several_runs = all.len() > 1;
    let mut bottleneck = all.into_iter().max_by_key(|one| one.calls)?.bottleneck?;
    if is_of_several_runs {
        for sentence in &mut bottleneck.evidence {
            // A result that is itself a merge may have the prefix already.
            *sentence = format!("{OF_ONE_RUN}{}", sentence.trim_start_matches(OF_ONE_RUN));
        }
    }
    Some(bottleneck)
}

fn merge_explanations(mut all: Vec<Explanation>) -> Option<Explanation> {
    let first = all.first()?;
    let sample_period_ns = first.sample_period_ns;
    let step_threshold_ns = first.blocking_steps.as_ref().map(|steps| steps.threshold_ns);
    let wall_ns = sum(&all, |one| one.wall_ns);
    let mut steps: Vec<BlockingSteps> = all.iter_mut().filter_map(|one| one.blocking_steps.take()).collect();
    Some(Explanation {
        calls: sum(&all, |one| one.calls),
        unexplained_calls: sum(&all, |one| one.unexplained_calls),
        wall_ns,
        samples: sum(&all, |one| one.samples),
        sample_period_ns,
        parts: merge_parts(&take_all(&mut all, |one| &mut one.parts), wall_ns),
        hot_lines: merge_lines(take_all(&mut all, |one| &mut one.hot_lines), wall_ns),
        waiting_lines: merge_lines(take_all(&mut all, |one| &mut one.waiting_lines), wall_ns),
        await_lines: merge_lines(take_all(&mut all, |one| &mut one.await_lines), wall_ns),
        peers: merge_peers(take_all(&mut all, |one| &mut one.peers)),
        slow_vs_typical: Measured::unavailable("it cannot be worked out from merged results"),
        blocking_steps: step_threshold_ns.map(|threshold_ns| BlockingSteps {
            threshold_ns,
            count: sum(&steps, |one| one.count),
            longest: largest(take_all(&mut steps, |one| &mut one.longest), STEPS_KEPT, |step| step.wall_ns),
        }),
    })
}

pub fn merge_parts(parts: &[Part], wall_ns: u64) -> Vec<Part> {
    let groups = group_by(parts, |part| (part.cause, part.place.clone()));
    largest(groups.iter().map(|same| add_parts(same, wall_ns)).collect(), LINES_KEPT, |part| part.time_ns)
}

pub fn merge_peers(peers: Vec<PeerUse>) -> Vec<PeerUse> {
    let add = |mut same: Vec<PeerUse>| PeerUse {
        round_trips: sum(&same, |one| one.round_trips),
        time_ns: sum(&same, |one| one.time_ns),
        ..same.swap_remove(0)
    };
    PeerUse::main(group_by(peers, |one| (one.peer.clone(), one.place.clone())).into_iter().map(add).collect())
}

fn merge_lines(lines: Vec<Line>, wall_ns: u64) -> Vec<Line> {
    let add_lines = |mut same: Vec<Line>| {
        let parts: Vec<&Part> = same.iter().map(|line| &line.part).collect();
        Line {
            part: add_parts(&parts, wall_ns),
            waits: same[0].waits.map(|_| sum(&same, |line| line.waits.unwrap_or(0))),
            // Each run kept only its largest library lines, so a sum over several runs would be too low.
            inside: if same.len() == 1 { same.remove(0).inside } else { Vec::new() },
        }
    };
    let groups = group_by(lines, |line| (line.part.cause, line.part.place.clone()));
    largest(groups.into_iter().map(add_lines).collect(), LINES_KEPT, |line| line.part.time_ns)
}

/// Adds up one or more parts that have the same cause and place.
fn add_parts(same: &[&Part], wall_ns: u64) -> Part {
    let time_ns = sum(same, |part| part.time_ns);
    Part {
        cause: same[0].cause,
        place: same[0].place.clone(),
        time_ns,
        share: time_ns as f64 / wall_ns.max(1) as f64,
        samples: same[0].samples.map(|_| sum(same, |part| part.samples.unwrap_or(0))),
        peer: same[0].peer.clone().filter(|_| same.iter().all(|part| part.peer == same[0].peer)),
        holder: same[0].holder.clone().filter(|_| same.iter().all(|part| part.holder == same[0].holder)),
    }
}
