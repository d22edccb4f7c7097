//! Finds exported symbols in a process's memory, as its dynamic linker would.
//!
//! No file is opened, so stripped, replaced and deleted binaries and other mount namespaces
//! need no special case.

use std::collections::HashSet;
use std::ops::Range;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::{LittleEndian as LE, Pod};
use perfx_common::python::ReadMemory as _;

use crate::arch::PAGE_BYTES;
use crate::process::{Mapping, Memory};

const MAX_SEGMENTS: usize = 64;
const MAX_DYNAMIC_ENTRIES: usize = 1024;
const MAX_CHAIN: usize = 1024;
const MAX_LIBRARIES: usize = 4096;
/// The offset of `r_map` in the dynamic linker's `r_debug`. This offset and [`NEXT_LINK`] are the same in
/// glibc and in musl.
const FIRST_LINK: u32 = 8;
/// The offset of `l_next` in a `link_map`.
const NEXT_LINK: u32 = 24;

/// A loaded executable or library.
pub struct Module {
    /// What the process adds to each address in the module's file.
    bias: u64,
    symbol_table: u64,
    string_table: u64,
    hash_table: HashTable,
    /// The addresses of the module's zero-initialised data.
    pub bss: Range<u64>,
    /// The addresses of the module's machine code. The rest of the last page is mapped too, and is unused.
    pub text: Range<u64>,
    /// The address of `r_debug`, where the dynamic linker lists the modules. Only an executable has it.
    r_debug: Option<u64>,
}

/// The address and the format of the table that leads from a name's hash to its symbols.
enum HashTable {
    Gnu(u64),
    SystemV(u64),
}

/// Returns the modules of a process, in the order in which its dynamic linker searches them. The order
/// matters because the executable, which comes first, may hold the only copy of a library's variable that is
/// in use (a copy relocation). Modules from `dlmopen` come last.
pub fn modules(memory: &Memory, mappings: &[Mapping]) -> Vec<Module> {
    let with_code: HashSet<u64> = mappings.iter().filter(|map| map.executable).map(|map| map.inode).collect();
    let starts = mappings
        .iter()
        .filter(|map| map.file_offset == 0 && map.inode != 0 && with_code.contains(&map.inode));
    let mut modules: Vec<Module> = starts.filter_map(|map| Module::read(memory, map, mappings)).collect();
    let first = modules.iter().find_map(|module| memory.word(module.r_debug?, FIRST_LINK));
    let links = std::iter::successors(first, |&link| memory.word(link, NEXT_LINK)).take(MAX_LIBRARIES);
    let biases: Vec<u64> = links.map_while(|link| memory.word(link, 0)).collect();
    modules.sort_by_cached_key(|module| {
        (!module.is_executable(), biases.iter().position(|&bias| bias == module.bias).unwrap_or(usize::MAX))
    });
    modules
}

/// Returns the address of `name` in the first of the `modules` that defines it.
pub fn find(modules: &[Module], memory: &Memory, name: &str) -> Option<u64> {
    modules.iter().find_map(|module| module.find(memory, name))
}

fn read_records<T: Pod>(memory: &Memory, address: u64, count: usize) -> Option<Vec<T>> {
    // The records are read as words, so that the buffer has their alignment.
    let words: Vec<u64> = memory.array(address, count * size_of::<T>() / 8)?;
    Some(object::pod::slice_from_all_bytes(bytemuck::cast_slice(&words)).ok()?.to_vec())
}

impl Module {
    /// Reads the module whose ELF header is at the start of the mapping `first`.
    fn read(memory: &Memory, first: &Mapping, mappings: &[Mapping]) -> Option<Self> {
        let start = first.range.start;
        let header = read_records::<FileHeader64<LE>>(memory, start, 1)?.pop()?;
        if header.e_ident.magic != elf::ELFMAG || header.e_ident.class != elf::ELFCLASS64 {
            return None;
        }
        let count = usize::from(header.e_phnum.get(LE)).min(MAX_SEGMENTS);
        let segments: Vec<ProgramHeader64<LE>> =
            read_records(memory, start.wrapping_add(header.e_phoff.get(LE)), count)?;
        let of_kind = |kind| segments.iter().filter(move |segment| segment.p_type.get(LE) == kind);
        let bias = start.wrapping_sub(of_kind(elf::PT_LOAD).next()?.p_vaddr.get(LE) & !(PAGE_BYTES - 1));
        let address = |segment: &ProgramHeader64<LE>| bias.wrapping_add(segment.p_vaddr.get(LE));

        let dynamic = of_kind(elf::PT_DYNAMIC).next()?;
        let count = (dynamic.p_memsz.get(LE) as usize / size_of::<Dyn64<LE>>()).min(MAX_DYNAMIC_ENTRIES);
        let entries: Vec<Dyn64<LE>> = read_records(memory, address(dynamic), count)?;
        let value =
            |tag| entries.iter().find(|entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE));
        // glibc's dynamic linker adds the bias to these addresses in memory, and musl's does not. So the bias
        // is added here to an address that is below it.
        let table = |tag| value(tag).map(|table| if table < bias { table.wrapping_add(bias) } else { table });

        let data = of_kind(elf::PT_LOAD)
            .max_by_key(|load| load.p_memsz.get(LE).wrapping_sub(load.p_filesz.get(LE)))?;
        let text = of_kind(elf::PT_LOAD).rfind(|load| load.p_flags.get(LE) & elf::PF_X != 0)?;
        // A file that is only mapped, as by a symbolizer, has the same headers as one that the dynamic linker
        // has loaded, and must be skipped. In such a file, either the code is not executable, or the writable
        // data lies in the same executable mapping as the headers.
        let at_text = mappings.get(mappings.partition_point(|map| map.range.end <= address(text)))?;
        let writable = of_kind(elf::PT_LOAD).rfind(|load| load.p_flags.get(LE) & elf::PF_W != 0);
        if !at_text.has_code_at(address(text))
            || writable.is_some_and(|writable| first.has_code_at(address(writable)))
        {
            return None;
        }
        Some(Self {
            bias,
            text: address(text)..address(text).wrapping_add(text.p_memsz.get(LE)),
            symbol_table: table(elf::DT_SYMTAB)?,
            string_table: table(elf::DT_STRTAB)?,
            hash_table: table(elf::DT_GNU_HASH)
                .map(HashTable::Gnu)
                .or(table(elf::DT_HASH).map(HashTable::SystemV))?,
            bss: address(data).wrapping_add(data.p_filesz.get(LE))
                ..address(data).wrapping_add(data.p_memsz.get(LE)),
            r_debug: value(elf::DT_DEBUG),
        })
    }

    /// Returns the address of a symbol, if this module defines and exports it.
    pub fn find(&self, memory: &Memory, name: &str) -> Option<u64> {
        let slot = |table: u64, index: u32| {
            memory.number(table.wrapping_add(4 * u64::from(index)), 4).map(|number| number as u32)
        };
        let chain: Vec<u32> = match self.hash_table {
            HashTable::Gnu(table) => {
                let buckets = slot(table, 0)?;
                let first_symbol = slot(table, 1)?;
                let bloom_words = slot(table, 2)?;
                let heads = table.wrapping_add(16 + 8 * u64::from(bloom_words));
                let hashes = heads.wrapping_add(4 * u64::from(buckets));
                let head = slot(heads, elf::gnu_hash(name.as_bytes()).checked_rem(buckets)?)?;
                // The low bit of a hash marks the end of its chain.
                let next = |&index: &u32| {
                    (slot(hashes, index.checked_sub(first_symbol)?)? & 1 == 0)
                        .then_some(index.wrapping_add(1))
                };
                std::iter::successors(Some(head), next).take(MAX_CHAIN).collect()
            }
            HashTable::SystemV(table) => {
                let buckets = slot(table, 0)?;
                let heads = table.wrapping_add(8);
                let head = slot(heads, elf::hash(name.as_bytes()).checked_rem(buckets)?)?;
                let next = |&index: &u32| slot(heads, buckets.wrapping_add(index)).filter(|&next| next != 0);
                std::iter::successors(Some(head), next).take(MAX_CHAIN).collect()
            }
        };
        chain.into_iter().find_map(|index| self.definition(memory, index, name))
    }

    /// Returns the address of the symbol at `index`, if it is called `name` and is defined here.
    fn definition(&self, memory: &Memory, index: u32, name: &str) -> Option<u64> {
        let address = self.symbol_table.wrapping_add(u64::from(index) * size_of::<Sym64<LE>>() as u64);
        let symbol = read_records::<Sym64<LE>>(memory, address, 1)?.pop()?;
        let found =
            memory.c_string(self.string_table.wrapping_add(symbol.st_name.get(LE).into()), name.len() + 1)?;
        (found == name.as_bytes() && symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
            .then(|| self.bias.wrapping_add(symbol.st_value.get(LE)))
    }

    pub fn is_executable(&self) -> bool {
        self.r_debug.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{Pid, Process};

    #[test]
    fn a_symbol_is_where_the_dynamic_linker_put_it() {
        let memory = Memory::new(Pid::own(), 10_000);
        let modules = modules(&memory, &Process::open(Pid::own()).unwrap().mappings().unwrap());
        let find = |name| find(&modules, &memory, name);
        assert_eq!(find("getppid"), Some(libc::getppid as *const () as u64));
        assert_eq!(find("getppi"), None);
        assert!(modules[0].is_executable());
    }
}
