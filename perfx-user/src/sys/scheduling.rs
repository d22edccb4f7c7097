//! Gives a thread real-time priority, or short time slices.

/// One of the kernel's scheduling policies for ordinary threads.
#[derive(Clone, Copy)]
pub struct Policy(libc::c_int);

impl Policy {
    /// Puts the calling thread back under this policy.
    pub fn restore(self) {
        set_policy(self.0, 0);
    }
}

/// Gives the calling thread the lowest real-time priority. Returns its previous policy, or `None` if
/// nothing has changed: the thread lacks the right, or is not an ordinary one.
pub fn raise_priority() -> Option<Policy> {
    // SAFETY: the call takes only a number.
    let previous = unsafe { libc::sched_getscheduler(0) };
    let is_ordinary = [libc::SCHED_OTHER, libc::SCHED_BATCH, libc::SCHED_IDLE].contains(&previous);
    (is_ordinary && set_policy(libc::SCHED_FIFO, 1)).then_some(Policy(previous))
}

fn set_policy(policy: libc::c_int, sched_priority: libc::c_int) -> bool {
    // SAFETY: the call only reads the parameter, and affects only the calling thread.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) == 0 }
}

/// Asks for the shortest time slices for the calling thread, which needs no privilege. From Linux 6.12, such a
/// thread preempts others as soon as it wakes, and gets no more CPU time for it. Older kernels ignore this.
pub fn shorten_time_slice() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    const SIZE: u32 = size_of::<libc::sched_attr>() as u32;
    // SAFETY: the structure holds only numbers, and each call is given its size. Both calls affect only the
    // calling thread.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, SIZE, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER.cast_unsigned()
        {
            attributes.sched_runtime = SHORTEST_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Runs `work` at real-time priority, if this thread may have that, so that no ordinary task preempts it.
pub fn without_preemption<T>(work: impl FnOnce() -> T) -> T {
    let previous = raise_priority();
    let result = work();
    if let Some(policy) = previous {
        policy.restore();
    }
    result
}
