//! The ring buffers for events that user space must handle at once. Each record wakes the thread that waits
//! on its buffer.

use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use perfx_common::process::{Notice, notice};

use crate::bpf;

#[map]
static NOTICES: RingBuf = RingBuf::with_byte_size(256 << 10, 0);
/// The execs of traced processes. User space has two threads, the *exec listeners*, that load the helper
/// into each new Python. Each listener has its own buffer.
#[map]
static EXECS_0: RingBuf = RingBuf::with_byte_size(32 << 10, 0);
#[map]
static EXECS_1: RingBuf = RingBuf::with_byte_size(32 << 10, 0);

/// Sends a notice, or drops it if the buffer is full. If the dropped notice was about a new process, user
/// space finds the process at its next scan.
#[inline(always)]
pub fn send(kind: u32, process: u64, at_ns: u64, words: [u64; 4]) {
    submit(&NOTICES, Notice { process, at_ns, words, kind, unused: 0 });
}

/// Tells both exec listeners that the running process has called `exec`. The notice's first word is the
/// process's pid in the initial namespace. `process` is zero if the process has no key yet.
#[inline(always)]
pub fn send_to_exec_listeners(process: u64) {
    let words = [bpf::current_tgid().into(), 0, 0, 0];
    let exec = Notice { process, at_ns: bpf::now_ns(), words, kind: notice::EXECUTED, unused: 0 };
    submit(&EXECS_0, exec);
    submit(&EXECS_1, exec);
}

#[inline(always)]
fn submit(ring: &RingBuf, notice: Notice) {
    if let Some(mut slot) = ring.reserve::<Notice>(0) {
        slot.write(notice);
        slot.submit(0);
    }
}
