//! Holds all the selectors of a trace. `loaded` and `definitions` resolve them together in one process.

mod definitions;
mod loaded;

use std::cell::Cell;

use perfx_common::hook::MAX_BLOCKS;
pub use perfx_common::hook::MAX_FUNCTIONS;
use perfx_results::error::{Error, Result};
use wildmatch::WildMatch;

use super::frameworks::{ENTRY_POINTS, EntryPoint};
use super::imports;
use super::modules::{self, PythonModule};
use super::objects::{Code, Heap, Object};
use super::requested_values::RequestedValues;
use super::resolve::{FoundBy, LoadedCode, ResolvedFunction};
use super::runtime::Runtime;
use super::selector::{Block, NativeSelector, Selector};

/// Identifies one selector, by its kind and its index among those of that kind. Results are sorted by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SelectorId {
    Function(usize),
    Block(usize),
    Native(usize),
    /// The module code of a launched script, which no selector names.
    Script,
}

/// The name of a script's module code in a result.
const SCRIPT_NAME: &str = "__main__.<module>";

pub struct Selection {
    pub selectors: Vec<Selector>,
    /// The blocks, sorted so that each comes before those inside it.
    pub blocks: Vec<Block>,
    pub natives: Vec<NativeSelector>,
    /// Whether perfx has chosen these selectors. If so, it is no error that one never matches.
    pub is_optional: bool,
    /// Whether the module code of a launched script is traced too.
    pub covers_script: bool,
    /// The values that are read in each call.
    pub values: RequestedValues,
    /// The row that each of the `selectors` was made from. This is empty if they were not made from rows.
    entry_points: Vec<&'static EntryPoint>,
    /// The compiled pattern of each of the `selectors`.
    patterns: Vec<WildMatch>,
    excludes: Vec<Exclude>,
}

struct Exclude {
    pattern: WildMatch,
    /// Whether the pattern has excluded anything yet.
    was_used: Cell<bool>,
}

/// What the selectors have been resolved to in one process.
#[derive(Default)]
pub struct Matches {
    pub functions: Vec<(SelectorId, ResolvedFunction)>,
    /// The selectors that could not be resolved, each with the reason.
    pub misses: Vec<(SelectorId, Error)>,
    /// The globs that have matched something, even if only functions that other selectors had already taken.
    pub matched: Vec<SelectorId>,
}

/// What the selectors match in a module whose code is about to run.
#[derive(Default)]
pub struct DefinitionMatches {
    pub matches: Matches,
    /// The names of the functions that cannot be resolved for certain until the module has run and created
    /// its objects.
    pub unsure: Vec<String>,
}

fn without_repeats<T: PartialEq + Clone>(items: &[T]) -> Vec<T> {
    let mut unique = Vec::new();
    for item in items {
        if !unique.contains(item) {
            unique.push(item.clone());
        }
    }
    unique
}

/// Refuses too many blocks, and two that overlap without one being inside the other. `blocks` must be sorted.
fn check_blocks(blocks: &[Block]) -> Result<()> {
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
    Ok(())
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
        check_blocks(&blocks)?;
        let compile = |selector: &Selector| WildMatch::new(&selector.path());
        let selectors = without_repeats(selectors);
        Ok(Self {
            patterns: selectors.iter().map(compile).collect(),
            excludes: excludes
                .iter()
                .map(|exclude| Exclude { pattern: compile(exclude), was_used: Cell::new(false) })
                .collect(),
            selectors,
            blocks,
            natives: without_repeats(natives),
            is_optional: false,
            covers_script: false,
            values: RequestedValues::default(),
            entry_points: Vec::new(),
        })
    }

    /// Selects the functions of these distinct rows. Each is looked up only in a process that has imported
    /// its module, and the module that it requires.
    pub fn of_entry_points(rows: impl IntoIterator<Item = &'static EntryPoint>) -> Self {
        let entry_points: Vec<_> = rows.into_iter().collect();
        let parse = |row: &&EntryPoint| {
            format!("{}:{}", row.module, row.function).parse().expect("a test parses every row")
        };
        let selectors: Vec<Selector> = entry_points.iter().map(parse).collect();
        Self {
            patterns: selectors.iter().map(|selector| WildMatch::new(&selector.path())).collect(),
            selectors,
            blocks: Vec::new(),
            natives: Vec::new(),
            is_optional: true,
            covers_script: false,
            values: RequestedValues::default(),
            entry_points,
            excludes: Vec::new(),
        }
    }

    /// Returns whether the choice among the entry points is left to what the target will import.
    pub fn has_every_entry_point(&self) -> bool {
        self.entry_points.len() == ENTRY_POINTS.len()
    }

    /// Returns the modules whose import makes an entry point in another module apply.
    pub fn required_modules(&self) -> impl Iterator<Item = &'static str> {
        self.entry_points.iter().filter_map(|row| row.requires)
    }

    fn required_module(&self, index: usize) -> Option<&'static str> {
        self.entry_points.get(index)?.requires
    }

    /// Returns the id of every selector, of all three kinds.
    pub fn ids(&self) -> impl Iterator<Item = SelectorId> + use<> {
        let functions = (0..self.selectors.len()).map(SelectorId::Function);
        functions
            .chain((0..self.blocks.len()).map(SelectorId::Block))
            .chain((0..self.natives.len()).map(SelectorId::Native))
    }

    pub fn name(&self, id: SelectorId) -> String {
        match id {
            SelectorId::Function(index) => self.selectors[index].name.clone(),
            SelectorId::Block(index) => self.blocks[index].to_string(),
            SelectorId::Native(index) => self.natives[index].name(),
            SelectorId::Script => SCRIPT_NAME.to_owned(),
        }
    }

    pub fn is_glob(&self, id: SelectorId) -> bool {
        matches!(id, SelectorId::Function(index) if self.selectors[index].is_glob())
    }

    pub fn needs_python(&self) -> bool {
        !(self.selectors.is_empty() && self.blocks.is_empty())
    }

    /// Returns the function selectors with their indices. Exact ones come before globs, so that a function
    /// keeps the name that the user gave it.
    fn exact_first(&self) -> impl Iterator<Item = (usize, &Selector)> {
        let of_kind = |globs| {
            self.selectors.iter().enumerate().filter(move |(_, selector)| selector.is_glob() == globs)
        };
        of_kind(false).chain(of_kind(true))
    }

    fn is_excluded(&self, name: &str) -> bool {
        let mut is_excluded = false;
        for exclude in self.excludes.iter().filter(|exclude| exclude.pattern.matches(name)) {
            exclude.was_used.set(true);
            is_excluded = true;
        }
        is_excluded
    }

    /// Returns the `--exclude` patterns that have not excluded anything so far.
    pub fn unused_excludes(&self) -> Vec<String> {
        let unused = self.excludes.iter().filter(|exclude| !exclude.was_used.get());
        unused.map(|exclude| exclude.pattern.to_string()).collect()
    }

    /// Reads the module that has these `globals`, with every name by which these selectors can reach it.
    pub fn module(&self, runtime: &Runtime, heap: &Heap, globals: Object) -> PythonModule {
        let mut module = PythonModule::read(heap, globals);
        let mut names = module.names.clone();
        if let Some(name) = module.name_by_file()
            && !imports::is_imported(runtime, name)
        {
            names.push(name.to_owned());
        }
        for selector in &self.selectors {
            if let Some(file) = &selector.file
                && modules::is_given_file(file, runtime.pid, &module.file)
                && let Some((name, _)) = selector.splits().next()
            {
                names.push(name);
            }
        }
        module.names = without_repeats(&names);
        module
    }

    /// Describes the block with this `index` as a function, given the `code` that holds its lines.
    pub fn block_in(&self, index: usize, code: Code) -> (SelectorId, ResolvedFunction) {
        let notes = vec![format!("these lines are in {}", code.name)];
        let copies = vec![LoadedCode::defined(code, String::new())];
        (
            SelectorId::Block(index),
            ResolvedFunction {
                name: self.blocks[index].to_string(),
                copies,
                notes,
                found_by: FoundBy::Object,
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpython::frameworks::ENTRY_POINTS;

    #[test]
    fn every_entry_point_has_a_selector_of_its_own() {
        let selection = Selection::of_entry_points(ENTRY_POINTS);
        let names: Vec<String> = selection.ids().map(|id| selection.name(id)).collect();
        assert_eq!(names, ENTRY_POINTS.iter().map(EntryPoint::selector).collect::<Vec<_>>());
        assert_eq!(without_repeats(&names), names);
    }
}
