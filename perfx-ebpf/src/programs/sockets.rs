//! The programs on each send and receive. They find round trips, and count bytes because the kernel's own I/O
//! counters leave out `send` and `recv`. These tracepoints exist from Linux 6.3.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::calls::TracedThread;
use perfx_common::telemetry::marks::{POLLED_RESOURCES, resource};

use crate::bpf;
use crate::state::threads;
use crate::telemetry::round_trips;

#[raw_tracepoint(tracepoint = "sock_recv_length")]
fn sock_recv_length(context: RawTracePointContext) -> i32 {
    const MSG_PEEK: u64 = 2;
    if context.arg::<u64>(2) & MSG_PEEK == 0
        && let Some(thread) = count_bytes::<{ resource::RECEIVED }>(&context)
    {
        round_trips::on_receive(thread, context.arg(0));
    }
    0
}

#[raw_tracepoint(tracepoint = "sock_send_length")]
fn sock_send_length(context: RawTracePointContext) -> i32 {
    if let Some(thread) = count_bytes::<{ resource::SENT }>(&context) {
        round_trips::on_send(thread, context.arg(0));
    }
    0
}

/// Returns the running thread, if it is traced and has moved any bytes.
#[inline(always)]
fn count_bytes<const RESOURCE: usize>(context: &RawTracePointContext) -> Option<&'static mut TracedThread> {
    let thread = threads::get(bpf::current_task())?;
    // A negative result is an error code.
    let bytes = (context.arg::<u64>(1) as u32).cast_signed().max(0);
    thread.telemetry.counted[RESOURCE - POLLED_RESOURCES] += u64::from(bytes.cast_unsigned());
    (bytes > 0 && thread.process != 0).then_some(thread)
}
