//! What aya lacks: the two ways to put a program on uprobes, and counters that a program can read.
//!
//! A link of many uprobes, from Linux 6.6, closes at once. As perf events, they take tens of
//! milliseconds each, one after another.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use perf_event::Builder;
use perf_event::events::Software;
use perfx_common::native::AFTER_RETURN;

use super::uprobes::Point;
use crate::process::Pid;

const MAP_UPDATE_ELEM: libc::c_int = 2;
const PROG_LOAD: libc::c_int = 5;
const LINK_CREATE: libc::c_int = 28;
const KPROBE_PROGRAM: u64 = 2;
const PERF_EVENT: u64 = 41;
const UPROBE_MULTI: u64 = 48;

/// # Safety
/// `words` must be the command's `bpf_attr`, and its pointers valid.
unsafe fn bpf(command: libc::c_int, words: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel reads only as many bytes as the slice has.
    let descriptor = unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: both commands return a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) })
}

fn pair(low: impl TryInto<u32>, high: impl TryInto<u32>) -> u64 {
    u64::from(low.try_into().unwrap_or(u32::MAX)) | u64::from(high.try_into().unwrap_or(u32::MAX)) << 32
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

pub fn store_event(map: RawFd, cpu: u32, event: RawFd) -> io::Result<()> {
    let words = [pair(map, 0), address(&raw const cpu), address(&raw const event), 0];
    // SAFETY: such a map's keys and values have four bytes, and both outlive the call.
    let status =
        unsafe { libc::syscall(libc::SYS_bpf, MAP_UPDATE_ELEM, words.as_ptr(), size_of_val(&words)) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Loads a program for [`link_many`]. `None` where that does not work.
pub fn load_for_many(object: &[u8], name: &str, maps: &HashMap<String, RawFd>) -> Option<OwnedFd> {
    let mut object = aya_obj::Object::parse(object).ok()?;
    let (definitions, sections) =
        (object.maps.clone(), object.functions.keys().map(|(section, _)| *section).collect());
    let with_descriptors =
        definitions.iter().filter_map(|(name, map)| Some((name.as_str(), *maps.get(name)?, map)));
    object.relocate_maps(with_descriptors, &sections).ok()?;
    object.relocate_calls(&sections).ok()?;
    let code = &object.functions.get(&object.programs.get(name)?.function_key())?.instructions;
    let (kind, licence) = (pair(KPROBE_PROGRAM, code.len()), address(object.license.as_ptr()));
    // SAFETY: the instructions and the licence outlive the call.
    let program = unsafe {
        bpf(PROG_LOAD, &[kind, address(code.as_ptr()), licence, 0, 0, 0, 0, 0, pair(0, UPROBE_MULTI)])
    }
    .ok()?;

    // The first kernels to have such links follow only one thread of a process. The same change
    // that mended that made a negative pid an invalid argument.
    let refusal =
        |pid| many(std::os::fd::AsFd::as_fd(&program), c"/", &[Point::default()], pid).err()?.raw_os_error();
    ((refusal(0), refusal(u32::MAX)) == (Some(libc::EBADF), Some(libc::EINVAL))).then_some(program)
}

/// The points must all be return probes, or none.
pub fn link_many(
    program: BorrowedFd,
    path: &CStr,
    points: &[Point],
    process: Option<Pid>,
) -> io::Result<OwnedFd> {
    many(program, path, points, process.map_or(0, |pid| pid.raw().cast_unsigned()))
}

fn many(program: BorrowedFd, path: &CStr, points: &[Point], pid: u32) -> io::Result<OwnedFd> {
    let column = |field: fn(&Point) -> u64| points.iter().map(field).collect::<Vec<u64>>();
    let columns =
        [column(|point| point.offset), column(|point| point.semaphore), column(|point| point.cookie)];
    let [offsets, semaphores, cookies] = columns.each_ref().map(|column| address(column.as_ptr()));
    let flags = points.iter().any(|point| point.cookie & AFTER_RETURN != 0);
    let (head, tail) = (pair(program.as_raw_fd(), 0), pair(points.len(), flags));
    // SAFETY: the path and the three arrays outlive the call, and each has an item for each point.
    unsafe {
        bpf(
            LINK_CREATE,
            &[head, UPROBE_MULTI, address(path.as_ptr()), offsets, semaphores, cookies, tail, pid.into()],
        )
    }
}

pub fn link_one(
    program: BorrowedFd,
    path: &CStr,
    point: &Point,
    process: Option<Pid>,
) -> io::Result<OwnedFd> {
    let source = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    let mut builder = Builder::new(Software::DUMMY);
    let attributes = builder.attrs_mut();
    attributes.type_ = source.trim().parse().map_err(io::Error::other)?;
    attributes.config = u64::from(point.cookie & AFTER_RETURN != 0) | point.semaphore << 32;
    (attributes.uprobe_path, attributes.probe_offset) = (address(path.as_ptr()), point.offset);
    // Never inherited: the kernel would read the path again in the forking process, and fail the fork.
    match process {
        Some(pid) => builder.observe_pid(pid.raw()),
        None => builder.any_pid().one_cpu(0),
    };
    let event = builder.include_kernel().build()?;
    // SAFETY: there is no pointer. The link keeps the event alive.
    unsafe { bpf(LINK_CREATE, &[pair(program.as_raw_fd(), event.as_raw_fd()), PERF_EVENT, point.cookie]) }
}
