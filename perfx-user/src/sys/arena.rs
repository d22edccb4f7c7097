//! Maps the memory that perfx shares with the hook engine's helper.
//!
//! The target chooses the file, so perfx accepts only the kernel's own shared memory, which nobody can make
//! shorter. Reading past the end of a file that had been truncated would kill perfx with `SIGBUS`.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::ptr::NonNull;

use perfx_common::ring::{Arena, Ring};
use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::Resource;

const BYTES: usize = size_of::<Arena>();
/// The name under which the kernel shows an arena's `memfd`.
pub const MEMFD_NAME: &str = "memfd:perfx";
/// The name under which the kernel shows anonymous shared memory.
const ANONYMOUS: &str = "/dev/zero (deleted)";

/// Makes a `memfd` that has the size of an arena, and that cannot shrink.
pub fn create_memfd() -> io::Result<File> {
    let file = empty_memfd()?;
    seal_and_extend(&file)?;
    Ok(file)
}

fn empty_memfd() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("perfx", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

/// Returns whether perfx's limit on the size of files lets it make a `memfd` as large as an arena.
pub fn fits_in_a_file() -> bool {
    rustix::process::getrlimit(Resource::Fsize).current.is_none_or(|limit| limit >= BYTES as u64)
}

fn seal_and_extend(memfd: &File) -> io::Result<()> {
    // Trying would kill perfx with `SIGXFSZ`.
    if !fits_in_a_file() {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    rustix::fs::fcntl_add_seals(memfd, SealFlags::SHRINK)?;
    memfd.set_len(BYTES as u64)
}

/// Returns whether perfx may open the files behind another process's mappings. That takes a capability
/// outside any user namespace.
pub fn may_open_mappings() -> bool {
    let first = fs::read_dir("/proc/self/map_files").ok().and_then(|mut links| links.next()?.ok());
    first.is_some_and(|link| fs::metadata(link.path()).is_ok())
}

/// Opens the `memfd` or the anonymous memory to which a link in `/proc` leads. Any other file is refused
/// before it is opened.
pub fn open_through(link: &Path) -> io::Result<File> {
    let found = File::from(rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    if found.metadata()?.dev() != empty_memfd()?.metadata()?.dev() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let own_link = format!("/proc/self/fd/{}", found.as_raw_fd());
    let file = File::options().read(true).write(true).open(&own_link)?;
    if fs::read_link(own_link)? != Path::new(ANONYMOUS) {
        if file.metadata()?.len() != 0 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        seal_and_extend(&file)?;
    }
    Ok(file)
}

/// An arena that is mapped until this is dropped. Its memory is then given back to the kernel, even if other
/// processes still map it.
pub struct MappedArena(NonNull<Arena>);

// SAFETY: an arena holds only atomics.
unsafe impl Send for MappedArena {}
// SAFETY: an arena holds only atomics.
unsafe impl Sync for MappedArena {}

impl MappedArena {
    /// Maps a file from [`create_memfd`] or [`open_through`].
    pub fn map(file: &File) -> io::Result<Self> {
        if file.metadata()?.len() != BYTES as u64 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, so it aliases nothing in this process.
        let address =
            unsafe { rustix::mm::mmap(std::ptr::null_mut(), BYTES, access, MapFlags::SHARED, file, 0) }?;
        NonNull::new(address.cast()).map(Self).ok_or(io::ErrorKind::OutOfMemory.into())
    }

    /// Fills a ring with zeros, and gives its pages back to the kernel.
    pub fn clear_ring(&self, index: usize) {
        let ring = std::ptr::from_ref(self.ring(index)).cast_mut();
        // SAFETY: a ring is made of whole pages of this mapping. It holds only atomics, which may change at
        // any time and for which zero is valid.
        let _ = unsafe { rustix::mm::madvise(ring.cast(), size_of::<Ring>(), Advice::LinuxRemove) };
    }
}

impl Deref for MappedArena {
    type Target = Arena;

    fn deref(&self) -> &Arena {
        // SAFETY: the whole arena is mapped and aligned to a page. It holds only atomics, for which any bytes
        // are valid.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for MappedArena {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any longer.
        unsafe {
            let _ = rustix::mm::madvise(self.0.as_ptr().cast(), BYTES, Advice::LinuxRemove);
            let _ = rustix::mm::munmap(self.0.as_ptr().cast(), BYTES);
        }
    }
}
