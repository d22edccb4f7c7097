//! Loads the eBPF object, and reads the accounting core's maps.

use std::error::Error as StdError;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use aya::maps::{Array, HashMap, Map, MapData, PerCpuArray, RingBuf};
use aya::programs::{PerfEvent, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use perfx_common::Subject;
use perfx_common::clock::{TaskLayout, ThreadClock};
use perfx_common::counters::Counters;
use rustix::process::{Resource, Rlimit};

use super::{btf, privileges};
use crate::error::{Context, Error, Result};

/// Lets a type from `perfx-common`, which knows nothing of aya, be a map's key or value.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: bytemuck's `Pod` promises the same: no padding, and any bytes are valid.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// A map that holds one value.
pub struct Cell<T: bytemuck::Pod>(Array<MapData, Plain<T>>);

impl<T: bytemuck::Pod> Cell<T> {
    pub fn get(&self) -> Result<T> {
        Ok(self.0.get(&0, 0).or_fail("read an eBPF map")?.0)
    }

    pub fn set(&mut self, value: T) -> Result<()> {
        self.0.set(0, Plain(value), 0).or_fail("write an eBPF map")
    }
}

pub type Table<K, V> = HashMap<MapData, Plain<K>, Plain<V>>;

/// The entries of a table that is changing meanwhile. A removal restarts the iteration, so
/// it is cut off, and may repeat entries.
pub fn entries<K: bytemuck::Pod, V: bytemuck::Pod>(table: &Table<K, V>) -> impl Iterator<Item = (K, V)> {
    table.iter().take(100_000).flatten().map(|(key, value)| (key.0, value.0))
}

pub struct Kernel {
    /// A map that is taken from here must outlive the loading of every program that uses it.
    object: Ebpf,
    subject: Cell<Subject>,
    task_layout: Cell<TaskLayout>,
    counters: PerCpuArray<MapData, Plain<Counters>>,
    clocks: Table<u64, ThreadClock>,
}

impl Kernel {
    pub fn load() -> Result<Self> {
        privileges::check()?;
        // Each watchpoint on each thread is a descriptor. If this fails, opening one says so.
        let hard = rustix::process::getrlimit(Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });

        let mut object = EbpfLoader::new()
            .btf(None)
            .load(aya::include_bytes_aligned!("perfx.bpf.o"))
            .map_err(|error| load_error(&error, "create eBPF maps"))?;
        let mut task_layout = Cell(take(&mut object, "TASK_LAYOUT")?);
        task_layout.set(btf::task_layout().unwrap_or_default())?;
        Ok(Self {
            task_layout,
            subject: Cell(take(&mut object, "SUBJECT")?),
            counters: take(&mut object, "COUNTERS")?,
            clocks: take(&mut object, "CLOCKS")?,
            object,
        })
    }

    /// Starts keeping the clocks of the subject's threads.
    pub fn follow_scheduler(&mut self, subject: Subject) -> Result<()> {
        self.subject.set(subject)?;
        for name in ["sched_process_exit", "sched_wakeup", "sched_switch"] {
            let program: &mut RawTracePoint = self.program(name)?;
            let attached = program.load().and_then(|()| program.attach(name));
            attached.map_err(|error| load_error(&error, "attach to the scheduler"))?;
        }
        Ok(())
    }

    /// Loads a program for perf events to run.
    pub fn perf_program(&mut self, name: &str) -> Result<OwnedFd> {
        let program: &mut PerfEvent = self.program(name)?;
        program.load().map_err(|error| load_error(&error, "load an eBPF program"))?;
        program
            .fd()
            .or_fail("use an eBPF program")?
            .as_fd()
            .try_clone_to_owned()
            .or_fail("use an eBPF program")
    }

    fn program<'a, T>(&'a mut self, name: &str) -> Result<&'a mut T>
    where
        &'a mut T: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
    {
        let program = self.object.program_mut(name).ok_or(name).or_fail("find an eBPF program")?;
        program.try_into().or_fail("use an eBPF program")
    }

    pub fn cell<T: bytemuck::Pod>(&mut self, name: &str) -> Result<Cell<T>> {
        take(&mut self.object, name).map(Cell)
    }

    pub fn table<K: bytemuck::Pod, V: bytemuck::Pod>(&mut self, name: &str) -> Result<Table<K, V>> {
        take(&mut self.object, name)
    }

    pub fn take_calls(&mut self) -> Result<RingBuf<MapData>> {
        take(&mut self.object, "CALLS")
    }

    /// Whether the scheduler's own records can stand in for events that are missed.
    pub fn knows_task_layout(&self) -> bool {
        self.task_layout.get().is_ok_and(|layout| layout.run_delay != 0)
    }

    pub fn counters(&self) -> Result<Counters> {
        let mut total = Counters::default();
        for cpu in self.counters.get(&0, 0).or_fail("read the eBPF counters")?.iter() {
            total.add(&cpu.0);
        }
        Ok(total)
    }

    pub fn clocks(&self) -> impl Iterator<Item = ThreadClock> {
        entries(&self.clocks).map(|(_, clock)| clock)
    }
}

fn take<T: TryFrom<Map, Error = aya::maps::MapError>>(object: &mut Ebpf, name: &str) -> Result<T> {
    object.take_map(name).ok_or(name).or_fail("find an eBPF map")?.try_into().or_fail("use an eBPF map")
}

fn load_error(error: &(dyn StdError + 'static), what: &str) -> Error {
    let causes: Vec<_> = std::iter::successors(Some(error), |&error| error.source()).collect();
    // The verifier rejects with EACCES, which is not about privilege.
    let denial = causes.iter().filter_map(|cause| cause.downcast_ref::<io::Error>());
    let denial = denial
        .filter(|cause| cause.raw_os_error() == Some(libc::EPERM))
        .find_map(|cause| privileges::denied(cause, what));
    denial.unwrap_or_else(|| {
        let text = causes.iter().map(ToString::to_string).collect::<Vec<_>>().join(": ");
        // The verifier's verdict is at the end of a long log.
        let lines: Vec<&str> = text.lines().collect();
        Error::refusal(
            format!(
                "this kernel does not let perfx {what}: {}",
                lines[lines.len().saturating_sub(8)..].join("; ")
            ),
            "perfx needs Linux 5.15 or later, built with BPF_SYSCALL, BPF_EVENTS and HAVE_HW_BREAKPOINT",
        )
    })
}
