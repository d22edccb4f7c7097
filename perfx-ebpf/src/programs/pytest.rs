//! Tells user space which test pytest is running. pytest puts the test's id in the environment variable
//! `PYTEST_CURRENT_TEST`, so this program runs on `setenv` and `unsetenv`.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use perfx_common::hook::TEXT_BYTES;
use perfx_common::process::Loss;
use perfx_common::python::ReadMemory;
use perfx_common::telemetry::marks::{MarkHeader, TestChange, record};

use crate::memory::UserMemory;
use crate::state::ring::RECORDS;
use crate::state::{losses, threads};
use crate::{arch, bpf};

/// The name of the variable, as words.
const NAME: [u64; 3] = [
    u64::from_le_bytes(*b"PYTEST_C"),
    u64::from_le_bytes(*b"URRENT_T"),
    u64::from_le_bytes(*b"EST\0\0\0\0\0"),
];

/// Sends the new value of the variable. The probe's cookie is zero for `unsetenv`, which has no value.
#[uprobe]
fn current_test(context: ProbeContext) -> u32 {
    let mut name = [0; 3];
    UserMemory.copy(arch::argument::<0>(&context), &mut name, 20);
    if (name[0] ^ NAME[0]) | (name[1] ^ NAME[1]) | (name[2] ^ NAME[2]) != 0 {
        return 0;
    }
    let Some(thread) = threads::current() else { return 0 };
    let value = if bpf::cookie(&context) == 0 { 0 } else { arch::argument::<1>(&context) };
    let Some(mut slot) = RECORDS.reserve::<TestChange>(0) else {
        losses::count(Loss::RingBufferFull);
        return 0;
    };
    let change = slot.as_mut_ptr();
    // SAFETY: This program has reserved the slot, and the read writes no more than the id holds. It leaves
    // an empty string if it fails.
    unsafe {
        (*change).header =
            MarkHeader { record: record::TEST, process: thread.process, ..MarkHeader::default() };
        helper::bpf_probe_read_user_str((&raw mut (*change).id).cast(), TEXT_BYTES as u32, value as *const _);
    }
    slot.submit(BPF_RB_NO_WAKEUP.into());
    0
}
