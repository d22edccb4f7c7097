//! Finds a cgroup by its path or by a container's id, and lists its processes.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::{fmt, fs};

use perfx_results::error::{Error, Result};
use perfx_results::text::some_of;
use procfs::process::MountInfo;

use super::pid::Pid;

/// The walk of a hierarchy is bounded, because a user who has been delegated a cgroup can make any
/// number of cgroups under it.
const MAX_FOLDERS: usize = 50_000;
const MAX_PIDS: usize = 65_536;
const CONTAINER_ID_LENGTH: usize = 64;
const FIND_CGROUP: &str = "`cat /proc/PID/cgroup` shows a process's, and `systemctl show -p ControlGroup NAME` that of a running service";
const FIND_CONTAINER: &str =
    "give the id of a running container, not its name; `docker ps`, `podman ps` and `crictl ps` show it";

/// A cgroup is identified by its path, so one that is removed and made anew counts as the same.
#[derive(Clone, Debug)]
pub struct Cgroup {
    pub folder: PathBuf,
    /// The container's full id, if this cgroup came from [`Self::of_container`].
    pub container: Option<String>,
    /// Whether the path is `/`, which stands for every process that perfx can see.
    is_everything: bool,
}

impl Cgroup {
    /// Finds a cgroup by its folder in a cgroup file system, or by its path as `/proc/PID/cgroup` shows it.
    pub fn at(path: &Path) -> Result<Self> {
        let is_everything = path == Path::new("/");
        let cgroup = |folder| Self { folder, container: None, is_everything };
        if is_everything || path.is_absolute() && is_cgroup(path) {
            return Ok(cgroup(path.components().collect()));
        }
        let relative: PathBuf = path.components().filter(|part| *part != Component::RootDir).collect();
        let mut candidates = Vec::new();
        if relative.file_name().is_some() {
            candidates.extend(hierarchies().iter().filter_map(|mount| find_in(mount, &relative)).map(cgroup));
        }
        Self::choose(&candidates)
            .ok_or_else(|| Error::refusal(format!("no such cgroup: {}", path.display()), FIND_CGROUP))
    }

    /// Finds a container's cgroup by the start of its id. A runtime's name may come first, as Kubernetes
    /// writes it: `containerd://1a2b`.
    pub fn of_container(given: &str) -> Result<Self> {
        let prefix = given.rsplit("://").next().unwrap_or_default().to_ascii_lowercase();
        if prefix.is_empty() || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::refusal(format!("{given:?} is not a container's id"), FIND_CONTAINER));
        }
        let mut candidates = Vec::new();
        for folder in hierarchies().iter().flat_map(|mount| with_descendants(&mount.mount_point)) {
            if let Some(id) = folder.file_name().and_then(|name| container_id(name.to_str()?))
                && id.starts_with(&prefix)
            {
                candidates.push(Self { container: Some(id.to_owned()), folder, is_everything: false });
            }
        }
        let ids: BTreeSet<String> = candidates.iter().filter_map(|cgroup| cgroup.container.clone()).collect();
        if ids.len() > 1 {
            let ids: Vec<String> = ids.into_iter().collect();
            return Err(Error::refusal(
                format!(
                    "{} containers have an id that starts with {prefix}: {}",
                    ids.len(),
                    some_of(&ids, 3)
                ),
                "give more of the id",
            ));
        }
        Self::choose(&candidates)
            .ok_or_else(|| Error::refusal(format!("no such container: {given}"), FIND_CONTAINER))
    }

    /// Picks among cgroups of one name in several hierarchies: the first that has a process, or else the
    /// first.
    fn choose(candidates: &[Self]) -> Option<Self> {
        let chosen = candidates.iter().find(|cgroup| !cgroup.pids().is_empty()).or(candidates.first())?;
        tracing::debug!(folder = %chosen.folder.display(), candidates = candidates.len(), "chose a cgroup");
        Some(chosen.clone())
    }

    /// Returns the processes in this cgroup and in those under it, except for perfx. There are none while
    /// the cgroup does not exist.
    pub fn pids(&self) -> BTreeSet<Pid> {
        let is_other = |pid: &Pid| *pid != Pid::own();
        if self.is_everything {
            return Pid::all().into_iter().filter(is_other).take(MAX_PIDS).collect();
        }
        let folders = with_descendants(&self.folder);
        folders.iter().flat_map(|folder| direct_members(folder)).filter(is_other).take(MAX_PIDS).collect()
    }
}

impl fmt::Display for Cgroup {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.container {
            Some(id) => write!(out, "container {}", &id[..12]),
            None => write!(out, "cgroup {}", self.folder.display()),
        }
    }
}

fn direct_members(folder: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    // A process outside perfx's pid namespace is listed as 0, which does not parse.
    list.lines().flat_map(str::parse).collect()
}

fn is_cgroup(folder: &Path) -> bool {
    let kinds = [libc::CGROUP_SUPER_MAGIC, libc::CGROUP2_SUPER_MAGIC];
    rustix::fs::statfs(folder.join("cgroup.procs")).is_ok_and(|system| kinds.contains(&system.f_type))
}

/// Returns the folder of a cgroup in one mount. The mount may show only a subtree of its hierarchy, so
/// `relative` is tried from the hierarchy's root, and then from the mount point.
fn find_in(mount: &MountInfo, relative: &Path) -> Option<PathBuf> {
    let absolute = Path::new("/").join(relative);
    let below_mount = absolute.strip_prefix(&mount.root).ok()?;
    [below_mount, relative].into_iter().map(|rest| mount.mount_point.join(rest)).find(|at| is_cgroup(at))
}

/// Returns the cgroup file systems that are mounted in perfx's mount namespace.
pub(super) fn mounts() -> Vec<MountInfo> {
    let all = procfs::process::Process::myself().and_then(|own| own.mountinfo());
    all.into_iter().flatten().filter(|mount| mount.fs_type.starts_with("cgroup")).collect()
}

/// Returns the mounts in the order in which to search them. Version 2 comes first, and then systemd's
/// named hierarchy, since those two hold every service.
fn hierarchies() -> Vec<MountInfo> {
    let mut mounts = mounts();
    mounts.sort_by_key(|mount| (mount.fs_type != "cgroup2", !mount.super_options.contains_key("name")));
    mounts
}

/// Returns `folder` and the folders under it, breadth first.
fn with_descendants(folder: &Path) -> Vec<PathBuf> {
    let mut folders = vec![folder.to_owned()];
    let mut next = 0;
    while let Some(parent) = folders.get(next) {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let room = MAX_FOLDERS - folders.len();
        folders.extend(children.map(|entry| entry.path()).take(room));
        next += 1;
    }
    folders
}

/// Returns the container's id in the name of a cgroup. Every runtime puts the id last. The cgroup of conmon,
/// the monitor that Podman and CRI-O run outside the container, has the id too, and gives `None`.
fn container_id(name: &str) -> Option<&str> {
    let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let is_id = id.len() == CONTAINER_ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && !name.contains("conmon-")).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::container_id;

    #[test]
    fn each_runtime_names_its_cgroups_by_the_id() {
        let id = "0123456789abcdef".repeat(4);
        let finds = |form: &str| container_id(&form.replace("ID", &id)) == Some(&id);
        let scopes = ["docker-ID.scope", "cri-containerd-ID.scope", "crio-ID.scope", "libpod-ID.scope"];
        assert!(scopes.into_iter().all(finds));
        assert!(
            ["ID", "crio-ID", "libpod-ID", "kubepods-pod1.slice:cri-containerd:ID"].into_iter().all(finds)
        );
        let others = ["crio-conmon-ID.scope", "libpod-conmon-ID.scope", "ID0", "containers-ID-shm.mount"];
        assert!(!others.into_iter().any(finds));
    }
}
