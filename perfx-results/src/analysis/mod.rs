//! Pure functions from measurements to conclusions.

pub mod benchmark;
pub mod benchmark_comparison;
pub mod bottleneck;
pub mod comparison;
pub mod complexity;
pub mod findings;
pub mod growth;
pub mod histogram;
pub mod live_growth;
pub mod merge;
pub mod reason;
pub mod regions;
pub mod regression;
pub mod slow_vs_typical;
pub mod statistics;
mod trace_comparison;

#[cfg(test)]
mod fixtures {
    use crate::model::breakdown::{Breakdown, Cause, Entry, Place, Site};

    /// Makes a breakdown from entries of a cause, a line of `app.py` and a time in milliseconds. Each
    /// millisecond counts as one sample or one wait.
    pub fn breakdown(calls: u64, entries: &[(Cause, u32, u64)]) -> Breakdown<'static> {
        let entry = |&(cause, line, milliseconds): &(Cause, u32, u64)| {
            let place = Place { function: "f".into(), file: "/srv/app.py".into(), line };
            let site: &Site = Box::leak(Box::new(Site {
                place,
                inside: None,
                is_own: true,
                callers: [].into(),
                is_in_template: false,
                is_paging: false,
            }));
            Entry::new(cause, Some(site), milliseconds as f64 * 1e6, milliseconds)
        };
        let wall_ns = entries.iter().map(|entry| entry.2 * 1_000_000).sum();
        Breakdown {
            calls,
            wall_ns,
            shortest_ns: wall_ns / calls,
            entries: entries.iter().map(entry).collect(),
        }
    }
}
