//! Proves that watchpoints fire here, and measures what they cost, on perfx's own threads.

use std::hint::black_box;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use perf_event::Counter;
use perfx_common::process::Trap;
use perfx_results::error::{Error, Result};

use super::watchpoints::{self, Watched};
use crate::process::Pid;
use crate::trace::backend::bpf::loader::Kernel;

const ROUNDS: usize = 9;
const WRITES: u32 = 100;
const COPIES: u32 = 8;
const COPY_BYTES: usize = 64 << 10;
const PAGE_BYTES: usize = 4096;
const HANDOVERS: u32 = 20;
/// Anything less is within the noise of this measurement.
const LEAST_PENALTY: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
pub struct Calibration {
    /// One hit, without the program's own time.
    pub trap_ns: f64,
    /// What one armed watchpoint adds to a thread's leaving a CPU and coming back.
    pub switch_ns: f64,
    /// How many times longer a bulk copy takes while a watchpoint is armed.
    pub copy_factor: f64,
}

impl Calibration {
    pub fn measure(kernel: &Kernel) -> Result<Self> {
        let (program, before) = (kernel.program("watch_nothing")?, kernel.usage(kernel.own));
        let program = program.as_fd();
        // On a thread of its own, so that pinning it to one CPU ends with it.
        let measured = std::thread::scope(|scope| scope.spawn(|| compare(program)).join());
        let mut calibration = measured
            .unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
            .map_err(|error| watchpoints::explain(&error))?;
        let after = kernel.usage(kernel.own);
        let hits = after.hits[Trap::Watchpoint as usize] - before.hits[Trap::Watchpoint as usize];
        let writes = u64::from(WRITES) * ROUNDS as u64;
        if hits != writes {
            return Err(Error::refusal(
                format!("watchpoints do not fire properly here: {writes} writes gave {hits} hits"),
                "use a machine or hypervisor that offers debug registers; sandboxes such as gVisor do not",
            ));
        }
        calibration.trap_ns -=
            ((after.program_ns - before.program_ns) as f64 / hits as f64).min(calibration.trap_ns);
        Ok(calibration)
    }

    pub fn has_copy_penalty(&self) -> bool {
        self.copy_factor >= LEAST_PENALTY
    }
}

fn compare(program: BorrowedFd) -> io::Result<Calibration> {
    let mut here = rustix::thread::CpuSet::new();
    here.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &here)?;

    let word = AtomicU32::new(0);
    // On AMD's CPUs a copy to just after its source, modulo a page, is as slow with no watchpoint.
    let mut room = vec![1_u8; 2 * (COPY_BYTES + PAGE_BYTES)];
    let start = room.as_ptr().align_offset(PAGE_BYTES);
    let (source, copy) = room[start..].split_at_mut(COPY_BYTES + PAGE_BYTES / 2);
    std::thread::scope(|scope| {
        // Started before the watchpoint exists, so that it inherits none.
        let (ask, asked) = std::sync::mpsc::sync_channel(1);
        let (answer, answered) = std::sync::mpsc::sync_channel(1);
        scope.spawn(move || asked.iter().try_for_each(|()| answer.send(())));

        let mut event = Watched::count(word.as_ptr() as u64).open(Pid::own_thread(), program)?;
        let writes = unarmed_and_armed(&mut event, WRITES, || black_box(&word).store(1, Ordering::Relaxed))?;
        let copies = unarmed_and_armed(&mut event, COPIES, || bulk_copy(&source[..COPY_BYTES], copy))?;
        let handovers = unarmed_and_armed(&mut event, HANDOVERS, || _ = (ask.send(()), answered.recv()))?;
        Ok(Calibration {
            trap_ns: (writes.1 - writes.0).max(0.0),
            switch_ns: (handovers.1 - handovers.0).max(0.0),
            copy_factor: copies.1 / copies.0.max(1.0),
        })
    })
}

/// The median time of `work` in nanoseconds, from interleaved rounds.
fn unarmed_and_armed(event: &mut Counter, repeats: u32, mut work: impl FnMut()) -> io::Result<(f64, f64)> {
    let mut time = || {
        let start = Instant::now();
        (0..repeats).for_each(|_| work());
        start.elapsed().as_nanos() as f64 / f64::from(repeats)
    };
    let (mut unarmed, mut armed) = ([0.0; ROUNDS], [0.0; ROUNDS]);
    for round in 0..ROUNDS {
        unarmed[round] = time();
        event.enable()?;
        armed[round] = time();
        event.disable()?;
    }
    let median = |mut times: [f64; ROUNDS]| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1;
    Ok((median(unarmed), median(armed)))
}

/// `memcpy` picks its instructions by CPU and size; this must be the one in question.
fn bulk_copy(source: &[u8], destination: &mut [u8]) {
    // SAFETY: both slices are valid for the length copied, and cannot overlap.
    unsafe {
        std::arch::asm!(
            "rep movsb",
            inout("rcx") source.len().min(destination.len()) => _,
            inout("rsi") source.as_ptr() => _,
            inout("rdi") destination.as_mut_ptr() => _,
            options(nostack, preserves_flags),
        );
    }
}
