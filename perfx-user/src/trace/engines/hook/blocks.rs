//! Finds the selected blocks in a module that is about to run, and records whether the helper could time
//! them.

use perfx_common::hook::rewrite_result;
use perfx_results::error::Error;
use perfx_results::model::Warning;

use super::engine::HookEngine;
use crate::cpython::selection::SelectorId;
use crate::trace::engines::FoundFunctions;
use crate::trace::ids::FunctionId;
use crate::trace::registry::FunctionEntry;

impl HookEngine<'_> {
    /// Returns the indexes of the blocks in this file. If a block's selector matches several files, only the
    /// first that is found is timed, and the others get a warning.
    pub(super) fn blocks_in(&self, file: &str) -> Vec<usize> {
        let functions = self.context.functions;
        let mut found = Vec::new();
        for (index, block) in functions.selection.blocks.iter().enumerate() {
            if !block.is_in(self.process.pid, file) {
                continue;
            }
            let entry = functions.registry.lock().functions.entries[index].clone();
            if entry.is_found && entry.file != file {
                self.warn(Warning::BlockInSeveralFiles {
                    block: entry.name,
                    timed: entry.file,
                    other: file.to_owned(),
                });
            } else {
                found.push(index);
            }
        }
        found
    }

    /// Records the helper's [`rewrite_result`] for one block. Before 3.12 the helper times blocks by
    /// rewriting their module, and then reports for each block whether that worked.
    pub(super) fn record_block_verdict(&self, index: usize, verdict: u64) -> FoundFunctions {
        let functions = self.context.functions;
        let Some(block) = functions.selection.blocks.get(index) else { return FoundFunctions::default() };
        let selector_id = SelectorId::Block(index);
        let version = self.runtime.version;
        let miss = match verdict {
            rewrite_result::TIMED => {
                let entry = FunctionEntry {
                    file: self.rewritten_file.clone(),
                    line: block.first,
                    is_found: true,
                    ..functions.placeholder(selector_id)
                };
                functions.add(&entry, None);
                return FoundFunctions { functions: vec![FunctionId::from_index(index)], are_late: false };
            }
            rewrite_result::NO_CODE => block.has_no_code(),
            rewrite_result::PART_OF_A_STATEMENT => Error::refusal(
                format!("{block} cuts through a statement, which cannot be timed on Python {version}"),
                "give whole statements of one indentation; from 3.12 any range in one function works",
            ),
            _ => Error::refusal(
                format!(
                    "{} does not compile to the code that runs, so on Python {version} no block in it can be timed",
                    self.rewritten_file
                ),
                "choose a file that no tool, such as pytest, rewrites; or use Python 3.12 or later",
            ),
        };
        functions.record_miss(selector_id, miss);
        FoundFunctions::default()
    }
}
