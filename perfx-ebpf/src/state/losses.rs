//! Counts the calls that could not be reported, by cause.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use perfx_common::process::{LOSS_CAUSES, Loss};

use crate::bpf::{self, entry};

#[map]
static LOST: Array<[u64; LOSS_CAUSES]> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn count(cause: Loss) {
    add(cause, 1);
}

#[inline(always)]
pub fn add(cause: Loss, change: i64) {
    if let Some(lost) = entry(LOST.get_ptr_mut(0)) {
        bpf::add(&mut lost[cause as usize], change.cast_unsigned());
    }
}
