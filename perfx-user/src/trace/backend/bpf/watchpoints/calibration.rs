//! Checks that watchpoints fire on this machine and measures their cost, by setting one on a thread of perfx.

use std::hint::black_box;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;
use std::time::Instant;

use perf_event::Counter;
use perfx_common::process::Trap;
use perfx_results::error::{Error, Result};

use super::watchpoint::{Watchpoint, explain};
use crate::arch::{self, bulk_copy};
use crate::process::Pid;
use crate::trace::backend::bpf::loader::BpfObject;

const ROUNDS: usize = 9;
const WRITES_PER_ROUND: u32 = 100;
const COPIES_PER_ROUND: u32 = 8;
const SWITCHES_PER_ROUND: u32 = 20;
const COPY_BYTES: usize = 64 << 10;
const PAGE_BYTES: usize = arch::PAGE_BYTES as usize;
/// A smaller slowdown of copies is within the noise of this measurement.
const MIN_COPY_PENALTY: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
pub struct Calibration {
    /// What one hit costs, without the program's own time.
    pub trap_ns: f64,
    /// What one armed watchpoint adds when its thread leaves a CPU and comes back.
    pub switch_ns: f64,
    /// How many times longer a bulk copy takes while a watchpoint is armed.
    pub copy_factor: f64,
}

impl Calibration {
    pub fn measure(kernel: &BpfObject) -> Result<Self> {
        let program = kernel.program("watch_nothing")?;
        let before = kernel.usage(kernel.own);
        // The measurement pins its thread to one CPU, so it gets a thread of its own.
        let joined = std::thread::scope(|scope| scope.spawn(|| measure_pinned(program.as_fd())).join());
        let measured = joined.unwrap_or_else(|_| Err(io::ErrorKind::Other.into()));
        let mut calibration = measured.map_err(|error| explain(&error))?;
        let after = kernel.usage(kernel.own);

        let hits = after.hits[Trap::Watchpoint as usize] - before.hits[Trap::Watchpoint as usize];
        let writes = u64::from(WRITES_PER_ROUND) * ROUNDS as u64;
        if hits != writes {
            return Err(Error::refusal(
                format!("watchpoints do not fire properly here: {writes} writes gave {hits} hits"),
                "use a machine or hypervisor that offers debug registers; sandboxes such as gVisor do not",
            ));
        }
        let program_ns = (after.program_ns - before.program_ns) as f64 / hits as f64;
        calibration.trap_ns = (calibration.trap_ns - program_ns).max(0.0);
        tracing::debug!(?calibration, "calibrated watchpoints");
        Ok(calibration)
    }

    /// Returns whether an armed watchpoint slows bulk copies down on this CPU.
    pub fn has_copy_penalty(&self) -> bool {
        self.copy_factor >= MIN_COPY_PENALTY
    }
}

/// Times writes, copies and context switches, each with and without a watchpoint, on one CPU.
fn measure_pinned(program: BorrowedFd) -> io::Result<Calibration> {
    let mut this_cpu = rustix::thread::CpuSet::new();
    this_cpu.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &this_cpu)?;

    let word = AtomicU32::new(0);
    // The destination is half a page out of step with the source. On AMD's CPUs, a copy to just after its
    // source, modulo a page, is slow even with no watchpoint.
    let mut buffer = vec![1_u8; 2 * (COPY_BYTES + PAGE_BYTES)];
    let start = buffer.as_ptr().align_offset(PAGE_BYTES);
    let (source, destination) = buffer[start..].split_at_mut(COPY_BYTES + PAGE_BYTES / 2);
    std::thread::scope(|scope| {
        // A round trip to the thread that is spawned here forces a context switch. That thread starts before
        // the watchpoint exists, so that it does not inherit the watchpoint.
        let (ping, pings) = mpsc::sync_channel(1);
        let (pong, pongs) = mpsc::sync_channel(1);
        scope.spawn(move || pings.iter().try_for_each(|()| pong.send(())));
        let round_trip = || {
            let _ = ping.send(());
            let _ = pongs.recv();
        };

        let mut event = Watchpoint::refcount(word.as_ptr() as u64).open(Pid::own_thread(), program)?;
        let writes = compare(&mut event, WRITES_PER_ROUND, || black_box(&word).store(1, Ordering::Relaxed))?;
        let copies = compare(&mut event, COPIES_PER_ROUND, || bulk_copy(&source[..COPY_BYTES], destination))?;
        let switches = compare(&mut event, SWITCHES_PER_ROUND, round_trip)?;
        Ok(Calibration {
            trap_ns: writes.added_ns(),
            switch_ns: switches.added_ns(),
            copy_factor: copies.armed_ns / copies.unarmed_ns.max(1.0),
        })
    })
}

/// The median time of one piece of work, without and with an armed watchpoint.
struct Medians {
    unarmed_ns: f64,
    armed_ns: f64,
}

impl Medians {
    fn added_ns(&self) -> f64 {
        (self.armed_ns - self.unarmed_ns).max(0.0)
    }
}

/// Times `work` in rounds that alternate between a disabled and an enabled `event`.
fn compare(event: &mut Counter, repeats: u32, mut work: impl FnMut()) -> io::Result<Medians> {
    let mut time = || {
        let start = Instant::now();
        for _ in 0..repeats {
            work();
        }
        start.elapsed().as_nanos() as f64 / f64::from(repeats)
    };
    let mut unarmed = [0.0; ROUNDS];
    let mut armed = [0.0; ROUNDS];
    for round in 0..ROUNDS {
        unarmed[round] = time();
        event.enable()?;
        armed[round] = time();
        event.disable()?;
    }
    let median = |mut times: [f64; ROUNDS]| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1;
    Ok(Medians { unarmed_ns: median(unarmed), armed_ns: median(armed) })
}
