//! A temporary folder for the helper's files, inside the target's file system.
//!
//! The target may control that file system. So every step goes through an open descriptor, and none
//! follows a symbolic link.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use perfx_common::hook::PATH_BYTES;
use perfx_results::error::{Error, Result};
use rustix::fs::{self, AtFlags, FlockOperation, Mode, OFlags, ResolveFlags, StatVfsMountFlags};

use crate::process::Pid;

/// A folder's name is this prefix, the pid of the process that it is for, and a random number.
pub const PREFIX: &str = "perfx-hook-";
/// No file whose path the target is given has a longer name.
const MAX_FILE_NAME_BYTES: usize = 15;
const MAX_ENTRIES_READ: usize = 10_000;
const AS_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Returns the places in which perfx tries to make its folder. Those that only perfx's user can write to come
/// first. A container with a read-only root still has `/dev`.
fn locations() -> Vec<String> {
    let user = rustix::process::geteuid();
    let own = if user.is_root() { "/run".to_owned() } else { format!("/run/user/{}", user.as_raw()) };
    [&own, "/var/cache", "/dev", "/tmp", "/dev/shm", "/var/tmp"].map(str::to_owned).into()
}

/// The folder is emptied and removed when this is dropped. It is locked until then, so a folder that is
/// not locked was left by a perfx that was killed.
pub struct Folder {
    /// The folder's path, as the target knows it.
    pub path: String,
    name: String,
    parent: OwnedFd,
    handle: OwnedFd,
}

impl Folder {
    /// Makes a folder and has `fill` write its files, in the first location under `root` where both succeed
    /// and code may be executed.
    pub fn create<T>(root: &File, pid: Pid, fill: impl Fn(&Self) -> io::Result<T>) -> Result<(Self, T)> {
        for location in locations() {
            let created = Self::create_in(root, &location, pid);
            match created.and_then(|folder| fill(&folder).map(|filled| (folder, filled))) {
                Ok(done) => return Ok(done),
                Err(error) => tracing::debug!(%pid, location, %error, "cannot put the helper there"),
            }
        }
        let tried = locations().join(", ");
        Err(Error::refusal(
            format!(
                "process {pid} has nowhere to load the helper from: each of {tried} is missing, read-only, \
                 full or noexec"
            ),
            "mount a small tmpfs on one of them, or use the watch engine, which needs no file",
        ))
    }

    fn create_in(root: &File, location: &str, pid: Pid) -> io::Result<Self> {
        let parent = open_location(root, location)?;
        if fs::fstatvfs(&parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let name = format!("{PREFIX}{pid}-{:08x}", uuid::Uuid::new_v4().as_u128() as u32);
        if location.len() + name.len() + MAX_FILE_NAME_BYTES + "//\0".len() > PATH_BYTES {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        fs::mkdirat(&parent, &name, Mode::RWXU)?;
        let folder = Self::open(parent, name, location)?;
        fs::fchmod(&folder.handle, Mode::from_raw_mode(0o755))?;
        Ok(folder)
    }

    /// Opens and locks a folder. This fails unless perfx's user owns it, and no other perfx is using it.
    fn open(parent: OwnedFd, name: String, location: &str) -> io::Result<Self> {
        let handle = fs::openat(&parent, &name, AS_FOLDER, Mode::empty())?;
        if fs::fstat(&handle)?.st_uid != rustix::process::geteuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        fs::flock(&handle, FlockOperation::NonBlockingLockExclusive)?;
        Ok(Self { path: format!("{location}/{name}"), name, parent, handle })
    }

    /// Returns whether the folder's path leads to this very folder in the file system of `pid`.
    pub fn is_seen_by(&self, pid: Pid) -> bool {
        let Ok(own) = fs::fstat(&self.handle) else { return false };
        let Ok(theirs) = fs::stat(pid.path(&format!("root{}", self.path))) else { return false };
        own.st_dev == theirs.st_dev && own.st_ino == theirs.st_ino
    }

    /// Writes a new file that everyone can read, and that nobody can write.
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

fn open_location(root: &File, location: &str) -> io::Result<OwnedFd> {
    Ok(fs::openat2(
        root,
        location,
        AS_FOLDER,
        Mode::empty(),
        ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
    )?)
}

/// Removes the folders that a killed perfx has left in the file system of `pid`. A folder that is for
/// another living process stays, since that process may be about to run a script from there.
pub fn clear_leftovers(pid: Pid) {
    let Ok(root) = File::open(pid.path("root")) else { return };
    for parent in locations().iter().flat_map(|location| open_location(&root, location)) {
        for name in names_in(&parent) {
            let owner: Option<Pid> =
                name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('-')?.0.parse().ok());
            if owner.is_some_and(|owner| owner == pid || !owner.path("").exists()) {
                // Dropping the folder removes it. One that is in use cannot be opened.
                drop(parent.try_clone().and_then(|parent| Folder::open(parent, name, "")));
            }
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Errors are ignored, since the next perfx tries again.
        for name in names_in(&self.handle) {
            let _ = fs::unlinkat(&self.handle, name, AtFlags::empty());
        }
        // A process may go on looking for code at this path. So if other users can write to the parent, the
        // empty folder stays, or one of them could put their own code there.
        if fs::fstat(&self.parent).is_ok_and(|parent| parent.st_mode & 0o022 == 0) {
            let _ = fs::unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
        }
    }
}
