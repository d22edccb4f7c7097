//! Fuzzes the ELF reader with corrupted copies of a real interpreter's file. No input may make it panic or
//! hang.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::{Object as _, ObjectSection as _};
use perfx_tests::python::Python;

use crate::elf::exits::Exits;
use crate::elf::library::Library;
use crate::fuzz::{self, Rng, pick};

/// Returns the parts of an ELF file that perfx reads.
fn parts_of(image: &[u8]) -> Vec<Range<usize>> {
    const TABLES: [&str; 6] =
        [".note.stapsdt", ".dynsym", ".dynstr", ".gnu.version", ".eh_frame_hdr", ".shstrtab"];
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(image).unwrap();
    let section_headers = file.elf_header().e_shoff.get(object::LittleEndian) as usize;
    let table = |name| file.section_by_name(name).unwrap().file_range().unwrap();
    let tables = TABLES.map(table).map(|(start, length)| start as usize..(start + length) as usize);
    let starts = tables.clone().map(|table| table.start..table.start + 32);
    [&[0..64, 64..800, section_headers..image.len()][..], &tables, &starts].concat()
}

#[test]
fn fuzz_elf_symbols_and_usdt_notes() {
    let Some(python) = Python::with_usdt() else { return };
    let image = fs::read(python.executable).unwrap();
    let copy = tempfile::NamedTempFile::new().unwrap();
    fs::write(&copy, &image).unwrap();
    let read = |random: &mut Rng| {
        let library = Library::read(File::open(&copy).unwrap())?;
        let mut functions = Vec::new();
        library.each_symbol(|_, symbol| functions.extend(symbol.map(|describe| describe().range)));
        for function in random.choose_multiple(functions, 3) {
            let start = if random.bool() { function.start } else { fuzz::number(random, function.start) };
            library.offset_of(start).and_then(|offset| library.address_of(offset));
            library.bounds(start);
            Exits::of(&library, start..function.end);
        }
        Some(library.markers("python").len())
    };
    let parts = parts_of(&image);
    let markers = read(&mut Rng::with_seed(0));
    assert!(markers >= Some(2));
    fuzz::run(150, |random| {
        let corrupted: Vec<_> = (0..random.u8(1..4)).map(|_| pick(random, &parts).clone()).collect();
        for part in &corrupted {
            let mut bytes = image[part.clone()].to_vec();
            fuzz::overwrite(random, &mut bytes);
            copy.as_file().write_all_at(&bytes, part.start as u64).unwrap();
        }
        let found = read(random);
        for part in corrupted {
            copy.as_file().write_all_at(&image[part.clone()], part.start as u64).unwrap();
        }
        found == markers
    });
}

#[test]
fn an_endless_name_and_huge_tables_are_not_read() {
    let Some(python) = Python::with_usdt() else { return };
    let image = fs::read(python.executable).unwrap();
    let parsed = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*image).unwrap();
    let copy = tempfile::NamedTempFile::new().unwrap();
    fs::write(&copy, &image).unwrap();
    let read = || Library::read(File::open(&copy).unwrap());

    let (start, length) = parsed.section_by_name(".dynstr").unwrap().file_range().unwrap();
    copy.as_file().write_all_at(&vec![b'a'; length as usize - 1], start).unwrap();
    let mut longest = 0;
    read().unwrap().each_symbol(|name, _| longest = longest.max(name.len()));
    assert!(length > 8_192 && (1..4_096).contains(&longest));

    let headers = parsed.elf_header().e_shoff.get(object::LittleEndian);
    for (index, name) in [".note.stapsdt", ".gnu.hash", ".dynamic"].into_iter().enumerate() {
        let size = headers + 64 * parsed.section_by_name(name).unwrap().index().0 as u64 + 32;
        copy.as_file().write_all_at(&(200_u64 << 20).to_le_bytes(), size).unwrap();
        assert_eq!(read().is_some(), index < 2);
    }
}
