//! An output file that gets its name only once it is complete.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use perfx_results::error::{Error, Result};
use rustix::fs::OFlags;

use super::dir_entry::{DirEntry, LinkPolicy, is_same_file};
use crate::sys::users::{sudo_ids, with_the_users_rights};

const PROGRAM_EXTENSIONS: [&str; 7] = ["py", "pyc", "pyi", "pyw", "pyx", "ipynb", "sh"];

/// An output that is being written. An old file of the same name stays as it is until [`Self::commit`].
pub struct PendingFile {
    path: PathBuf,
    file: File,
    kind: FileKind,
}

enum FileKind {
    Stdout,
    /// A device or a pipe, which is written directly.
    Stream,
    /// A regular file, whose contents go to an unnamed file first. The `DirEntry` is what the path resolved
    /// to when the output was opened.
    Staged(Box<DirEntry>),
}

impl PendingFile {
    /// Opens an output, where `-` stands for stdout. It refuses to overwrite a program, or one of the
    /// `inputs`, which are the files that the command reads.
    pub fn create(path: &Path, inputs: &[&Path]) -> Result<Self> {
        let cannot = |why: &dyn std::fmt::Display, fix: &str| {
            Error::refusal(format!("cannot write {}: {why}", path.display()), fix)
        };
        let pending = Self::open(path).map_err(|error| {
            let fix = if error.kind() == io::ErrorKind::PermissionDenied && sudo_ids().is_some() {
                "give a file that you could write without sudo"
            } else {
                "give a writable file, in a folder that exists"
            };
            cannot(&error, fix).with_source(error)
        })?;
        if let Some(reason) = pending.reason_to_keep(inputs) {
            return Err(cannot(&format!("{reason}, and would be lost"), "give the result another name"));
        }
        Ok(pending)
    }

    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let (file, kind) = if is_dash(path) { open_stdout() } else { with_entry(path, open_entry) }?;
        Ok(Self { path: path.to_owned(), file, kind })
    }

    /// Returns why the file that has the name now must not be overwritten, if there is a reason.
    fn reason_to_keep(&self, inputs: &[&Path]) -> Option<&'static str> {
        let FileKind::Staged(entry) = &self.kind else { return None };
        let existing = entry.existing.as_ref()?;
        if inputs.iter().any(|input| input.metadata().is_ok_and(|input| is_same_file(&input, existing))) {
            return Some("it is an input of this command");
        }
        // perfx cannot list all the files that a program will import or run. So it refuses to overwrite any
        // file that looks like a program. An earlier result never looks like one.
        let mut start = Vec::new();
        if let Ok(file) = entry.open_existing(OFlags::RDONLY) {
            let _ = file.take(4).read_to_end(&mut start);
        }
        let extension = entry.name().extension().unwrap_or_default();
        let is_source = PROGRAM_EXTENSIONS.iter().any(|known| extension == *known);
        if is_source || start.starts_with(b"#!") || start == b"\x7fELF" {
            return Some("it holds a program");
        }
        (entry.name() == "pyproject.toml").then_some("it holds the project's configuration")
    }

    /// Returns whether both outputs lead to one regular file, or both to stdout.
    pub fn collides_with(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (FileKind::Staged(one), FileKind::Staged(other)) => one.is_same(other),
            _ => self.is_stdout() && other.is_stdout(),
        }
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.kind, FileKind::Stdout)
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// Gives the file its name, if `written` says that it was written in full. Otherwise the old file stays.
    pub fn commit(self, written: io::Result<()>) -> Result<()> {
        let outcome = match self.kind {
            FileKind::Stdout => ignore_closed_pipe(written),
            FileKind::Stream => written,
            // The path is resolved again, since a launched command may have removed and recreated the folder.
            FileKind::Staged(_) => {
                written.and_then(|()| with_entry(&self.path, |entry| entry.install(&self.file)))
            }
        };
        outcome.map_err(|error| {
            Error::failure(
                format!("cannot write {}: {error}", self.path.display()),
                "make room there, or choose another place",
            )
            .with_source(error)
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

/// Resolves `path` and runs `work` on the entry. Under sudo, both have only the invoking user's rights.
fn with_entry<T: Send>(path: &Path, work: impl FnOnce(DirEntry) -> io::Result<T> + Send) -> io::Result<T> {
    let policy = LinkPolicy::of_this_process();
    with_the_users_rights(|| work(DirEntry::resolve(path, &policy)?))
}

fn open_stdout() -> io::Result<(File, FileKind)> {
    Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), FileKind::Stdout))
}

fn open_entry(entry: DirEntry) -> io::Result<(File, FileKind)> {
    match entry.own_descriptor() {
        Some(1) => return open_stdout(),
        Some(2) => return Ok((io::stderr().as_fd().try_clone_to_owned()?.into(), FileKind::Stream)),
        _ => {}
    }
    if entry.existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        let file = entry.open_existing(OFlags::WRONLY)?;
        // This also clears the `O_NONBLOCK` with which the file was opened.
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        return Ok((file, FileKind::Stream));
    }
    Ok((entry.stage()?, FileKind::Staged(Box::new(entry))))
}

/// Returns every path that a word of a command, a shell script or a Python expression may name. These
/// are the `inputs` that [`PendingFile::create`] protects.
pub fn paths_in(text: &str) -> impl Iterator<Item = &Path> {
    let quoted = text.split(['\'', '"']);
    let words = text.split(|letter: char| letter.is_whitespace() || "=<>;|&(),'\"".contains(letter));
    quoted.chain(words).map(Path::new)
}

/// Returns whether the path is `-`, which stands for stdout. A file of that name is written as `./-`.
pub fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Treats a closed pipe as success. It only means that a reader such as `head` has read enough.
pub(super) fn ignore_closed_pipe(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}
