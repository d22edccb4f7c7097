//! The user who invoked sudo.

use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

const MAX_GROUPS: usize = 65_536;

/// The ids of the user who invoked sudo, and of their group, if perfx runs as root under sudo.
pub fn sudo_user() -> Option<(u32, Option<u32>)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    Some((id("SUDO_UID").filter(|_| rustix::process::geteuid().is_root())?, id("SUDO_GID")))
}

/// Under sudo, does `work` on a thread that has only the invoking user's rights.
pub fn with_the_users_rights<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let Some(account) = Account::behind_sudo() else { return work() };
    let done = std::thread::scope(|scope| {
        scope.spawn(|| account.assume_in_this_thread().and_then(|()| work())).join()
    });
    done.unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}

pub struct Account {
    user: u32,
    group: u32,
    groups: Vec<u32>,
    /// The name and the home folder, if the user database has them.
    entry: Option<[OsString; 2]>,
}

impl Account {
    pub fn behind_sudo() -> Option<Self> {
        let (user, group) = sudo_user().filter(|&(user, _)| user != 0)?;
        // SAFETY: nothing else in perfx reads the user database, so the record stays valid here.
        let record = unsafe { libc::getpwuid(user).as_ref() };
        let group = group.or(record.map(|record| record.pw_gid)).unwrap_or(user);
        let mut account = Self { user, group, groups: vec![group], entry: None };
        if let Some(record) = record {
            let (mut groups, mut count) = (vec![0; MAX_GROUPS], libc::c_int::try_from(MAX_GROUPS).ok()?);
            // SAFETY: the record's texts end in NUL, and `count` is the room in `groups`.
            unsafe {
                libc::getgrouplist(record.pw_name, group, groups.as_mut_ptr(), &raw mut count);
                let text = |text| OsStr::from_bytes(CStr::from_ptr(text).to_bytes()).to_owned();
                account.entry = Some([text(record.pw_name), text(record.pw_dir)]);
            }
            groups.truncate(count as usize);
            account.groups = groups;
        }
        Some(account)
    }

    /// sudo has set these for root.
    pub fn environment(&self) -> impl Iterator<Item = (&str, &OsString)> {
        self.entry.iter().flat_map(|[name, home]| [("USER", name), ("LOGNAME", name), ("HOME", home)])
    }

    pub fn home(&self) -> Option<std::path::PathBuf> {
        self.entry.as_ref().map(|[_, home]| home.into())
    }

    fn assume_in_this_thread(&self) -> io::Result<()> {
        use rustix::process::{Gid, Uid};
        rustix::thread::set_thread_groups(
            &self.groups.iter().map(|&group| Gid::from_raw_unchecked(group)).collect::<Vec<_>>(),
        )?;
        rustix::thread::set_thread_gid(Gid::from_raw_unchecked(self.group))?;
        Ok(rustix::thread::set_thread_uid(Uid::from_raw_unchecked(self.user))?)
    }

    /// Gives up root for good.
    pub fn assume(&self) -> io::Result<()> {
        // SAFETY: the list is valid for its length; the other calls take only numbers.
        let is_done = unsafe {
            libc::setgroups(self.groups.len(), self.groups.as_ptr()) == 0
                && libc::setgid(self.group) == 0
                && libc::setuid(self.user) == 0
        };
        if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
