//! Loads the eBPF object and its programs.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error as StdError;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::rc::Rc;

use aya::maps::{Map, MapData, RingBuf};
use aya::programs::{Program, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use perfx_common::calls::tree::PathNode;
use perfx_common::calls::{InFlightCall, TracedThread};
use perfx_common::eval_frames::{InterpreterInfo, TracedCode};
use perfx_common::process::{self, KernelConfig, LOSS_CAUSES, MAX_NAMESPACES, MAX_PROCESSES, ProcessStats};
use perfx_common::telemetry::{InterpreterAddresses, KernelLayout};
use perfx_common::watch::{RefcountHistories, WatchSite, WindowStart};
use perfx_results::error::{Context, Error, Result};
use rustix::process::{Resource, Rlimit};

use super::maps::{self, Cell, Table};
use super::probe_table::ProbeTable;
use super::watchdog::Watchdog;
use super::{btf, embedded_object, uprobe_links};
use crate::process::{Pid, Process};
use crate::trace::privileges;

/// The maps that every trace uses, and `perfx top` does not.
const TRACING_MAPS: [&str; 2] = ["IN_FLIGHT", "PATHS"];
/// The maps that only some engines use.
const ENGINE_MAPS: [&str; 7] =
    ["HELPER_THREADS", "WATCHED_CALLS", "RAISING", "SITES", "CODES", "INTERPRETERS", "EVALUATING"];

/// The loaded eBPF object. perfx-ebpf describes each map. Where a map's key has two words, the first is the
/// key of the process.
pub struct BpfObject {
    /// A map that is taken out of this object must stay open until every program that uses it is loaded.
    object: RefCell<Ebpf>,
    descriptors: HashMap<String, RawFd>,
    uprobe_programs: RefCell<HashMap<&'static str, Rc<uprobe_links::UprobeProgram>>>,
    /// The offsets of kernel fields. They are all zero if the kernel has no type information.
    pub layout: KernelLayout,
    _layout: Cell<KernelLayout>,
    pub interpreter_addresses: Table<u64, InterpreterAddresses>,
    pub scope: Cell<KernelConfig>,
    pub lost: Cell<[u64; LOSS_CAUSES]>,
    pub processes: Table<u64, ProcessStats>,
    pub gates: Table<u64, u32>,
    pub threads: Table<u64, TracedThread>,
    pub in_flight: Table<[u64; 2], InFlightCall>,
    pub helper_threads: Table<u64, u64>,
    pub paths: Table<u64, PathNode>,
    pub sites: Table<[u64; 2], WatchSite>,
    pub window_starts: Table<u64, WindowStart>,
    pub histories: Table<u64, RefcountHistories>,
    pub interpreters: Table<u64, InterpreterInfo>,
    pub codes: Table<[u64; 2], TracedCode>,
    /// The key of perfx's own process, on which the probes are calibrated.
    pub own: u64,
    pub probes: ProbeTable,
    /// Only a trace has a watchdog, since only a trace has probes that a stopped perfx must not leave armed.
    _watchdog: Option<Watchdog>,
}

impl BpfObject {
    /// Loads the object for a trace whose engine uses `engine_maps`, and starts the watchdog.
    /// No other thread may be opening files meanwhile.
    pub fn load_for_tracing(engine_maps: &[&str]) -> Result<Self> {
        Self::load(&[&TRACING_MAPS, engine_maps].concat(), true)
    }

    /// Loads the object for `perfx top`. No other thread may be opening files meanwhile.
    pub fn load_for_sampling() -> Result<Self> {
        Self::load(&[], false)
    }

    /// Loads the object. Each map in `TRACING_MAPS` or `ENGINE_MAPS` that is not among `used_maps` is created
    /// with room for only one entry.
    fn load(used_maps: &[&str], needs_watchdog: bool) -> Result<Self> {
        privileges::check()?;
        let hard = rustix::process::getrlimit(Resource::Nofile).maximum;
        let allow_files =
            |current| _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum: hard });
        // `EbpfLoader::new` parses all of the kernel's type information, which is of no use here and takes a
        // fifth of the start-up time and most of the memory. It skips that if it cannot open the file, so the
        // limit on open files is zero during the call.
        allow_files(Some(0));
        let mut loader = EbpfLoader::new();
        // Each watchpoint on each thread takes a descriptor, so the limit is raised as far as it goes. If
        // that fails, the error comes later, when a watchpoint cannot be opened.
        allow_files(hard);

        for name in TRACING_MAPS.into_iter().chain(ENGINE_MAPS).filter(|name| !used_maps.contains(name)) {
            loader.map_max_entries(name, 1);
        }
        loader.btf(None);
        let layout = btf::kernel_layout().unwrap_or_default();
        // Reading the kernel's type information has left many megabytes of free heap to give back.
        crate::sys::libc_runtime::trim_heap();
        let loaded = loader.load(embedded_object::bytes());
        let mut object = loaded.map_err(|error| load_error(error, "create eBPF maps"))?;
        let descriptors =
            object.maps().filter_map(|(name, map)| Some((name.to_owned(), descriptor(map)?))).collect();
        let maps = &mut object;
        let layout_cell = Cell::take(maps, "KERNEL_LAYOUT")?;
        layout_cell.change(|stored| *stored = layout)?;
        let probes = ProbeTable::new()?;
        let gates = Table::take(maps, "GATES")?;
        // The watchdog starts before any program follows perfx's forks, and so is not taken for a traced
        // process.
        let watchdog = if needs_watchdog { Some(Watchdog::start(probes, &gates)?) } else { None };
        let mut kernel = Self {
            probes,
            _watchdog: watchdog,
            descriptors,
            uprobe_programs: RefCell::default(),
            layout,
            _layout: layout_cell,
            interpreter_addresses: Table::take(maps, "INTERPRETER_ADDRESSES")?,
            scope: Cell::take(maps, "CONFIG")?,
            lost: Cell::take(maps, "LOST")?,
            processes: Table::take(maps, "PROCESSES")?,
            gates,
            threads: Table::take(maps, "THREADS")?,
            in_flight: Table::take(maps, "IN_FLIGHT")?,
            helper_threads: Table::take(maps, "HELPER_THREADS")?,
            paths: Table::take(maps, "PATHS")?,
            sites: Table::take(maps, "SITES")?,
            window_starts: Table::take(maps, "WINDOW_STARTS")?,
            histories: Table::take(maps, "HISTORIES")?,
            interpreters: Table::take(maps, "INTERPRETERS")?,
            codes: Table::take(maps, "CODES")?,
            own: 0,
            object: RefCell::new(object),
        };
        kernel.own = kernel.add_process(&Process::open(Pid::own())?)?;
        Ok(kernel)
    }

    /// Makes the kernel programs keep statistics for a process, and follow its forks. Returns its key.
    pub fn add_process(&self, process: &Process) -> Result<u64> {
        let (namespace, own_pid) = process.namespace_and_pid()?;
        let known = self.scope.get()?.namespaces;
        let too_many = |what| Error::refusal(format!("perfx traces at most {what}"), "trace fewer at a time");
        let index = (known.iter().position(|&other| other == namespace || other.inode == 0))
            .or_else(|| self.vacant_namespace())
            .ok_or_else(|| too_many(format!("{MAX_NAMESPACES} pid namespaces at once, its own included")))?;
        if known[index] != namespace {
            self.scope.change(|scope| scope.namespaces[index] = namespace)?;
        }
        let key = process::key(index, own_pid);
        self.processes
            .add(key, ProcessStats::default())
            .then_some(key)
            .ok_or_else(|| too_many(format!("{MAX_PROCESSES} processes")))
    }

    /// Returns the index of a pid namespace whose processes are all gone, so that the index can be reused.
    /// Each restart of a container leaves such a namespace behind.
    fn vacant_namespace(&self) -> Option<usize> {
        let keys = self.processes.entries(|_| true);
        (1..MAX_NAMESPACES).find(|&index| keys.iter().all(|&(key, _)| key != process::key(index, key as u32)))
    }

    pub fn usage(&self, process: u64) -> ProcessStats {
        self.processes.get(process).unwrap_or_default()
    }

    /// Loads these programs in parallel, since the kernel's verifying them takes much of the start-up time. A
    /// program that fails is tried again where it is needed, and the error is reported there.
    pub fn load_in_parallel(&self, names: &[&str], for_uprobes: &[&'static str]) {
        let mut object = self.object.borrow_mut();
        let descriptors = &self.descriptors;
        std::thread::scope(|scope| {
            let start = |&name: &&'static str| {
                let load =
                    move || uprobe_links::load_for_uprobe_multi(embedded_object::bytes(), name, descriptors);
                Some((name, std::thread::Builder::new().spawn_scoped(scope, load).ok()?))
            };
            let loading: Vec<_> = for_uprobes.iter().filter_map(start).collect();
            for (_, program) in object.programs_mut().filter(|(name, _)| names.contains(name)) {
                let _ = std::thread::Builder::new().spawn_scoped(scope, || _ = load(program));
            }
            self.uprobe_programs.borrow_mut().extend(loading.into_iter().filter_map(|(name, thread)| {
                Some((
                    name,
                    Rc::new(uprobe_links::UprobeProgram {
                        descriptor: thread.join().ok()??,
                        is_uprobe_multi: true,
                    }),
                ))
            }));
        });
    }

    /// Starts keeping the clocks of the traced threads, and reporting new processes.
    pub fn follow_scheduler(&self, explains: bool) -> Result<()> {
        let tasks = ["sched_process_exit", "sched_process_exec", "task_newtask"];
        tasks.into_iter().try_for_each(|name| self.follow(name, name))?;
        // `record_exit` needs the process's entry. It is attached after the programs above, and so runs after
        // them, because they make that entry for a child that no program has seen run before.
        self.follow("record_exit", "sched_process_exit")?;
        let prefix = if explains { "explain_" } else { "" };
        ["sched_waking", "sched_switch"]
            .into_iter()
            .try_for_each(|name| self.follow(&format!("{prefix}{name}"), name))
    }

    /// Attaches a program to a raw tracepoint.
    pub fn follow(&self, program: &str, tracepoint: &str) -> Result<()> {
        self.program(program)?;
        let mut object = self.object.borrow_mut();
        let program = object.program_mut(program).ok_or(program).or_fail("find an eBPF program")?;
        let program: &mut RawTracePoint = program.try_into().or_fail("use an eBPF program")?;
        let attached = program.attach(tracepoint);
        attached.map(drop).map_err(|error| load_error(error, "attach to the scheduler"))
    }

    /// Lets the programs read a perf `event` as the counter at `place`, on its own CPU.
    pub fn set_counter(&self, place: usize, cpu: u32, event: RawFd) -> io::Result<()> {
        let map = self.descriptors.get(&format!("COUNTER_{place}")).ok_or(io::ErrorKind::NotFound)?;
        crate::sys::bpf::store_perf_event(*map, cpu, event)
    }

    /// Puts every program through the verifier, and returns their number.
    pub fn load_all(&self) -> Result<usize> {
        let names: Vec<String> = self.object.borrow().programs().map(|(name, _)| name.to_owned()).collect();
        names.iter().try_for_each(|name| self.program(name).map(drop)).map(|()| names.len())
    }

    /// Returns a program, which is loaded the first time that it is asked for.
    pub fn program(&self, name: &str) -> Result<OwnedFd> {
        let mut object = self.object.borrow_mut();
        let program = object.program_mut(name).ok_or(name).or_fail("find an eBPF program")?;
        load(program).map_err(|error| load_error(error, &format!("load the eBPF program {name}")))?;
        program
            .fd()
            .or_fail("use an eBPF program")?
            .as_fd()
            .try_clone_to_owned()
            .or_fail("use an eBPF program")
    }

    pub fn uprobe_program(&self, name: &'static str) -> Result<Rc<uprobe_links::UprobeProgram>> {
        if let Some(program) = self.uprobe_programs.borrow().get(name) {
            return Ok(Rc::clone(program));
        }
        let program = Rc::new(
            match uprobe_links::load_for_uprobe_multi(embedded_object::bytes(), name, &self.descriptors) {
                Some(descriptor) => uprobe_links::UprobeProgram { descriptor, is_uprobe_multi: true },
                None => {
                    uprobe_links::UprobeProgram { descriptor: self.program(name)?, is_uprobe_multi: false }
                }
            },
        );
        self.uprobe_programs.borrow_mut().insert(name, Rc::clone(&program));
        Ok(program)
    }

    pub fn take_ring(&self, name: &str) -> Result<RingBuf<MapData>> {
        maps::take(&mut self.object.borrow_mut(), name)
    }
}

fn load(program: &mut Program) -> std::result::Result<(), ProgramError> {
    match program {
        _ if program.fd().is_ok() => Ok(()),
        Program::PerfEvent(program) => program.load(),
        Program::RawTracePoint(program) => program.load(),
        Program::UProbe(program) => program.load(),
        _ => Ok(()),
    }
}

fn descriptor(map: &Map) -> Option<RawFd> {
    let (Map::Array(data)
    | Map::PerCpuArray(data)
    | Map::HashMap(data)
    | Map::LruHashMap(data)
    | Map::PerfEventArray(data)
    | Map::RingBuf(data)) = map
    else {
        return None;
    };
    Some(data.fd().as_fd().as_raw_fd())
}

fn load_error(error: impl StdError + Send + Sync + 'static, what: &str) -> Error {
    let causes: Vec<_> =
        std::iter::successors(Some(&error as &dyn StdError), |&error| error.source()).collect();
    // The verifier rejects with EACCES, which is not about privilege.
    let of_system = causes.iter().filter_map(|cause| cause.downcast_ref::<io::Error>());
    let mut denials =
        of_system.filter(|cause| matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)));
    if let Some(denial) = denials.find_map(|cause| privileges::denied(cause, what)) {
        return denial;
    }
    let text = causes.iter().map(ToString::to_string).collect::<Vec<_>>().join(": ");
    // The verifier's verdict is at the end of a long log.
    let lines: Vec<&str> = text.lines().collect();
    Error::refusal(
        format!("this kernel does not let perfx {what}: {}", lines[lines.len().saturating_sub(8)..].join("; ")),
        "perfx needs Linux 5.15 or later, built with BPF_SYSCALL, BPF_EVENTS, UPROBE_EVENTS and HAVE_HW_BREAKPOINT",
    )
    .with_source(error)
}
