//! Implements [`Backend`] with the eBPF programs, and loads and attaches the programs that a trace needs.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::task::{Context as TaskContext, Poll, ready};

use aya::maps::{MapData, RingBuf};
use perfx_common::process::Trap;
use perfx_results::error::{Context, Result};
use tokio::io::unix::AsyncFd;

use super::gates::BpfGates;
use super::loader::BpfObject;
use super::record_ring::{CallRecords, RecordRing};
use super::telemetry::Telemetry;
use super::telemetry::sampler::{self, CpuSampler, PageFaultSampler};
use super::uprobe_calibration;
use super::uprobes::Uprobes;
use super::watchpoints::Calibration;
use crate::process::Pid;
use crate::trace::backend::{
    Availability, Backend, CallTable, CounterName, EventStream, Gates, Point, ProbeCosts, ProcessEvent,
    ProcessTable, RecordStream, UprobeHandler, UprobeSet, WatchpointCosts,
};
use crate::trace::ids::ProcessKey;

/// What one trace needs of the eBPF object.
pub struct Requirements<'a> {
    /// The maps that only the chosen engine uses.
    pub engine_maps: &'a [&'a str],
    /// The programs that the engine is sure to put on uprobes.
    pub uprobe_programs: &'a [&'static str],
    pub uses_watchpoints: bool,
    pub uses_uprobes: bool,
    /// Whether user space turns the events into calls.
    pub replays: bool,
    /// The performance counters to read. `None` means that the calls are only timed.
    pub counters: Option<&'a [CounterName]>,
}

pub struct BpfBackend {
    pub kernel: BpfObject,
    telemetry: Telemetry,
    costs: Cell<ProbeCosts>,
    sampler: RefCell<CpuSampler>,
    _page_faults: Option<PageFaultSampler>,
}

impl BpfBackend {
    /// Loads the programs, starts to follow the scheduler, and measures what the probes cost.
    pub fn start(needs: &Requirements) -> Result<Self> {
        let kernel = BpfObject::load_for_tracing(needs.engine_maps)?;
        kernel.scope.change(|scope| scope.replays = needs.replays.into())?;
        let mut slow_to_verify = vec!["sched_process_exit", "sched_process_exec", "task_newtask"];
        if needs.uses_watchpoints {
            slow_to_verify.push("watch_nothing");
        }
        if needs.counters.is_some() {
            slow_to_verify.extend(["explain_sched_switch", "explain_sched_waking", "sample_calls"]);
            slow_to_verify.push(PageFaultSampler::PROGRAM);
        }
        kernel.load_in_parallel(&slow_to_verify, needs.uprobe_programs);
        // The scheduler's programs are attached before any probe fires, so that they see the exit of every
        // thread that has had a hit.
        let telemetry = Telemetry::start(&kernel, needs.counters)?;

        let mut costs = ProbeCosts::default();
        if needs.uses_watchpoints {
            let measured = Calibration::measure(&kernel)?;
            costs.trap_ns[Trap::Watchpoint as usize] = measured.trap_ns;
            costs.watchpoints = Some(WatchpointCosts {
                switch_ns: measured.switch_ns,
                copy_factor: measured.copy_factor,
                slows_copies: measured.has_copy_penalty(),
                copy_sample_ns: sampler::PERIOD_NS as f64 * (1.0 - 1.0 / measured.copy_factor).max(0.0),
            });
        }
        if needs.uses_uprobes {
            let [emulated_ns, stepped_ns] = uprobe_calibration::calibrate(&kernel)?;
            costs.trap_ns[Trap::Emulated as usize] = emulated_ns;
            costs.trap_ns[Trap::Stepped as usize] = stepped_ns;
        }
        tracing::debug!("the probes cost {costs:?}");
        let slows_copies = costs.watchpoints.is_some_and(|costs| costs.slows_copies);
        kernel.scope.change(|scope| scope.samples_copies = slows_copies.into())?;

        let mut sampler = CpuSampler::default();
        let mut page_faults = None;
        if telemetry.availability.explanations.is_ok() {
            sampler = CpuSampler::new(&kernel, "sample_calls", sampler::PERIOD_NS)?;
            sampler.add_user()?;
            page_faults = Some(PageFaultSampler::start(&kernel)?);
        } else if needs.replays {
            sampler = CpuSampler::new(&kernel, "update_clock", sampler::PERIOD_NS)?;
            sampler.add_user()?;
        } else if slows_copies {
            sampler = CpuSampler::new(&kernel, "sample_copying", sampler::PERIOD_NS)?;
        }
        Ok(Self {
            kernel,
            telemetry,
            costs: Cell::new(costs),
            sampler: RefCell::new(sampler),
            _page_faults: page_faults,
        })
    }

    /// Records that one process's watchpoints have been armed or disarmed. When calls are only timed, the CPU
    /// sampler runs only while some process has armed watchpoints.
    pub fn count_watched_process(&self, is_armed: bool) -> Result<()> {
        let mut sampler = self.sampler.borrow_mut();
        if is_armed { sampler.add_user() } else { sampler.remove_user() }
    }

    /// Measures what a hit on a GPU's driver costs, unless that is known. A trace with only watchpoints does
    /// not calibrate uprobes at its start, so the calibration runs here when a process first loads a driver.
    fn measure_driver_hits(&self) -> Result<()> {
        let costs = self.costs.get();
        if costs.driver_hit_ns == 0.0 {
            let [emulated_ns, stepped_ns] = match costs.trap_ns {
                [_, emulated_ns, stepped_ns] if stepped_ns > 0.0 => [emulated_ns, stepped_ns],
                _ => uprobe_calibration::calibrate(&self.kernel)?,
            };
            self.costs.set(ProbeCosts { driver_hit_ns: emulated_ns.midpoint(stepped_ns).max(1.0), ..costs });
        }
        Ok(())
    }
}

impl Backend for BpfBackend {
    fn processes(&self) -> &dyn ProcessTable {
        &self.kernel
    }

    fn calls(&self) -> &dyn CallTable {
        &self.kernel
    }

    fn gates(&self) -> Result<Box<dyn Gates>> {
        Ok(Box::new(BpfGates::new(&self.kernel)?))
    }

    fn take_events(&self) -> Result<Box<dyn EventStream>> {
        let ring = self.kernel.take_ring("NOTICES")?;
        let ring = crate::sys::bpf::register_ring(ring);
        Ok(Box::new(EventRing(ring.or_fail("wait for the kernel")?)))
    }

    fn take_records(&self) -> Result<Box<dyn RecordStream>> {
        let ring = RecordRing::new(self.kernel.take_ring("RECORDS")?);
        Ok(Box::new(CallRecords { ring, in_flight: self.kernel.in_flight.try_clone()? }))
    }

    fn uprobes(&self, pid: Pid, guarded_as: Option<ProcessKey>) -> Box<dyn UprobeSet + '_> {
        let uprobes =
            guarded_as.map_or_else(Uprobes::default, |key| Uprobes::guarded(self.kernel.probes.of(key.0)));
        Box::new(ProcessUprobes { backend: self, pid, uprobes })
    }

    fn costs(&self) -> ProbeCosts {
        self.costs.get()
    }

    fn availability(&self) -> &Availability {
        &self.telemetry.availability
    }
}

struct EventRing(AsyncFd<RingBuf<MapData>>);

impl EventStream for EventRing {
    fn poll_ready(&mut self, context: &mut TaskContext) -> Poll<Result<()>> {
        let ready = ready!(self.0.poll_read_ready(context)).or_fail("wait for the kernel");
        Poll::Ready(ready.map(|mut ready| ready.clear_ready()))
    }

    fn next(&mut self) -> Option<ProcessEvent> {
        ProcessEvent::decode(&self.0.get_mut().next()?)
    }
}

struct ProcessUprobes<'a> {
    backend: &'a BpfBackend,
    pid: Pid,
    uprobes: Uprobes,
}

impl UprobeSet for ProcessUprobes<'_> {
    fn add(&mut self, handler: UprobeHandler, file: &File, points: &[Point]) -> Result<()> {
        let program = match handler {
            UprobeHandler::NativeFunction => "native",
            UprobeHandler::CurrentTest => "current_test",
            UprobeHandler::GpuDriver => {
                self.backend.measure_driver_hits()?;
                "driver"
            }
        };
        self.uprobes.add(file, points, Some(self.pid), &*self.backend.kernel.uprobe_program(program)?)
    }

    fn clear(&mut self) {
        self.uprobes.clear();
    }

    fn is_closing(&self) -> bool {
        self.uprobes.is_closing()
    }
}
