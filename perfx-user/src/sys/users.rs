//! Finds the user who invoked sudo, and lets a thread or a child process act as that user.

use std::ffi::{CString, OsStr};
use std::io;
use std::path::PathBuf;

use nix::unistd::{self, Gid, Uid, User};

/// Returns the user and group ids of whoever invoked sudo, if perfx runs as root under sudo.
pub fn sudo_ids() -> Option<(u32, Option<u32>)> {
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    let id = |variable| std::env::var(variable).ok()?.parse().ok();
    Some((id("SUDO_UID")?, id("SUDO_GID")))
}

/// Runs `work`. Under sudo, it runs on a thread that has only the invoking user's rights.
pub fn with_the_users_rights<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let Some(user) = SudoUser::find() else { return work() };
    let as_user = || {
        user.switch_thread()?;
        work()
    };
    let joined = std::thread::scope(|scope| scope.spawn(as_user).join());
    joined.unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}

/// The ordinary user who started perfx through sudo.
pub struct SudoUser {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    /// The user's entry in the user database, which a container may lack.
    entry: Option<User>,
}

impl SudoUser {
    /// Returns `None` if perfx is not under sudo, or if root itself invoked sudo.
    pub fn find() -> Option<Self> {
        let (uid, gid) = sudo_ids().filter(|&(uid, _)| uid != 0)?;
        let entry = User::from_uid(Uid::from_raw(uid)).ok().flatten();
        let primary_gid = entry.as_ref().map_or(uid, |entry| entry.gid.as_raw());
        let gid = Gid::from_raw(gid.unwrap_or(primary_gid));
        let groups = entry.as_ref().and_then(|entry| groups_of(entry, gid)).unwrap_or_else(|| vec![gid]);
        Some(Self { uid: Uid::from_raw(uid), gid, groups, entry })
    }

    /// Returns the user's own values of the variables that sudo has set to root's.
    pub fn environment(&self) -> Vec<(&str, &OsStr)> {
        let Some(User { name, dir, .. }) = &self.entry else { return Vec::new() };
        vec![("USER", name.as_ref()), ("LOGNAME", name.as_ref()), ("HOME", dir.as_os_str())]
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.entry.as_ref().map(|entry| entry.dir.clone())
    }

    /// Gives up root in the calling thread only.
    fn switch_thread(&self) -> io::Result<()> {
        let gid = |gid: &Gid| rustix::process::Gid::from_raw_unchecked(gid.as_raw());
        let groups: Vec<_> = self.groups.iter().map(gid).collect();
        rustix::thread::set_thread_groups(&groups)?;
        rustix::thread::set_thread_gid(gid(&self.gid))?;
        Ok(rustix::thread::set_thread_uid(rustix::process::Uid::from_raw_unchecked(self.uid.as_raw()))?)
    }

    /// Gives up root in the whole process, for good. It does not allocate, so it may run after a fork.
    pub(super) fn switch_process(&self) -> io::Result<()> {
        unistd::setgroups(&self.groups)?;
        unistd::setgid(self.gid)?;
        Ok(unistd::setuid(self.uid)?)
    }
}

fn groups_of(user: &User, gid: Gid) -> Option<Vec<Gid>> {
    unistd::getgrouplist(&CString::new(user.name.as_str()).ok()?, gid).ok()
}
