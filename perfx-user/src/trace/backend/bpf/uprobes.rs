//! Uprobes, by file and offset. They need no tracefs, and go when perfx does.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::thread::JoinHandle;
use std::time::Instant;

use perfx_common::native::{AFTER_RETURN, STEPPED};
use perfx_common::process::Trap;
use perfx_results::error::{Context, Error, Result};

use super::loader::Kernel;
use super::probe_table::{Kind, ProcessProbes};
use super::{links, privileges};
use crate::process::{Pid, Process};

#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub offset: u64,
    /// The file offset of a USDT probe's counter, which the kernel raises; or zero.
    pub semaphore: u64,
    /// What the program gets. See [`perfx_common::native`].
    pub cookie: u64,
}

pub struct Program {
    pub descriptor: OwnedFd,
    /// It is loaded for links of many uprobes, and not for perf events.
    pub takes_many: bool,
}

#[derive(Default)]
pub struct Uprobes {
    /// Each uprobe lasts until its link is dropped.
    links: Vec<Box<dyn Send>>,
    guarded: Option<ProcessProbes>,
    closer: Option<JoinHandle<()>>,
}

impl Uprobes {
    /// The guard and the watchdog can take these out too, and then close the process's gate.
    pub fn guarded(probes: ProcessProbes) -> Self {
        Self { links: Vec::new(), guarded: Some(probes), closer: None }
    }

    fn keep(&mut self, link: OwnedFd) -> io::Result<()> {
        self.links.push(match self.guarded {
            Some(probes) => Box::new(probes.register(Kind::Uprobe, link)?),
            None => Box::new(link),
        });
        Ok(())
    }

    /// In one process, or in all that map the file. The points take effect in their order.
    pub fn add(
        &mut self,
        file: &File,
        points: &[Point],
        process: Option<Pid>,
        program: &Program,
    ) -> Result<()> {
        // A uprobe that is still closing would report each hit a second time.
        drop(self.closer.take().map(JoinHandle::join));
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).or_fail("name a file")?;
        let (descriptor, takes_many) = (program.descriptor.as_fd(), program.takes_many);
        for alike in
            points.chunk_by(|left, right| takes_many && (left.cookie ^ right.cookie) & AFTER_RETURN == 0)
        {
            let linked = if takes_many {
                links::link_many(descriptor, &path, alike, process)
            } else {
                links::link_one(descriptor, &path, &alike[0], process)
            };
            match linked.and_then(|link| self.keep(link)) {
                Ok(()) => {}
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => return Err(explain(&error)),
            }
        }
        Ok(())
    }

    pub fn is_closing(&self) -> bool {
        self.closer.as_ref().is_some_and(|closer| !closer.is_finished())
    }

    /// The kernel takes a uprobe out at once, but may then hold the closing thread for a while.
    pub fn clear(&mut self) {
        if !self.links.is_empty() {
            let links = std::mem::take(&mut self.links);
            self.closer = std::thread::Builder::new().spawn(move || drop(links)).ok();
        }
    }
}

impl Drop for Uprobes {
    fn drop(&mut self) {
        self.clear();
    }
}

fn explain(error: &io::Error) -> Error {
    privileges::denied(error, "set a uprobe").unwrap_or_else(|| {
        Error::refusal(
            format!("cannot set a uprobe: {error}"),
            "perfx needs Linux 5.15 or later with UPROBE_EVENTS, and /sys mounted",
        )
    })
}

/// Starts with an instruction that the kernel emulates.
#[unsafe(naked)]
extern "C" fn emulated() {
    std::arch::naked_asm!("nop", "ret")
}

/// Starts with one that it single-steps.
#[unsafe(naked)]
extern "C" fn stepped() {
    std::arch::naked_asm!("ret")
}

/// Proves that uprobes fire, and returns what each kind of trap costs.
pub fn calibrate(kernel: &Kernel) -> Result<[f64; 2]> {
    const ROUNDS: usize = 9;
    const CALLS: u32 = 32;
    privileges::check_for_uprobes()?;
    let (own, specimens) = (Process::open(Pid::own())?, [emulated as extern "C" fn(), stepped]);
    let addresses = specimens.map(|specimen| specimen as *const () as u64);
    let mapping =
        own.mappings()?.into_iter().find(|mapping| addresses.iter().all(|at| mapping.range.contains(at)));
    let mapping = mapping.ok_or("it is not mapped").or_fail("find perfx's own code")?;
    let (file, program) =
        (own.open_mapped(&mapping).or_fail("open perfx's own file")?, kernel.uprobe_program("native")?);
    let points = [(addresses[0], 0), (addresses[1], STEPPED)].map(|(address, cookie)| Point {
        offset: address - mapping.range.start + mapping.file_offset,
        cookie,
        ..Point::default()
    });

    // Both at once, since the kernel takes tens of milliseconds over each request.
    let (mut uprobes, before) = (Uprobes::default(), kernel.usage(kernel.own));
    uprobes.add(&file, &points, Some(own.pid), &program)?;
    let totals = specimens.map(|specimen| {
        let mut times = [0.0; ROUNDS].map(|_| {
            let start = Instant::now();
            (0..CALLS).for_each(|_| std::hint::black_box(specimen)());
            start.elapsed().as_nanos() as f64 / f64::from(CALLS)
        });
        *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
    });
    let (after, calls) = (kernel.usage(kernel.own), ROUNDS as u64 * u64::from(CALLS));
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
    Ok(totals.map(|total| (total - program_ns).max(0.0)))
}
