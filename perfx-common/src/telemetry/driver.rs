//! Calls into a GPU's driver: what each does, and where its size is. A uprobe's cookie says so.

use bytemuck::{Pod, Zeroable};

use super::marks::Head;
use crate::python::Memory;

/// A shorter call's line is not worth a walk of the stack.
pub const LOCATED_NS: u64 = 30_000;
const MAX_BATCH: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Launch,
    /// A graph hides how many kernels it has.
    GraphLaunch,
    Wait,
    Allocate,
    Pin,
    Free,
    ToDevice,
    ToHost,
    OnDevice,
    /// The driver tells the direction from the addresses, or both are the host's.
    OtherCopy,
}

impl Act {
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

/// Which of the arguments have the bytes.
#[derive(Clone, Copy, Debug)]
pub enum Size {
    None,
    Second,
    Third,
    Fifth,
    /// The third; the fourth is a `hipMemcpyKind`.
    ThirdWithKind,
    /// The first points to a `CUDA_MEMCPY2D`.
    Plane,
    /// The third points to the sizes, and the fourth is their number.
    Batch,
}

/// The bits of [`Request::flags`].
pub mod flag {
    /// It does not return until the device has done it.
    pub const BLOCKS: u16 = 1;
    pub const FAILED: u16 = 2;
    pub const SIZE_UNKNOWN: u16 = 4;
}

/// It leaves the bits of [`crate::native`] free.
pub fn cookie(act: Act, size: Size, blocks: bool) -> u64 {
    act as u64 | (size as u64) << 4 | u64::from(blocks) << 8
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Request {
    /// For a wait, those of the copies that were queued just before it.
    pub bytes: u64,
    /// A batch is several copies.
    pub count: u32,
    /// An [`Act`].
    pub act: u16,
    pub flags: u16,
}

impl Request {
    #[inline(always)]
    pub fn read(
        &mut self,
        cookie: u64,
        [first, second, third, fourth, fifth]: [u64; 5],
        memory: &impl Memory,
    ) {
        let is = |size: Size| cookie >> 4 & 0xf == size as u64;
        *self = Self {
            bytes: third,
            count: 1,
            act: cookie as u16 & 0xf,
            flags: (cookie >> 8) as u16 & flag::BLOCKS,
        };
        if is(Size::None) {
            self.bytes = 0;
        } else if is(Size::Second) {
            self.bytes = second;
        } else if is(Size::Fifth) {
            self.bytes = fifth;
        } else if is(Size::ThirdWithKind) {
            self.act = match fourth as u32 {
                1 => Act::ToDevice,
                2 => Act::ToHost,
                3 => Act::OnDevice,
                _ => Act::OtherCopy,
            } as u16;
        } else if is(Size::Plane) && self.read_plane(first, memory).is_none()
            || is(Size::Batch) && self.read_batch(third, fourth, memory).is_none()
        {
            self.flags |= flag::SIZE_UNKNOWN;
        }
    }

    #[inline(always)]
    fn read_plane(&mut self, plane: u64, memory: &impl Memory) -> Option<()> {
        // `CUmemorytype`: 1 is the host, 2 and 3 are the device, and 4 leaves it to the address.
        self.act = match (memory.int(plane, 16)?, memory.int(plane, 72)?) {
            (1, 2 | 3) => Act::ToDevice,
            (2 | 3, 1) => Act::ToHost,
            (2 | 3, 2 | 3) => Act::OnDevice,
            _ => Act::OtherCopy,
        } as u16;
        self.bytes = memory.word(plane, 112)?.wrapping_mul(memory.word(plane, 120)?);
        Some(())
    }

    #[inline(always)]
    fn read_batch(&mut self, sizes: u64, count: u64, memory: &impl Memory) -> Option<()> {
        (self.bytes, self.count) = (0, count as u32);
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
        self.act <= Act::GraphLaunch as u16
    }

    #[inline(always)]
    pub fn is_copy(&self) -> bool {
        self.act >= Act::ToDevice as u16
    }
}

/// The call that a thread is in. One that the driver makes to itself is part of it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Visit {
    /// Zero outside the driver.
    pub generation: u64,
    pub stack: u64,
    /// The thread's clock at the entry.
    pub since_ns: u64,
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
    /// Those of the copies that the thread has queued since it last launched or waited.
    pub queued_bytes: u64,
    pub request: Request,
}

/// A whole process's running totals, in the order of their [`super::marks::reading`]s.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Totals {
    pub launches: u64,
    pub copies: u64,
    pub copied_bytes: u64,
    pub wait_ns: u64,
    pub hits: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct DriverMark {
    pub head: Head,
    pub request: Request,
    pub start_ns: u64,
    pub wall_ns: u64,
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
}
