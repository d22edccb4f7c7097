//! The processes of a cgroup, which is named by its path or by a container's id.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::{fmt, fs};

use perfx_results::error::{Error, Result};
use perfx_results::text::some_of;
use procfs::process::MountInfo;

use super::Pid;

/// Whoever has been delegated a cgroup can make any number under it.
const MAX_FOLDERS: usize = 50_000;
const MAX_PIDS: usize = 65_536;
const ID_LENGTH: usize = 64;
const FIND_CGROUP: &str = "`cat /proc/PID/cgroup` shows a process's, and `systemctl show -p ControlGroup NAME` that of a running service";
const FIND_CONTAINER: &str =
    "give the id of a running container, not its name; `docker ps`, `podman ps` and `crictl ps` show it";

/// It is known by its path, so it is the same again once it has been removed and made anew.
#[derive(Clone, Debug)]
pub struct Group {
    pub folder: PathBuf,
    /// The full id.
    pub container: Option<String>,
    /// It is `/`, which stands for every process that perfx can see.
    is_everything: bool,
}

impl Group {
    /// `path` is a folder of a cgroup file system, or a path as `/proc/PID/cgroup` shows it.
    pub fn at(path: &Path) -> Result<Self> {
        let group = |folder| Self { folder, container: None, is_everything: path == Path::new("/") };
        if path == Path::new("/") || path.is_absolute() && is_cgroup(path) {
            return Ok(group(path.components().collect()));
        }
        let inner: PathBuf = path.components().filter(|part| *part != Component::RootDir).collect();
        let folders = hierarchies().into_iter().filter_map(|(mount, root)| {
            let below_root = Path::new("/").join(&inner).strip_prefix(root).map(Path::to_owned);
            [below_root.ok()?, inner.clone()]
                .into_iter()
                .map(|rest| mount.join(rest))
                .find(|at| is_cgroup(at))
        });
        let found: Vec<Self> = folders.filter(|_| inner.file_name().is_some()).map(group).collect();
        let chosen = found.iter().find(|group| !group.pids().is_empty()).or(found.first());
        chosen
            .cloned()
            .ok_or_else(|| Error::refusal(format!("no such cgroup: {}", path.display()), FIND_CGROUP))
    }

    /// `given` is the start of an id, perhaps after a runtime's name as Kubernetes writes it.
    pub fn of_container(given: &str) -> Result<Self> {
        let start = given.rsplit("://").next().unwrap_or_default().to_ascii_lowercase();
        if start.is_empty() || !start.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::refusal(format!("{given:?} is not a container's id"), FIND_CONTAINER));
        }
        let folders = hierarchies().into_iter().flat_map(|(mount, _)| with_descendants(&mount));
        let describe = |folder: PathBuf| {
            let id = container_id(folder.file_name()?.to_str()?).filter(|id| id.starts_with(&start))?;
            Some(Self { container: Some(id.to_owned()), folder, is_everything: false })
        };
        let found: Vec<Self> = folders.filter_map(describe).collect();
        let ids: BTreeSet<String> = found.iter().filter_map(|group| group.container.clone()).collect();
        if ids.len() > 1 {
            let ids: Vec<String> = ids.into_iter().collect();
            return Err(Error::refusal(
                format!("{} containers have an id that starts with {start}: {}", ids.len(), some_of(&ids, 3)),
                "give more of the id",
            ));
        }
        let chosen = found.iter().find(|group| !group.pids().is_empty()).or(found.first());
        chosen.cloned().ok_or_else(|| Error::refusal(format!("no such container: {given}"), FIND_CONTAINER))
    }

    /// Those in it and in the cgroups under it, without perfx. Empty while it does not exist.
    pub fn pids(&self) -> BTreeSet<Pid> {
        let is_other = |pid: &Pid| *pid != Pid::own();
        if self.is_everything {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            return pids.filter(is_other).take(MAX_PIDS).collect();
        }
        // A process outside perfx's pid namespace is listed as 0, which does not parse.
        let listed = |folder: PathBuf| {
            let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            list.lines().flat_map(str::parse).collect::<Vec<Pid>>()
        };
        with_descendants(&self.folder).into_iter().flat_map(listed).filter(is_other).take(MAX_PIDS).collect()
    }
}

impl fmt::Display for Group {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.container {
            Some(id) => write!(out, "container {}", &id[..12]),
            None => write!(out, "cgroup {}", self.folder.display()),
        }
    }
}

fn is_cgroup(folder: &Path) -> bool {
    let kinds = [libc::CGROUP_SUPER_MAGIC, libc::CGROUP2_SUPER_MAGIC];
    rustix::fs::statfs(folder.join("cgroup.procs")).is_ok_and(|system| kinds.contains(&system.f_type))
}

pub(super) fn mounts() -> Vec<MountInfo> {
    let all = procfs::process::Process::myself().and_then(|own| own.mountinfo());
    all.into_iter().flatten().filter(|mount| mount.fs_type.starts_with("cgroup")).collect()
}

/// Where each hierarchy is mounted, and which of its cgroups is there. Version 2 comes first, and
/// then systemd's, since those hold every service.
fn hierarchies() -> Vec<(PathBuf, String)> {
    let mut mounts = mounts();
    mounts.sort_by_key(|mount| (mount.fs_type != "cgroup2", !mount.super_options.contains_key("name")));
    mounts.into_iter().map(|mount| (mount.mount_point, mount.root)).collect()
}

/// The nearest first.
fn with_descendants(folder: &Path) -> Vec<PathBuf> {
    let (mut folders, mut next) = (vec![folder.to_owned()], 0);
    while let Some(parent) = folders.get(next) {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let room = MAX_FOLDERS - folders.len();
        folders.extend(children.map(|entry| entry.path()).take(room));
        next += 1;
    }
    folders
}

/// Each runtime puts the id last in its cgroup's name. conmon is a monitor, outside the container.
fn container_id(name: &str) -> Option<&str> {
    let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let is_id = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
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
