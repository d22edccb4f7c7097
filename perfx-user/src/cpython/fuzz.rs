//! The walkers, on real interpreters whose memory reads wrongly at seeded places, and on spoilt files.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::{Object as _, ObjectSection as _};
use perfx_tests::python::Python;
use perfx_tests::workload::Workload;

use super::block::Block;
use super::{Object, READS_PER_LOOKUP, Runtime, catalog, resolve, stacks};
use crate::arch::x86_64::exits::Exits;
use crate::elf::library::Library;
use crate::fuzz::{self, Rng, pick};
use crate::process::{Pid, Process};

/// A word of the target: its address and its value.
type Word = (u64, u64);

enum Reader {
    Honest,
    /// The first words of each read.
    Recording(Vec<Vec<Word>>),
    Lying(Vec<Word>),
}

thread_local! {
    static READER: RefCell<Reader> = const { RefCell::new(Reader::Honest) };
}

/// In the tests' binary this takes the place of the C library's function. It knows only single reads.
#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    pid: libc::pid_t,
    local: &libc::iovec,
    local_count: usize,
    remote: &libc::iovec,
    remote_count: usize,
    flags: usize,
) -> isize {
    // SAFETY: the arguments are the caller's.
    let read = unsafe {
        libc::syscall(libc::SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags)
    };
    let Ok(length @ 1..) = usize::try_from(read) else { return read as isize };
    // SAFETY: the kernel has just filled so much of the caller's buffer.
    let bytes = unsafe { std::slice::from_raw_parts_mut(local.iov_base.cast::<u8>(), length) };
    let start = remote.iov_base as u64;
    READER.with_borrow_mut(|reader| match reader {
        Reader::Honest => {}
        Reader::Recording(reads) => {
            let value = |word: &[u8]| word.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
            reads.push((start..).step_by(8).zip(bytes.chunks(8).map(value)).take(256).collect());
        }
        Reader::Lying(lies) => {
            for (address, byte) in lies.iter().flat_map(|&(at, lie)| (at..).zip(lie.to_le_bytes())) {
                if let Some(place) = bytes.get_mut(address.wrapping_sub(start) as usize) {
                    *place = byte;
                }
            }
        }
    });
    read as isize
}

/// Each says whether it found what is there.
type Walk = Box<dyn Fn(&Process, &Runtime) -> bool>;

fn walks(names: impl Iterator<Item = String>) -> Vec<Walk> {
    let mut walks: Vec<Walk> = vec![
        Box::new(|process, _| Runtime::find(process).is_ok_and(|found| found.landmarks().is_some())),
        Box::new(|process, runtime| {
            runtime.is_running() & !stacks::frames_of(process, runtime, |_| true).is_empty()
        }),
        Box::new(|_, runtime| {
            let heap = runtime.heap(READS_PER_LOOKUP);
            let codes: BTreeSet<u64> = stacks::running(&heap, runtime).map(|[.., code]| code).collect();
            let read = |code| {
                let (source, code) = (heap.source(Object(code))?, heap.code(Object(code))?);
                for instruction in [0, u32::MAX, code.first_step as u32, code.bytecode.end as u32] {
                    source.line(instruction);
                }
                Some((source.last_line(), heap.lines(&code), heap.definitions(&code)))
            };
            codes.into_iter().filter_map(read).count() >= 2
        }),
        Box::new(|_, runtime| catalog::functions(runtime, "shapes.*", None).is_ok_and(|all| all.len() > 20)),
        Box::new(|_, runtime| {
            let driver = perfx_tests::workload::folder().join("driver.py");
            !catalog::selectors_in(runtime, &HashSet::from([driver.to_str().unwrap()])).is_empty()
        }),
        Box::new(|_, runtime| {
            let block: Block = "driver.py:9".parse().unwrap();
            // Before 3.11 a block is never looked for.
            block.find(runtime).is_ok() || runtime.version.minor < 11
        }),
        Box::new(|_, runtime| {
            resolve::function(runtime, &"shapes.kinds.absent".parse().unwrap())
                .is_err_and(|error| error.cause.contains("no such function"))
        }),
    ];
    walks.extend(names.map(|name| -> Walk {
        let selector = format!("shapes.kinds.{name}").parse().unwrap();
        Box::new(move |_, runtime| resolve::function(runtime, &selector).is_ok())
    }));
    walks
}

/// Another word's value confuses types, and one from just before makes a cycle.
fn lie(random: &mut Rng, reads: &[Vec<Word>]) -> Word {
    // A walk ends with what is its own, after a search of the modules that all walks share.
    let index = reads.len() - 1 - (random.usize(..reads.len()) >> (3 * random.u32(..3)));
    let (address, old) = *pick(random, &reads[index]);
    let value = match random.u8(..4) {
        0 => pick(random, reads)[0].1,
        1 => pick(random, &reads[index.saturating_sub(40)..=index])[0].1,
        _ => fuzz::number(random, old),
    };
    (address, value)
}

#[test]
fn fuzz_remote_objects() {
    // One for each layout of frames, instances and code.
    for python in [9, 10, 11, 12, 14].map(Python::conda).into_iter().chain([Python::free_threaded()]) {
        let mut workload = Workload::start(&python, "shapes.kinds");
        let census = workload.ask("shapes.kinds.census()");
        let walks = walks(census.as_object().unwrap().keys().cloned());
        let process = Process::open(Pid::from_raw(workload.pid)).unwrap();
        let runtime = Runtime::find(&process).unwrap();
        let record = |(index, walk): (usize, &Walk)| {
            READER.set(Reader::Recording(Vec::new()));
            assert!(walk(&process, &runtime), "walk {index} on {}", python.label);
            let Reader::Recording(mut reads) = READER.replace(Reader::Honest) else { unreachable!() };
            let mut seen = HashSet::new();
            reads.retain(|words| seen.insert(words[0].0));
            reads
        };
        let reads: Vec<_> = walks.iter().enumerate().map(record).collect();
        fuzz::run(40, |random| {
            // The first few walks are unlike each other, so they get half of the cases.
            let among = if random.bool() { 7 } else { walks.len() };
            let index = random.usize(..among);
            READER
                .set(Reader::Lying((0..1 << random.u32(..6)).map(|_| lie(random, &reads[index])).collect()));
            walks[index](&process, &runtime)
        });
        READER.set(Reader::Honest);
    }
}

/// The parts of an ELF file that perfx reads.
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
    let (image, copy) = (fs::read(python.executable).unwrap(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&copy, &image).unwrap();
    let read = |random: &mut Rng| {
        let (library, mut functions) = (Library::read(File::open(&copy).unwrap())?, Vec::new());
        library.each_symbol(|_, symbol| functions.extend(symbol.map(|describe| describe().range)));
        for function in random.choose_multiple(functions, 3) {
            let start = if random.bool() { function.start } else { fuzz::number(random, function.start) };
            library.offset_of(start).and_then(|offset| library.address_of(offset));
            library.bounds(start);
            Exits::of(&library, start..function.end);
        }
        Some(library.markers("python").len())
    };
    let (parts, markers) = (parts_of(&image), read(&mut Rng::with_seed(0)));
    assert!(markers >= Some(2));
    fuzz::run(150, |random| {
        let spoilt: Vec<_> = (0..random.u8(1..4)).map(|_| pick(random, &parts).clone()).collect();
        for part in &spoilt {
            let mut bytes = image[part.clone()].to_vec();
            fuzz::overwrite(random, &mut bytes);
            copy.as_file().write_all_at(&bytes, part.start as u64).unwrap();
        }
        let found = read(random);
        for part in spoilt {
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
