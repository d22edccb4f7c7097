//! Finds the calls that grow their process, from sampled page faults.

use perfx_results::analysis::findings::memory_peaks::MemoryPeak;

use super::completed_call::CompletedCall;
use super::symbolize::Symbolizer;
use crate::trace::registry::FunctionEntry;

#[derive(Default)]
pub struct MemoryPeaks {}

impl MemoryPeaks {
    pub fn add_fault(&mut self, _record: &[u8], _symbolizer: &mut Symbolizer) {}

    pub fn add_call(&mut self, _call: &CompletedCall) {}

    /// `function` gives the entry of a function about which there may be findings.
    pub fn evidence<'a>(
        &'a self,
        _function: impl Fn(usize) -> Option<&'a FunctionEntry>,
        _symbolizer: &'a Symbolizer,
    ) -> Vec<MemoryPeak<'a>> {
        Vec::new()
    }
}
