//! Knows the traced processes and their threads, and follows them through fork and exec.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::calls::Thread;
use perfx_common::process::{self, Loss, MAX_PROCESSES, Notice, Scope, Usage, notice, window};

use crate::accounting::{self, KernelTables};
use crate::kernel::{self, entry};
use crate::telemetry::{self, LANDMARKS};

const CLONE_VM: u64 = 0x100;
const CLONE_THREAD: u64 = 0x1_0000;
const HASHES: u32 = 1 << 14;

#[map]
pub static SCOPE: Array<Scope> = Array::with_max_entries(1, 0);
#[map]
static PROCESSES: HashMap<u64, Usage> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// Written by perfx alone. See [`window`].
#[map]
static GATES: HashMap<u64, u32> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// By task address. A thread gets its entry when a program first meets it, and a new process at once.
#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(8_192, 0);
/// Too large to make on the stack.
#[map]
static BLANK: Array<Thread> = Array::with_max_entries(1, 0);
/// How many threads have each hash of their address, and of their process. The scheduler's
/// programs run for every task on the machine, and this sends the others away at little cost.
#[map]
static KNOWN_TASKS: Array<u64> = Array::with_max_entries(HASHES, 0);
#[map]
static KNOWN_GROUPS: Array<u64> = Array::with_max_entries(HASHES, 0);
#[map]
static NOTICES: RingBuf = RingBuf::with_byte_size(256 << 10, 0);
/// Each exec of a traced process, for each of the two threads that give the helper to a new Python.
/// The first word is the pid in the initial namespace, and the process is zero if it has no key yet.
#[map]
static EXECS_0: RingBuf = RingBuf::with_byte_size(32 << 10, 0);
#[map]
static EXECS_1: RingBuf = RingBuf::with_byte_size(32 << 10, 0);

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
fn known(table: &Array<u64>, key: u64) -> Option<&'static mut u64> {
    entry(table.get_ptr_mut((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32 % HASHES))
}

#[inline(always)]
fn count_known(table: &Array<u64>, key: u64, change: i64) {
    if let Some(count) = known(table, key) {
        kernel::add(count, change.cast_unsigned());
    }
}

/// False if no thread of the running process has an entry.
#[inline(always)]
pub fn may_know_group() -> bool {
    known(&KNOWN_GROUPS, kernel::current_group().into()).is_some_and(|count| *count != 0)
}

#[inline(always)]
pub fn thread(task: u64) -> Option<&'static mut Thread> {
    known(&KNOWN_TASKS, task).filter(|count| **count != 0)?;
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

#[inline(always)]
fn table_full() -> Option<&'static mut Thread> {
    accounting::lose(Loss::TableFull);
    None
}

/// The running thread, if its process is traced.
#[inline(always)]
pub fn this_thread() -> Option<&'static mut Thread> {
    this_thread_or(table_full)
}

#[inline(always)]
pub fn this_thread_or(no_room: fn() -> Option<&'static mut Thread>) -> Option<&'static mut Thread> {
    let task = kernel::current_task();
    if let Some(thread) = thread(task) {
        return christen(thread).then_some(thread);
    }
    let (process, id) = identity()?;
    usage(process)?;
    let thread = add_thread(task).or_else(no_room)?;
    name(thread, process, id);
    Some(thread)
}

/// `thread` is the running one, or a new one of the running process.
#[inline(always)]
fn name(thread: &mut Thread, process: u64, id: u32) {
    thread.process = process;
    thread.clock.set_thread(id);
    if thread.notes.group == 0 {
        thread.notes.group = kernel::current_group();
        count_known(&KNOWN_GROUPS, thread.notes.group.into(), 1);
    }
}

#[inline(always)]
fn add_thread(task: u64) -> Option<&'static mut Thread> {
    THREADS.insert(task, entry(BLANK.get_ptr_mut(0))?, 0).ok()?;
    count_known(&KNOWN_TASKS, task, 1);
    thread(task)
}

/// A new task can learn its own ids only once it runs. `thread` is the running one.
#[inline(always)]
pub fn christen(thread: &mut Thread) -> bool {
    if thread.clock.thread() != 0 {
        return true;
    }
    let Some((process, id)) = identity() else { return false };
    name(thread, process, id);
    // Fails where perfx has found the process first.
    let _ = PROCESSES.insert(process, Usage::default(), BPF_NOEXIST.into());
    if thread.born_ns != 0 {
        if let Some(inherited) = entry(LANDMARKS.get_ptr_mut(thread.parent_process)) {
            let _ = LANDMARKS.insert(process, inherited, BPF_NOEXIST.into());
        }
        tell(notice::BORN, process, thread.born_ns, [thread.parent_process, 0, 0, 0]);
    }
    true
}

/// If the ring is full, perfx's next scan finds the process, and a helper stops waiting.
#[inline(always)]
pub fn tell(kind: u32, process: u64, at_ns: u64, words: [u64; 4]) {
    submit(&NOTICES, Notice { process, at_ns, words, kind, unused: 0 });
}

#[inline(always)]
fn tell_of_exec(process: u64) {
    let is_followed = |scope: &Scope| scope.only_process == 0 || scope.only_process == process;
    if SCOPE.get(0).is_some_and(is_followed) {
        let words = [kernel::current_group().into(), 0, 0, 0];
        let exec = Notice { process, at_ns: kernel::now_ns(), words, kind: notice::EXECUTED, unused: 0 };
        submit(&EXECS_0, exec);
        submit(&EXECS_1, exec);
    }
}

#[inline(always)]
fn submit(ring: &RingBuf, notice: Notice) {
    if let Some(mut slot) = ring.reserve::<Notice>(0) {
        slot.write(notice);
        slot.submit(0);
    }
}

#[raw_tracepoint(tracepoint = "task_newtask")]
fn task_newtask(context: RawTracePointContext) -> i32 {
    let (task, flags): (u64, u64) = (context.arg(0), context.arg(1));
    if flags & CLONE_THREAD != 0 {
        // So that its CPU time counts from its start.
        if telemetry::is_on()
            && let Some(parent) = thread(kernel::current_task()).filter(|parent| parent.process != 0)
            && let Some(child) = add_thread(task)
        {
            name(child, parent.process, 0);
        }
    } else if let Some(parent) = this_thread()
        && let Some(child) = add_thread(task).or_else(table_full)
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
    let named = this_thread();
    // A child in a new pid namespace has an entry, but no name until perfx has found it.
    if let Some(thread) = thread(kernel::current_task()) {
        tell_of_exec(thread.process);
    }
    if let Some(thread) = named {
        // Nothing that was in flight is left.
        let _ = LANDMARKS.remove(thread.process);
        thread.notes.memory = 0;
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
        if let Some(usage) = usage(thread.process) {
            kernel::add(&mut usage.cpu, thread.notes.cpu.leave(kernel::now_ns()));
        }
        if thread.notes.group != 0 {
            count_known(&KNOWN_GROUPS, thread.notes.group.into(), -1);
        }
        let _ = THREADS.remove(task);
        count_known(&KNOWN_TASKS, task, -1);
    }
    0
}
