//! Follows a native function's tail calls into other libraries, to the `ret` instructions there.
//!
//! A return probe would see those ends with no search. But it rewrites the return address, and a
//! process can begin to switch stacks, or forbid the probe's system call, at any moment.

use std::collections::BTreeSet;

use perfx_common::python::Memory as _;

use crate::arch::x86_64::exits::{self, Departure, Exits};
use crate::elf::library::{Binding, Library, Symbol};
use crate::elf::symbols;
use crate::process::{Mapping, Memory, Process};

/// Further jumps are not followed, and count as departures.
const MAX_JUMPS: usize = 32;
/// Enough to list the modules of a process with thousands of libraries, and to search them.
const MAX_READS: u64 = 200_000;

/// The instructions by which a function can end in one library.
pub struct Part {
    pub library: Library,
    pub path: String,
    pub returns: BTreeSet<u64>,
    /// The jumps that cannot be followed.
    pub departures: BTreeSet<u64>,
    /// One that holds its code. `None` while it is not loaded.
    mapping: Option<Mapping>,
}

impl Part {
    pub fn new(library: Library, path: String, mapping: Option<&Mapping>) -> Self {
        Self {
            library,
            path,
            returns: BTreeSet::new(),
            departures: BTreeSet::new(),
            mapping: mapping.cloned(),
        }
    }

    /// What the process adds to the library's addresses, worked out from one address of its code.
    fn bias(&self, code: u64) -> Option<u64> {
        let mapping = self.mapping.as_ref()?;
        let in_mapping = self.library.offset_of(code)?.wrapping_sub(mapping.file_offset);
        Some(mapping.range.start.wrapping_add(in_mapping).wrapping_sub(code))
    }

    fn function_named(&self, wanted: &str) -> Option<Symbol> {
        let mut found = None;
        self.library.each_symbol(|name, function| {
            if name == wanted && found.is_none() {
                found = function.map(|describe| describe());
            }
        });
        found
    }
}

enum Destination {
    /// The index of a part, and an address in its library.
    Code(usize, u64),
    /// The dynamic linker has yet to load or bind it.
    NotYet,
    Unknown,
}

/// All the ways in which a function can end.
pub struct Ends {
    /// The function's own library is the first.
    pub parts: Vec<Part>,
}

impl Ends {
    /// Starts from the `exits` of the function at `entry`. `None` if it is too early to tell.
    pub fn follow(
        process: &Process,
        mappings: &[Mapping],
        own: Part,
        entry: u64,
        exits: &mut Exits,
    ) -> Option<Self> {
        let memory = Memory::new(process.pid, MAX_READS);
        let mut search = Search { process, mappings, memory, parts: vec![own] };
        let mut pending = search.add(0, exits);
        let mut visited = BTreeSet::new();
        let mut jumps = 0;
        while let Some((index, departure)) = pending.pop() {
            jumps += usize::from(departure.slot.is_some());
            let destination =
                if jumps > MAX_JUMPS { Destination::Unknown } else { search.destination(index, departure) };
            let further = match destination {
                Destination::NotYet => return None,
                Destination::Unknown => None,
                Destination::Code(0, address) if address == entry => {
                    exits.loops_to_entry = true;
                    continue;
                }
                Destination::Code(part, address) if visited.contains(&(part, address)) => continue,
                Destination::Code(part, address) => {
                    let library = &search.parts[part].library;
                    let found = exits::part_at(library, address).and_then(|code| Exits::of(library, code));
                    found.map(|found| (part, address, found))
                }
            };
            if let Some((part, address, found)) = further {
                visited.insert((part, address));
                pending.extend(search.add(part, &found));
            } else {
                search.parts[index].departures.insert(departure.address);
            }
        }
        let mut parts = search.parts;
        let others = parts.split_off(1);
        parts.extend(
            others.into_iter().filter(|part| !part.returns.is_empty() || !part.departures.is_empty()),
        );
        Some(Self { parts })
    }

    pub fn has_departures(&self) -> bool {
        self.parts.iter().any(|part| !part.departures.is_empty())
    }
}

struct Search<'a> {
    process: &'a Process,
    mappings: &'a [Mapping],
    memory: Memory,
    parts: Vec<Part>,
}

impl Search<'_> {
    /// Returns the jumps that are still to be followed, each with its part.
    fn add(&mut self, index: usize, exits: &Exits) -> Vec<(usize, Departure)> {
        self.parts[index].returns.extend(&exits.returns);
        exits.departures.iter().map(|&departure| (index, departure)).collect()
    }

    /// Only a slot that the dynamic linker fills is followed. Any other pointer can change.
    fn destination(&mut self, index: usize, departure: Departure) -> Destination {
        let part = &self.parts[index];
        let Some(slot) = departure.slot else { return Destination::Unknown };
        let Some(binding) = part.library.binding(slot) else { return Destination::Unknown };
        let Some(bias) = part.bias(departure.address) else {
            // Once the library is loaded, its slot will tell what no name does.
            return match self.by_name(index, &binding) {
                Destination::Unknown => Destination::NotYet,
                found => found,
            };
        };
        let in_file = part.library.bytes(&(slot..slot.wrapping_add(8)));
        let in_file = in_file.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_le_bytes);
        match self.memory.word(slot.wrapping_add(bias), 0) {
            None => Destination::NotYet,
            // With lazy binding the slot leads back into the PLT until the first call.
            Some(value) if value == in_file.wrapping_add(bias) => self.by_name(index, &binding),
            Some(value) if value == in_file && !binding.is_weak => Destination::NotYet,
            Some(value) => self
                .code_at(value)
                .map_or(Destination::Unknown, |(part, address)| Destination::Code(part, address)),
        }
    }

    /// Looks the name up as the dynamic linker will: in the loaded modules, and then in the part itself.
    fn by_name(&mut self, index: usize, binding: &Binding) -> Destination {
        if binding.name.is_empty() {
            return Destination::Unknown;
        }
        let modules = symbols::modules(&self.memory, self.mappings);
        let loaded = modules.iter().find_map(|module| module.find(&self.memory, &binding.name));
        let part = loaded.and_then(|address| self.code_at(address)).map_or(index, |(part, _)| part);
        // The file tells which version of a symbol is current, and whether it only picks the function.
        match self.parts[part].function_named(&binding.name) {
            Some(symbol) if !symbol.is_resolver => Destination::Code(part, symbol.range.start),
            None if loaded.is_none() && !binding.is_weak => Destination::NotYet,
            _ => Destination::Unknown,
        }
    }

    /// The part that holds an address of the process, and the address in that part's library.
    fn code_at(&mut self, address: u64) -> Option<(usize, u64)> {
        let mapping =
            self.mappings.iter().find(|mapping| mapping.executable && mapping.range.contains(&address))?;
        let is_same_file = |known: &Mapping| known.inode == mapping.inode && known.path == mapping.path;
        let known = self.parts.iter().position(|part| part.mapping.as_ref().is_some_and(is_same_file));
        if known.is_none() {
            let library = Library::read(self.process.open_mapped(mapping).ok()?)?;
            self.parts.push(Part::new(library, mapping.path.clone(), Some(mapping)));
        }
        let index = known.unwrap_or(self.parts.len() - 1);
        let offset = (address - mapping.range.start).checked_add(mapping.file_offset)?;
        Some((index, self.parts[index].library.address_of(offset)?))
    }
}
