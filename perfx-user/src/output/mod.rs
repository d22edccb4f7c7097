//! Writes results: whole or not at all, never over an input, and with the rights of the user who invoked sudo.

#[allow(dead_code)]
pub mod account;
mod place;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use perfx_results::error::{Error, Result};
use rustix::fs::OFlags;

pub use self::account::{sudo_user, with_the_users_rights};
use self::place::{LinkPolicy, Place, is_same_file};

/// A file that takes its name only once it is complete.
pub struct PendingFile {
    path: PathBuf,
    file: File,
    kind: Kind,
}

enum Kind {
    Stdout,
    /// A device or a pipe, which is written in place.
    Stream,
    /// A regular file, with where its path led at the start.
    Staged(Box<Place>),
}

/// Runs `work` where `path` leads, with only the invoking user's rights.
fn at_place<T: Send>(path: &Path, work: impl FnOnce(Place) -> io::Result<T> + Send) -> io::Result<T> {
    let policy = LinkPolicy::of_this_process();
    with_the_users_rights(|| work(Place::find(path, &policy)?))
}

impl PendingFile {
    /// `inputs` are the files that the command reads. `-` is stdout.
    pub fn create(path: &Path, inputs: &[&Path]) -> Result<Self> {
        let cannot = |why: &dyn std::fmt::Display, fix: &str| {
            Error::refusal(format!("cannot write {}: {why}", path.display()), fix)
        };
        let pending = Self::open(path).map_err(|error| {
            if error.kind() == io::ErrorKind::PermissionDenied && sudo_user().is_some() {
                cannot(&error, "give a file that you could write without sudo")
            } else {
                cannot(&error, "give a writable file, in a folder that exists")
            }
        })?;
        match pending.reason_to_keep(inputs) {
            Some(reason) => {
                Err(cannot(&format!("{reason}, and would be lost"), "give the result another name"))
            }
            None => Ok(pending),
        }
    }

    fn open(path: &Path) -> io::Result<Self> {
        let stdout = || Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), Kind::Stdout));
        let open = |place: Place| match place.own_descriptor() {
            Some(1) => stdout(),
            Some(2) => Ok((io::stderr().as_fd().try_clone_to_owned()?.into(), Kind::Stream)),
            _ if place.existing.as_ref().is_some_and(|found| !found.is_file()) => {
                let file = place.open_existing(OFlags::WRONLY)?;
                rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
                Ok((file, Kind::Stream))
            }
            _ => Ok((place.stage()?, Kind::Staged(Box::new(place)))),
        };
        let (file, kind) = if is_dash(path) { stdout() } else { at_place(path, open) }?;
        Ok(Self { path: path.to_owned(), file, kind })
    }

    /// Why the file that has the name now must not be overwritten.
    fn reason_to_keep(&self, inputs: &[&Path]) -> Option<&'static str> {
        let Kind::Staged(place) = &self.kind else { return None };
        let existing = place.existing.as_ref()?;
        if inputs.iter().any(|input| input.metadata().is_ok_and(|input| is_same_file(&input, existing))) {
            return Some("it is an input of this command");
        }
        // Nobody can list all that a program will import or run, and no result looks like any of it.
        let mut start = Vec::new();
        let _ = place.open_existing(OFlags::RDONLY).and_then(|file| file.take(4).read_to_end(&mut start));
        let is_source = (place.name().extension()).is_some_and(|ending| {
            ["py", "pyc", "pyi", "pyw", "pyx", "ipynb", "sh"].iter().any(|known| ending == *known)
        });
        if is_source || start.starts_with(b"#!") || start == b"\x7fELF" {
            return Some("it holds a program");
        }
        (place.name() == "pyproject.toml").then_some("it holds the project's configuration")
    }

    /// Whether both lead to one regular file, or to stdout.
    pub fn collides_with(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::Staged(one), Kind::Staged(other)) => one.is_same(other),
            _ => self.is_stdout() && other.is_stdout(),
        }
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.kind, Kind::Stdout)
    }

    /// Gives the file its name if it was `written` in full. Otherwise the old file stays.
    pub fn commit(self, written: io::Result<()>) -> Result<()> {
        let outcome = match self.kind {
            Kind::Stdout => ignore_closed_pipe(written),
            Kind::Stream => written,
            // The path is followed afresh, since a launched command may have made the folder anew.
            Kind::Staged(_) => written.and_then(|()| at_place(&self.path, |place| place.install(&self.file))),
        };
        outcome.map_err(|error| {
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
    /// For a report for people, while stdout carries the calls.
    Stderr,
    File(PendingFile),
}

impl From<PendingFile> for Destination {
    fn from(file: PendingFile) -> Self {
        if file.is_stdout() { Self::Stdout } else { Self::File(file) }
    }
}

impl Destination {
    /// `None` is stdout.
    pub fn check(path: Option<&Path>) -> Result<Self> {
        path.map_or(Ok(Self::Stdout), |path| PendingFile::create(path, &[]).map(Self::from))
    }

    /// If the file cannot be written after all, the result goes to stdout, unless it is binary and that is a terminal.
    pub fn deliver(self, result: impl AsRef<[u8]>) -> Result<()> {
        let result = result.as_ref();
        let mut file = match self {
            Self::Stdout => return print(result),
            Self::Stderr => {
                String::from_utf8_lossy(result).lines().for_each(crate::sys::stderr::say);
                return Ok(());
            }
            Self::File(file) => file,
        };
        let written = file.write_all(result);
        file.commit(written).or_else(|error| {
            if str::from_utf8(result).is_err() && is_terminal(None) {
                return Err(error);
            }
            print(result)?;
            Err(Error::failure(format!("{}; the result went to stdout instead", error.cause), error.fix))
        })
    }
}

/// Every path that a word of a command, a shell's script or a Python expression may name.
pub fn paths_in(text: &str) -> impl Iterator<Item = &Path> {
    let words = text.split(|letter: char| letter.is_whitespace() || "=<>;|&(),'\"".contains(letter));
    text.split(['\'', '"']).chain(words).map(Path::new)
}

/// Whether the path is `-`, which stands for stdout. A file of that name is `./-`.
pub fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// `None` is stdout.
pub fn is_terminal(path: Option<&Path>) -> bool {
    let Some(path) = path.filter(|path| !is_dash(path)) else { return io::stdout().is_terminal() };
    path.metadata().is_ok_and(|found| found.file_type().is_char_device())
        && PendingFile::open(path).is_ok_and(|device| device.file.is_terminal())
}

fn print(result: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    ignore_closed_pipe(stdout.write_all(result).and_then(|()| stdout.flush()))
        .map_err(|error| Error::failure(format!("cannot write to stdout: {error}"), "use --output"))
}

/// A closed pipe means that a reader such as `head` has had enough.
fn ignore_closed_pipe(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}
