//! Gets the context switches of the traced threads from perf events, and turns them into the records that
//! the kernel programs would send.
//!
//! An ordinary user may open such an event on a process that they may trace, unless
//! `kernel.perf_event_paranoid` is above 2 or a seccomp filter refuses it. The event says when a thread
//! leaves its CPU, whether it was preempted, and when it returns. It does not say when the thread woke.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};
use perfx_common::telemetry::marks::{MarkHeader, SchedulerRecord, record};

use crate::process::{Pid, Process};
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::sys::perf_events;
use crate::trace::backend::bpf::telemetry::sampler::online_cpus;
use crate::trace::backend::{Dropped, RecordStream};
use crate::trace::ids::ProcessKey;

/// The size of each CPU's ring buffer, which is half of what an ordinary user may lock for that CPU.
const BUFFER_BYTES: usize = 256 << 10;
const RECORD_BYTES: usize = 8 + size_of::<SwitchIds>();
/// A process is not followed if that would take more perf events than this.
const MAX_EVENTS: usize = 4_096;
/// The list of a process's threads is read until it has no new ones, or this many times.
const MAX_LISTINGS: usize = 4;
/// Threads that exit leave an entry behind, so the table of those off a CPU starts again at this size.
const MAX_OFF_CPU_THREADS: usize = 65_536;

const PERF_RECORD_SWITCH: u32 = 14;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_PREEMPTED: u16 = 1 << 14;

/// The body of a `PERF_RECORD_SWITCH`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SwitchIds {
    pid: u32,
    thread: u32,
    at_ns: u64,
}

#[derive(Clone, Copy)]
struct Switch {
    ids: SwitchIds,
    /// The `misc` field of the record's header.
    flags: u16,
}

fn builder(cpu: u32) -> Builder<'static> {
    let mut builder = Builder::new(Software::DUMMY);
    builder.one_cpu(cpu as usize).clockid(Clock::new(libc::CLOCK_MONOTONIC));
    builder.sample(SampleFlag::TID | SampleFlag::TIME).sample_id_all(true);
    builder
}

/// One ring buffer for each CPU, with the CPU's number. There are none if perf events are refused.
#[derive(Clone)]
pub struct SwitchBuffers(Arc<Mutex<Vec<(u32, Sampler)>>>);

impl SwitchBuffers {
    pub fn open() -> Self {
        let open = |cpu| Ok((cpu, builder(cpu).build()?.sampled(BUFFER_BYTES)?));
        let buffers: io::Result<Vec<_>> = online_cpus().unwrap_or_default().into_iter().map(open).collect();
        let buffers =
            buffers.inspect_err(|error| tracing::debug!(%error, "context switches cannot be followed"));
        Self(Arc::new(Mutex::new(buffers.unwrap_or_default())))
    }

    pub fn are_available(&self) -> bool {
        !lock(&self.0).is_empty()
    }

    /// Follows the process's threads, and all the threads and processes that those start, until the events
    /// are dropped. Returns `None` if any thread cannot be followed.
    pub fn follow(&self, process: &Process) -> Option<Vec<Counter>> {
        let buffers = lock(&self.0);
        let mut events = Vec::new();
        let mut followed = BTreeSet::new();
        for _ in 0..MAX_LISTINGS {
            let new: Vec<Pid> = process.threads().difference(&followed).copied().collect();
            if new.is_empty() || (followed.len() + new.len()) * buffers.len() > MAX_EVENTS {
                return (new.is_empty() && !events.is_empty()).then_some(events);
            }
            for thread in new {
                followed.insert(thread);
                for (cpu, buffer) in &*buffers {
                    match follow_thread(thread, *cpu, buffer) {
                        Ok(event) => events.push(event),
                        Err(_) if thread.is_dead() => {}
                        Err(_) => return None,
                    }
                }
            }
        }
        None
    }

    pub fn reader(&self) -> SwitchReader {
        SwitchReader {
            buffers: self.clone(),
            unread: Vec::new(),
            off_cpu: HashMap::new(),
            dropped: Dropped::Nothing,
        }
    }
}

fn follow_thread(thread: Pid, cpu: u32, buffer: &Sampler) -> io::Result<Counter> {
    let event =
        builder(cpu).observe_pid(thread.raw()).context_switch(true).inherit(true).enabled(true).build()?;
    perf_events::redirect(&event, buffer.as_counter())?;
    Ok(event)
}

pub struct SwitchReader {
    buffers: SwitchBuffers,
    /// The switches that happened during the last read, whose order among the CPUs was not yet known.
    unread: Vec<Switch>,
    /// How each thread that is off its CPU left it.
    off_cpu: HashMap<u32, Switch>,
    dropped: Dropped,
}

impl SwitchReader {
    fn drain_buffers(&mut self) {
        let capacity = BUFFER_BYTES / RECORD_BYTES;
        for (_, buffer) in &mut *lock(&self.buffers.0) {
            let mut records = 0;
            while records < capacity
                && let Some(record) = buffer.next_record()
            {
                records += 1;
                if record.ty() == PERF_RECORD_SWITCH
                    && let Ok(ids) = bytemuck::try_pod_read_unaligned(&record.to_contiguous())
                {
                    self.unread.push(Switch { ids, flags: record.misc() });
                }
            }
            // The kernel reports a loss only with the next record, which would be too late.
            if records >= capacity * 9 / 10 {
                self.dropped = Dropped::Anything;
            }
        }
    }

    /// Returns the record for a switch, or `None` if the switch is a duplicate. A thread that has inherited
    /// an event may have been given one of its own too.
    fn convert(&mut self, switch: Switch) -> Option<SchedulerRecord> {
        let SwitchIds { pid, thread, at_ns } = switch.ids;
        let process = ProcessKey::in_own_namespace(Pid::from_raw(pid)).0;
        let header = MarkHeader { record: record::OFF_CPU, process, thread, at_ns, ..MarkHeader::default() };
        if switch.flags & MISC_SWITCH_OUT != 0 {
            let is_new = self.off_cpu.insert(thread, switch).is_none();
            return is_new.then_some(SchedulerRecord { header, ..SchedulerRecord::default() });
        }
        let left = self.off_cpu.remove(&thread)?;
        let off_cpu_ns = at_ns - left.ids.at_ns;
        let runqueue_ns = if left.flags & MISC_PREEMPTED == 0 { 0 } else { off_cpu_ns };
        Some(SchedulerRecord {
            header: MarkHeader { record: record::ON_CPU, ..header },
            blocked_ns: off_cpu_ns - runqueue_ns,
            runqueue_ns,
            ..SchedulerRecord::default()
        })
    }
}

impl RecordStream for SwitchReader {
    /// Reads all the switches so far. The buffers' size bounds their number.
    fn read(&mut self, _limit: usize, handle: &mut dyn FnMut(&[u8])) {
        let began_ns = monotonic_ns();
        self.drain_buffers();
        let mut switches = std::mem::take(&mut self.unread);
        switches.sort_by_key(|switch| switch.ids.at_ns);
        self.unread = switches.split_off(switches.partition_point(|switch| switch.ids.at_ns <= began_ns));
        for record in switches.into_iter().filter_map(|switch| self.convert(switch)) {
            handle(bytemuck::bytes_of(&record));
        }
        if self.off_cpu.len() > MAX_OFF_CPU_THREADS {
            self.dropped = Dropped::Anything;
        }
        if self.dropped == Dropped::Anything {
            self.off_cpu.clear();
        }
    }

    fn dropped(&mut self) -> Dropped {
        std::mem::take(&mut self.dropped)
    }
}
