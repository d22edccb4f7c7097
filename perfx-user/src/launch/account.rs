//! The user who invoked sudo.

use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

const MAX_GROUPS: usize = 65_536;

pub struct Account {
    user: u32,
    group: u32,
    groups: Vec<u32>,
    /// The name and the home folder, if the user database has them.
    entry: Option<[OsString; 2]>,
}

impl Account {
    pub fn behind_sudo() -> Option<Self> {
        let (user, group) = crate::output::sudo_user().filter(|&(user, _)| user != 0)?;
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

    pub fn assume_in_this_thread(&self) -> io::Result<()> {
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
