//! Resolves an output's path to a name in a folder, without following another user's symbolic links, and puts
//! a finished file there.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::sys::users::sudo_ids;

/// The most symbolic links that perfx follows in one path. The kernel has the same limit.
const MAX_LINKS: usize = 40;

/// Says whose symbolic links perfx follows. Another user's link could make perfx overwrite any file.
pub struct LinkPolicy {
    owners: Vec<u32>,
    /// Whether a link to a folder, in the middle of a path, must have one of the `owners` too. This holds
    /// only for root, since an ordinary user may well work in a folder that is reached through a colleague's
    /// link.
    checks_folders: bool,
}

impl LinkPolicy {
    /// Trusts root, perfx's own user and the user who invoked sudo. Call this before the thread gives up
    /// root.
    pub fn of_this_process() -> Self {
        let own = rustix::process::geteuid();
        let mut owners = vec![0, own.as_raw()];
        if let Some((user, _)) = sudo_ids() {
            owners.push(user);
        }
        Self { owners, checks_folders: own.is_root() }
    }
}

/// A name in a folder. The folder is held open, so nobody can swap it for a link after the check.
pub struct DirEntry {
    folder: File,
    name: OsString,
    /// The file that has the name now, if any. It is a symbolic link only if it is a descriptor in `/proc`.
    pub existing: Option<Metadata>,
}

fn open(folder: impl AsFd, name: impl AsRef<OsStr>, flags: OFlags) -> io::Result<File> {
    let mode = Mode::from_raw_mode(0o666);
    Ok(rustix::fs::openat(folder, name.as_ref(), flags | OFlags::CLOEXEC, mode)?.into())
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

impl DirEntry {
    /// Walks `path` one component at a time, and follows only the links that `policy` allows.
    pub fn resolve(path: &Path, policy: &LinkPolicy) -> io::Result<Self> {
        if path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let mut folder = open(CWD, if path.is_absolute() { "/" } else { "." }, OFlags::PATH)?;
        // This stack holds the components that are still to be walked.
        let mut parts: Vec<OsString> = path.iter().rev().map(ToOwned::to_owned).collect();
        let mut links = 0;
        while let Some(name) = parts.pop() {
            let is_last = parts.is_empty();
            let entry = match open(&folder, &name, OFlags::PATH | OFlags::NOFOLLOW) {
                Err(error) if is_last && error.kind() == io::ErrorKind::NotFound => {
                    return Ok(Self { folder, name, existing: None });
                }
                entry => entry?,
            };
            let found = entry.metadata()?;
            // The links in /proc are not checked or resolved here, since only the kernel makes them, and only
            // the kernel can follow them.
            if found.is_symlink() && rustix::fs::fstatfs(&folder)?.f_type != rustix::fs::PROC_SUPER_MAGIC {
                if !policy.owners.contains(&found.uid()) && (is_last || policy.checks_folders) {
                    let link = name.display();
                    return Err(io::Error::other(format!(
                        "{link} is a symbolic link that belongs to another user"
                    )));
                }
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                let target = rustix::fs::readlinkat(&entry, "", Vec::new())?;
                let target = Path::new(OsStr::from_bytes(target.as_bytes()));
                parts.extend(target.iter().rev().map(ToOwned::to_owned));
            } else if !is_last {
                folder = if found.is_symlink() { open(&folder, &name, OFlags::PATH)? } else { entry };
            } else if found.is_dir() {
                break;
            } else {
                return Ok(Self { folder, name, existing: Some(found) });
            }
        }
        Err(io::ErrorKind::IsADirectory.into())
    }

    pub fn name(&self) -> &Path {
        Path::new(&self.name)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let folders = self.folder.metadata().ok().zip(other.folder.metadata().ok());
        self.name == other.name && folders.is_some_and(|(one, other)| is_same_file(&one, &other))
    }

    /// Returns the number of perfx's own descriptor, if the entry stands for one, as `/dev/stdout` does.
    pub fn own_descriptor(&self) -> Option<u32> {
        let own = Path::new("/proc/self/fd").metadata().ok()?;
        if !is_same_file(&own, &self.folder.metadata().ok()?) {
            return None;
        }
        self.name.to_str()?.parse().ok()
    }

    /// Opens the file that has the name now. This never waits, not even for a pipe that has no reader.
    pub fn open_existing(&self, access: OFlags) -> io::Result<File> {
        let mut flags = access | OFlags::NONBLOCK | OFlags::NOCTTY;
        if !self.existing.as_ref().is_some_and(Metadata::is_symlink) {
            flags |= OFlags::NOFOLLOW;
        }
        open(&self.folder, &self.name, flags)
    }

    /// Opens the regular file that is to be overwritten, if there is one. Opening it for writing proves that
    /// the user may overwrite it.
    fn open_old_file(&self) -> io::Result<Option<File>> {
        let Some(existing) = &self.existing else { return Ok(None) };
        if !existing.is_file() {
            return Err(io::Error::other("it is no longer a regular file"));
        }
        // The kernel would let root write even to a read-only file.
        if existing.permissions().readonly() {
            return Err(io::Error::other("it is read-only"));
        }
        self.open_existing(OFlags::WRONLY).map(Some)
    }

    /// Makes an unnamed file for the contents, so that a killed perfx leaves nothing behind.
    pub fn stage(&self) -> io::Result<File> {
        let old = self.open_old_file()?;
        let in_the_folder = open(&self.folder, ".", OFlags::TMPFILE | OFlags::RDWR).or_else(|_| {
            // Some file systems, such as NFS, lack `O_TMPFILE`. There the name is removed at once.
            let name = temporary_name();
            let file = self.create(&name)?;
            rustix::fs::unlinkat(&self.folder, name, AtFlags::empty())?;
            Ok(file)
        });
        match in_the_folder {
            // The folder is not writable, but the old file is. So the contents are staged in the system's
            // temporary folder, and `install` copies them into the old file.
            Err(_) if old.is_some() => tempfile::tempfile(),
            staged => staged,
        }
    }

    fn create(&self, name: &str) -> io::Result<File> {
        open(&self.folder, name, OFlags::CREATE | OFlags::EXCL | OFlags::RDWR)
    }

    /// Gives the `staged` contents their name. An old file keeps its owner, group, mode and access list.
    pub fn install(&self, staged: &File) -> io::Result<()> {
        let Some(old) = self.open_old_file()? else { return self.replace(staged, None) };
        let has_access_list = rustix::fs::fgetxattr(&old, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
        if has_access_list {
            return overwrite(&old, staged);
        }
        match self.replace(staged, Some(&old.metadata()?)) {
            // The file cannot be replaced: the user may not change its owner or write to the folder, or
            // the file is a mount point.
            Err(error) if prevents_only_replacing(&error) => overwrite(&old, staged),
            outcome => outcome,
        }
    }

    /// Gives `staged` a temporary name, and renames it over the entry, which is atomic.
    fn replace(&self, mut staged: &File, old: Option<&Metadata>) -> io::Result<()> {
        let name = temporary_name();
        copy_owner_and_mode(old, staged)?;
        staged.sync_all()?;
        let linked = rustix::fs::linkat(CWD, path_of(staged), &self.folder, &name, AtFlags::SYMLINK_FOLLOW);
        let named = linked.or_else(|_| {
            // Only an `O_TMPFILE` in the same file system can be linked, so any other file is copied.
            let mut copy = self.create(&name)?;
            copy_owner_and_mode(old, &copy)?;
            staged.rewind()?;
            io::copy(&mut staged, &mut copy)?;
            copy.sync_all()
        });
        let renamed =
            named.and_then(|()| Ok(rustix::fs::renameat(&self.folder, &name, &self.folder, &self.name)?));
        if renamed.is_err() {
            let _ = rustix::fs::unlinkat(&self.folder, &name, AtFlags::empty());
        }
        renamed
    }
}

fn copy_owner_and_mode(old: Option<&Metadata>, file: &File) -> io::Result<()> {
    let Some(old) = old else { return Ok(()) };
    let new = file.metadata()?;
    if new.mode() & 0o777 != old.mode() & 0o777 {
        file.set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
    }
    if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
        fchown(file, Some(old.uid()), Some(old.gid()))?;
    }
    Ok(())
}

fn temporary_name() -> String {
    format!(".perfx-{}", uuid::Uuid::new_v4().simple())
}

fn prevents_only_replacing(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy | InvalidInput)
}

/// Copies the contents into the old file itself. The space is reserved first, so a full disk leaves that
/// file as it was.
fn overwrite(mut old: &File, mut staged: &File) -> io::Result<()> {
    let length = staged.metadata()?.len();
    if let Err(error @ (Errno::NOSPC | Errno::DQUOT)) =
        rustix::fs::fallocate(old, FallocateFlags::KEEP_SIZE, 0, length)
    {
        return Err(error.into());
    }
    staged.rewind()?;
    io::copy(&mut staged, &mut old)?;
    old.set_len(length)?;
    old.sync_all()
}
