//! Writes results: atomically, and for the user who invoked sudo.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::error::{Error, Result};

const MAX_LINKS: usize = 16;

/// A file that takes its name only once it is complete.
pub struct PendingFile {
    path: PathBuf,
    file: File,
    /// `None` for a device or a pipe, which is written in place.
    temporary: Option<TempPath>,
}

impl PendingFile {
    pub fn create(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|error| {
            Error::refusal(
                format!("cannot write {}: {error}", path.display()),
                "give a file in a folder that exists and is writable",
            )
        })
    }

    fn open(path: &Path) -> io::Result<Self> {
        let path = follow_links(path)?;
        let existing = fs::metadata(&path).ok();
        if path.as_os_str().as_encoded_bytes().ends_with(b"/")
            || existing.as_ref().is_some_and(fs::Metadata::is_dir)
        {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        if existing.as_ref().is_some_and(|found| !found.is_file()) || is_descriptor(&path) {
            // Without the flag, a pipe that has no reader would hang here.
            let file = OpenOptions::new()
                .append(true)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(&path)?;
            rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
            return Ok(Self { path, file, temporary: None });
        }
        if let Err(error) = fs::symlink_metadata(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
        let mode = existing.map_or(0o666, |found| found.mode() & 0o777);
        let mut builder = tempfile::Builder::new();
        let made =
            builder.prefix(".perfx-").permissions(Permissions::from_mode(mode)).tempfile_in(folder_of(&path));
        // The full error names the temporary file, which means nothing to the user.
        let (file, temporary) =
            made.map(NamedTempFile::into_parts).map_err(|error| io::Error::from(error.kind()))?;
        if let Some((user, group)) = sudo_user() {
            // Some file systems have no owners; the result matters more.
            let _ = fchown(&file, Some(user), group);
        }
        Ok(Self { path, file, temporary: Some(temporary) })
    }

    /// Whether two names lead to one regular file.
    pub fn collides_with(&self, other: &Self) -> bool {
        let place = |file: &Self| {
            (folder_of(&file.path).canonicalize().ok(), file.path.file_name().map(ToOwned::to_owned))
        };
        self.temporary.is_some() && place(self) == place(other)
    }

    /// Frees the temporary file, so that a perfx that is killed leaves none behind.
    pub fn reserve(self) -> Destination {
        if self.temporary.is_some() { Destination::Path(self.path) } else { Destination::Open(self) }
    }

    /// Gives the file its name if it was `written` in full. Otherwise the old file stays.
    pub fn commit(self, written: io::Result<()>) -> Result<()> {
        let renamed = written.and_then(|()| match self.temporary {
            Some(temporary) => self.file.sync_all().and_then(|()| Ok(temporary.persist(&self.path)?)),
            None => Ok(()),
        });
        renamed.map_err(|error| {
            Error::failure(
                format!("cannot write {}: {error}", self.path.display()),
                "make room there, or choose another place",
            )
        })
    }
}

impl Write for PendingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Where a result will go. It was found writable before the work began.
pub enum Destination {
    Stdout,
    Path(PathBuf),
    Open(PendingFile),
}

impl Destination {
    pub fn check(path: Option<&Path>) -> Result<Self> {
        path.map_or(Ok(Self::Stdout), |path| PendingFile::create(path).map(PendingFile::reserve))
    }

    /// If the file cannot be written after all, the result goes to stdout, unless it is binary and that is a terminal.
    pub fn deliver(self, result: impl AsRef<[u8]>) -> Result<()> {
        let result = result.as_ref();
        let file = match self {
            Self::Stdout => return print(result),
            Self::Path(path) => PendingFile::create(&path),
            Self::Open(file) => Ok(file),
        };
        let saved = file.and_then(|mut file| {
            let written = file.write_all(result);
            file.commit(written)
        });
        saved.or_else(|error| {
            if str::from_utf8(result).is_err() && is_terminal(None) {
                return Err(error);
            }
            print(result)?;
            Err(Error::failure(format!("{}; the result went to stdout instead", error.cause), error.fix))
        })
    }
}

/// `None` is stdout.
pub fn is_terminal(path: Option<&Path>) -> bool {
    let Some(path) = path else { return io::stdout().is_terminal() };
    path.metadata().is_ok_and(|found| found.file_type().is_char_device())
        && PendingFile::open(path).is_ok_and(|device| device.file.is_terminal())
}

fn print(result: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(result).and_then(|()| stdout.flush()) {
        // A reader such as `head` has had enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failure(format!("cannot write to stdout: {error}"), "use --output"))
        }
        _ => Ok(()),
    }
}

pub fn sudo_user() -> Option<(u32, Option<u32>)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    Some((id("SUDO_UID").filter(|_| rustix::process::geteuid().is_root())?, id("SUDO_GID")))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn is_descriptor(path: &Path) -> bool {
    path.starts_with("/dev/fd") || path.starts_with("/proc/self/fd")
}

/// Follows only links that root or the user made: anyone else's could aim root at any file.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let trusted = [Some(0), Some(rustix::process::geteuid().as_raw()), sudo_user().map(|(user, _)| user)];
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        match fs::symlink_metadata(&path) {
            Ok(link) if link.is_symlink() && !is_descriptor(&path) => {
                if !trusted.contains(&Some(link.uid())) {
                    return Err(io::Error::other("it is a symbolic link that belongs to another user"));
                }
                path = folder_of(&path).join(fs::read_link(&path)?);
            }
            _ => return Ok(path),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}
