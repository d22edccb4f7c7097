//! Reads the kernel's own records of a task.

use perfx_common::python::Memory;
use perfx_common::telemetry::KernelLayout;

use crate::kernel::{self, KernelMemory};
use crate::scheduler::KERNEL_LAYOUT;

/// Places in the registers that the kernel saves on entry.
const SAVED_CALL: u32 = 120;
const SAVED_INSTRUCTION: u32 = 128;
const SAVED_FLAGS: u32 = 144;
const SAVED_ARGUMENTS: [u32; 5] = [112, 104, 96, 56, 72];
/// Workers are seldom further down than a shell, a launcher and a fork server put them.
const MAX_ANCESTORS: usize = 6;

pub struct Task {
    address: u64,
    layout: &'static KernelLayout,
}

impl Task {
    #[inline(always)]
    pub fn at(address: u64) -> Option<Self> {
        Some(Self { address, layout: KERNEL_LAYOUT.get(0)? })
    }

    #[inline(always)]
    pub fn current() -> Option<Self> {
        Self::at(kernel::current_task())
    }

    #[inline(always)]
    fn word(&self, offset: u32) -> u64 {
        follow(self.address, offset)
    }

    /// glibc and musl both keep `pthread_self()` in the FS register.
    #[inline(always)]
    pub fn pthread(&self) -> u64 {
        self.word(self.layout.pthread)
    }

    #[inline(always)]
    pub fn run_delay_ns(&self) -> u64 {
        if self.layout.run_delay == 0 { 0 } else { self.word(self.layout.run_delay) }
    }

    /// Its CPU time, up to the scheduler's last tick.
    #[inline(always)]
    pub fn runtime_ns(&self) -> u64 {
        self.word(self.layout.runtime)
    }

    #[inline(always)]
    pub fn is_exiting(&self) -> bool {
        const PF_EXITING: u64 = 4;
        self.word(self.layout.flags) & PF_EXITING != 0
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

    #[inline(always)]
    pub fn is_throttled(&self) -> bool {
        let layout = self.layout;
        layout.throttle_count != 0 && follow(self.word(layout.runqueue), layout.throttle_count) as u32 != 0
    }

    /// The processes above it, the nearest first, as the first pid namespace numbers them.
    #[inline(always)]
    pub fn ancestors(&self) -> impl Iterator<Item = u32> {
        let layout = self.layout;
        let mut task = self.address;
        (0..MAX_ANCESTORS).map_while(move |_| {
            task = follow(task, layout.parent);
            Some(follow(task, layout.group) as u32).filter(|&group| group != 0)
        })
    }

    /// Minor and major.
    #[inline(always)]
    pub fn faults(&self) -> [u64; 2] {
        self.words(self.layout.faults)
    }

    /// Bytes read and written, two counts of calls, and bytes read from and written to storage.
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

    #[inline(always)]
    pub fn memory(&self) -> u64 {
        self.word(self.layout.memory)
    }

    /// Of files, anonymous memory and shared memory. Each CPU holds a few back, so a count can be
    /// negative.
    #[inline(always)]
    pub fn resident_pages(&self, memory: u64) -> u64 {
        let layout = self.layout;
        let count = |index| follow(memory, layout.resident + index * layout.resident_stride);
        let mut words = [0; 16];
        // One read will do for the usual distance.
        let sum = if layout.resident_stride == 40
            && KernelMemory.copy(memory + u64::from(layout.resident), &mut words, u32::MAX)
        {
            words[0].wrapping_add(words[5]).wrapping_add(words[15])
        } else {
            count(0).wrapping_add(count(1)).wrapping_add(count(3))
        };
        sum.cast_signed().max(0).cast_unsigned()
    }

    #[inline(always)]
    pub fn mode(&self, descriptor: u32) -> u32 {
        let layout = self.layout;
        let table = follow(self.word(layout.files), layout.file_table);
        if descriptor >= follow(table, layout.table_size) as u32 {
            return 0;
        }
        let file = follow(follow(table, layout.table_files) + 8 * u64::from(descriptor), 0);
        u32::from(follow(follow(file, layout.file_inode), layout.inode_mode) as u16)
    }
}

#[inline(always)]
fn follow(base: u64, offset: u32) -> u64 {
    KernelMemory.word(base, offset).unwrap_or(0)
}

/// The running thread's registers, as they were when it last entered the kernel.
pub struct Saved(u64);

impl Saved {
    /// A program that uses this loads only where the kernel has type information.
    #[inline(always)]
    pub fn current() -> Self {
        Self(kernel::saved_registers())
    }

    #[inline(always)]
    pub fn call(&self) -> u64 {
        follow(self.0, SAVED_CALL)
    }

    #[inline(always)]
    pub fn instruction(&self) -> u64 {
        follow(self.0, SAVED_INSTRUCTION)
    }

    #[inline(always)]
    pub fn flags(&self) -> u64 {
        follow(self.0, SAVED_FLAGS)
    }

    #[inline(always)]
    pub fn argument(&self, index: usize) -> u64 {
        follow(self.0, SAVED_ARGUMENTS[index])
    }
}
