//! Gives a thread real-time priority.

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

/// Runs `work` at real-time priority, if this thread may have that, so that no ordinary task preempts it.
pub fn without_preemption<T>(work: impl FnOnce() -> T) -> T {
    let previous = raise_priority();
    let result = work();
    if let Some(policy) = previous {
        policy.restore();
    }
    result
}
