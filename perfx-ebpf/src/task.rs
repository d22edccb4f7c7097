//! Reads the kernel's own data about a task, at the offsets that user space has found for this kernel.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use perfx_common::python::ReadMemory;
use perfx_common::telemetry::KernelLayout;

use crate::memory::KernelMemory;
use crate::{arch, bpf};

#[map]
static KERNEL_LAYOUT: Array<KernelLayout> = Array::with_max_entries(1, 0);

/// Returns the offsets in the kernel's structures. They are all zero on a kernel without type information.
#[inline(always)]
pub fn kernel_layout() -> Option<&'static KernelLayout> {
    KERNEL_LAYOUT.get(0)
}

/// The most ancestors of a task that are examined. A worker is seldom further below the traced process,
/// even with a shell, a launcher and a fork server in between.
const MAX_ANCESTORS: usize = 6;

/// A `task_struct`. A field that cannot be read counts as zero.
pub struct Task {
    address: u64,
    layout: &'static KernelLayout,
}

impl Task {
    #[inline(always)]
    pub fn at(address: u64) -> Option<Self> {
        Some(Self { address, layout: kernel_layout()? })
    }

    #[inline(always)]
    pub fn current() -> Option<Self> {
        Self::at(bpf::current_task())
    }

    #[inline(always)]
    fn word(&self, offset: u32) -> u64 {
        follow(self.address, offset)
    }

    /// Returns the task's `pthread_self()`. Both glibc and musl keep that in the thread pointer.
    #[inline(always)]
    pub fn pthread(&self) -> u64 {
        self.word(self.layout.pthread)
    }

    /// Returns the total time that the task has waited for a CPU.
    #[inline(always)]
    pub fn run_delay_ns(&self) -> u64 {
        if self.layout.run_delay == 0 { 0 } else { self.word(self.layout.run_delay) }
    }

    /// Returns the task's CPU time, as of the scheduler's last tick.
    #[inline(always)]
    pub fn runtime_ns(&self) -> u64 {
        self.word(self.layout.runtime)
    }

    #[inline(always)]
    pub fn is_exiting(&self) -> bool {
        const PF_EXITING: u64 = 4;
        self.layout.flags != 0 && self.word(self.layout.flags) & PF_EXITING != 0
    }

    #[inline(always)]
    pub fn is_uninterruptible(&self) -> bool {
        const TASK_UNINTERRUPTIBLE: u64 = 2;
        self.word(self.layout.state) & TASK_UNINTERRUPTIBLE != 0
    }

    #[inline(always)]
    pub fn is_in_iowait(&self) -> bool {
        self.word(self.layout.in_iowait / 8) >> (self.layout.in_iowait % 8) & 1 != 0
    }

    /// Returns whether the task's cgroup has used up its CPU quota.
    #[inline(always)]
    pub fn is_throttled(&self) -> bool {
        let layout = self.layout;
        layout.throttle_count != 0 && follow(self.word(layout.runqueue), layout.throttle_count) as u32 != 0
    }

    /// Returns the ids of the task's ancestors in the initial pid namespace, beginning with its parent.
    #[inline(always)]
    pub fn ancestors(&self) -> impl Iterator<Item = u32> {
        let layout = self.layout;
        let mut task = self.address;
        (0..MAX_ANCESTORS).map_while(move |_| {
            task = follow(task, layout.parent);
            Some(follow(task, layout.tgid) as u32).filter(|&tgid| tgid != 0)
        })
    }

    /// Returns the numbers of minor and of major page faults.
    #[inline(always)]
    pub fn faults(&self) -> [u64; 2] {
        self.words(self.layout.faults)
    }

    /// Returns the bytes read and written, the numbers of read and write calls, and the bytes read from and
    /// written to storage.
    #[inline(always)]
    pub fn io(&self) -> [u64; 6] {
        self.words(self.layout.io)
    }

    #[inline(always)]
    fn words<const WORDS: usize>(&self, offset: u32) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        if offset != 0 {
            KernelMemory.copy(self.address + u64::from(offset), &mut words, u32::MAX);
        }
        words
    }

    /// Returns the address of the task's `mm_struct`.
    #[inline(always)]
    pub fn mm(&self) -> u64 {
        self.word(self.layout.mm)
    }

    /// Returns the resident pages of files, anonymous memory and shared memory in the address space `mm`.
    ///
    /// Each CPU adds its changes to the kernel's counts in batches, so the sum can be negative. A negative
    /// sum counts as zero.
    #[inline(always)]
    pub fn resident_pages(&self, mm: u64) -> u64 {
        let layout = self.layout;
        let count = |index| follow(mm, layout.resident + index * layout.resident_stride);
        let mut words = [0; 16];
        // With the usual stride, one read covers all three counts.
        let sum = if layout.resident_stride == 40
            && KernelMemory.copy(mm + u64::from(layout.resident), &mut words, u32::MAX)
        {
            words[0].wrapping_add(words[5]).wrapping_add(words[15])
        } else {
            count(0).wrapping_add(count(1)).wrapping_add(count(3))
        };
        sum.cast_signed().max(0).cast_unsigned()
    }

    /// Returns the address of one of the task's open files, or zero if there is no such file.
    #[inline(always)]
    pub fn file(&self, descriptor: u32) -> u64 {
        let layout = self.layout;
        let table = follow(self.word(layout.files), layout.file_table);
        if descriptor >= follow(table, layout.table_size) as u32 {
            return 0;
        }
        follow(follow(table, layout.table_files) + 8 * u64::from(descriptor), 0)
    }

    /// Returns the `st_mode` of one of the task's open files, or zero if there is no such file.
    #[inline(always)]
    pub fn mode(&self, descriptor: u32) -> u32 {
        let layout = &self.layout.file;
        u32::from(follow(follow(self.file(descriptor), layout.file_inode), layout.inode_mode) as u16)
    }

    /// Returns the name of the task's process.
    #[inline(always)]
    pub fn command(&self) -> [u64; 2] {
        let mut command = [0; 2];
        KernelMemory.copy(
            self.word(self.layout.leader) + u64::from(self.layout.command),
            &mut command,
            u32::MAX,
        );
        command
    }
}

/// Reads a word of kernel memory, or returns zero if it is unreadable.
#[inline(always)]
fn follow(base: u64, offset: u32) -> u64 {
    KernelMemory.word(base, offset).unwrap_or(0)
}

/// The running thread's registers, as they were when it last entered the kernel.
pub struct SavedRegisters(u64);

impl SavedRegisters {
    /// Finds the registers. A program that calls this can be loaded only on a kernel with type information
    /// (BTF).
    #[inline(always)]
    pub fn current() -> Self {
        Self(bpf::saved_registers())
    }

    #[inline(always)]
    pub fn syscall(&self) -> u64 {
        follow(self.0, arch::SAVED_SYSCALL)
    }

    #[inline(always)]
    pub fn instruction(&self) -> u64 {
        follow(self.0, arch::SAVED_INSTRUCTION_POINTER)
    }

    #[inline(always)]
    pub fn flags(&self) -> u64 {
        follow(self.0, arch::SAVED_FLAGS)
    }

    /// Returns an argument of the system call.
    #[inline(always)]
    pub fn argument(&self, index: usize) -> u64 {
        follow(self.0, arch::SAVED_SYSCALL_ARGUMENTS[index])
    }
}
