//! Attaches a program to uprobes, in the two ways that the kernel offers. aya supports neither as needed.
//!
//! From Linux 6.6 one `uprobe_multi` link holds many uprobes, and closes them all at once. Before that,
//! each uprobe is a perf event, and those take tens of milliseconds each to close, one after another.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use perf_event::Builder;
use perf_event::events::Software;
use perfx_common::cookie::AFTER_RETURN;

use crate::process::Pid;
use crate::sys::bpf::{self, UprobeMulti};
use crate::trace::backend::Point;

/// A loaded program for uprobes.
pub struct UprobeProgram {
    pub descriptor: OwnedFd,
    /// Whether the program was loaded for `uprobe_multi` links. Otherwise it is for perf events.
    pub is_uprobe_multi: bool,
}

pub fn is_return_probe(point: &Point) -> bool {
    point.cookie & AFTER_RETURN != 0
}

/// Loads a program for [`link_many`], or returns `None` on a kernel where such links do not work.
/// `maps` has the descriptor of each map that the program uses, by name.
pub fn load_for_uprobe_multi(object: &[u8], name: &str, maps: &HashMap<String, RawFd>) -> Option<OwnedFd> {
    let mut object = aya_obj::Object::parse(object).ok()?;
    let definitions = object.maps.clone();
    let sections = object.functions.keys().map(|(section, _)| *section).collect();
    let with_descriptors =
        definitions.iter().filter_map(|(name, map)| Some((name.as_str(), *maps.get(name)?, map)));
    object.relocate_maps(with_descriptors, &sections).ok()?;
    object.relocate_calls(&sections).ok()?;
    let function = object.functions.get(&object.programs.get(name)?.function_key())?;
    let loaded = bpf::load_uprobe_multi_program(&function.instructions, &object.license);
    let program = loaded.ok().filter(|program| links_follow_all_threads(program.as_fd()));
    tracing::debug!(name, is_supported = program.is_some(), "tried to load a program for uprobe_multi links");
    program
}

/// Returns whether `uprobe_multi` links fire on every thread of a process. In the first kernels to have such
/// links, they fire on only one. The fix also made a negative pid an invalid argument, so this function tests
/// for that error.
fn links_follow_all_threads(program: BorrowedFd) -> bool {
    let error_for = |pid| link_with_raw_pid(program, c"/", &[Point::default()], pid).err()?.raw_os_error();
    // `EBADF`, for a path that is not a regular file, shows that the kernel has such links at all.
    error_for(0) == Some(libc::EBADF) && error_for(u32::MAX) == Some(libc::EINVAL)
}

/// Sets many uprobes with one link. Either all of the points are return probes, or none is.
pub fn link_many(
    program: BorrowedFd,
    path: &CStr,
    points: &[Point],
    process: Option<Pid>,
) -> io::Result<OwnedFd> {
    link_with_raw_pid(program, path, points, process.map_or(0, |pid| pid.raw().cast_unsigned()))
}

fn link_with_raw_pid(program: BorrowedFd, path: &CStr, points: &[Point], pid: u32) -> io::Result<OwnedFd> {
    let column = |field: fn(&Point) -> u64| points.iter().map(field).collect::<Vec<u64>>();
    let uprobes = UprobeMulti {
        path,
        offsets: &column(|point| point.offset),
        semaphores: &column(|point| point.semaphore),
        cookies: &column(|point| point.cookie),
        are_return_probes: points.iter().any(is_return_probe),
        pid,
    };
    bpf::link_uprobes(program, &uprobes)
}

/// Sets one uprobe, as a perf event.
pub fn link_one(
    program: BorrowedFd,
    path: &CStr,
    point: &Point,
    process: Option<Pid>,
) -> io::Result<OwnedFd> {
    let event_type = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    let mut builder = Builder::new(Software::DUMMY);
    let attributes = builder.attrs_mut();
    attributes.type_ = event_type.trim().parse().map_err(io::Error::other)?;
    attributes.config = u64::from(is_return_probe(point)) | point.semaphore << 32;
    attributes.uprobe_path = path.as_ptr().expose_provenance() as u64;
    attributes.probe_offset = point.offset;
    // The event must not be inherited: the kernel would read the path again in the forking process, and
    // fail the fork.
    match process {
        Some(pid) => builder.observe_pid(pid.raw()),
        None => builder.any_pid().one_cpu(0),
    };
    let event = builder.include_kernel().build()?;
    bpf::link_perf_event(program, &event, point.cookie)
}
