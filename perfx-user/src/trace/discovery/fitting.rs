//! Finds how many of the chosen functions an engine can trace at once.

use perfx_results::error::{Error, Result};

use crate::cpython::ResolvedFunction;
use crate::cpython::selection::{Selection, SelectorId};
use crate::trace::engines::EngineKind;
use crate::trace::function_set::ProbeTarget;
use crate::trace::ids::FunctionId;
use crate::trace::sampler::SampledProcess;

/// Returns the indices of the `candidates` that the engine accepts together in every process. Earlier ones
/// have priority. If it accepts none, this returns its refusal of the first.
pub fn fit(engine: EngineKind, candidates: &Selection, processes: &[SampledProcess]) -> Result<Vec<usize>> {
    let found: Vec<_> = processes.iter().map(|sampled| candidates.find(&sampled.runtime).functions).collect();
    let check = |indices: &[usize]| -> Result<()> {
        for (sampled, functions) in processes.iter().zip(&found) {
            let targets = targets(functions, indices);
            if !targets.is_empty() {
                let name_of = |id: FunctionId| candidates.name(SelectorId::Function(id.index()));
                engine.check_targets(&sampled.process, &sampled.runtime, &targets, name_of)?;
            }
        }
        Ok(())
    };
    let mut accepted = Vec::new();
    let mut first_refusal: Option<Error> = None;
    for index in 0..candidates.selectors.len() {
        accepted.push(index);
        if let Err(refusal) = check(&accepted) {
            tracing::debug!("leaving out {}: {refusal}", candidates.selectors[index].name);
            first_refusal.get_or_insert(refusal);
            accepted.pop();
        }
    }
    match first_refusal {
        Some(refusal) if accepted.is_empty() => Err(refusal),
        _ => Ok(accepted),
    }
}

fn targets(functions: &[(SelectorId, ResolvedFunction)], indices: &[usize]) -> Vec<ProbeTarget> {
    let mut targets = Vec::new();
    for &index in indices {
        let matching = functions.iter().filter(|(id, _)| *id == SelectorId::Function(index));
        for copy in matching.flat_map(|(_, function)| &function.copies) {
            targets.push(ProbeTarget { function: FunctionId::from_index(index), copy: copy.clone() });
        }
    }
    targets
}
