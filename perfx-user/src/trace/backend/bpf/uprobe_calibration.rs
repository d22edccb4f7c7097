//! Checks that uprobes fire on this machine and measures their cost, by probing two of perfx's own functions.

use std::hint::black_box;
use std::time::Instant;

use perfx_common::cookie::STEPPED;
use perfx_common::process::Trap;
use perfx_results::error::{Context, Error, Result};

use super::loader::BpfObject;
use super::uprobes::Uprobes;
use crate::arch::{emulated_function, stepped_function};
use crate::process::{Pid, Process};
use crate::trace::backend::Point;
use crate::trace::privileges;

const ROUNDS: usize = 9;
const CALLS_PER_ROUND: u32 = 32;

/// Returns the nanoseconds that a hit costs without the program's own time: first on an instruction that
/// the kernel emulates, and then on one that it single-steps.
pub fn calibrate(kernel: &BpfObject) -> Result<[f64; 2]> {
    privileges::check_for_uprobes()?;
    let before = kernel.usage(kernel.own);
    let _uprobes = probe_own_functions(kernel)?;
    let call_ns = [median_call_ns(emulated_function), median_call_ns(stepped_function)];
    let after = kernel.usage(kernel.own);

    let calls = ROUNDS as u64 * u64::from(CALLS_PER_ROUND);
    let hits =
        [Trap::Emulated, Trap::Stepped].map(|trap| after.hits[trap as usize] - before.hits[trap as usize]);
    if hits != [calls; 2] {
        return Err(Error::refusal(
            format!(
                "uprobes do not fire properly here: {} probes gave {} hits",
                2 * calls,
                hits[0] + hits[1]
            ),
            "use the watch engine",
        ));
    }
    let program_ns = (after.program_ns - before.program_ns) as f64 / (2 * calls) as f64;
    let [emulated_ns, stepped_ns] = call_ns.map(|total| (total - program_ns).max(0.0));
    tracing::debug!(emulated_ns, stepped_ns, program_ns, "calibrated uprobes");
    Ok([emulated_ns, stepped_ns])
}

fn probe_own_functions(kernel: &BpfObject) -> Result<Uprobes> {
    let own = Process::open(Pid::own())?;
    let emulated = emulated_function as *const () as u64;
    let stepped = stepped_function as *const () as u64;
    let mut mappings = own.mappings()?.into_iter();
    let mapping =
        mappings.find(|mapping| mapping.range.contains(&emulated) && mapping.range.contains(&stepped));
    let mapping = mapping.ok_or("it is not mapped").or_fail("find perfx's own code")?;
    let file = own.open_mapped(&mapping).or_fail("open perfx's own file")?;
    let program = kernel.uprobe_program("native")?;
    let point = |address: u64, cookie| Point {
        offset: address - mapping.range.start + mapping.file_offset,
        semaphore: 0,
        cookie,
    };
    // Both uprobes are set in one request, since each request takes the kernel tens of milliseconds.
    let mut uprobes = Uprobes::default();
    uprobes.add(&file, &[point(emulated, 0), point(stepped, STEPPED)], Some(own.pid), &program)?;
    Ok(uprobes)
}

fn median_call_ns(function: extern "C" fn()) -> f64 {
    let mut times = [0.0; ROUNDS];
    for time in &mut times {
        let start = Instant::now();
        for _ in 0..CALLS_PER_ROUND {
            black_box(function)();
        }
        *time = start.elapsed().as_nanos() as f64 / f64::from(CALLS_PER_ROUND);
    }
    *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
}
