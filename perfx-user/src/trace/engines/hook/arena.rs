//! Sets up a helper that is about to install itself: gives it its settings, and maps its arena.
//!
//! The helper makes no system call that a seccomp filter could kill it for. So the way in which it gets its
//! arena depends on whether it has a filter that perfx does not have.

use std::io;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::time::Duration;

use perfx_common::hook::{self, HelperSettings, arena_source, callee_mode};
use perfx_common::ring::Arena;
use perfx_results::error::{Error, Result};

use super::engine::{ArenaFile, HookEngine, PlannedArena};
use super::mailbox::Mailbox;
use super::{expressions, seccomp, settings};
use crate::process::Pid;
use crate::sys::arena::{self, MappedArena};

use crate::trace::engines::CalleeMode;
use crate::trace::recorder::{ArenaOrigin, TimeSource};

/// A thread cannot leave its CPU and return in much less than this. So where the helper reads CPU clocks, it
/// does so only for an event that comes later than this after the thread's last one.
const SHORTEST_WAIT: Duration = Duration::from_micros(5);
/// A callee whose calls are shorter than this on average is switched off. Timing it would take about 1 % of its time.
const SHORT_CALLEE: Duration = Duration::from_micros(20);
/// A process gets an arena only if it has room for this many.
const MIN_FREE_ARENAS: u64 = 4;

impl HookEngine<'_> {
    /// Writes all that the helper must know before it installs itself.
    pub(super) fn configure(&self, mailbox: &Mailbox) -> Result<PlannedArena> {
        self.check_address_space()?;
        let is_unfiltered = self.process.threads().into_iter().all(seccomp::has_no_filter_of_its_own);
        let (source, file) = if is_unfiltered && arena::fits_in_a_file() {
            (arena_source::MEMFD, ArenaFile::HelpersMemfd)
        } else if arena::may_open_mappings() {
            (arena_source::ANONYMOUS, ArenaFile::Anonymous)
        } else {
            let memfd = arena::create_memfd().map_err(|error| self.mapping_error(error))?;
            let path = Pid::own().path(&format!("fd/{}", memfd.as_raw_fd()));
            mailbox.write_path(offset_of!(hook::Mailbox, arena_path), &path.to_string_lossy());
            (arena_source::PATH, ArenaFile::OwnMemfd(memfd))
        };

        let clock = self.image.recorder.clock;
        let scheduler =
            self.context.backend.processes().add_helper(&self.process, self.key, mailbox.threads());
        let time_source = match scheduler {
            Some(_) => TimeSource::Scheduler,
            None if is_unfiltered => TimeSource::CpuClock,
            None => TimeSource::None,
        };
        let cpu_reading_ticks =
            if time_source == TimeSource::CpuClock { clock.ticks_in(SHORTEST_WAIT) } else { u64::MAX };

        let settings = HelperSettings {
            pid: self.key.inner_pid().raw().cast_unsigned(),
            follows_forks: self.context.follows_children.into(),
            follows_tests: self.context.splits_by_test.into(),
            counts_queries: self.context.backend.availability().explanations.is_ok().into(),
            takes_traps: self.image.takes_traps().into(),
            uses_cpu_counter: clock.uses_cpu_counter.into(),
            arena_source: source,
            may_advise: is_unfiltered.into(),
            callees: match self.context.callees {
                CalleeMode::Auto => callee_mode::AUTO,
                CalleeMode::All => callee_mode::ALL,
                CalleeMode::None => callee_mode::NONE,
            },
            ..settings::for_helper(&self.runtime, self.context.functions.selection)
        };
        mailbox.write(offset_of!(hook::Mailbox, settings), &[settings]);
        mailbox.write(offset_of!(hook::Mailbox, cpu_reading_ticks), &[cpu_reading_ticks]);
        mailbox.write(offset_of!(hook::Mailbox, short_callee_ticks), &[clock.ticks_in(SHORT_CALLEE)]);
        expressions::reset(mailbox, &self.runtime.layout, self.context.functions.selection);
        mailbox.write(offset_of!(hook::Mailbox, clock_offset_ns), &[self.process.clock_offset_ns()]);
        mailbox.write(offset_of!(hook::Mailbox, is_paused), &[u32::from(!self.is_armed)]);
        mailbox.write(offset_of!(hook::Mailbox, main_stack), &self.main_stack().unwrap_or_default());
        mailbox.write(offset_of!(hook::Mailbox, threads.skips_waits), &[0_u64]);
        let origin = ArenaOrigin {
            process: self.key,
            version: self.runtime.version.number(),
            time_source,
            _scheduler: scheduler,
        };
        Ok(PlannedArena { file, origin })
    }

    /// Maps the arena that the helper has mapped at `address`, and hands it to the recorder.
    pub(super) fn map_arena(&self, planned: PlannedArena, [address, descriptor]: [u64; 2]) -> Result<()> {
        let pid = self.process.pid;
        let file = match planned.file {
            ArenaFile::HelpersMemfd => arena::open_through(&pid.path(&format!("fd/{descriptor}"))),
            ArenaFile::Anonymous => {
                let end = address.wrapping_add(size_of::<Arena>() as u64);
                arena::open_through(&pid.path(&format!("map_files/{address:x}-{end:x}")))
            }
            ArenaFile::OwnMemfd(file) => Ok(file),
        };
        let memory =
            file.and_then(|file| MappedArena::map(&file)).map_err(|error| self.mapping_error(error))?;
        let number = self.image.recorder.rings.add_arena(memory, planned.origin);
        self.write_field(offset_of!(hook::Mailbox, arena_number), number);
        Ok(())
    }

    fn mapping_error(&self, error: io::Error) -> Error {
        let pid = self.process.pid;
        Error::refusal(
            format!("cannot map the memory that the helper in process {pid} records in: {error}"),
            "check perfx's limits on file size and address space with `ulimit -a`, or use the watch engine",
        )
        .with_source(error)
    }

    /// Fails if the arena would take much of what the process's limit on its address space leaves.
    fn check_address_space(&self) -> Result<()> {
        let arena_bytes = size_of::<Arena>() as u64;
        if self.process.free_address_space().is_none_or(|free| free >= MIN_FREE_ARENAS * arena_bytes) {
            return Ok(());
        }
        Err(Error::refusal(
            format!(
                "process {} is too near its limit on address space for the helper to map {} MiB",
                self.process.pid,
                arena_bytes >> 20
            ),
            "raise that limit (`ulimit -v`), or use the watch engine",
        ))
    }

    /// Binds the ring of a forked child, in case the pid in that ring is from another namespace.
    pub(super) fn bind_inherited_ring(&self) -> Option<()> {
        let rings = &self.image.recorder.rings;
        if rings.get(self.key).is_none() {
            let mailbox = self.active_mailbox()?;
            let index = usize::try_from(mailbox.report()?.ring.checked_sub(1)?).ok()?;
            rings.bind_by_mailbox(self.key, mailbox.field(offset_of!(hook::Mailbox, arena_number))?, index);
        }
        Some(())
    }
}
