//! All that a trace selects, and what that comes to in one process.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

use perfx_common::hook::MAX_BLOCKS;
pub use perfx_common::hook::MAX_FUNCTIONS;
use perfx_results::error::{Error, ErrorKind, Result};
use wildmatch::WildMatch;

use super::block::Block;
use super::heap::{Heap, Object};
use super::{
    Basis, Code, Function, Kind, LoadedCode, Module, NativeSelector, READS_PER_LOOKUP, Runtime, Selector,
    catalog, modules, resolve,
};
use crate::process::Pid;

/// One selector, by its kind and its place. Results are in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Choice {
    Function(usize),
    Block(usize),
    Native(usize),
}

pub struct Selection {
    pub selectors: Vec<Selector>,
    /// A block comes before those inside it.
    pub blocks: Vec<Block>,
    pub natives: Vec<NativeSelector>,
    patterns: Vec<WildMatch>,
    /// Each with whether it has left anything out.
    excludes: Vec<(WildMatch, Cell<bool>)>,
}

#[derive(Default)]
pub struct Matches {
    pub functions: Vec<(Choice, Function)>,
    pub misses: Vec<(Choice, Error)>,
    /// Globs that matched, though perhaps only what other selectors have taken.
    pub matched: Vec<Choice>,
}

/// What the selectors come to in a module whose code is about to run.
#[derive(Default)]
pub struct Defined {
    pub matches: Matches,
    /// The names of code whose meaning only the module's objects can tell.
    pub unsure: Vec<String>,
}

fn without_repeats<T: PartialEq + Clone>(items: &[T]) -> Vec<T> {
    items
        .iter()
        .enumerate()
        .filter(|&(at, item)| !items[..at].contains(item))
        .map(|(_, item)| item.clone())
        .collect()
}

impl Selection {
    pub fn new(
        selectors: &[Selector],
        excludes: &[Selector],
        blocks: &[Block],
        natives: &[NativeSelector],
    ) -> Result<Self> {
        let mut blocks = without_repeats(blocks);
        blocks.sort_by_key(|block| (block.first, std::cmp::Reverse(block.last)));
        if blocks.len() > MAX_BLOCKS {
            return Err(Error::refusal(
                format!("{} blocks are too many", blocks.len()),
                format!("give at most {MAX_BLOCKS}"),
            ));
        }
        for (at, later) in blocks.iter().enumerate() {
            let crosses = |earlier: &&Block| {
                earlier.file == later.file && (later.first..later.last).contains(&earlier.last)
            };
            if let Some(earlier) = blocks[..at].iter().find(crosses) {
                return Err(Error::refusal(
                    format!("{earlier} and {later} overlap"),
                    "keep them apart, or one inside the other",
                ));
            }
        }
        let compile = |selector: &Selector| WildMatch::new(&selector.path());
        let selectors = without_repeats(selectors);
        Ok(Self {
            patterns: selectors.iter().map(compile).collect(),
            excludes: excludes.iter().map(|exclude| (compile(exclude), Cell::new(false))).collect(),
            selectors,
            blocks,
            natives: without_repeats(natives),
        })
    }

    pub fn choices(&self) -> impl Iterator<Item = Choice> + use<> {
        let functions = (0..self.selectors.len()).map(Choice::Function);
        functions
            .chain((0..self.blocks.len()).map(Choice::Block))
            .chain((0..self.natives.len()).map(Choice::Native))
    }

    pub fn name(&self, choice: Choice) -> String {
        match choice {
            Choice::Function(index) => self.selectors[index].name.clone(),
            Choice::Block(index) => self.blocks[index].to_string(),
            Choice::Native(index) => self.natives[index].name(),
        }
    }

    pub fn is_glob(&self, choice: Choice) -> bool {
        matches!(choice, Choice::Function(index) if self.selectors[index].is_glob())
    }

    pub fn needs_python(&self) -> bool {
        !(self.selectors.is_empty() && self.blocks.is_empty())
    }

    /// Exact selectors come first, so that a function keeps the name that the user gave it.
    fn in_order(&self) -> impl Iterator<Item = (usize, &Selector)> {
        let of_kind = |globs| {
            self.selectors.iter().enumerate().filter(move |(_, selector)| selector.is_glob() == globs)
        };
        of_kind(false).chain(of_kind(true))
    }

    fn is_excluded(&self, name: &str) -> bool {
        let fitting = self.excludes.iter().filter(|(exclude, _)| exclude.matches(name));
        fitting.inspect(|(_, was_used)| was_used.set(true)).count() > 0
    }

    pub fn unused_excludes(&self) -> Vec<String> {
        self.excludes
            .iter()
            .filter(|(_, was_used)| !was_used.get())
            .map(|(exclude, _)| exclude.to_string())
            .collect()
    }

    /// The module with these `globals`, with every name by which these selectors can reach it.
    pub fn module(&self, runtime: &Runtime, heap: &Heap, globals: Object) -> Module {
        let mut module = Module::read(heap, globals);
        let by_file = module.name_by_file().filter(|name| !resolve::is_imported(runtime, name));
        let of_files = self.selectors.iter().filter(|selector| {
            selector.file.as_ref().is_some_and(|file| modules::is_file(file, runtime.pid, &module.file))
        });
        let of_files = of_files.filter_map(|selector| Some(selector.readings().next()?.0));
        let more: Vec<String> = by_file.map(str::to_owned).into_iter().chain(of_files).collect();
        module.names = without_repeats(&[module.names, more].concat());
        module
    }

    /// The selector that takes the function with this `path` in `module`, and its name in the result.
    fn claim(&self, pid: Pid, module: &Module, path: &str) -> Option<(Choice, String)> {
        let names: Vec<String> = module.names.iter().map(|module| format!("{module}.{path}")).collect();
        self.in_order().find_map(|(index, selector)| {
            let name = names.iter().find(|name| self.patterns[index].matches(name))?;
            let is_excluded = selector.is_glob() && names.iter().any(|name| self.is_excluded(name));
            if is_excluded || !selector.allows_file(pid, &module.file) {
                return None;
            }
            Some((Choice::Function(index), if selector.is_glob() { name } else { &selector.name }.clone()))
        })
    }

    /// None of the module's objects exists yet, so its functions are known by the `definitions` in its `code`.
    pub fn find_defined(
        &self,
        runtime: &Runtime,
        module: &Module,
        code: &Code,
        definitions: &[(String, Code)],
    ) -> Defined {
        let mut by_path: BTreeMap<&str, Vec<&Code>> = BTreeMap::new();
        for (path, code) in definitions.iter().filter(|(_, code)| code.kind != Kind::ClassBody) {
            by_path.entry(path).or_default().push(code);
        }
        let imported = std::cell::LazyCell::new(|| runtime.heap(READS_PER_LOOKUP).imported_names(code));
        let mut found = Defined::default();
        for (path, codes) in &by_path {
            let Some((choice, name)) = self.claim(runtime.pid, module, path) else { continue };
            let is_local = path.rsplit_once('.').is_some_and(|(outer, _)| by_path.contains_key(outer));
            let is_unique = is_local || codes.len() == 1 && !codes[0].is_lambda();
            // The definition may be a fallback for an import that succeeds.
            let may_be_imported = || {
                let top = path.split('.').next().unwrap_or_default();
                !self.is_glob(choice) && (imported.contains(top) || imported.contains("*"))
            };
            if !is_unique || may_be_imported() {
                found.unsure.push(codes[0].name.clone());
            }
            if is_unique {
                let copy = |&code: &&Code| LoadedCode::defined(code.clone(), module.names[0].clone());
                let copies = codes.iter().map(copy).collect();
                let function = Function { name, copies, notes: Vec::new(), basis: Basis::Definition };
                found.matches.functions.push((choice, function));
            }
        }
        // What the module does not define may be imported, inherited, or a property's setter.
        for (index, selector) in self.selectors.iter().enumerate() {
            let is_matched =
                found.matches.functions.iter().any(|(choice, _)| *choice == Choice::Function(index));
            if !selector.is_glob() && !is_matched && selector.leads_through(runtime.pid, module) {
                found.unsure.push(selector.code_name().to_owned());
            }
        }
        found
    }

    pub fn find(&self, runtime: &Runtime) -> Matches {
        let mut matches = self.find_functions(runtime, None, |_| true);
        for (index, block) in self.blocks.iter().enumerate().filter(|_| runtime.version.minor >= 12) {
            match block.find(runtime) {
                Ok(code) => matches.functions.push(self.block_in(index, code)),
                Err(miss) => matches.misses.push((Choice::Block(index), miss)),
            }
        }
        matches
    }

    pub fn block_in(&self, index: usize, code: Code) -> (Choice, Function) {
        let notes = vec![format!("these lines are in {}", code.name)];
        let copies = vec![LoadedCode::defined(code, String::new())];
        (
            Choice::Block(index),
            Function { name: self.blocks[index].to_string(), copies, notes, basis: Basis::Object },
        )
    }

    /// Follows the exact selectors that `is_due`, and the globs, through the objects that exist
    /// now. Globs search every module, or `only` one.
    pub fn find_functions(
        &self,
        runtime: &Runtime,
        only: Option<&Module>,
        is_due: impl Fn(&Selector) -> bool,
    ) -> Matches {
        let mut matches = Matches::default();
        let mut owners: HashMap<u64, String> = HashMap::new();
        for (index, selector) in
            self.in_order().filter(|(_, selector)| selector.is_glob() || is_due(selector))
        {
            let found = if selector.is_glob() {
                self.expand(runtime, selector, only)
            } else {
                resolve::function(runtime, selector).and_then(|function| {
                    match function.copies.iter().find_map(|copy| owners.get(&copy.code.address)) {
                        Some(twin) => Err(Error::refusal(
                            format!("{twin} and {} are the same code", function.name),
                            "give only one of them; its result holds the calls of both",
                        )),
                        None => Ok(vec![function]),
                    }
                })
            };
            matches.matched.extend((selector.is_glob() && found.is_ok()).then_some(Choice::Function(index)));
            for mut function in
                found.map_err(|miss| matches.misses.push((Choice::Function(index), miss))).unwrap_or_default()
            {
                function.copies.retain(|copy| !owners.contains_key(&copy.code.address));
                owners.extend(function.copies.iter().map(|copy| (copy.code.address, function.name.clone())));
                if !function.copies.is_empty() {
                    matches.functions.push((Choice::Function(index), function));
                }
            }
        }
        matches
    }

    fn expand(&self, runtime: &Runtime, glob: &Selector, only: Option<&Module>) -> Result<Vec<Function>> {
        let mut all = match only {
            Some(module) if !glob.allows_file(runtime.pid, &module.file) => catalog::Functions::new(),
            None if glob.file.is_some() => self.functions_of_file(runtime, glob)?,
            _ => catalog::functions(runtime, &glob.path(), only)?,
        };
        // What dataclasses and the like generate is not the user's code, and has no source to show.
        let is_generated = |name: &str, code: &Code| {
            code.file == "<string>" && code.name.starts_with("__")
                || code.file.ends_with("/dataclasses.py") && name.ends_with(".__replace__")
        };
        all.retain(|name, copies| !copies.iter().any(|copy| is_generated(name, &copy.code)));
        let matched = all.len();
        let mut kept: Vec<Function> = (all.into_iter().filter(|(name, _)| !self.is_excluded(name)))
            .map(|(name, copies)| {
                let code = &copies[0].code;
                let is_own = !code.is_nested || name.split('.').any(|part| part == code.name);
                let basis = if is_own && !code.is_generated() { Basis::Object } else { Basis::Guess };
                Function { name, copies, notes: Vec::new(), basis }
            })
            .collect();
        // Where one function has several names, its own goes first.
        kept.sort_by_key(|function| !function.name.ends_with(&function.copies[0].code.name));
        let (name, pid) = (&glob.name, runtime.pid);
        match kept.len() {
            0 if matched > 0 => {
                Err(Error::refusal(format!("--exclude leaves nothing of {name}"), "exclude less"))
            }
            0 => Err(Error::refusal(
                format!("no function in the modules that process {pid} has imported matches {name}"),
                format!("`perfx list --pid {pid}` shows what is there"),
            )
            .with_kind(ErrorKind::NotLoaded)),
            count if count > MAX_FUNCTIONS => Err(Error::refusal(
                format!("{name} matches {count} functions, and the limit is {MAX_FUNCTIONS}"),
                "give a narrower pattern, or use --exclude",
            )),
            _ => Ok(kept),
        }
    }

    fn functions_of_file(&self, runtime: &Runtime, glob: &Selector) -> Result<catalog::Functions> {
        let heap = runtime.heap(READS_PER_LOOKUP);
        let mut all = catalog::Functions::new();
        let Some(main) = runtime.main_interpreter() else { return Ok(all) };
        for (_, found) in resolve::modules_of_file(&heap, runtime, &main, glob)? {
            let module = self.module(runtime, &heap, found.globals);
            for (name, copies) in catalog::functions(runtime, &glob.path(), Some(&module))? {
                all.entry(name).or_default().extend(copies);
            }
        }
        Ok(all)
    }
}
