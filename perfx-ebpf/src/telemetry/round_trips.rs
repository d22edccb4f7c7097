//! Finds the round trips on the sockets that a traced process has opened. A round trip is a send, and the next
//! receive on the same socket.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{LruHashMap, PerCpuArray};
use perfx_common::calls::TracedThread;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::record;
use perfx_common::telemetry::peer::{PeerHeader, PeerRecord, Socket, SocketState, flag};

use super::stacks::{self, Heading, StackBuffer};
use super::{helper, marks, peers};
use crate::bpf::{self, entry};
use crate::memory::KernelMemory;
use crate::state::{processes, ring};
use crate::task::{Task, kernel_layout};

/// The outbound sockets, by their numbers.
#[map]
static SOCKETS: LruHashMap<u64, SocketState> = LruHashMap::with_max_entries(8_192, 0);
/// The kernel never runs one program twice at once on a CPU, so each of the two has a buffer of its own.
#[map]
static SOCKET_STACKS: PerCpuArray<StackBuffer> = PerCpuArray::with_max_entries(2, 0);
const FOR_SEND: u32 = 0;
const FOR_RECEIVE: u32 = 1;
#[map]
static REPLY_BUFFER: PerCpuArray<PeerRecord> = PerCpuArray::with_max_entries(1, 0);

/// Returns the socket at this address, if it is outbound and the thread's probes are armed.
#[inline(always)]
fn outbound_socket(thread: &TracedThread, address: u64) -> Option<Socket<'static, KernelMemory>> {
    let socket = Socket { memory: &KernelMemory, layout: &kernel_layout()?.file, address };
    (!socket.is_inbound() && processes::open_window(thread.process).is_some()).then_some(socket)
}

/// Unlike [`marks::is_in_call`], this needs no lookup. A call that can no longer be reported only gets a mark too many.
#[inline(always)]
fn is_in_call(thread: &TracedThread) -> bool {
    bpf::reread(&thread.current) | bpf::reread(&thread.telemetry.helper_outermost) != 0
}

#[inline(always)]
fn send_stack(thread: &mut TracedThread, buffer: u32, socket: u64, now_ns: u64) -> Option<()> {
    let buffer = entry(SOCKET_STACKS.get_ptr_mut(buffer))?;
    let task = Task::current()?;
    let heading = Heading { record: record::SEND, cause: Cause::Network, subject: socket };
    // The record is needed for the count, even if the overhead guard leaves no time for its frames.
    let depth = if helper::skips_waits(thread) {
        buffer.begin(thread, &task, heading, now_ns).map(|()| 0)?
    } else {
        stacks::walk(buffer, thread, &task, heading, now_ns)?
    };
    buffer.send(depth);
    buffer.send_addresses(depth);
    Some(())
}

#[inline(always)]
pub fn on_send(thread: &mut TracedThread, address: u64) -> Option<()> {
    let number = outbound_socket(thread, address)?.number();
    let now_ns = bpf::now_ns();
    if SOCKETS.get_ptr_mut(number).is_none() {
        SOCKETS.insert(number, SocketState::default(), 0).ok()?;
    }
    let state = entry(SOCKETS.get_ptr_mut(number))?;
    if state.send(now_ns) {
        helper::read_activity(thread);
        if !is_in_call(thread) || state.is_blocking == 0 {
            state.has_stack = 1;
            send_stack(thread, FOR_SEND, number, now_ns);
        }
    }
    processes::count_telemetry_time(processes::stats(thread.process)?, now_ns);
    Some(())
}

#[inline(always)]
pub fn on_receive(thread: &mut TracedThread, address: u64) -> Option<()> {
    let socket = outbound_socket(thread, address)?;
    let number = socket.number();
    let state = entry(SOCKETS.get_ptr_mut(number))?;
    let now_ns = bpf::now_ns();
    let reply = state.receive(now_ns)?;
    helper::read_activity(thread);
    let has_waited = core::mem::take(&mut thread.telemetry.waited_socket) == number;
    if reply.ends_round_trip {
        state.is_blocking = has_waited.into();
        if state.has_stack == 0 && !has_waited {
            send_stack(thread, FOR_RECEIVE, number, now_ns);
        }
    }

    let record = entry(REPLY_BUFFER.get_ptr_mut(0))?;
    let kind = if is_in_call(thread) { record::REPLY } else { record::OUTSIDE_REPLY };
    record.head = PeerHeader {
        header: marks::header(thread, kind, now_ns),
        asked_ns: reply.asked_ns,
        ..PeerHeader::default()
    };
    let name_bytes = socket.describe(record)?;
    record.head.flags |= if reply.ends_round_trip { flag::ENDS_ROUND_TRIP } else { 0 };
    if bpf::reread(&record.head.header.record) == record::REPLY {
        // A sample counts marks too, and must not interrupt this count.
        marks::set_in_hit(thread, true);
        thread.count_mark(now_ns);
        marks::set_in_hit(thread, false);
    }
    if ring::has_room_for_marks() {
        peers::send(record, name_bytes);
    }
    processes::count_telemetry_time(processes::stats(thread.process)?, now_ns);
    Some(())
}
