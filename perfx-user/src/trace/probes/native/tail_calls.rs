//! Follows a native function's tail calls into other libraries, to the return instructions there.
//!
//! A return probe would make this search unnecessary, but it can crash the process. It rewrites the return
//! address, which breaks code that switches stacks, and it makes a system call that a seccomp filter may
//! forbid. A process can start switching stacks, or install a filter, at any moment.

use std::collections::BTreeSet;

use perfx_common::python::ReadMemory as _;

use crate::elf::exits::{self, Exits, OutwardJump};
use crate::elf::library::{Library, SlotBinding, Symbol};
use crate::elf::symbols;
use crate::process::{Mapping, Memory, Process};

/// At most this many jumps through pointers at fixed addresses (*slots*), such as those of the GOT, are
/// followed. The rest are treated as having unknown destinations.
const MAX_JUMPS: usize = 32;
/// This budget is enough to list the modules of a process with thousands of libraries, and to search them.
const MAX_READS: u64 = 200_000;

/// The instructions by which a function can end in one library.
pub struct LibraryExits {
    pub library: Library,
    pub path: String,
    /// The addresses of the return instructions.
    pub returns: BTreeSet<u64>,
    /// The addresses of the jumps that cannot be followed.
    pub unfollowed_jumps: BTreeSet<u64>,
    /// A mapping that holds the library's code, or `None` while the library is not loaded.
    mapping: Option<Mapping>,
}

impl LibraryExits {
    pub fn new(library: Library, path: String, mapping: Option<&Mapping>) -> Self {
        Self {
            library,
            path,
            returns: BTreeSet::new(),
            unfollowed_jumps: BTreeSet::new(),
            mapping: mapping.cloned(),
        }
    }

    /// Returns what the process adds to the library's addresses. `code` is any address of the library's code.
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

/// Where a jump leads.
enum JumpTarget {
    /// The jump leads to `address` in the library `parts[part]`.
    Code { part: usize, address: u64 },
    /// The dynamic linker has yet to load or bind the destination.
    NotYet,
    /// The destination cannot be known, or can change.
    Unknown,
}

/// All the ways in which a function can end.
pub struct FunctionExits {
    /// There is one part for each library. The function's own library comes first.
    pub parts: Vec<LibraryExits>,
}

impl FunctionExits {
    /// Finds every way in which the function at `entry` can end, by following its tail calls. `own` is its
    /// library, and `exits` holds the exits of its own body.
    ///
    /// Returns `None` if the dynamic linker has yet to load or bind a destination. If a tail call leads back
    /// to `entry`, that is recorded in `exits`.
    pub fn follow(
        process: &Process,
        mappings: &[Mapping],
        own: LibraryExits,
        entry: u64,
        exits: &mut Exits,
    ) -> Option<Self> {
        let memory = Memory::new(process.pid, MAX_READS);
        let mut search = Search { process, mappings, memory, parts: vec![own] };
        let mut pending = search.add(0, exits);
        let mut visited = BTreeSet::new();
        let mut slot_jumps = 0;
        while let Some((from, jump)) = pending.pop() {
            if jump.slot.is_some() {
                slot_jumps += 1;
            }
            let destination =
                if slot_jumps > MAX_JUMPS { JumpTarget::Unknown } else { search.destination(from, jump) };
            match destination {
                JumpTarget::NotYet => return None,
                JumpTarget::Unknown => {
                    search.parts[from].unfollowed_jumps.insert(jump.address);
                }
                JumpTarget::Code { part: 0, address } if address == entry => exits.loops_to_entry = true,
                JumpTarget::Code { part, address } if visited.contains(&(part, address)) => {}
                JumpTarget::Code { part, address } => {
                    let library = &search.parts[part].library;
                    let code = exits::code_range_at(library, address);
                    if let Some(found) = code.and_then(|code| Exits::of(library, code)) {
                        visited.insert((part, address));
                        pending.extend(search.add(part, &found));
                    } else {
                        search.parts[from].unfollowed_jumps.insert(jump.address);
                    }
                }
            }
        }
        // Another library is of interest only if the function can end in it.
        let mut parts = search.parts;
        let mut others = parts.split_off(1);
        others.retain(|part| !part.returns.is_empty() || !part.unfollowed_jumps.is_empty());
        parts.append(&mut others);
        Some(Self { parts })
    }

    /// Returns whether the function can end by a jump that cannot be followed.
    pub fn has_departures(&self) -> bool {
        self.parts.iter().any(|part| !part.unfollowed_jumps.is_empty())
    }
}

struct Search<'a> {
    process: &'a Process,
    mappings: &'a [Mapping],
    memory: Memory,
    parts: Vec<LibraryExits>,
}

impl Search<'_> {
    /// Adds the returns among `exits` to a part. Returns the jumps that are still to be followed, each with
    /// the index of that part.
    fn add(&mut self, index: usize, exits: &Exits) -> Vec<(usize, OutwardJump)> {
        self.parts[index].returns.extend(&exits.returns);
        exits.outward_jumps.iter().map(|&jump| (index, jump)).collect()
    }

    /// Finds where a jump in a part leads. Only a slot that the dynamic linker fills is followed, since any
    /// other pointer can change.
    fn destination(&mut self, index: usize, jump: OutwardJump) -> JumpTarget {
        let part = &self.parts[index];
        let Some(slot) = jump.slot else { return JumpTarget::Unknown };
        let Some(binding) = part.library.binding(slot) else { return JumpTarget::Unknown };
        let Some(bias) = part.bias(jump.address) else {
            // The library is not loaded yet. If the symbol's name does not show the destination, the slot can
            // be read once the library is loaded.
            return match self.by_name(index, &binding) {
                JumpTarget::Unknown => JumpTarget::NotYet,
                found => found,
            };
        };
        let in_file = part.library.bytes(&(slot..slot.wrapping_add(8)));
        let in_file = in_file.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_le_bytes);
        match self.memory.word(slot.wrapping_add(bias), 0) {
            None => JumpTarget::NotYet,
            // With lazy binding the slot leads back into the PLT until the first call.
            Some(value) if value == in_file.wrapping_add(bias) => self.by_name(index, &binding),
            // The library is mapped, but the dynamic linker has not relocated it yet.
            Some(value) if value == in_file && !binding.is_weak => JumpTarget::NotYet,
            Some(value) => self
                .code_at(value)
                .map_or(JumpTarget::Unknown, |(part, address)| JumpTarget::Code { part, address }),
        }
    }

    /// Looks the name up as the dynamic linker will: in the loaded modules, and then in the part itself.
    fn by_name(&mut self, index: usize, binding: &SlotBinding) -> JumpTarget {
        if binding.name.is_empty() {
            return JumpTarget::Unknown;
        }
        let modules = symbols::modules(&self.memory, self.mappings);
        let loaded = symbols::find(&modules, &self.memory, &binding.name);
        let part = loaded.and_then(|address| self.code_at(address)).map_or(index, |(part, _)| part);
        // The file tells which version of a symbol is current, and whether it is only a resolver.
        match self.parts[part].function_named(&binding.name) {
            Some(symbol) if !symbol.is_resolver => JumpTarget::Code { part, address: symbol.range.start },
            None if loaded.is_none() && !binding.is_weak => JumpTarget::NotYet,
            _ => JumpTarget::Unknown,
        }
    }

    /// Converts an address in the process to the index of a part and an address in that part's library. The
    /// part is added if it is new.
    fn code_at(&mut self, address: u64) -> Option<(usize, u64)> {
        let mapping = self.mappings.iter().find(|mapping| mapping.has_code_at(address))?;
        let is_same_file = |known: &Mapping| known.inode == mapping.inode && known.path == mapping.path;
        let known = self.parts.iter().position(|part| part.mapping.as_ref().is_some_and(is_same_file));
        let index = if let Some(index) = known {
            index
        } else {
            let library = Library::read(self.process.open_mapped(mapping).ok()?)?;
            self.parts.push(LibraryExits::new(library, mapping.path.clone(), Some(mapping)));
            self.parts.len() - 1
        };
        let offset = (address - mapping.range.start).checked_add(mapping.file_offset)?;
        Some((index, self.parts[index].library.address_of(offset)?))
    }
}
