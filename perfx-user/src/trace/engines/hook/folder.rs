//! A temporary folder inside the target's file system, which is not trusted.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use perfx_results::error::{Error, Result};
use rustix::fs::{self, AtFlags, FlockOperation, Mode, OFlags, ResolveFlags, StatVfsMountFlags};

use crate::process::Pid;

/// Those that only root can write to come first. A container with a read-only root still has `/dev`.
const PLACES: [&str; 6] = ["/run", "/var/cache", "/dev", "/tmp", "/dev/shm", "/var/tmp"];
pub const PREFIX: &str = "perfx-hook-";
const MAX_ENTRIES_READ: usize = 10_000;
const AS_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Removed when dropped. It is locked meanwhile, so an unlocked one was left by a killed perfx.
pub struct Folder {
    /// As the target knows it.
    pub path: String,
    name: String,
    parent: OwnedFd,
    handle: OwnedFd,
}

impl Folder {
    /// In the first place under `root` that can be written to and that allows code.
    pub fn create<T>(root: &File, pid: Pid, fill: impl Fn(&Self) -> io::Result<T>) -> Result<(Self, T)> {
        let attempt = |place| {
            Self::create_in(root, place, pid).and_then(|folder| fill(&folder).map(|filled| (folder, filled)))
        };
        PLACES.into_iter().find_map(|place| attempt(place).ok()).ok_or_else(|| {
            Error::refusal(
                format!("process {pid} has nowhere to load the helper from: each of {} is missing, read-only, full or noexec", PLACES.join(", ")),
                "mount a small tmpfs on one of them, or use the watch engine, which needs no file",
            )
        })
    }

    fn create_in(root: &File, place: &str, pid: Pid) -> io::Result<Self> {
        let parent = open_place(root, place)?;
        if fs::fstatvfs(&parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let name = format!("{PREFIX}{pid}-{:08x}", uuid::Uuid::new_v4().as_u128() as u32);
        fs::mkdirat(&parent, &name, Mode::RWXU)?;
        let folder = Self::open(parent, name, place)?;
        fs::fchmod(&folder.handle, Mode::from_raw_mode(0o755))?;
        Ok(folder)
    }

    /// Fails unless the folder is perfx's own, and no other perfx is using it.
    fn open(parent: OwnedFd, name: String, place: &str) -> io::Result<Self> {
        let handle = fs::openat(&parent, &name, AS_FOLDER, Mode::empty())?;
        if fs::fstat(&handle)?.st_uid != rustix::process::geteuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        fs::flock(&handle, FlockOperation::NonBlockingLockExclusive)?;
        Ok(Self { path: format!("{place}/{name}"), name, parent, handle })
    }

    pub fn is_seen_by(&self, pid: Pid) -> bool {
        let (own, theirs) = (fs::fstat(&self.handle), fs::stat(pid.path(&format!("root{}", self.path))));
        own.is_ok_and(|own| {
            theirs.is_ok_and(|theirs| (own.st_dev, own.st_ino) == (theirs.st_dev, theirs.st_ino))
        })
    }

    pub fn add(&self, name: &str, contents: &[u8]) -> io::Result<File> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&self.handle, name, flags, Mode::RUSR)?);
        file.write_all(contents)?;
        fs::fchmod(&file, Mode::from_raw_mode(0o444))?;
        Ok(file)
    }
}

fn names_in(folder: &OwnedFd) -> Vec<String> {
    let entries = fs::Dir::read_from(folder).into_iter().flatten().take(MAX_ENTRIES_READ).flatten();
    entries.filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned())).collect()
}

fn open_place(root: &File, place: &str) -> io::Result<OwnedFd> {
    Ok(fs::openat2(root, place, AS_FOLDER, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)?)
}

/// That of another living process stays: it may be about to run a script from there.
pub fn clear_leftovers(pid: Pid) {
    let Ok(root) = File::open(pid.path("root")) else { return };
    for parent in PLACES.into_iter().flat_map(|place| open_place(&root, place)) {
        for name in names_in(&parent) {
            let owner: Option<Pid> =
                name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('-')?.0.parse().ok());
            if owner.is_some_and(|owner| owner == pid || !owner.path("").exists()) {
                drop(parent.try_clone().and_then(|parent| Folder::open(parent, name, "")));
            }
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // What cannot be removed now, the next perfx tries again.
        for name in names_in(&self.handle) {
            let _ = fs::unlinkat(&self.handle, name, AtFlags::empty());
        }
        // A process may go on looking for code by this name, so no other user may take it.
        if fs::fstat(&self.parent).is_ok_and(|parent| parent.st_mode & 0o022 == 0) {
            let _ = fs::unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
        }
    }
}
