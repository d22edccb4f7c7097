//! Temporary folders. If perfx is killed before it can remove one, a later run of perfx removes it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

use crate::sys::users::with_the_users_rights;

const PREFIX: &str = "perfx-";
/// The name of a file that is created in the folder after the folder has been locked. If a folder has this
/// file and is not locked, the perfx that created the folder has died.
const MARKER: &str = "perfx-scratch";

/// A temporary folder that is locked while it is in use. Under sudo, it belongs to the invoking user.
pub struct LockedTempDir {
    folder: TempDir,
    _lock: File,
}

impl LockedTempDir {
    pub fn new() -> io::Result<Self> {
        with_the_users_rights(|| {
            let private = fs::Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?;
            let lock = File::open(folder.path())?;
            // Where the file system has no locks, the folder stays unmarked and no other run touches it.
            if lock.lock().is_ok() {
                File::create(folder.path().join(MARKER))?;
            }
            Ok(Self { folder, _lock: lock })
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the user's temporary folders that killed runs of perfx have left behind. Errors are ignored, since
/// the current run does not depend on the cleanup.
pub fn remove_leftovers() {
    let _ = with_the_users_rights(|| {
        for entry in fs::read_dir(std::env::temp_dir())?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
                let _ = remove_if_abandoned(&entry.path());
            }
        }
        Ok(())
    });
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)?;
    let is_own = folder.metadata()?.uid() == rustix::process::geteuid().as_raw();
    if is_own && path.join(MARKER).exists() && folder.try_lock().is_ok() {
        tracing::debug!(folder = %path.display(), "removing the folder of a killed run");
        fs::remove_dir_all(path)?;
    }
    Ok(())
}
