//! Temporary cgroups, which a test creates and removes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use perfx_tests::python::Python;
use perfx_tests::skip;
use perfx_tests::workload::{self, Workload};

use crate::support::processes::wait_until;

/// A cgroup of the test's own, with a CPU quota. Dropping it removes it.
pub struct QuotaCgroup(pub PathBuf);

impl QuotaCgroup {
    /// Creates a cgroup that may use `quota_us` of CPU time in each 100 ms. Returns `None` if that is
    /// impossible here.
    pub fn create(name: &str, quota_us: u32) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let first_version = own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == "cpu").then(|| format!("cpu{path}"))
        });
        let (parent, file) =
            first_version.map_or((String::new(), "cpu.max"), |parent| (parent, "cpu.cfs_quota_us"));
        let folder =
            PathBuf::from(format!("/sys/fs/cgroup/{parent}/perfx-test-{name}-{}", std::process::id()));
        let group = fs::create_dir(&folder).ok().map(|()| Self(folder))?;
        fs::write(group.0.join(file), quota_us.to_string()).ok().map(|()| group)
    }
}

impl Drop for QuotaCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// A cgroup of the test's own. Dropping it removes it, with all the cgroups under it.
pub struct ScratchCgroup {
    pub folder: PathBuf,
    /// The cgroup's path as `/proc/PID/cgroup` shows it.
    pub path: String,
}

impl ScratchCgroup {
    /// Creates one cgroup for each version of cgroups that is mounted.
    pub fn of_each_version(name: &str) -> Vec<Self> {
        let create = |(version, mount): (usize, &str)| {
            let mount = Path::new("/sys/fs/cgroup").join(mount);
            let path = format!("/perfx-{name}{version}-{}", std::process::id());
            let folder = mount.join(&path[1..]);
            let is_created = mount.join("cgroup.procs").exists() && fs::create_dir(&folder).is_ok();
            if is_created { Some(Self { folder, path }) } else { None }
        };
        let all: Vec<Self> = ["", "unified", "pids"].into_iter().enumerate().filter_map(create).collect();
        if all.is_empty() {
            skip("no cgroup can be made here");
        }
        all
    }

    /// Makes a command that runs its arguments in the child cgroup named `inner`.
    pub fn command(&self, inner: &str) -> Command {
        let folder = self.folder.join(inner);
        let mut command = Command::new("sh");
        fs::create_dir_all(&folder).unwrap();
        command.args(["-c", "echo $$ > \"$0/cgroup.procs\" && exec \"$@\""]).arg(folder);
        command
    }

    /// Starts the workload `service` in the child cgroup named `inner`, behind an optional `wrapper` command.
    pub fn start(&self, inner: &str, wrapper: &str) -> Workload {
        let python = Python::conda(12);
        let mut command = self.command(inner);
        python.environment(command.args(wrapper.split_whitespace()).arg(&python.executable));
        Workload::spawn(command.arg(workload::folder().join("driver.py")).arg("service"))
    }
}

impl Drop for ScratchCgroup {
    fn drop(&mut self) {
        remove_cgroup(&self.folder);
    }
}

pub fn remove_cgroup(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).for_each(|inner| remove_cgroup(&inner));
    // A killed process stays in its cgroup for a moment, and until it is gone the folder cannot be removed.
    wait_until(|| !folder.exists() || fs::remove_dir(folder).is_ok());
}
