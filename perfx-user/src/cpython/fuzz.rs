//! Fuzzes the code that reads a target's objects. It runs on real interpreters, and corrupts what is read
//! from their memory at places that a seeded random generator picks. No input may make it panic or hang.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use perfx_common::hook::expressions::{self, Path, Value, step_kind};
use perfx_tests::python::Python;
use perfx_tests::workload::Workload;

use super::live::{LiveCache, Snapshot, TaskReading};
use super::{
    Block, Object, READS_PER_LOOKUP, Runtime, ValueExpression, catalog, helper_path, resolve, stacks,
    thread_names,
};
use crate::fuzz::{self, Rng, pick};
use crate::process::{Memory, Pid, Process};
use crate::sys::remote_memory::INTERCEPTOR;

/// The address and the value of one word in the target's memory.
type Word = (u64, u64);

/// Says what happens to each read of the target.
enum Reader {
    Unchanged,
    /// The first words of each read are recorded.
    Recording(Vec<Vec<Word>>),
    /// These words replace the real ones.
    Corrupting(Vec<Word>),
}

thread_local! {
    static READER: RefCell<Reader> = const { RefCell::new(Reader::Unchanged) };
}

/// Records or corrupts the `bytes` that have just been read from the address `start`.
fn intercept(start: u64, bytes: &mut [u8]) {
    READER.with_borrow_mut(|reader| match reader {
        Reader::Unchanged => {}
        Reader::Recording(reads) => {
            let value = |word: &[u8]| word.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
            reads.push((start..).step_by(8).zip(bytes.chunks(8).map(value)).take(256).collect());
        }
        Reader::Corrupting(corruptions) => {
            for (address, byte) in
                corruptions.iter().flat_map(|&(at, corruption)| (at..).zip(corruption.to_le_bytes()))
            {
                if let Some(place) = bytes.get_mut(address.wrapping_sub(start) as usize) {
                    *place = byte;
                }
            }
        }
    });
}

/// One operation that reads the target. It returns whether it has found what the target really holds.
type Lookup = Box<dyn Fn(&Process, &Runtime) -> bool>;

fn lookups(names: impl Iterator<Item = String>) -> Vec<Lookup> {
    let mut lookups: Vec<Lookup> = vec![
        Box::new(|process, _| Runtime::find(process).is_ok_and(|found| found.addresses().is_some())),
        Box::new(|process, runtime| {
            runtime.is_running() & !stacks::frames_of(process, runtime, |_| true).is_empty()
        }),
        Box::new(|_, runtime| {
            let heap = runtime.heap(READS_PER_LOOKUP);
            let codes: BTreeSet<u64> =
                stacks::running_frames(&heap, runtime).map(|frame| frame.code).collect();
            let read = |code| {
                let source = heap.source(Object(code))?;
                let code = heap.code(Object(code))?;
                for instruction in [0, u32::MAX, code.first_step as u32, code.bytecode.end as u32] {
                    source.line(instruction);
                }
                Some((source.last_line(), heap.body_lines(&code), heap.definitions(&code)))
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
    lookups.extend(names.map(|name| -> Lookup {
        let selector = format!("shapes.kinds.{name}").parse().unwrap();
        Box::new(move |_, runtime| resolve::function(runtime, &selector).is_ok())
    }));
    lookups
}

/// Picks a word that was read, and a wrong value for it. A value that is copied from any other read can make
/// a pointer lead to an object of the wrong type. A value from one of the reads just before can make a cycle
/// of pointers.
fn corruption(random: &mut Rng, reads: &[Vec<Word>]) -> Word {
    // Late reads are favoured, because every lookup begins with the same search of the modules.
    let index = reads.len() - 1 - (random.usize(..reads.len()) >> (3 * random.u32(..3)));
    let (address, old) = *pick(random, &reads[index]);
    let value = match random.u8(..4) {
        0 => pick(random, reads)[0].1,
        1 => pick(random, &reads[index.saturating_sub(40)..=index])[0].1,
        _ => fuzz::number(random, old),
    };
    (address, value)
}

/// Returns one interpreter for each layout of frames, instances and code.
fn pythons() -> impl Iterator<Item = Python> {
    [9, 10, 11, 12, 14].map(Python::conda).into_iter().chain([Python::free_threaded()])
}

/// Records what each of `lookups` reads, and then runs them with some of that corrupted.
fn corrupt_lookups(python: &Python, workload: &Workload, lookups: &[Lookup], cases: u64) {
    INTERCEPTOR.set(Some(intercept));
    let process = Process::open(Pid::from_raw(workload.pid)).unwrap();
    let runtime = Runtime::find(&process).unwrap();
    let record = |(index, lookup): (usize, &Lookup)| {
        READER.set(Reader::Recording(Vec::new()));
        assert!(lookup(&process, &runtime), "lookup {index} on {}", python.label);
        let Reader::Recording(mut reads) = READER.replace(Reader::Unchanged) else { unreachable!() };
        let mut seen = HashSet::new();
        reads.retain(|words| seen.insert(words[0].0));
        reads
    };
    let reads: Vec<_> = lookups.iter().enumerate().map(record).collect();
    fuzz::run(cases, |random| {
        // The first seven lookups differ most from each other, so they get half of the cases.
        let among = if random.bool() { lookups.len().min(7) } else { lookups.len() };
        let index = random.usize(..among);
        READER.set(Reader::Corrupting(
            (0..1 << random.u32(..6)).map(|_| corruption(random, &reads[index])).collect(),
        ));
        lookups[index](&process, &runtime)
    });
    READER.set(Reader::Unchanged);
}

#[test]
fn fuzz_remote_objects() {
    for python in pythons() {
        let mut workload = Workload::start(&python, "shapes.kinds");
        let functions = workload.ask("shapes.kinds.calls_and_lines()");
        corrupt_lookups(&python, &workload, &lookups(functions.as_object().unwrap().keys().cloned()), 40);
    }
}

/// Reads every thread and every task, and locates the outermost call of each.
fn read_live_stacks(process: &Process, runtime: &Runtime) -> bool {
    let cache = LiveCache::default();
    let snapshot = Snapshot::new(runtime, process, &cache);
    let of_threads = snapshot.threads().into_iter().filter_map(|thread| Some(thread.frames.last()?.address));
    let of_tasks = snapshot.task_objects().into_iter().filter_map(|task| match snapshot.read_task(task) {
        TaskReading::Pending(task) => Some(task.frames.last()?.address),
        TaskReading::Ended | TaskReading::Torn => None,
    });
    let located = of_threads.chain(of_tasks).filter_map(|frame| snapshot.locate(frame)).count();
    located >= 10 && !thread_names::read(runtime).is_empty()
}

#[test]
fn fuzz_live_stacks() {
    for python in pythons() {
        let mut workload = Workload::start(&python, "parked_stacks");
        workload.ask("parked_stacks.start_tasks(['on_gather', 'on_wait', 'on_thread', 'in_async_for'])");
        workload.ask("parked_stacks.wait_until_parked()");
        corrupt_lookups(&python, &workload, &[Box::new(read_live_stacks)], 40);
    }
}

/// The target's memory, in which the helper's reader of values runs here.
struct RemoteMemory(Memory);

impl expressions::Memory for RemoteMemory {
    fn read<const BYTES: usize>(&self, address: u64) -> Option<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.0.read(address, &mut bytes).ok().map(|()| bytes)
    }

    fn lock(&mut self, _: u64) -> bool {
        true
    }
}

/// Compiles an expression, and hashes its names as the helper would.
fn hashed_path(workload: &mut Workload, text: &str) -> Path {
    let ValueExpression { path, takes_length, .. } = text.parse().unwrap();
    let mut path = helper_path::compile(&path, takes_length).unwrap();
    for step in path.steps.iter_mut().filter(|step| step.kind != step_kind::END) {
        for name in [&mut step.name, &mut step.method] {
            let bytes = &name.data[..(name.characters * name.width) as usize];
            let encoding = if name.width == 1 { "latin-1" } else { "utf-16-le" };
            let hash = workload.ask(&format!("hash(bytes({bytes:?}).decode({encoding:?}))"));
            name.hash = hash.as_i64().unwrap().cast_unsigned();
        }
    }
    path
}

/// Makes a lookup that follows `path` from the object at `address`, and succeeds if it finds a plain value.
fn value_lookup(address: u64, path: Box<Path>) -> Lookup {
    Box::new(move |process, runtime| {
        // The reader's own bounds must end it, long before the memory's do.
        let memory = RemoteMemory(Memory::new(process.pid, 1 << 20));
        let mut reader = expressions::Reader { memory, offsets: &helper_path::offsets(&runtime.layout) };
        let value = reader.variable(address).and_then(|object| reader.evaluate(object, &path));
        assert!(!reader.memory.0.is_exhausted());
        if let Ok(Value::String(text) | Value::Bytes(text)) = value {
            assert!(size_of::<u64>() + text.characters * text.width <= perfx_common::hook::VALUE_BYTES);
        }
        value.is_ok_and(|value| !matches!(value, Value::Object(_)))
    })
}

#[test]
fn fuzz_the_reader_of_values() {
    for python in pythons() {
        let mut workload = Workload::start(&python, "captured_values");
        let readable = workload.ask("captured_values.readable_objects()");
        let mut lookups = Vec::new();
        for case in readable.as_array().unwrap() {
            let path = hashed_path(&mut workload, case[1].as_str().unwrap());
            lookups.push(value_lookup(case[0].as_u64().unwrap(), Box::new(path)));
        }
        corrupt_lookups(&python, &workload, &lookups, 2_000);
    }
}
