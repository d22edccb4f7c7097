//! `--block FILE:FIRST-LAST`, and the code that holds those lines.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use perfx_results::error::{Error, Result};

use super::heap::{Heap, Object};
use super::references::{Candidate, Effort};
use super::runtime::READS_PER_LOOKUP;
use super::{Code, Module, Runtime, catalog, modules, resolve, stacks};
use crate::process::Pid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub file: PathBuf,
    pub first: u32,
    pub last: u32,
}

impl FromStr for Block {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        const FORM: &str = "write it as FILE:FIRST-LAST, such as app.py:120-135";
        let (file, lines) = text.trim().rsplit_once(':').filter(|(file, _)| !file.is_empty()).ok_or(FORM)?;
        let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
        let [Ok(first @ 1..), Ok(last)] = [first, last].map(|line| line.trim().parse::<u32>()) else {
            return Err(FORM);
        };
        if first > last {
            return Err("the first line comes after the last");
        }
        Ok(Self { file: file.into(), first, last })
    }
}

impl fmt::Display for Block {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}-{}", self.file.display(), self.first, self.last)
    }
}

impl Block {
    pub fn file_name(&self) -> String {
        self.file.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether `file`, as process `pid` names it, is the block's.
    pub fn is_in(&self, pid: Pid, file: &str) -> bool {
        modules::is_file(&self.file, pid, file)
    }

    /// The innermost of `codes`, all from one file, that holds every line of the block.
    pub fn holder(&self, heap: &Heap, codes: &[Code]) -> Result<Code> {
        let holder = self.innermost(heap, codes);
        // The code that could not be read may be the real holder.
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
        let with_lines: Vec<(&Code, BTreeSet<u32>)> = named.map(|code| (code, heap.lines(code))).collect();
        // Blank lines and comments at either end mean nothing.
        let used = with_lines.iter().flat_map(|(_, lines)| lines.range(self.first..=self.last).copied());
        let (Some(first), Some(last)) = (used.clone().min(), used.max()) else {
            return Err(self.has_no_code());
        };
        // A `def` line belongs to the code around the function, which is freed once the module has run.
        let def_lines = with_lines.iter().map(|(code, _)| code.line).filter(|&line| line <= self.last);
        let last = def_lines.fold(last, u32::max);
        let reaches_last = |code: &Code| {
            let inner = heap.definitions(code).into_iter().map(|(_, inner)| inner);
            std::iter::once(code.clone()).chain(inner).any(|code| heap.lines(&code).last() >= Some(&last))
        };
        let holders = with_lines.iter().filter(|(code, lines)| {
            code.line <= first && lines.range(first..=last).next().is_some() && reaches_last(code)
        });
        let innermost = holders.max_by_key(|(code, _)| (code.line, code.name != "<module>"));
        // A range that runs past the end of a function is no range of the code around that.
        let is_cut = |(code, lines): &&(&Code, BTreeSet<u32>)| {
            lines.range(first..=last).next().is_some() && (code.line < first || lines.last() > Some(&last))
        };
        let cuts_inner = |holder: &Code| {
            let is_inner = |code: &Code| {
                code.address != holder.address && code.line >= holder.line && code.name != "<module>"
            };
            with_lines.iter().filter(is_cut).any(|(code, _)| is_inner(code))
        };
        innermost.filter(|(code, _)| !cuts_inner(code)).map(|(code, _)| (*code).clone()).ok_or_else(|| {
            Error::refusal(format!("{self} spans more than one function"), "give a range within one function")
        })
    }

    pub fn has_no_code(&self) -> Error {
        Error::refusal(
            format!("{self} holds no code that can still run"),
            "check the lines against the file as it was when the program loaded it",
        )
    }

    /// The holder among the code that is loaded now.
    pub fn find(&self, runtime: &Runtime) -> Result<Code> {
        let heap = runtime.cached_heap(10 * READS_PER_LOOKUP);
        let modules =
            runtime.main_interpreter().and_then(|main| heap.entries(main.modules)).unwrap_or_default();
        let mut files: Vec<(String, Object)> = (modules.into_iter())
            .filter_map(|(_, module)| Some((heap.own_text(module, "__file__")?, heap.instance_dict(module)?)))
            .filter(|(file, _)| self.is_in(runtime.pid, file))
            .collect();
        files.dedup_by(|next, first| next.0 == first.0);
        let [(_, globals)] = files[..] else {
            let names: Vec<String> = files.into_iter().map(|(file, _)| file).collect();
            return Err(if names.is_empty() {
                resolve::not_imported_from(runtime, &self.file)
            } else {
                let several = perfx_results::text::some_of(&names, 3);
                Error::refusal(format!("{self} could be in {several}"), "give more of the path")
            });
        };
        let module = Module::read(&heap, globals);
        let defined =
            catalog::functions(runtime, "*", Some(&module))?.into_values().flatten().map(|copy| copy.code);
        // A script's own lines are in no function.
        let running: BTreeSet<u64> = stacks::running(&heap, runtime).map(|[_, _, code]| code).collect();
        let running = running.into_iter().filter_map(|code| heap.code(Object(code)));
        let running = running.filter(|code| self.is_in(runtime.pid, &code.file));
        // Its functions may not exist yet.
        let running = running
            .flat_map(|code| heap.definitions(&code).into_iter().map(|(_, inner)| inner).chain([code]));
        let codes: Vec<Code> =
            defined.chain(running).filter(|code| self.is_in(runtime.pid, &code.file)).collect();
        self.holder(&heap, &codes).or_else(|miss| self.find_registered(&heap, globals).ok_or(miss))
    }

    /// The holder among the module's functions that no name leads to, such as one that a decorator has
    /// only put in a table, or the first of two views with one name.
    fn find_registered(&self, heap: &Heap, globals: Object) -> Option<Code> {
        let holder_in = |function| {
            let code = heap.code_of(function)?;
            let inner = heap.definitions(&code).into_iter().map(|(_, inner)| inner);
            let codes: Vec<Code> = inner.chain([code]).collect();
            // Without the module's other functions, a range that spans two would pass for part of one.
            let last = codes.iter().filter_map(|code| heap.lines(code).last().copied()).max()?;
            let is_within = codes.iter().any(|code| code.line <= self.first) && self.last <= last;
            self.holder(heap, &codes).ok().filter(|_| is_within)
        };
        let is_wanted = |Candidate { function, .. }| {
            heap.globals_of(function) == Some(globals) && holder_in(function).is_some()
        };
        holder_in(heap.search(&[globals], Effort::THOROUGH, is_wanted)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_parse_or_are_refused() {
        assert_eq!("a:b.py:3".parse::<Block>().unwrap().to_string(), "a:b.py:3-3");
        for text in ["a.py", "a.py:", ":1-2", "a.py:0-2", "a.py:3-2", "a.py:1-", "a.py:1-2-3"] {
            assert!(text.parse::<Block>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_name_is_not_a_librarys_file() {
        let is_in =
            |given: &str, file| format!("{given}:1").parse::<Block>().unwrap().is_in(Pid::own(), file);
        assert!(is_in("./app.py", "/srv/app.py") && is_in("flask/app.py", "/v/site-packages/flask/app.py"));
        assert!(!is_in("app.py", "/v/site-packages/flask/app.py") && !is_in("app.py", "/srv/myapp.py"));
    }
}
