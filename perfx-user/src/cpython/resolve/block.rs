//! Finds the code object that holds the lines of a block.

use std::collections::BTreeSet;

use perfx_results::error::{Error, Result};
use perfx_results::text;

use super::catalog;
use super::errors::not_imported_from;
use crate::cpython::decorators::{Candidate, SearchLimits};
use crate::cpython::modules::PythonModule;
use crate::cpython::objects::{Code, Heap, Object};
use crate::cpython::runtime::{READS_PER_LOOKUP, Runtime};
use crate::cpython::selector::Block;
use crate::cpython::stacks;

/// A code object, with the lines on which it has instructions of its own.
struct CodeLines<'a> {
    code: &'a Code,
    lines: BTreeSet<u32>,
}

impl CodeLines<'_> {
    fn has_lines_in(&self, first: u32, last: u32) -> bool {
        self.lines.range(first..=last).next().is_some()
    }

    fn is_module(&self) -> bool {
        self.code.name == "<module>"
    }
}

/// Returns all the code that `code` defines at any depth, followed by `code` itself.
fn with_inner_code(heap: &Heap, code: Code) -> Vec<Code> {
    let inner = heap.definitions(&code).into_iter().map(|(_, inner)| inner);
    inner.chain([code]).collect()
}

impl Block {
    /// Finds the code that holds the block, among the code that the process has loaded now.
    pub fn find(&self, runtime: &Runtime) -> Result<Code> {
        let heap = runtime.cached_heap(10 * READS_PER_LOOKUP);
        let globals = self.find_module(&heap, runtime)?;
        let module = PythonModule::read(&heap, globals);
        let functions = catalog::functions(runtime, "*", Some(&module))?;
        let mut codes: Vec<Code> = functions.into_values().flatten().map(|copy| copy.code).collect();
        // A script's top-level code is found only on the stack, and so are the functions that it has yet to
        // define.
        let running: BTreeSet<u64> = stacks::running_frames(&heap, runtime).map(|frame| frame.code).collect();
        for address in running {
            if let Some(code) = heap.code(Object(address))
                && self.is_in(runtime.pid, &code.file)
            {
                codes.extend(with_inner_code(&heap, code));
            }
        }
        codes.retain(|code| self.is_in(runtime.pid, &code.file));
        self.holder(&heap, &codes).or_else(|error| self.find_unnamed(&heap, globals).ok_or(error))
    }

    /// Returns the globals of the one imported module whose file is the block's.
    fn find_module(&self, heap: &Heap, runtime: &Runtime) -> Result<Object> {
        let modules =
            runtime.main_interpreter().and_then(|main| heap.dict_entries(main.modules)).unwrap_or_default();
        let mut found: Vec<(String, Object)> = Vec::new();
        for (_, module) in modules {
            if let Some(file) = heap.own_string(module, "__file__")
                && self.is_in(runtime.pid, &file)
                && let Some(globals) = heap.instance_dict(module)
            {
                found.push((file, globals));
            }
        }
        found.dedup_by(|(next, _), (first, _)| next == first);
        match found[..] {
            [] => Err(not_imported_from(runtime.pid, &self.file)),
            [(_, globals)] => Ok(globals),
            _ => {
                let files: Vec<String> = found.into_iter().map(|(file, _)| file).collect();
                let files = text::some_of(&files, 3);
                Err(Error::refusal(format!("{self} could be in {files}"), "give more of the path"))
            }
        }
    }

    /// Finds the block among the module's functions that no name leads to, such as one that a decorator has
    /// only put in a table, or the first of two views with one name.
    fn find_unnamed(&self, heap: &Heap, globals: Object) -> Option<Code> {
        let holder_in = |function| {
            let codes = with_inner_code(heap, heap.code_of(function)?);
            // The module's other functions are not in `codes`, so a range that spans two functions would
            // otherwise pass for a part of this one.
            let last_line = codes.iter().filter_map(|code| heap.body_lines(code).last().copied()).max()?;
            let is_within = codes.iter().any(|code| code.line <= self.first) && self.last <= last_line;
            if is_within { self.holder(heap, &codes).ok() } else { None }
        };
        let is_wanted = |Candidate { function, .. }| {
            heap.globals_of(function) == Some(globals) && holder_in(function).is_some()
        };
        holder_in(heap.search_references(&[globals], SearchLimits::DEEP, is_wanted)?)
    }

    /// Returns the innermost of `codes`, which are all from one file, that holds every line of the block.
    pub fn holder(&self, heap: &Heap, codes: &[Code]) -> Result<Code> {
        let holder = self.innermost(heap, codes);
        // If the limit on reads was reached, the block may really be in code that was not read.
        if heap.memory.is_exhausted() {
            return Err(Error::refusal(
                format!("the code around {self} is too large to read"),
                "trace its function with --func",
            ));
        }
        holder
    }

    fn innermost(&self, heap: &Heap, codes: &[Code]) -> Result<Code> {
        let named = codes.iter().filter(|code| !code.is_implicit() && !code.is_lambda());
        let all: Vec<CodeLines> =
            named.map(|code| CodeLines { code, lines: heap.body_lines(code) }).collect();

        // Blank lines and comments at either end of the block are ignored.
        let with_code = all.iter().flat_map(|one| one.lines.range(self.first..=self.last).copied());
        let (Some(first), Some(last)) = (with_code.clone().min(), with_code.max()) else {
            return Err(self.has_no_code());
        };
        // A `def` line in the block counts as a line with code. Its instructions belong to the enclosing
        // code, which may be missing from `codes` because a module's code is freed once it has run.
        let def_lines = all.iter().map(|one| one.code.line).filter(|&line| line <= self.last);
        let last = def_lines.fold(last, u32::max);

        let reaches_last_line = |code: &Code| {
            let codes = with_inner_code(heap, code.clone());
            codes.iter().rev().any(|code| heap.body_lines(code).last() >= Some(&last))
        };
        let holders = all.iter().filter(|one| {
            one.code.line <= first && one.has_lines_in(first, last) && reaches_last_line(one.code)
        });
        let innermost = holders.max_by_key(|one| (one.code.line, !one.is_module()));

        // A block may contain a whole inner function, but not just a part of one.
        let is_partly_in_block = |one: &CodeLines| {
            one.has_lines_in(first, last) && (one.code.line < first || one.lines.last() > Some(&last))
        };
        let cuts_inner_function = |holder: &Code| {
            let is_inner = |one: &CodeLines| {
                one.code.address != holder.address && one.code.line >= holder.line && !one.is_module()
            };
            all.iter().any(|one| is_inner(one) && is_partly_in_block(one))
        };
        match innermost {
            Some(holder) if !cuts_inner_function(holder.code) => Ok(holder.code.clone()),
            _ => Err(Error::refusal(
                format!("{self} spans more than one function"),
                "give a range within one function",
            )),
        }
    }

    /// Returns the error for a block whose lines have no instructions.
    pub fn has_no_code(&self) -> Error {
        Error::refusal(
            format!("{self} holds no code that can still run"),
            "check the lines against the file as it was when the program loaded it",
        )
    }
}
