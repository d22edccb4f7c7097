//! The probe point, and questions to perfx.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::protocol::{Mailbox, Settings, action, question};
use crate::{python, thread_local};

/// A perfx that is stopped holds the target up for this long, once.
const PATIENCE_MICROSECONDS: u32 = 3_000_000;
const UPROBE: u8 = 0xcc;

#[unsafe(export_name = "perfx_mailbox")]
// SAFETY: it holds only integers.
pub static mut MAILBOX: Mailbox = unsafe { core::mem::zeroed() };

static SERIAL: AtomicU32 = AtomicU32::new(0);
/// The thread that holds the turn, or zero.
static HOLDER: AtomicU64 = AtomicU64::new(0);
/// The question that perfx failed to answer in time, if it has not caught up since.
static OVERDUE: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    fn dlsym(library: usize, name: *const core::ffi::c_char) -> usize;
}

const FUTEX: u64 = 202;
const FUTEX_WAIT_PRIVATE: u64 = 128;

/// The helper's only system call. A program may install a seccomp filter at any time, and Python's
/// own locks need this one. Not through libc, which would change `errno`, and may be traced.
unsafe fn sleep(microseconds: u32) {
    let (never_woken, length) = (0_u32, [0, 1_000 * u64::from(microseconds)]);
    core::arch::asm!(
        "syscall", inlateout("rax") FUTEX => _, in("rdi") &raw const never_woken, in("rsi") FUTEX_WAIT_PRIVATE,
        in("rdx") 0_u64, in("r10") &raw const length, lateout("rcx") _, lateout("r11") _, options(nostack)
    );
}

/// The kernel emulates a one-byte `nop`, which is much cheaper than stepping an instruction.
#[unsafe(naked)]
#[unsafe(export_name = "perfx_probe")]
pub extern "C" fn probe(action: u64, session: u64, first: u64, second: u64, third: u64, fourth: u64) {
    core::arch::naked_asm!("nop", "ret")
}

/// Whether a uprobe is on the probe point.
#[inline]
pub unsafe fn is_heard() -> bool {
    (probe as *const u8).read_volatile() == UPROBE
}

#[inline]
pub unsafe fn load(word: *mut u32) -> u32 {
    AtomicU32::from_ptr(word).load(Ordering::Acquire)
}

#[inline]
pub unsafe fn store(word: *mut u32, value: u32) {
    AtomicU32::from_ptr(word).store(value, Ordering::Release);
}

/// They change only while the helper is not installed.
#[inline]
#[allow(static_mut_refs)]
pub unsafe fn settings() -> &'static Settings {
    &MAILBOX.settings
}

pub unsafe fn symbol(name: &core::ffi::CStr) -> Option<usize> {
    Some(dlsym(0, name.as_ptr())).filter(|&address| address != 0)
}

/// Says something that needs no answer.
pub fn tell(question: u64, first: u64, second: u64) {
    probe(action::ASK, 0, question, 0, first, second);
}

/// Polls until `is_done`, for a bounded time.
unsafe fn wait_until(mut is_done: impl FnMut() -> bool) -> bool {
    let (mut waited, mut done) = (0, is_done());
    while !done && waited < PATIENCE_MICROSECONDS && is_heard() {
        let pause = (waited / 8).clamp(50, 5_000);
        sleep(pause);
        waited += pause;
        done = is_done();
    }
    done
}

/// Whether perfx answered in time.
unsafe fn exchange(question: u64, first: u64, second: u64) -> bool {
    let overdue = OVERDUE.load(Ordering::Relaxed);
    let is_behind = overdue != 0 && load(&raw mut MAILBOX.answered) != overdue
        || load(&raw mut MAILBOX.is_paused) == Mailbox::AWAY;
    if !is_heard() || is_behind && question != question::HELLO {
        return false;
    }
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
    probe(action::ASK, 0, question, serial.into(), first, second);
    let answered = wait_until(|| load(&raw mut MAILBOX.answered) == serial);
    OVERDUE.store(if answered { 0 } else { serial }, Ordering::Relaxed);
    answered
}

pub unsafe fn ask_after_each_fork() {
    type Handler = Option<unsafe extern "C" fn()>;
    unsafe extern "C" fn in_the_child() {
        // The holder has stayed in the parent.
        HOLDER.store(0, Ordering::Relaxed);
        store(&raw mut MAILBOX.report.is_busy, 0);
        if settings().asks_after_fork != 0 && crate::is_wanted() {
            exchange(question::FORKED, 0, 0);
        }
    }
    // glibc exports only the first, which takes one more argument.
    if let Some(register) = symbol(c"__register_atfork").or_else(|| symbol(c"pthread_atfork")) {
        let register: extern "C" fn(Handler, Handler, Handler, usize) = core::mem::transmute(register);
        register(None, None, Some(in_the_child), 0);
    }
}

/// The right to ask, and to change the helper's state.
pub struct Turn(());

impl Turn {
    unsafe fn own_name() -> u64 {
        thread_local::thread_pointer() as u64
    }

    pub unsafe fn take() -> Option<Self> {
        HOLDER.compare_exchange(0, Self::own_name(), Ordering::Acquire, Ordering::Relaxed).ok()?;
        store(&raw mut MAILBOX.report.is_busy, 1);
        Some(Self(()))
    }

    /// `None` if this thread has the turn already, further down its stack.
    pub unsafe fn wait() -> Option<Self> {
        let mut turn = Self::take();
        if turn.is_none() && HOLDER.load(Ordering::Relaxed) != Self::own_name() {
            // The holder needs the GIL to finish.
            let thread = python::PyEval_SaveThread();
            wait_until(|| {
                turn = Self::take();
                turn.is_some()
            });
            python::PyEval_RestoreThread(thread);
        }
        turn
    }

    /// Keeps the GIL meanwhile, so that what perfx reads, and answers, stays true.
    #[allow(clippy::unused_self)]
    pub unsafe fn ask(&self, question: u64, first: u64, second: u64) -> bool {
        exchange(question, first, second)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // SAFETY: the mailbox is static, and this word is only ever accessed atomically.
        unsafe { store(&raw mut MAILBOX.report.is_busy, 0) };
        HOLDER.store(0, Ordering::Release);
    }
}
