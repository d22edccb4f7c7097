//! Maps the arena, and claims this process's ring in it.

use core::ptr::null;
use core::sync::atomic::Ordering::Relaxed;

use crate::hook::arena_source;
use crate::kernel::{self, Access, Descriptor};

use crate::mailbox::{MAILBOX, settings};
use crate::ring::{Arena, Ring};
use crate::static_cell::Shared;
use crate::{clock, libc};

/// The arena is never unmapped, since a seccomp filter might not allow that. The next one takes its place.
static ARENA: Shared<*const Arena> = Shared::new(null());
static RING: Shared<Option<&'static Ring>> = Shared::new(None);

/// Maps a new arena. `share` is given the arena's address and descriptor, and returns whether perfx has mapped
/// it too.
pub unsafe fn map(share: impl FnOnce(u64, u64) -> bool) -> Option<()> {
    let file = match settings().arena_source {
        arena_source::MEMFD => Some(Descriptor::create_memfd(c"perfx")?),
        arena_source::PATH => {
            Some(Descriptor::open((&raw const MAILBOX.arena_path).cast(), Access::ReadAndWrite)?)
        }
        _ => None,
    };
    leave_ring();
    ARENA.set(kernel::map_shared(file.as_ref(), Access::ReadAndWrite, ARENA.get())?);
    // A new `memfd` is empty until perfx has given it its size, so it must not be touched unless perfx agrees.
    let descriptor = file.as_ref().map_or(0, |file| file.0);
    share(ARENA.get() as u64, descriptor as u64).then_some(())
}

/// Returns the arena, which must have been mapped.
#[inline]
pub unsafe fn get() -> &'static Arena {
    &*ARENA.get()
}

/// Returns this process's ring, unless it has none.
#[inline]
pub unsafe fn ring() -> Option<&'static Ring> {
    RING.get()
}

pub unsafe fn ring_index() -> usize {
    (MAILBOX.state.ring as usize).wrapping_sub(1)
}

/// Stops using the ring, and returns it.
pub unsafe fn leave_ring() -> Option<&'static Ring> {
    MAILBOX.state.ring = 0;
    RING.replace(None)
}

/// Claims a ring, unless none is free. The ring of the `parent` is given in a forked child.
pub unsafe fn claim_ring(parent: Option<&Ring>) {
    let index = get().claim_ring(|ring| {
        ring.claimed_ticks.store(clock::ticks(), Relaxed);
        let Some(parent) = parent else { return ring.pid.store(settings().pid, Relaxed) };
        // The only thread of a forked child has the child's pid as its id. The first process of a new pid
        // namespace has the pid 1.
        let pid = libc::thread_id();
        ring.pid.store(pid, Relaxed);
        for (own, inherited) in ring.levels.iter().zip(&parent.fork_levels) {
            if let level @ 1.. = inherited.load(Relaxed) {
                own.store(level, Relaxed);
            }
        }
        ring.parent_pid.store(parent.pid.load(Relaxed), Relaxed);
        ring.is_in_other_namespace
            .store(parent.is_in_other_namespace.load(Relaxed) | u32::from(pid == 1), Relaxed);
    });
    MAILBOX.state.ring = index.map_or(0, |index| index as u64 + 1);
    RING.set(index.map(|index| get().ring(index)));
}
