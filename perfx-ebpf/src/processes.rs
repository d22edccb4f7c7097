//! Knows the traced processes and their threads, and follows them through fork and exec.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::calls::Thread;
use perfx_common::process::{self, Loss, MAX_PROCESSES, Notice, Scope, Usage, notice, window};

use crate::accounting::{self, KernelTables};
use crate::kernel::{self, entry};

const CLONE_VM: u64 = 0x100;
const CLONE_THREAD: u64 = 0x1_0000;

#[map]
pub static SCOPE: Array<Scope> = Array::with_max_entries(1, 0);
#[map]
static PROCESSES: HashMap<u64, Usage> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// Written by perfx alone. See [`window`].
#[map]
static GATES: HashMap<u64, u32> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// By task address. A thread gets its entry with its first hit, and a new process at once.
#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(8_192, 0);
#[map]
static NOTICES: RingBuf = RingBuf::with_byte_size(256 << 10, 0);

#[inline(always)]
pub fn usage(process: u64) -> Option<&'static mut Usage> {
    entry(PROCESSES.get_ptr_mut(process))
}

#[inline(always)]
pub fn open_window(process: u64) -> Option<u32> {
    Some(entry(GATES.get_ptr_mut(process)).map_or(window::FIRST, |window| *window))
        .filter(|&window| window != window::CLOSED)
}

#[inline(always)]
pub fn thread(task: u64) -> Option<&'static mut Thread> {
    entry(THREADS.get_ptr_mut(task))
}

/// The key of the running process, whether it is traced or not, and its thread's id.
#[inline(always)]
pub fn identity() -> Option<(u64, u32)> {
    let namespaces = SCOPE.get(0)?.namespaces.iter().take_while(|namespace| namespace.inode != 0);
    namespaces.enumerate().find_map(|(index, namespace)| {
        kernel::ids_in(namespace).map(|(pid, thread)| (process::key(index, pid), thread))
    })
}

/// The running thread, if its process is traced.
#[inline(always)]
pub fn this_thread() -> Option<&'static mut Thread> {
    let task = kernel::current_task();
    if let Some(thread) = thread(task) {
        return christen(thread).then_some(thread);
    }
    let (process, id) = identity()?;
    usage(process)?;
    let thread = add_thread(task)?;
    thread.process = process;
    thread.clock.set_thread(id);
    Some(thread)
}

#[inline(always)]
fn add_thread(task: u64) -> Option<&'static mut Thread> {
    if THREADS.insert(task, Thread::default(), 0).is_err() {
        accounting::lose(Loss::TableFull);
    }
    thread(task)
}

/// A new process can learn its own key only once it runs. `thread` is the running one.
#[inline(always)]
pub fn christen(thread: &mut Thread) -> bool {
    if thread.process != 0 {
        return true;
    }
    let Some((process, id)) = identity() else { return false };
    thread.process = process;
    thread.clock.set_thread(id);
    // Fails where perfx has found the process first.
    let _ = PROCESSES.insert(process, Usage::default(), BPF_NOEXIST.into());
    if thread.born_ns != 0 {
        tell(notice::BORN, process, thread.born_ns, [thread.parent_process, 0, 0, 0]);
    }
    true
}

/// If the ring is full, perfx's next scan finds the process, and a helper stops waiting.
#[inline(always)]
pub fn tell(kind: u32, process: u64, at_ns: u64, words: [u64; 4]) {
    if let Some(mut slot) = NOTICES.reserve::<Notice>(0) {
        slot.write(Notice { process, at_ns, words, kind, unused: 0 });
        slot.submit(0);
    }
}

#[raw_tracepoint(tracepoint = "task_newtask")]
fn task_newtask(context: RawTracePointContext) -> i32 {
    let (task, flags): (u64, u64) = (context.arg(0), context.arg(1));
    if flags & CLONE_THREAD == 0
        && let Some(parent) = this_thread()
        && let Some(child) = add_thread(task)
        // A child that shares its parent's memory is of no interest until it executes.
        && flags & CLONE_VM == 0
    {
        (child.born_ns, child.parent_process) = (kernel::now_ns(), parent.process);
        tell(notice::FORKED, parent.process, child.born_ns, [0; 4]);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn sched_process_exec(_: RawTracePointContext) -> i32 {
    if let Some(thread) = this_thread() {
        // Nothing that was in flight is left.
        if let Some(usage) = usage(thread.process) {
            kernel::add(&mut usage.breaks, 1);
        }
        tell(notice::EXECUTED, thread.process, kernel::now_ns(), [0; 4]);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn sched_process_exit(context: RawTracePointContext) -> i32 {
    let task: u64 = context.arg(0);
    if let Some(thread) = thread(task) {
        if thread.born_ns != 0 {
            christen(thread);
        }
        thread.replace_spare(&KernelTables { process: thread.process }, 0);
        let _ = THREADS.remove(task);
    }
    0
}
