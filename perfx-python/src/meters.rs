//! Measures a call's CPU time and memory, over the steps in which it runs.

use perfx_results::model::instrumented::{self, Cpu, Memory, Timing};
use rustix::time::ClockId;

use crate::allocations::{AllocationMeter, SAMPLE_BYTES};
use crate::garbage_collection::Collections;
use crate::sys::process::{self, Switches, Thread};

/// The process's clock and the thread's are read one after the other. They differ by up to this much even if no
/// other thread runs.
const CLOCK_NOISE_NS: u64 = 5_000;

pub const CPU_IS_OFF: &str = "cpu is False";
pub const MEMORY_IS_OFF: &str = "memory is False";
const THREAD_HAS_CHANGED: &str = "the call ended in another thread or process than it began in";
const FREE_THREADED: &str = "counting allocations would slow the threads of a free-threaded Python";
const NO_PROC: &str = "/proc/self/statm cannot be read";

#[derive(Clone, Copy)]
pub struct Options {
    pub cpu: bool,
    pub memory: bool,
    pub is_free_threaded: bool,
}

#[derive(Default)]
struct CpuMeter {
    /// The readings at the start of the current step.
    process_clock_ns: u64,
    thread_clock_ns: u64,
    switches_before: Switches,

    thread_ns: u64,
    other_threads_ns: u64,
    switches: Switches,
}

impl CpuMeter {
    fn resume(&mut self) {
        self.switches_before = process::switches();
        self.process_clock_ns = process::clock_ns(ClockId::ProcessCPUTime);
        self.thread_clock_ns = process::clock_ns(ClockId::ThreadCPUTime);
    }

    /// The clocks are read in the same order as in `resume`, so that both count the same cost of reading them.
    fn suspend(&mut self) {
        let process_ns = process::clock_ns(ClockId::ProcessCPUTime).saturating_sub(self.process_clock_ns);
        let thread_ns = process::clock_ns(ClockId::ThreadCPUTime).saturating_sub(self.thread_clock_ns);
        self.thread_ns += thread_ns;
        if process_ns > thread_ns + CLOCK_NOISE_NS {
            self.other_threads_ns += process_ns - thread_ns;
        }
        let now = process::switches();
        self.switches.voluntary += now.voluntary - self.switches_before.voluntary;
        self.switches.involuntary += now.involuntary - self.switches_before.involuntary;
    }

    /// The CPU clocks also count the cost of reading them, and the kernel adds the time of other threads in ticks
    /// of some milliseconds. So each figure is limited to what the call's running time allows.
    fn finish(&self, timing: &mut Timing, suspensions: u64) -> Cpu {
        let running_ns = timing.wall_time_ns.saturating_sub(timing.suspended_time_ns);
        let thread_ns = self.thread_ns.min(running_ns);
        let process_ns = (thread_ns + self.other_threads_ns).min(running_ns * process::cpus());
        timing.thread_cpu_time_ns = Some(thread_ns);
        timing.process_cpu_time_ns = Some(process_ns);
        Cpu {
            utilization_percent: Some(100.0 * process_ns as f64 / timing.wall_time_ns.max(1) as f64),
            context_switches: Some(self.switches.voluntary + self.switches.involuntary),
            waits: Some(self.switches.voluntary + suspensions),
            preemptions: Some(self.switches.involuntary),
            num_logical_cpus: Some(process::cpus()),
            reason: None,
        }
    }
}

struct MemoryMeter {
    allocations: Option<AllocationMeter>,
    resident_before: Option<i64>,
    collections_before: Collections,
    collections: Collections,
}

impl MemoryMeter {
    fn new(is_free_threaded: bool) -> Self {
        Self {
            allocations: (!is_free_threaded).then(AllocationMeter::new),
            resident_before: process::resident_bytes(),
            collections_before: Collections::default(),
            collections: Collections::default(),
        }
    }

    fn resume(&mut self) {
        self.collections_before = Collections::of_this_thread();
        if let Some(allocations) = &mut self.allocations {
            allocations.resume();
        }
    }

    fn suspend(&mut self) {
        if let Some(allocations) = &self.allocations {
            allocations.suspend();
        }
        self.collections.add_between(self.collections_before, Collections::of_this_thread());
    }

    fn finish(&self) -> Memory {
        let [gen0, gen1, gen2] = self.collections.by_generation;
        let mut memory = Memory {
            gc_collections: Some(instrumented::Collections { gen0, gen1, gen2 }),
            gc_time_ns: Some(self.collections.time_ns),
            ..Memory::default()
        };
        let mut reasons = Vec::new();
        match self.allocations.as_ref().map_or(Err(FREE_THREADED), AllocationMeter::read) {
            Ok(allocated) => {
                memory.python_current_bytes = Some(allocated.current_bytes);
                memory.python_peak_bytes = Some(allocated.peak_bytes);
                memory.resolution_bytes = Some(SAMPLE_BYTES as u64);
            }
            Err(reason) => reasons.push(reason),
        }
        match self.resident_before.zip(process::resident_bytes()) {
            Some((before, after)) => {
                memory.rss_bytes = Some(after);
                memory.rss_delta_bytes = Some(after - before);
            }
            None => reasons.push(NO_PROC),
        }
        if !reasons.is_empty() {
            memory.reason = Some(reasons.join(", and "));
        }
        memory
    }
}

/// What the meters have measured of one call.
#[derive(Clone)]
pub struct Figures {
    pub timing: Timing,
    pub cpu: Cpu,
    pub memory: Memory,
}

impl Figures {
    /// Makes figures that have only the times in `timing`, with a reason for the CPU's and one for the memory's.
    pub fn unmeasured(timing: Timing, no_cpu: &str, no_memory: &str) -> Self {
        Self {
            timing: Timing { reason: Some(no_cpu.to_owned()), ..timing },
            cpu: Cpu { reason: Some(no_cpu.to_owned()), ..Cpu::default() },
            memory: Memory { reason: Some(no_memory.to_owned()), ..Memory::default() },
        }
    }
}

pub struct Meters {
    cpu: Option<CpuMeter>,
    memory: Option<MemoryMeter>,
    /// The thread of the current step, if one is running.
    thread: Option<Thread>,
    /// Whether a step has ended on another thread than it began on, whose counters cannot be compared.
    has_changed_thread: bool,
}

impl Meters {
    pub fn new(options: Options) -> Self {
        Self {
            cpu: options.cpu.then(CpuMeter::default),
            memory: options.memory.then(|| MemoryMeter::new(options.is_free_threaded)),
            thread: None,
            has_changed_thread: false,
        }
    }

    pub fn resume(&mut self) {
        self.thread = Some(Thread::current());
        if let Some(memory) = &mut self.memory {
            memory.resume();
        }
        if let Some(cpu) = &mut self.cpu {
            cpu.resume();
        }
    }

    pub fn suspend(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if thread != Thread::current() {
            self.has_changed_thread = true;
            return;
        }
        if let Some(cpu) = &mut self.cpu {
            cpu.suspend();
        }
        if let Some(memory) = &mut self.memory {
            memory.suspend();
        }
    }

    /// `timing` has the call's wall time and its suspended time.
    pub fn finish(mut self, timing: Timing, suspensions: u64) -> Figures {
        self.suspend();
        if self.has_changed_thread {
            return Figures::unmeasured(timing, THREAD_HAS_CHANGED, THREAD_HAS_CHANGED);
        }
        let mut figures = Figures::unmeasured(timing, CPU_IS_OFF, MEMORY_IS_OFF);
        if let Some(cpu) = &self.cpu {
            figures.cpu = cpu.finish(&mut figures.timing, suspensions);
            figures.timing.reason = None;
        }
        if let Some(memory) = &self.memory {
            figures.memory = memory.finish();
        }
        figures
    }
}
