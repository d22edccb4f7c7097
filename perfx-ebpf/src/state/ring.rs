//! The ring buffer that carries completed calls and telemetry marks to user space.
//!
//! Both kinds share one buffer, which keeps each thread's records in order. User space polls it, because
//! waking a reader would cost the target an interrupt for each record.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;

/// This holds 35,000 calls, which is several polls' worth at the highest rate that traps allow.
const RING_BYTES: u32 = 4 << 20;

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// Returns whether the buffer is less than half full. The other half is reserved for calls, because a lost
/// mark matters less: its call is still timed, and only lacks an explanation.
#[inline(always)]
pub fn has_room_for_marks() -> bool {
    RECORDS.query(BPF_RB_AVAIL_DATA.into()) < u64::from(RING_BYTES / 2)
}

/// Sends the first `length` bytes of a record, which must have no padding.
#[inline(always)]
pub fn send_start<T>(record: &T, length: usize) {
    // SAFETY: No more is read than the record holds.
    let bytes =
        unsafe { core::slice::from_raw_parts((&raw const *record).cast::<u8>(), length.min(size_of::<T>())) };
    let _ = RECORDS.output::<[u8]>(bytes, BPF_RB_NO_WAKEUP.into());
}
