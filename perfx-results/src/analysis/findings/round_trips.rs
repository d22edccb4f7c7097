//! The rule about one line that makes many round trips in each call.

use std::collections::BTreeMap;

use super::candidate::{Candidate, REPEATED_ROUND_TRIPS, Stake};
use super::culprit::{Culprit, without_contention};
use super::evidence::{Calls, MIN_TAIL_CALLS};
use crate::model::blocker::{Blocker, SQLITE};
use crate::model::breakdown::{Breakdown, Cause, Entry, Site, TEMPLATE_FUNCTION};
use crate::model::entries::{function_of, heaviest, total_ns};
use crate::model::origin::path_in_packages;
use crate::text::{duration, percent, with_commas};

/// A loop makes at least this many round trips in a call, all from the same place in the library.
const MIN_ROUND_TRIPS: u64 = 10;
/// The calls must take this long, and the loop's line must have this share of their time.
const MIN_CALL_NS: u64 = 8_000_000;
const MIN_SHARE: f64 = 0.2;
/// Fewer calls than make a tail must spend this long at the line.
const MIN_LOOP_ALONE_NS: f64 = 100e6;
/// These folders hold the code that makes queries.
const DATABASE_FOLDERS: [&str; 3] = ["django/db/", "sqlalchemy/", "peewee"];

/// Looks for a loop in all the calls. If only some inputs set it off, it shows in the slow ones.
pub fn candidates(calls: &Calls) -> Vec<Candidate> {
    let noun = calls.subject.noun();
    let usual = find_loops(if calls.typical.calls > 0 { &calls.typical } else { &calls.all });
    let is_usual = |found: &Loop| {
        usual.iter().any(|other| other.site.place == found.site.place && other.peer == found.peer)
    };
    let mut candidates = Vec::new();
    for found in find_loops(&calls.all).iter().filter(|found| is_usual(found)) {
        candidates.extend(candidate(calls, found, &calls.all, noun));
    }
    for found in find_loops(&calls.slow).iter().filter(|found| !is_usual(found)) {
        candidates.extend(candidate(calls, found, &calls.slow, &format!("slow {noun}")));
    }
    candidates
}

/// The round trips from one line to one peer.
struct Loop<'a> {
    site: &'a Site,
    peer: &'a str,
    round_trips: u64,
}

fn find_loops<'a>(time: &Breakdown<'a>) -> Vec<Loop<'a>> {
    let mut by_line: BTreeMap<_, Vec<(&Site, u64)>> = BTreeMap::new();
    for entry in time.entries.iter().filter(|entry| entry.round_trips > 0) {
        if let Some((site, peer)) =
            entry.site.filter(|site| !site.is_paging).zip(entry.blocker.and_then(Blocker::peer))
        {
            by_line.entry((&site.place, peer)).or_default().push((site, entry.round_trips));
        }
    }
    let as_loop = |((_, peer), sites): ((_, &'a str), Vec<(&'a Site, u64)>)| {
        // Opening a connection takes several round trips from one line too, but from different places in the library.
        let mut by_inside: BTreeMap<_, u64> = BTreeMap::new();
        for (site, round_trips) in &sites {
            *by_inside.entry(&site.inside).or_default() += round_trips;
        }
        let &(site, _) = sites.iter().max_by_key(|(_, round_trips)| round_trips)?;
        let is_repeated = *by_inside.values().max()? >= MIN_ROUND_TRIPS * time.calls;
        is_repeated.then(|| Loop { site, peer, round_trips: by_inside.values().sum() })
    };
    by_line.into_iter().filter_map(as_loop).collect()
}

/// `noun` says what one of the calls in `time` is.
fn candidate(calls: &Calls, found: &Loop, time: &Breakdown, noun: &str) -> Option<Candidate> {
    let &Loop { site, peer, round_trips } = found;
    // A coroutine may await the reply at another line than the one that sends.
    let awaits_reply = |entry: &Entry| {
        let is_near = |other: &Site| {
            function_of(&other.place) == function_of(&site.place) || site.callers.contains(&other.place)
        };
        entry.cause == Cause::Suspended
            && entry.blocker.and_then(Blocker::peer) == Some(peer)
            && entry.site.is_some_and(is_near)
    };
    let is_at_line = |entry: &&Entry| {
        awaits_reply(entry)
            || site.is_in_template && is_query_in_template(entry)
            || entry.site.is_some_and(|other| {
                other.place == site.place || site.is_in_template && other.callers.contains(&site.place)
            })
    };
    let own = without_contention(&time.entries);
    let mut at_line: Vec<Entry> = own.iter().filter(is_at_line).cloned().collect();
    let loop_ns = total_ns(&at_line);
    let is_notable = time.calls >= MIN_TAIL_CALLS || loop_ns >= MIN_LOOP_ALONE_NS;
    if time.wall_ns < MIN_CALL_NS * time.calls || loop_ns < MIN_SHARE * total_ns(&own) || !is_notable {
        return None;
    }

    // Only a sample shows a template's line, so the line is the one at which samples found the queries.
    at_line.retain(|entry| site.is_in_template && is_query_in_template(entry));
    let in_template = heaviest(&at_line, |entry| Some(&entry.site?.place)).and_then(|group| group[0].site);
    let cause = if peer == SQLITE { Cause::Compute } else { Cause::Network };
    let mut culprit = Culprit::at(cause, in_template.unwrap_or(site), loop_ns);
    culprit.blocker = Some(Blocker::Peer(peer.to_owned()));

    let mean = round_trips as f64 / time.calls as f64;
    let how_many = with_commas(mean.round() as u64);
    let is_even = round_trips.is_multiple_of(time.calls);
    let what = if peer == SQLITE { "queries" } else { "round trips" };
    let summary = format!(
        "{}{how_many} {what} to {peer} in {} {noun}, {}{}, take {} ({} of its time)",
        if is_even { "" } else { "on average " },
        if is_even && time.calls > 1 { "each" } else { "one" },
        // The count is that of the whole template.
        if in_template.is_some() { "mostly" } else { "all" },
        culprit.location("from"),
        duration(loop_ns / time.calls as f64),
        percent((loop_ns / time.wall_ns as f64).min(1.0)),
    );
    let stake = Stake { time_ns: loop_ns, count: time.calls };
    let mut candidate =
        Candidate::new(REPEATED_ROUND_TRIPS, summary, Some(calls.subject), Some(culprit), stake);
    candidate.finding.round_trips = Some(mean);
    candidate.finding.is_estimate |= calls.is_sampled;
    Some(candidate)
}

/// Returns whether an entry is time in queries, at a line of a template.
fn is_query_in_template(entry: &Entry) -> bool {
    let Some(site) = entry.site.filter(|site| &*site.place.function == TEMPLATE_FUNCTION) else {
        return false;
    };
    let library = site.inside.as_ref().and_then(|inside| path_in_packages(&inside.file));
    entry.cause == Cause::Network
        || library.is_some_and(|file| DATABASE_FOLDERS.iter().any(|folder| file.starts_with(folder)))
}
