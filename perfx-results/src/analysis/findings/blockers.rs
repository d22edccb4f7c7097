//! Finds the peer, the file or the holder that took most of some waits, and puts it in words.

use super::entries::{function_of, heaviest, majority, total_ns};
use crate::model::blocker::{Blocker, Holder};
use crate::model::breakdown::{Cause, Entry};

/// Returns the blocker that has at least half of the entries' time, and that time.
pub fn main_blocker(entries: &[Entry]) -> Option<(Blocker, f64)> {
    if let Some(group) = majority(entries, |entry| entry.blocker?.peer()) {
        return Some((group[0].blocker?.clone(), total_ns(&group)));
    }
    main_holder(entries).map(|(holder, time_ns)| (Blocker::Holder(holder), time_ns))
}

/// Threads that run the same function count as one holder, and so do processes that have the same command.
pub fn main_holder<'a>(entries: &[Entry<'a>]) -> Option<(Holder, f64)> {
    let holder = |entry: &Entry<'a>| entry.blocker?.holder();
    let alike = majority(entries, |entry| {
        holder(entry).map(|holder| (holder.path.last().map(function_of), holder.command.as_deref()))
    })?;
    let at_line = heaviest(&alike, |entry| Some(&holder(entry)?.path))?;
    let of_thread = majority(&alike, |entry| holder(entry)?.thread.as_deref());
    let of_process = heaviest(&alike, |entry| holder(entry)?.pid);
    let main = Holder {
        thread: of_thread.and_then(|group| holder(&group[0])?.thread.clone()),
        pid: of_process.and_then(|group| holder(&group[0])?.pid),
        ..holder(&at_line[0])?.clone()
    };
    Some((main, total_ns(&alike)))
}

/// Says who a holder is and what it did, as in ", until the thread Worker-1 released it at cache.py:50 in refresh".
pub fn holder_clause(cause: Cause, holder: &Holder) -> String {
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
