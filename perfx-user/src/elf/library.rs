//! Reads an executable or a library from its file, to place uprobes in it.

use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ReadCache, SymbolIndex, elf};

/// Of all the tables together, since any number of them can be read.
const MAX_TABLE_BYTES: u64 = 512 << 20;
/// Every symbol can point into one endless name.
const MAX_NAME_BYTES: usize = 4096;
const MAX_NOTES: usize = 65_536;

pub struct Library {
    pub file: File,
    /// The addresses of each segment as linked, and where it starts in the file.
    segments: Vec<(Range<u64>, u64)>,
    /// The index of `.eh_frame`, which gives the bounds of functions in a stripped file too.
    unwind_index: Option<u64>,
}

pub struct Symbol {
    pub range: Range<u64>,
    /// It only picks the real function, when the library is loaded.
    pub is_resolver: bool,
}

/// What the dynamic linker writes into a slot of the GOT.
pub struct Binding {
    /// Empty if one of the library's own resolvers picks the function.
    pub name: String,
    /// The program runs even if no library defines the name.
    pub is_weak: bool,
}

/// A `.note.stapsdt` entry, in file offsets.
pub struct Marker {
    pub name: String,
    pub offset: u64,
    pub semaphore: u64,
}

type Parsed<'a> = ElfFile64<'a, LE, &'a ReadCache<&'a File>>;

fn name_at(names: &[u8], offset: u32) -> Option<&str> {
    let rest = names.get(offset as usize..)?;
    CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_NAME_BYTES)]).ok()?.to_str().ok()
}

impl Library {
    pub fn read(file: File) -> Option<Self> {
        let mut library = Self { file, segments: Vec::new(), unwind_index: None };
        let headers = library.parsed(|parsed| Some(parsed.elf_program_headers().to_vec()))?;
        for header in headers {
            let start = header.p_vaddr(LE);
            match header.p_type(LE) {
                elf::PT_LOAD => library
                    .segments
                    .push((start..start.checked_add(header.p_filesz(LE))?, header.p_offset(LE))),
                elf::PT_GNU_EH_FRAME => library.unwind_index = Some(start),
                _ => {}
            }
        }
        Some(library)
    }

    fn parsed<T>(&self, read: impl FnOnce(&Parsed) -> Option<T>) -> Option<T> {
        let cache = ReadCache::new(&self.file);
        let header = elf::FileHeader64::<LE>::parse(&cache).ok()?;
        if header.e_machine(LE) != elf::EM_X86_64
            || header.shnum(LE, &cache).ok()?.max(header.phnum(LE, &cache).ok()?) > 1 << 16
        {
            return None;
        }
        let sections = header.section_headers(LE, &cache).ok()?.iter();
        let tables =
            sections.filter(|section| ![elf::SHT_PROGBITS, elf::SHT_NOBITS].contains(&section.sh_type(LE)));
        if tables.map(|table| table.sh_size(LE)).fold(0, u64::saturating_add) > MAX_TABLE_BYTES {
            return None;
        }
        read(&ElfFile64::parse(&cache).ok()?)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let (range, offset) = self.segments.iter().find(|(range, _)| range.contains(&address))?;
        offset.checked_add(address - range.start)
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|(range, start)| {
            Some(range.start.checked_add(offset.checked_sub(*start)?)?)
                .filter(|address| range.contains(address))
        })
    }

    /// The caller bounds the length.
    pub fn bytes(&self, range: &Range<u64>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; range.end.checked_sub(range.start)? as usize];
        self.file.read_exact_at(&mut bytes, self.offset_of(range.start)?).ok().map(|()| bytes)
    }

    fn int(&self, address: u64) -> Option<i64> {
        Some(i32::from_le_bytes(*self.bytes(&(address..address.checked_add(4)?))?.first_chunk()?).into())
    }

    /// The function, or the split-off part of one, that `address` lies in.
    pub fn bounds(&self, address: u64) -> Option<Range<u64>> {
        /// Version 1, and the encodings that every linker uses: four bytes, relative.
        const USUAL_HEADER: i64 = 0x3b03_1b01;
        let index = self.unwind_index.filter(|&index| self.int(index) == Some(USUAL_HEADER))?;
        let pointer = |row: u64, column: u64| {
            Some(index.wrapping_add_signed(self.int(index.wrapping_add(12 + 8 * row + 4 * column))?))
        };
        let (mut low, mut high) = (0, u64::try_from(self.int(index.wrapping_add(8))?).ok()?);
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if pointer(middle, 0)? <= address { &mut low } else { &mut high }) = middle;
        }
        let (start, field) = (pointer(low, 0)?, pointer(low, 1)?.wrapping_add(8));
        let range = start..start.wrapping_add_signed(self.int(field.wrapping_add(4))?);
        (field.wrapping_add_signed(self.int(field)?) == start && range.contains(&address)).then_some(range)
    }

    /// Shows `visit` each symbol's name and, for a function defined here, the symbol.
    pub fn each_symbol(&self, mut visit: impl FnMut(&str, Option<&dyn Fn() -> Symbol>)) {
        self.parsed(|parsed| {
            let versions = parsed.elf_section_table().versions(LE, parsed.data()).ok().flatten();
            for (table, versions) in
                [(parsed.elf_dynamic_symbol_table(), versions), (parsed.elf_symbol_table(), None)]
            {
                // Older versions of a symbol are kept only for programs that were linked long ago.
                let is_current =
                    |index| versions.as_ref().is_none_or(|all| !all.version_index(LE, index).is_hidden());
                // In one read: the cache would keep each name apart.
                let names =
                    parsed.section_by_index(table.string_section()).and_then(|section| section.data());
                let names = names.unwrap_or_default();
                for (_, raw) in table.enumerate().filter(|(index, _)| is_current(*index)) {
                    let Some(name) = name_at(names, raw.st_name.get(LE)) else { continue };
                    let (start, kind) = (raw.st_value.get(LE), raw.st_type());
                    let describe = || Symbol {
                        range: start..start.saturating_add(raw.st_size.get(LE)),
                        is_resolver: kind == elf::STT_GNU_IFUNC,
                    };
                    let is_function = matches!(kind, elf::STT_FUNC | elf::STT_GNU_IFUNC)
                        && raw.st_shndx.get(LE) != elf::SHN_UNDEF;
                    visit(name, is_function.then_some(&describe));
                }
            }
            Some(())
        });
    }

    /// `None` unless the dynamic linker fills `slot`, once, with the address of a function.
    pub fn binding(&self, slot: u64) -> Option<Binding> {
        self.parsed(|parsed| {
            let tables = parsed.elf_section_table().iter();
            let mut relocations =
                tables.filter_map(|table| table.rela(LE, parsed.data()).ok()?).flat_map(|(table, _)| table);
            let relocation = relocations.find(|relocation| relocation.r_offset.get(LE) == slot)?;
            match relocation.r_type(LE, false) {
                elf::R_X86_64_IRELATIVE => Some(Binding { name: String::new(), is_weak: false }),
                elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
                    let table = parsed.elf_dynamic_symbol_table();
                    let symbol = table.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize)).ok()?;
                    let names = parsed.section_by_index(table.string_section()).ok()?.data().ok()?;
                    let name = name_at(names, symbol.st_name.get(LE))?.to_owned();
                    Some(Binding { name, is_weak: symbol.st_bind() == elf::STB_WEAK })
                }
                _ => None,
            }
        })
    }

    /// The USDT probes of one provider.
    pub fn markers(&self, provider: &str) -> Vec<Marker> {
        let read = |parsed: &Parsed| {
            let section = parsed.section_by_name(".note.stapsdt")?;
            let mut notes = section.elf_section_header().notes(LE, parsed.data()).ok()??;
            let notes = std::iter::from_fn(|| notes.next().ok()?).take(MAX_NOTES);
            Some(notes.filter_map(|note| self.marker(note.desc(), provider)).collect())
        };
        self.parsed(read).unwrap_or_default()
    }

    /// Three addresses (the probe, a base that only prelinking moves, the semaphore), then texts.
    fn marker(&self, note: &[u8], provider: &str) -> Option<Marker> {
        let address = |index: usize| Some(u64::from_le_bytes(*note.get(8 * index..)?.first_chunk()?));
        let mut texts = note.get(24..)?.split(|&byte| byte == 0);
        texts.next().filter(|&found| found == provider.as_bytes())?;
        Some(Marker {
            name: String::from_utf8_lossy(texts.next()?).into_owned(),
            offset: self.offset_of(address(0)?)?,
            semaphore: self.offset_of(address(2)?)?,
        })
    }
}
