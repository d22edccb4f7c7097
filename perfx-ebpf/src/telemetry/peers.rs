//! Sends the records that name what a wait is for: a socket's peer, a file, or another process.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use perfx_common::calls::TracedThread;
use perfx_common::telemetry::marks::record;
use perfx_common::telemetry::peer::{self, PeerHeader, PeerRecord, Socket, kind};
use perfx_common::telemetry::waits::Waker;

use super::marks;
use crate::bpf::entry;
use crate::memory::KernelMemory;
use crate::state::ring;
use crate::task::kernel_layout;

/// The buffer for programs that run with interrupts off.
#[map]
static PEER_BUFFER: PerCpuArray<PeerRecord> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn new_record(thread: &TracedThread, now_ns: u64) -> Option<&'static mut PeerRecord> {
    let record = entry(PEER_BUFFER.get_ptr_mut(0)).filter(|_| ring::has_room_for_marks())?;
    record.head = PeerHeader { header: marks::header(thread, record::PEER, now_ns), ..PeerHeader::default() };
    Some(record)
}

#[inline(always)]
pub fn send(record: &PeerRecord, name_bytes: usize) {
    ring::send_start(record, size_of::<PeerHeader>() + name_bytes);
}

/// Names the peer of the socket on which the thread waits, and returns the socket's number.
#[inline(always)]
pub fn name_socket(thread: &TracedThread, file: u64, now_ns: u64) -> Option<u64> {
    let record = new_record(thread, now_ns)?;
    let name_bytes = Socket::of_file(&KernelMemory, &kernel_layout()?.file, file).describe(record)?;
    send(record, name_bytes);
    Some(record.head.subject)
}

#[inline(always)]
pub fn name_file(thread: &TracedThread, file: u64, now_ns: u64) -> Option<()> {
    let record = new_record(thread, now_ns)?;
    let name_bytes = peer::describe_file(&KernelMemory, &kernel_layout()?.file, file, record);
    send(record, name_bytes);
    Some(())
}

/// Names the process that ends the wait of `woken`.
#[inline(always)]
pub fn name_process(woken: &TracedThread, waker: Waker, now_ns: u64) -> Option<()> {
    let record = new_record(woken, now_ns)?;
    record.head.kind = kind::PROCESS;
    record.head.subject = waker.process;
    [record.name[0][0], record.name[0][1]] = waker.command;
    send(record, size_of_val(&waker.command));
    Some(())
}
