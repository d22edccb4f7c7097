//! The program on `setenv` and `unsetenv`, through which pytest says which test it is running.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use perfx_common::process::Loss;
use perfx_common::python::Memory;
use perfx_common::telemetry::marks::{Head, TEST_ID_BYTES, TestChange, record};

use crate::accounting::{self, CALLS};
use crate::kernel::{self, UserMemory, context_word, register};
use crate::processes;

const NAME: [u64; 3] = [
    u64::from_le_bytes(*b"PYTEST_C"),
    u64::from_le_bytes(*b"URRENT_T"),
    u64::from_le_bytes(*b"EST\0\0\0\0\0"),
];

/// The cookie is zero for `unsetenv`.
#[uprobe]
fn current_test(context: ProbeContext) -> u32 {
    let mut name = [0; 3];
    UserMemory.copy(context_word::<{ register::RDI }>(&context), &mut name, 20);
    let is_it = (name[0] ^ NAME[0]) | (name[1] ^ NAME[1]) | (name[2] ^ NAME[2]) == 0;
    let Some(thread) = is_it.then(processes::this_thread).flatten() else { return 0 };
    let value = if kernel::cookie(&context) == 0 { 0 } else { context_word::<{ register::RSI }>(&context) };
    let Some(mut slot) = CALLS.reserve::<TestChange>(0) else {
        accounting::lose(Loss::RingBufferFull);
        return 0;
    };
    let change = slot.as_mut_ptr();
    // SAFETY: the slot is ours, and the helper writes no more than the id's room. It leaves an empty
    // text if it cannot read one.
    unsafe {
        (*change).head = Head { record: record::TEST, process: thread.process, ..Head::default() };
        helper::bpf_probe_read_user_str(
            (&raw mut (*change).id).cast(),
            TEST_ID_BYTES as u32,
            value as *const _,
        );
    }
    slot.submit(BPF_RB_NO_WAKEUP.into());
    0
}
