//! Turns a [`Breakdown`] into the lists of an explanation: its causes and its lines, with the largest first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::blocker::{Blocker, PeerUse};
use super::breakdown::{Breakdown, Cause, Entry, Place};
use super::entries::main_blocker;
use super::explanation::{Inside, Line, Part};

const LINES_KEPT: usize = 20;
const INSIDE_KEPT: usize = 3;
const MAIN_LINES: usize = 5;

impl Breakdown<'_> {
    fn part(&self, cause: Cause, place: Option<&Place>, time_ns: f64, count: u64) -> Part {
        Part {
            cause,
            place: place.cloned(),
            time_ns: time_ns.round() as u64,
            share: (time_ns / self.wall_ns.max(1) as f64).min(1.0),
            samples: cause.is_sampled().then_some(count),
            peer: None,
            holder: None,
        }
    }

    /// The time by cause, with the largest first.
    pub fn parts(&self) -> Vec<Part> {
        let all =
            Cause::ALL.map(|cause| self.part(cause, None, self.time_ns(&[cause]), self.count(&[cause])));
        let mut parts: Vec<Part> = all.into_iter().filter(|part| part.time_ns > 0).collect();
        parts.sort_by_key(|part| Reverse(part.time_ns));
        parts
    }

    /// The lines at which the wanted causes took most time, with the largest first.
    pub fn lines(&self, is_wanted: impl Fn(Cause) -> bool) -> Vec<Line> {
        let mut groups: BTreeMap<(Cause, &Place), Vec<Entry>> = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| is_wanted(entry.cause) && entry.time_ns > 0.0) {
            if let Some(site) = entry.site {
                groups.entry((entry.cause, &site.place)).or_default().push(entry.clone());
            }
        }
        let mut lines: Vec<Line> =
            groups.into_iter().map(|((cause, place), entries)| self.line(cause, place, &entries)).collect();
        lines.sort_by_key(|line| Reverse(line.part.time_ns));
        lines.truncate(LINES_KEPT);
        lines
    }

    /// The few lines that took most time, whatever their causes, with the largest first.
    pub fn main_lines(&self) -> Vec<Part> {
        self.lines(|_| true).into_iter().take(MAIN_LINES).map(|line| line.part).collect()
    }

    /// The peers and the files by the lines that use them, with the longest waits first.
    pub fn peers(&self) -> Vec<PeerUse> {
        let mut sums: BTreeMap<(&str, Option<&Place>), (f64, u64)> = BTreeMap::new();
        for entry in &self.entries {
            if let Some(peer) = entry.blocker.and_then(Blocker::peer) {
                let (time_ns, round_trips) =
                    sums.entry((peer, entry.site.map(|site| &site.place))).or_default();
                *time_ns += entry.time_ns;
                *round_trips += entry.round_trips;
            }
        }
        let peers = sums.into_iter().map(|((peer, place), (time_ns, round_trips))| PeerUse {
            peer: peer.to_owned(),
            place: place.cloned(),
            round_trips,
            time_ns: time_ns.round() as u64,
        });
        PeerUse::main(peers.collect())
    }

    /// Adds up the entries of one cause at one line of the user's code.
    fn line(&self, cause: Cause, place: &Place, entries: &[Entry]) -> Line {
        let mut time_ns = 0.0;
        let mut count = 0;
        let mut by_inside: BTreeMap<&Place, f64> = BTreeMap::new();
        for entry in entries {
            time_ns += entry.time_ns;
            count += entry.count;
            if let Some(place) = entry.site.and_then(|site| site.inside.as_ref()) {
                *by_inside.entry(place).or_default() += entry.time_ns;
            }
        }
        let mut inside: Vec<Inside> = by_inside
            .into_iter()
            .map(|(place, time_ns)| Inside { place: place.clone(), time_ns: time_ns.round() as u64 })
            .collect();
        inside.sort_by_key(|inside| Reverse(inside.time_ns));
        inside.truncate(INSIDE_KEPT);
        let waits = (!cause.is_sampled()).then_some(count);
        let blocker = main_blocker(entries).map(|(blocker, _)| blocker);
        let part = Part {
            peer: blocker.as_ref().and_then(Blocker::peer).map(str::to_owned),
            holder: blocker.as_ref().and_then(Blocker::holder).cloned().map(Box::new),
            ..self.part(cause, Some(place), time_ns, count)
        };
        Line { part, waits, inside }
    }

    /// Returns the cause that took most time, at the line where that cause took most. If the line is unknown
    /// for most of the cause's time, it returns the whole cause with no line.
    pub fn mostly(&self) -> Option<Part> {
        let largest = self.parts().into_iter().next()?;
        let lines = self.lines(|cause| cause == largest.cause);
        let located_ns: u64 = lines.iter().map(|line| line.part.time_ns).sum();
        match lines.into_iter().next() {
            Some(line) if 2 * located_ns >= largest.time_ns => Some(line.part),
            _ => Some(largest),
        }
    }
}
