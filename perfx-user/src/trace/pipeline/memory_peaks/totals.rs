//! Sums the peaks of the calls by function, group and culprit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use perfx_results::model::breakdown::Place;

use super::ended_call::{EndedCall, Peak};
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::symbolize::Symbolizer;

const MAX_CULPRITS: usize = 256;
/// The time at stake is this many times that of the growing itself, since the memory is then used and freed.
const STAKE_FACTOR: u64 = 4;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Culprit {
    pub function: FunctionId,
    pub group: Option<usize>,
    /// The function with most of a peak's bytes. Its line is zero.
    grown_in: Place,
}

#[derive(Clone)]
pub struct CulpritTotals {
    pub largest: Peak,
    pub calls: u64,
    pub time_ns: u64,
    pub may_overlap: bool,
}

#[derive(Clone, Default)]
pub struct Totals(pub BTreeMap<Culprit, CulpritTotals>);

impl Totals {
    pub fn add(&mut self, call: &EndedCall, peaks: Vec<Peak>, symbolizer: &Symbolizer) {
        let mut counted = BTreeSet::new();
        let mut left_ns = call.end_ns - call.start_ns;
        for peak in peaks {
            let Some(grown_in) = main_function(&peak, symbolizer) else { continue };
            let culprit = Culprit { function: call.function, group: call.group, grown_in };
            let is_first_in_call = counted.insert(culprit.clone());
            let totals = self.0.entry(culprit).or_insert_with(|| CulpritTotals {
                largest: peak.clone(),
                calls: 0,
                time_ns: 0,
                may_overlap: false,
            });
            let time_ns = (STAKE_FACTOR * peak.time_ns).min(left_ns);
            left_ns -= time_ns;
            totals.time_ns = totals.time_ns.saturating_add(time_ns);
            totals.calls += u64::from(is_first_in_call);
            totals.may_overlap |= call.may_overlap();
            if peak.bytes > totals.largest.bytes {
                totals.largest = peak;
            }
            if self.0.len() > MAX_CULPRITS {
                self.drop_smallest();
            }
        }
    }

    fn drop_smallest(&mut self) {
        let smallest = self.0.iter().min_by_key(|(_, totals)| totals.largest.bytes);
        if let Some(culprit) = smallest.map(|(culprit, _)| culprit.clone()) {
            self.0.remove(&culprit);
        }
    }
}

fn main_function(peak: &Peak, symbolizer: &Symbolizer) -> Option<Place> {
    let mut by_function: HashMap<Place, f64> = HashMap::new();
    for (&site, bytes) in &peak.bytes_by_site {
        *by_function.entry(Place { line: 0, ..symbolizer.site(site)?.place.clone() }).or_default() += bytes;
    }
    let heaviest = by_function.into_iter().max_by(|left, right| left.1.total_cmp(&right.1));
    heaviest.map(|(function, _)| function)
}
