//! Decodes calls into a GPU driver.
//!
//! User space knows what each driver function does and which argument holds its size, and puts that in the
//! uprobe's [`cookie`]. The kernel program uses the cookie to decode the arguments.

use bytemuck::{Pod, Zeroable};

use super::marks::MarkHeader;
use crate::python::ReadMemory;

/// A driver call must last this long before the stack is walked to find the Python line that made it.
pub const MIN_STACK_WALK_NS: u64 = 30_000;
/// The most copies in one batch whose sizes are added up.
const MAX_BATCH: u64 = 256;

/// What a driver function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverOperation {
    Launch,
    /// The function launches a graph, whose number of kernels cannot be seen.
    GraphLaunch,
    Wait,
    Allocate,
    /// The function allocates or registers page-locked host memory.
    Pin,
    Free,
    ToDevice,
    ToHost,
    OnDevice,
    /// The function copies within the host, or the driver works out the direction from the addresses.
    OtherCopy,
}

impl DriverOperation {
    /// Every operation, in the order of its number.
    pub const ALL: [Self; 10] = [
        Self::Launch,
        Self::GraphLaunch,
        Self::Wait,
        Self::Allocate,
        Self::Pin,
        Self::Free,
        Self::ToDevice,
        Self::ToHost,
        Self::OnDevice,
        Self::OtherCopy,
    ];
    pub const COPIES: [Self; 4] = [Self::ToDevice, Self::ToHost, Self::OnDevice, Self::OtherCopy];
}

/// Which argument of a driver function holds the size in bytes.
#[derive(Clone, Copy, Debug)]
pub enum SizeArgument {
    None,
    Second,
    Third,
    Fifth,
    /// The third argument is the size, and the fourth is a `hipMemcpyKind` that gives the direction.
    ThirdWithKind,
    /// The first argument points to a `CUDA_MEMCPY2D`.
    Plane,
    /// The third argument points to an array of sizes, and the fourth is its length.
    Batch,
}

/// The bits of [`DriverRequest::flags`].
pub mod flag {
    /// The function does not return until the device has done the work.
    pub const BLOCKS: u16 = 1;
    pub const FAILED: u16 = 2;
    pub const SIZE_UNKNOWN: u16 = 4;
}

/// Returns the uprobe cookie for a driver function. The bits of [`crate::cookie`] are left free.
pub fn cookie(operation: DriverOperation, size: SizeArgument, blocks: bool) -> u64 {
    operation as u64 | (size as u64) << 4 | u64::from(blocks) << 8
}

/// What one driver call was asked to do.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct DriverRequest {
    /// The size of the copy or allocation. For a wait, it is the size of the copies that were queued just
    /// before it.
    pub bytes: u64,
    /// The number of operations, which is one except for a batch of copies.
    pub count: u32,
    /// The number of a [`DriverOperation`].
    pub operation: u16,
    pub flags: u16,
}

impl DriverRequest {
    /// Fills the request in from a probe's cookie and the function's first five arguments.
    #[inline(always)]
    pub fn read(
        &mut self,
        cookie: u64,
        [first, second, third, fourth, fifth]: [u64; 5],
        memory: &impl ReadMemory,
    ) {
        let is = |size: SizeArgument| cookie >> 4 & 0xf == size as u64;
        *self = Self {
            bytes: third,
            count: 1,
            operation: cookie as u16 & 0xf,
            flags: (cookie >> 8) as u16 & flag::BLOCKS,
        };
        if is(SizeArgument::None) {
            self.bytes = 0;
        } else if is(SizeArgument::Second) {
            self.bytes = second;
        } else if is(SizeArgument::Fifth) {
            self.bytes = fifth;
        } else if is(SizeArgument::ThirdWithKind) {
            self.operation = match fourth as u32 {
                1 => DriverOperation::ToDevice,
                2 => DriverOperation::ToHost,
                3 => DriverOperation::OnDevice,
                _ => DriverOperation::OtherCopy,
            } as u16;
        } else if is(SizeArgument::Plane) && self.read_plane(first, memory).is_none()
            || is(SizeArgument::Batch) && self.read_batch(third, fourth, memory).is_none()
        {
            self.flags |= flag::SIZE_UNKNOWN;
        }
    }

    #[inline(always)]
    fn read_plane(&mut self, plane: u64, memory: &impl ReadMemory) -> Option<()> {
        // These are the `CUmemorytype`s of the source and the destination: 1 is the host, 2 and 3 are the
        // device, and 4 depends on the address.
        self.operation = match (memory.int(plane, 16)?, memory.int(plane, 72)?) {
            (1, 2 | 3) => DriverOperation::ToDevice,
            (2 | 3, 1) => DriverOperation::ToHost,
            (2 | 3, 2 | 3) => DriverOperation::OnDevice,
            _ => DriverOperation::OtherCopy,
        } as u16;
        // The size is the width in bytes times the height.
        self.bytes = memory.word(plane, 112)?.wrapping_mul(memory.word(plane, 120)?);
        Some(())
    }

    /// Adds up the sizes of a batch. Returns `None` if one is unreadable or there are too many.
    #[inline(always)]
    fn read_batch(&mut self, sizes: u64, count: u64, memory: &impl ReadMemory) -> Option<()> {
        self.bytes = 0;
        self.count = count as u32;
        for index in 0..MAX_BATCH {
            if index >= count {
                break;
            }
            self.bytes = self.bytes.wrapping_add(memory.word(sizes, 8 * index as u32)?);
        }
        (count <= MAX_BATCH).then_some(())
    }

    #[inline(always)]
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn is_launch(&self) -> bool {
        self.operation <= DriverOperation::GraphLaunch as u16
    }

    #[inline(always)]
    pub fn is_copy(&self) -> bool {
        self.operation >= DriverOperation::ToDevice as u16
    }
}

/// The driver call that a thread is in. A call that the driver makes to itself counts as part of the outer
/// one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct DriverCall {
    /// The generation in which the call began, or zero if the thread is outside the driver.
    pub generation: u64,
    /// The stack pointer at the call's entry, by which its return is recognised.
    pub stack: u64,
    /// When the call began.
    pub since_ns: u64,
    /// The thread's total blocked time at the call's entry. When the call returns, this field and
    /// `runqueue_ns` are replaced with the amounts that the call itself spent.
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
    /// The size of the copies that the thread has queued since it last launched a kernel or waited.
    pub queued_bytes: u64,
    pub request: DriverRequest,
}

/// The running totals of a process's driver calls.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct DriverTotals {
    pub launches: u64,
    pub copies: u64,
    pub copied_bytes: u64,
    pub wait_ns: u64,
    /// The number of hits on driver probes.
    pub hits: u64,
}

/// The mark for a driver call that has returned.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct DriverMark {
    pub header: MarkHeader,
    pub request: DriverRequest,
    pub start_ns: u64,
    pub wall_ns: u64,
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
}
