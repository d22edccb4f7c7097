//! Reads an executable or a library from its file, to place uprobes in it.

use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ReadCache, SymbolIndex, elf};

use crate::arch;

/// The limit is on all of a file's tables together, since a file can have any number of them.
const MAX_TABLE_BYTES: u64 = 512 << 20;
/// Without this limit, every symbol could point into one huge name, and make a scan quadratic.
const MAX_NAME_BYTES: usize = 4096;
const MAX_NOTES: usize = 65_536;
/// A file may have at most this many sections, and as many segments.
const MAX_HEADERS: usize = 1 << 16;

/// An ELF file. Its addresses are those that it was linked with, not those in any process.
pub struct Library {
    pub file: File,
    segments: Vec<LoadSegment>,
    /// The address of `.eh_frame_hdr`, which gives the bounds of functions even in a stripped file.
    unwind_index: Option<u64>,
}

/// A part of the file that is loaded into memory.
struct LoadSegment {
    addresses: Range<u64>,
    file_offset: u64,
}

/// A function that the file defines.
pub struct Symbol {
    pub range: Range<u64>,
    /// Whether this is an IFUNC resolver, which only picks the real function when the library is loaded.
    pub is_resolver: bool,
}

/// What the dynamic linker writes into a slot of the GOT.
pub struct SlotBinding {
    /// The symbol's name. It is empty if one of the library's own IFUNC resolvers picks the function.
    pub name: String,
    /// Whether the program runs even if no library defines the name.
    pub is_weak: bool,
}

/// A USDT probe from `.note.stapsdt`. Both of its numbers are file offsets.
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
    /// Returns `None` unless `file` is an ELF file for this architecture, within the limits above.
    pub fn read(file: File) -> Option<Self> {
        let mut library = Self { file, segments: Vec::new(), unwind_index: None };
        let headers = library.parsed(|parsed| Some(parsed.elf_program_headers().to_vec()))?;
        for header in headers {
            let start = header.p_vaddr(LE);
            match header.p_type(LE) {
                elf::PT_LOAD => library.segments.push(LoadSegment {
                    addresses: start..start.checked_add(header.p_filesz(LE))?,
                    file_offset: header.p_offset(LE),
                }),
                elf::PT_GNU_EH_FRAME => library.unwind_index = Some(start),
                _ => {}
            }
        }
        Some(library)
    }

    /// Parses the file and passes it to `read`. Each call parses it afresh, so that none of its tables stays
    /// in memory.
    fn parsed<T>(&self, read: impl FnOnce(&Parsed) -> Option<T>) -> Option<T> {
        let cache = ReadCache::new(&self.file);
        let header = elf::FileHeader64::<LE>::parse(&cache).ok()?;
        if header.e_machine(LE) != arch::ELF_MACHINE
            || header.shnum(LE, &cache).ok()?.max(header.phnum(LE, &cache).ok()?) > MAX_HEADERS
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

    /// Converts an address to an offset in the file.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        segment.file_offset.checked_add(address - segment.addresses.start)
    }

    /// Converts an offset in the file to an address.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let address = segment.addresses.start.checked_add(offset.checked_sub(segment.file_offset)?)?;
            segment.addresses.contains(&address).then_some(address)
        })
    }

    /// Reads the bytes at these addresses. The caller must bound the length.
    pub fn bytes(&self, range: &Range<u64>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; range.end.checked_sub(range.start)? as usize];
        self.file.read_exact_at(&mut bytes, self.offset_of(range.start)?).ok()?;
        Some(bytes)
    }

    fn read_i32(&self, address: u64) -> Option<i64> {
        let bytes = self.bytes(&(address..address.checked_add(4)?))?;
        Some(i32::from_le_bytes(*bytes.first_chunk()?).into())
    }

    /// Returns the bounds of the function that `address` lies in. A compiler may move rarely run code to a
    /// separate cold part, and for an address in such a part these are the bounds of that part.
    pub fn bounds(&self, address: u64) -> Option<Range<u64>> {
        /// The first four bytes of an `.eh_frame_hdr` of version 1, with the encodings that every linker
        /// uses: each pointer is a relative offset of four bytes.
        const USUAL_HEADER: i64 = 0x3b03_1b01;
        let index = self.unwind_index.filter(|&index| self.read_i32(index) == Some(USUAL_HEADER))?;
        // The index is a table that is sorted by address. Each row points to a function's start, and to the
        // function's FDE, which is its entry in `.eh_frame`.
        let pointer = |row: u64, column: u64| {
            Some(index.wrapping_add_signed(self.read_i32(index.wrapping_add(12 + 8 * row + 4 * column))?))
        };
        let mut low = 0;
        let mut high = u64::try_from(self.read_i32(index.wrapping_add(8))?).ok()?;
        while high - low > 1 {
            let middle = low.midpoint(high);
            if pointer(middle, 0)? <= address {
                low = middle;
            } else {
                high = middle;
            }
        }
        let start = pointer(low, 0)?;
        // Eight bytes into the FDE comes the function's start, relative to that field, and then its length.
        let start_field = pointer(low, 1)?.wrapping_add(8);
        let range = start..start.wrapping_add_signed(self.read_i32(start_field.wrapping_add(4))?);
        let is_consistent = start_field.wrapping_add_signed(self.read_i32(start_field)?) == start;
        (is_consistent && range.contains(&address)).then_some(range)
    }

    /// Calls `visit` with the name of each symbol. For a function that this file defines, `visit` also
    /// gets a closure that describes the function.
    pub fn each_symbol(&self, mut visit: impl FnMut(&str, Option<&dyn Fn() -> Symbol>)) {
        self.parsed(|parsed| {
            let versions = parsed.elf_section_table().versions(LE, parsed.data()).ok().flatten();
            for (table, versions) in
                [(parsed.elf_dynamic_symbol_table(), versions), (parsed.elf_symbol_table(), None)]
            {
                // Older versions of a symbol are skipped, since a library keeps them only for programs that
                // were linked long ago.
                let is_current =
                    |index| versions.as_ref().is_none_or(|all| !all.version_index(LE, index).is_hidden());
                // All the names are read at once, since the cache would otherwise hold a block for each.
                let names =
                    parsed.section_by_index(table.string_section()).and_then(|section| section.data());
                let names = names.unwrap_or_default();
                for (_, raw) in table.enumerate().filter(|(index, _)| is_current(*index)) {
                    let Some(name) = name_at(names, raw.st_name.get(LE)) else { continue };
                    let start = raw.st_value.get(LE);
                    let kind = raw.st_type();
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

    /// Returns what `slot` is bound to, if the dynamic linker fills it, once, with a function's address.
    pub fn binding(&self, slot: u64) -> Option<SlotBinding> {
        self.parsed(|parsed| {
            let tables = parsed.elf_section_table().iter();
            let mut relocations =
                tables.filter_map(|table| table.rela(LE, parsed.data()).ok()?).flat_map(|(table, _)| table);
            let relocation = relocations.find(|relocation| relocation.r_offset.get(LE) == slot)?;
            match relocation.r_type(LE, false) {
                arch::R_IRELATIVE => Some(SlotBinding { name: String::new(), is_weak: false }),
                arch::R_JUMP_SLOT | arch::R_GLOB_DAT => {
                    let table = parsed.elf_dynamic_symbol_table();
                    let symbol = table.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize)).ok()?;
                    let names = parsed.section_by_index(table.string_section()).ok()?.data().ok()?;
                    let name = name_at(names, symbol.st_name.get(LE))?.to_owned();
                    Some(SlotBinding { name, is_weak: symbol.st_bind() == elf::STB_WEAK })
                }
                _ => None,
            }
        })
    }

    /// Returns the USDT probes of one provider.
    pub fn markers(&self, provider: &str) -> Vec<Marker> {
        let read = |parsed: &Parsed| {
            let section = parsed.section_by_name(".note.stapsdt")?;
            let mut notes = section.elf_section_header().notes(LE, parsed.data()).ok()??;
            let notes = std::iter::from_fn(|| notes.next().ok()?).take(MAX_NOTES);
            Some(notes.filter_map(|note| self.marker(note.desc(), provider)).collect())
        };
        self.parsed(read).unwrap_or_default()
    }

    /// Parses one note. It starts with three addresses: that of the probe, a base that matters only in a
    /// prelinked file, and that of the semaphore. The provider's name and the probe's name follow, each with
    /// a NUL.
    fn marker(&self, note: &[u8], provider: &str) -> Option<Marker> {
        let address = |index: usize| Some(u64::from_le_bytes(*note.get(8 * index..)?.first_chunk()?));
        let mut texts = note.get(24..)?.split(|&byte| byte == 0);
        if texts.next()? != provider.as_bytes() {
            return None;
        }
        Some(Marker {
            name: String::from_utf8_lossy(texts.next()?).into_owned(),
            offset: self.offset_of(address(0)?)?,
            semaphore: self.offset_of(address(2)?)?,
        })
    }
}
