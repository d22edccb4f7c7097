//! The parts of the `bpf` system call that aya lacks, and the glue that aya needs `unsafe` for.
//!
//! Each request's `bpf_attr` is written out as 64-bit words, up to the last field that it needs. The kernel
//! takes the remaining fields as zero.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use aya::maps::{MapData, RingBuf};
use aya_obj::generated::bpf_insn;
use bytemuck::Pod;
use perf_event::Counter;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const BPF_MAP_UPDATE_ELEM: libc::c_int = 2;
const BPF_PROG_LOAD: libc::c_int = 5;
const BPF_LINK_CREATE: libc::c_int = 28;
const BPF_PROG_TYPE_KPROBE: u32 = 2;
const BPF_PERF_EVENT: u32 = 41;
const BPF_TRACE_UPROBE_MULTI: u32 = 48;

/// Lets a type from `perfx-common`, which does not depend on aya, be a map's key or value.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct MapItem<T>(pub T);

// SAFETY: bytemuck's `Pod` promises what aya's does: there is no padding, and any bytes are valid.
unsafe impl<T: Pod> aya::Pod for MapItem<T> {}

/// Registers a ring buffer with the current Tokio runtime, so that a task can wait for its records.
pub fn register_ring(ring: RingBuf<MapData>) -> io::Result<AsyncFd<RingBuf<MapData>>> {
    // SAFETY: the ring owns its descriptor, keeps it open, and never exchanges it for another.
    Ok(unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }?)
}

/// Stores a perf event in a map of type `PERF_EVENT_ARRAY`, where the programs on `cpu` can read it.
pub fn store_perf_event(map: RawFd, cpu: u32, event: RawFd) -> io::Result<()> {
    let attributes = [pack(map.cast_unsigned(), 0), address(&raw const cpu), address(&raw const event), 0];
    // SAFETY: the kernel only reads the key and the value. In such a map both have four bytes.
    unsafe { bpf(BPF_MAP_UPDATE_ELEM, &attributes) }.map(drop)
}

/// Loads a program for use with [`link_uprobes`]. Its maps and calls must have been relocated.
pub fn load_uprobe_multi_program(instructions: &[bpf_insn], license: &CStr) -> io::Result<OwnedFd> {
    let count = u32::try_from(instructions.len()).map_err(io::Error::other)?;
    let mut attributes = [0; 9];
    attributes[0] = pack(BPF_PROG_TYPE_KPROBE, count);
    attributes[1] = address(instructions.as_ptr());
    attributes[2] = address(license.as_ptr());
    // This word holds `prog_ifindex` and `expected_attach_type`.
    attributes[8] = pack(0, BPF_TRACE_UPROBE_MULTI);
    // SAFETY: both pointers are valid during the call, no log is asked for, and the command returns a
    // new descriptor.
    unsafe { bpf_descriptor(BPF_PROG_LOAD, &attributes) }
}

/// A set of uprobes in one file. The three slices have one item for each uprobe.
pub struct UprobeMulti<'a> {
    pub path: &'a CStr,
    pub offsets: &'a [u64],
    pub semaphores: &'a [u64],
    pub cookies: &'a [u64],
    pub are_return_probes: bool,
    /// The process to probe, or zero for every process that maps the file.
    pub pid: u32,
}

/// Attaches `program` to a set of uprobes, until the returned link is closed. This needs Linux 6.6.
pub fn link_uprobes(program: BorrowedFd, uprobes: &UprobeMulti) -> io::Result<OwnedFd> {
    let count = uprobes.offsets.len();
    if uprobes.semaphores.len() != count || uprobes.cookies.len() != count {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let attributes = [
        pack(program.as_raw_fd().cast_unsigned(), 0),
        BPF_TRACE_UPROBE_MULTI.into(),
        address(uprobes.path.as_ptr()),
        address(uprobes.offsets.as_ptr()),
        address(uprobes.semaphores.as_ptr()),
        address(uprobes.cookies.as_ptr()),
        pack(u32::try_from(count).map_err(io::Error::other)?, uprobes.are_return_probes.into()),
        uprobes.pid.into(),
    ];
    // SAFETY: the path and the three arrays are valid during the call, each array has `count` items, and
    // the command returns a new descriptor.
    unsafe { bpf_descriptor(BPF_LINK_CREATE, &attributes) }
}

/// Attaches `program` to a perf event, until the returned link is closed. The link keeps the event alive.
pub fn link_perf_event(program: BorrowedFd, event: &Counter, cookie: u64) -> io::Result<OwnedFd> {
    let descriptors = pack(program.as_raw_fd().cast_unsigned(), event.as_raw_fd().cast_unsigned());
    // SAFETY: the attributes hold no pointer, and the command returns a new descriptor.
    unsafe { bpf_descriptor(BPF_LINK_CREATE, &[descriptors, BPF_PERF_EVENT.into(), cookie]) }
}

/// # Safety
/// `attributes` must be the command's `bpf_attr`, and the pointers in it must be valid.
unsafe fn bpf(command: libc::c_int, attributes: &[u64]) -> io::Result<libc::c_long> {
    // SAFETY: the kernel reads only as many bytes as the slice has. The caller vouches for its pointers.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// The conditions of [`bpf`] apply, and the command must be one that returns a new descriptor.
unsafe fn bpf_descriptor(command: libc::c_int, attributes: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the request, and nothing else owns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attributes)? as RawFd)) }
}

/// Packs two adjacent 32-bit fields into a word, on a little-endian machine.
fn pack(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}
