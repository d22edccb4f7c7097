//! Finds the one place that took most of some time, and puts it in words.

use crate::model::blocker::{Blocker, Holder};
use crate::model::breakdown::{Cause, Entry, Place, Site, activity};
use crate::model::entries::{function_of, heaviest, main_blocker, total_ns};
use crate::model::origin::path_in_packages;
use crate::text::percent;

/// Of time that is spread out, the largest part is named if it has this share.
const MIN_NAMED_SHARE: f64 = 0.2;

/// Returns whether a call that has this cause suffers from other code, and is not slow itself.
pub fn is_contention(cause: Cause) -> bool {
    matches!(cause, Cause::Gil | Cause::Runqueue | Cause::Throttled | Cause::EventLoop)
}

/// Returns the entries that are the calls' own doing.
pub fn without_contention<'a>(entries: &[Entry<'a>]) -> Vec<Entry<'a>> {
    entries.iter().filter(|entry| !is_contention(entry.cause)).cloned().collect()
}

/// A cause, and where it took most of its time.
#[derive(Clone)]
pub struct Culprit {
    pub cause: Cause,
    /// The lines that lead to the culprit, which comes last. There are none if the time is spread out.
    pub path: Vec<Place>,
    pub is_own: bool,
    /// The library's function in which the culprit's line spent most of its time.
    pub inside: Option<Place>,
    /// What took most of the waits there.
    pub blocker: Option<Blocker>,
    /// The time of the cause at that place, or that of the blocker if there is one.
    pub time_ns: f64,
    /// If the time is spread over what the path's end calls, the function that has most of it, with its share.
    largest_part: Option<(Place, f64)>,
}

/// Returns the place at this depth of the path that leads to a site.
fn step(site: &Site, depth: usize) -> Option<&Place> {
    site.path().nth(depth)
}

impl Culprit {
    /// Finds the cause with the most time, then the innermost function that has at least half of that, and then
    /// what that function waited for.
    pub fn of(entries: &[Entry]) -> Option<Self> {
        let on_cpu_or_cause =
            |entry: &Entry| Some(if entry.cause.is_sampled() { Cause::Compute } else { entry.cause });
        let mut entries = heaviest(entries, on_cpu_or_cause)?;
        let mut culprit = Self::locate(entries.clone())?;
        // A thread can wait for the GIL at any line, so all those waits count together.
        if let Some(place) = culprit.path.last().filter(|_| culprit.cause != Cause::Gil) {
            entries.retain(|entry| entry.site.is_some_and(|site| site.path().any(|step| step == place)));
        }
        if let Some((blocker, time_ns)) = main_blocker(&entries) {
            culprit.blocker = Some(blocker);
            culprit.time_ns = time_ns;
        }
        Some(culprit)
    }

    /// Makes the culprit that is exactly one site.
    pub fn at(cause: Cause, site: &Site, time_ns: f64) -> Self {
        Self {
            cause,
            path: site.path().cloned().collect(),
            is_own: site.is_own,
            inside: site.inside.clone(),
            blocker: None,
            time_ns,
            largest_part: None,
        }
    }

    /// Finds where the entries, which are all waits of one cause or all on a CPU, have most of their time.
    fn locate(entries: Vec<Entry>) -> Option<Self> {
        let cause = heaviest(&entries, |entry| Some(entry.cause))?[0].cause;
        let half_ns = total_ns(&entries) / 2.0;
        let has_half = |group: &Vec<Entry>| total_ns(group) >= half_ns;
        if let Some(in_function) =
            heaviest(&entries, |entry| Some(function_of(&entry.site?.place))).filter(has_half)
        {
            let at_line = heaviest(&in_function, |entry| Some(&entry.site?.place))?;
            let site = heaviest(&at_line, |entry| Some(&entry.site?.callers))?[0].site?;
            let in_library = heaviest(&at_line, |entry| entry.site?.inside.as_ref().map(function_of))
                .filter(|group| 2.0 * total_ns(group) >= total_ns(&at_line));
            // A function's CPU time is spread over its lines, but each of its waits is a matter of its own.
            let time_ns = total_ns(if cause.is_sampled() { &in_function } else { &at_line });
            let inside = in_library.and_then(|group| group[0].site?.inside.clone());
            return Some(Self { inside, ..Self::at(cause, site, time_ns) });
        }

        // No function has half of the time itself, so the path goes inwards for as long as one leads to half.
        let mut culprit = Self {
            cause,
            path: Vec::new(),
            is_own: false,
            inside: None,
            blocker: None,
            time_ns: total_ns(&entries),
            largest_part: None,
        };
        let mut below = entries;
        while let Some(group) =
            heaviest(&below, |entry| step(entry.site?, culprit.path.len()).map(function_of)).filter(has_half)
        {
            let site = heaviest(&group, |entry| step(entry.site?, culprit.path.len()))?[0].site?;
            culprit.path.extend(step(site, culprit.path.len()).cloned());
            culprit.is_own = site.is_own;
            culprit.time_ns = total_ns(&group);
            below = group;
        }
        culprit.largest_part = heaviest(&below, |entry| Some(function_of(&entry.site?.place)))
            .and_then(|group| Some((group[0].site?.place.clone(), total_ns(&group) / culprit.time_ns)))
            .filter(|(place, share)| {
                *share >= MIN_NAMED_SHARE && culprit.path.last().map(function_of) != Some(function_of(place))
            });
        Some(culprit)
    }

    /// Says where the culprit is, as in " at billing.py:88 in charge". `preposition` goes before a line.
    pub fn location(&self, preposition: &str) -> String {
        match self.path.last() {
            None => String::new(),
            Some(place) if place.function.starts_with('<') && self.is_own => {
                format!(" {preposition} {place}")
            }
            Some(place) if self.is_own => format!(" {preposition} {place} in {}", place.function),
            Some(place) => {
                let file = path_in_packages(&place.file).unwrap_or(&place.file);
                format!(" in the library function {} ({file}:{})", place.function, place.line)
            }
        }
    }

    /// Says what was going on and where, as in "waiting for 10.0.0.7:5432 at billing.py:88 in charge".
    pub fn describe(&self) -> String {
        let activity = activity(self.cause);
        let at = self.location("at");
        match (&self.blocker, &self.largest_part) {
            (Some(Blocker::Peer(peer)), _) => format!("waiting for {peer}{at}"),
            (Some(Blocker::File(file)), _) => format!("waiting for the file {file}{at}"),
            (Some(Blocker::Holder(holder)), _) => {
                format!("{activity}{at}{}", holder_clause(self.cause, holder))
            }
            (None, Some((place, share))) => {
                format!("{activity}{at}, most of all in {} ({})", place.function, percent(*share))
            }
            (None, None) => format!("{activity}{at}"),
        }
    }

    /// Returns whether the call waited for the GIL because of one function that no request or traced call ran.
    pub fn is_gil_hog(&self) -> bool {
        let holder = self.blocker.as_ref().and_then(Blocker::holder);
        self.cause == Cause::Gil && holder.is_some_and(|holder| holder.is_background)
    }
}

/// Ends a sentence about `whole_ns` with the culprit.
pub fn because(culprit: Option<&Culprit>, whole_ns: f64) -> String {
    match culprit {
        None => String::new(),
        Some(culprit) if culprit.time_ns >= 0.9 * whole_ns => format!(", {}", culprit.describe()),
        Some(culprit) => format!(", {} of that {}", percent(culprit.time_ns / whole_ns), culprit.describe()),
    }
}

/// Says who a holder is and what it did, as in ", until the thread Worker-1 released it at cache.py:50 in refresh".
fn holder_clause(cause: Cause, holder: &Holder) -> String {
    if let Some(command) = &holder.command {
        let process = holder.pid.map_or_else(|| command.clone(), |pid| format!("{command} (pid {pid})"));
        let did = if cause == Cause::Lock { "released it" } else { "was done" };
        return format!(", until the process {process} {did}");
    }
    let thread = holder
        .thread
        .as_ref()
        .map_or_else(|| "another thread".to_owned(), |name| format!("the thread {name}"));
    let at =
        holder.path.last().map_or_else(String::new, |place| format!(" at {place} in {}", place.function));
    if cause == Cause::Gil {
        format!(", which {thread} held{at}")
    } else {
        format!(", until {thread} released it{at}")
    }
}
