//! Keeps builds in the user's cache folder, so that a later run can use them.

use std::cmp::Reverse;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use perfx_results::error::{Error, Result};

use crate::launch::users_home;
use crate::output::stderr;
use crate::sys::signals::is_interrupted;
use crate::sys::users::with_the_users_rights;

const MAX_ENTRIES: usize = 8;
/// This file holds the entry's key. It is written last, so a build that has failed or was killed lacks it.
const COMPLETE: &str = "complete";

/// The folder of one build. No other perfx uses or removes it while this value lives.
pub struct Entry {
    pub folder: PathBuf,
    key: String,
    _lock: File,
}

fn cache_folder() -> PathBuf {
    let given = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    given.unwrap_or_else(|| users_home().join(".cache")).join("perfx/builds")
}

/// Does `work` in the cache, as the user.
pub fn in_cache<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
    with_the_users_rights(work).map_err(|error| {
        Error::failure(
            format!("cannot keep a build in {}: {error}", cache_folder().display()),
            "make room there, or name another folder with XDG_CACHE_HOME",
        )
    })
}

impl Entry {
    /// Opens the entry for `key`, and waits for any other perfx that uses it. `kind` begins the folder's name.
    pub fn open(kind: &str, key: String) -> Result<Self> {
        let cache = cache_folder();
        in_cache(|| {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&cache)?;
            // A CI service may require the cache to lie inside the repository.
            fs::write(cache.join(".gitignore"), "*\n")?;
            let cache = cache.canonicalize()?;
            let folder = cache.join(format!("{kind}-{:08x}", crc32fast::hash(key.as_bytes())));
            let lock = lock(&folder)?;
            lock.set_modified(SystemTime::now())?;
            remove_least_used(&cache)?;
            Ok(Self { folder, key, _lock: lock })
        })
    }

    pub fn is_complete(&self) -> bool {
        fs::read_to_string(self.folder.join(COMPLETE)).is_ok_and(|key| key == self.key)
    }

    pub fn mark_complete(&self) -> Result<()> {
        in_cache(|| fs::write(self.folder.join(COMPLETE), &self.key))
    }

    /// Removes the entry's contents, except those with the names in `kept`.
    pub fn clear(&self, kept: &[&str]) -> Result<()> {
        in_cache(|| {
            unmark(&self.folder)?;
            for entry in fs::read_dir(&self.folder)? {
                let entry = entry?;
                if kept.iter().any(|name| entry.file_name() == *name) {
                    continue;
                }
                if entry.file_type()?.is_dir() {
                    fs::remove_dir_all(entry.path())
                } else {
                    fs::remove_file(entry.path())
                }?;
            }
            Ok(())
        })
    }
}

/// An entry loses its mark before its files, in case perfx is killed in between.
fn unmark(folder: &Path) -> io::Result<()> {
    match fs::remove_file(folder.join(COMPLETE)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn lock(folder: &Path) -> io::Result<File> {
    let mut has_waited = false;
    while !is_interrupted() {
        fs::create_dir_all(folder)?;
        let lock = File::open(folder)?;
        match lock.try_lock() {
            // Another perfx may have removed the folder between the two steps.
            Ok(()) if fs::metadata(folder).map(|it| it.ino()).ok() == Some(lock.metadata()?.ino()) => {
                return Ok(lock);
            }
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                if !has_waited {
                    stderr::say("perfx: waiting for another perfx, which is using the same build");
                    has_waited = true;
                }
                std::thread::sleep(Duration::from_millis(100));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

fn remove_least_used(cache: &Path) -> io::Result<()> {
    let mut folders: Vec<PathBuf> =
        fs::read_dir(cache)?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    folders.sort_by_cached_key(|folder| Reverse(fs::metadata(folder).and_then(|it| it.modified()).ok()));
    for folder in folders.iter().skip(MAX_ENTRIES) {
        if let Ok(lock) = File::open(folder)
            && lock.try_lock().is_ok()
        {
            // A build that cannot be removed is no reason to stop.
            let _ = unmark(folder).and_then(|()| fs::remove_dir_all(folder));
        }
    }
    Ok(())
}
