//! Puts copies of the helper where the traced processes can load them, and keeps a uprobe on each copy.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfx_results::error::{Context, Result};

use super::embedded::{HELPER_NAME, IMAGE, loader_script, offsets};
use crate::process::Pid;
use crate::trace::backend::Point;
use crate::trace::backend::bpf::loader::BpfObject;
use crate::trace::backend::bpf::uprobes::Uprobes;
use crate::trace::engines::hook::exec_listener::ExecListener;
use crate::trace::engines::hook::folder::{self, Folder};

/// Python imports a script of this name at start-up, if its folder is on `PYTHONPATH`.
const LAUNCH_SCRIPT: &str = "sitecustomize.py";
/// The name of the script that a request through PEP 768 runs.
const REQUEST_SCRIPT: &str = "load.py";
/// An unused copy or script is kept for this long. That is enough for perfx to find a fork that has outlived
/// its parent and still uses the copy, and for a PEP 768 request to time out.
const RETENTION: Duration = Duration::from_secs(10);

/// A file with the helper in it, which has a uprobe for as long as this lives.
pub struct HelperCopy {
    /// The device and the inode of the file.
    file_id: Option<(u64, u64)>,
    /// The folder that holds the file. There is none if an earlier perfx delivered the copy.
    folder: Option<Folder>,
    _uprobe: Uprobes,
}

impl HelperCopy {
    /// Returns the path of the folder, as the processes that load this copy see it.
    fn folder_path(&self) -> &str {
        self.folder.as_ref().map_or("", |folder| &folder.path)
    }

    /// Returns the path of the helper, as the processes that load this copy see it.
    pub fn library(&self) -> String {
        format!("{}/{HELPER_NAME}", self.folder_path())
    }
}

struct KnownCopy {
    copy: Rc<HelperCopy>,
    /// When a process was last seen to hold the copy.
    last_used: Instant,
}

struct RequestScript {
    _folder: Folder,
    created: Instant,
}

/// Owns all the copies of the helper that one trace uses.
pub struct HelperImage {
    /// This id tells this trace's helpers from those that an earlier perfx left behind. It is never zero.
    pub session: u32,
    copies: RefCell<Vec<KnownCopy>>,
    /// The copy on a launched command's `PYTHONPATH`. It is kept until the trace ends, for any Python that
    /// the command starts later.
    for_launch: OnceCell<Rc<HelperCopy>>,
    /// The listener starts with the first delivery.
    execs: OnceCell<ExecListener>,
    /// The scripts that perfx has asked processes to run, through PEP 768.
    scripts: RefCell<Vec<RequestScript>>,
}

impl HelperImage {
    pub fn new() -> Self {
        Self {
            session: uuid::Uuid::new_v4().as_u128() as u32 | 1,
            copies: RefCell::default(),
            for_launch: OnceCell::new(),
            execs: OnceCell::new(),
            scripts: RefCell::default(),
        }
    }

    fn find(&self, is_wanted: impl Fn(&HelperCopy) -> bool) -> Option<Rc<HelperCopy>> {
        self.copies.borrow().iter().map(|known| &known.copy).find(|copy| is_wanted(copy)).cloned()
    }

    /// Returns the copy in the file `library`, if this trace has a uprobe on it.
    pub fn known_copy(&self, library: &File) -> Option<Rc<HelperCopy>> {
        let wanted = file_id(library);
        self.find(|copy| copy.file_id == wanted)
    }

    /// Makes sure that the copy in the file `library` has a uprobe, and returns it.
    pub fn probe_copy(&self, kernel: &BpfObject, library: &File) -> Result<Rc<HelperCopy>> {
        match self.known_copy(library) {
            Some(copy) => Ok(copy),
            None => self.add(kernel, library, None),
        }
    }

    fn add(&self, kernel: &BpfObject, library: &File, folder: Option<Folder>) -> Result<Rc<HelperCopy>> {
        let point = Point { offset: offsets().probe, ..Point::default() };
        let program = kernel.uprobe_program("hook")?;
        let mut uprobe = Uprobes::default();
        // The uprobe is for every process that maps the file, so a fork has it from its first call.
        uprobe.add(library, &[point], None, &program)?;
        let copy = Rc::new(HelperCopy { file_id: file_id(library), folder, _uprobe: uprobe });
        self.copies.borrow_mut().push(KnownCopy { copy: Rc::clone(&copy), last_used: Instant::now() });
        Ok(copy)
    }

    /// Drops the old scripts, and the copies whose processes are gone. An open copy would keep the mounts
    /// of a stopped container busy.
    pub fn prune(&self) {
        self.copies.borrow_mut().retain_mut(|known| {
            if Rc::strong_count(&known.copy) > 1 {
                known.last_used = Instant::now();
            }
            known.last_used.elapsed() < RETENTION
        });
        self.scripts.borrow_mut().retain(|script| script.created.elapsed() < RETENTION);
        if let Some(execs) = self.execs.get() {
            execs.set_libraries(self.delivered_libraries());
        }
    }

    fn delivered_libraries(&self) -> Vec<String> {
        let copies = self.copies.borrow();
        copies.iter().filter(|known| known.copy.folder.is_some()).map(|known| known.copy.library()).collect()
    }

    /// Returns a copy in a folder that `pid` can see, beside a script that loads it. While the copy is held,
    /// each new Python that can see that folder gets the helper too.
    pub fn deliver(&self, kernel: &BpfObject, pid: Pid) -> Result<Rc<HelperCopy>> {
        let is_visible =
            |copy: &HelperCopy| copy.folder.as_ref().is_some_and(|folder| folder.is_seen_by(pid));
        if let Some(copy) = self.find(is_visible) {
            return Ok(copy);
        }
        let (folder, library) = Folder::create(&open_root(pid)?, pid, |folder| {
            folder.add(LAUNCH_SCRIPT, &loader_script(&format!("{}/{HELPER_NAME}", folder.path)))?;
            // A plain file with this name keeps Python from making a `__pycache__` folder here.
            folder.add("__pycache__", &[])?;
            folder.add(HELPER_NAME, IMAGE)
        })?;
        tracing::debug!(%pid, folder = folder.path, "delivered the helper");
        let copy = self.add(kernel, &library, Some(folder))?;
        if let Some(execs) = self.execs.get() {
            execs.set_libraries(self.delivered_libraries());
        } else {
            let _ = self.execs.set(ExecListener::start(kernel, self.delivered_libraries())?);
        }
        Ok(copy)
    }

    /// Writes a script that loads `library`, for a request through PEP 768, and returns its path.
    ///
    /// Python prints a traceback if the script is gone by the time that it handles the request. So the script
    /// has a folder of its own, named after the process's pid. Another perfx removes that folder only once
    /// the process is gone, or after it has withdrawn the request.
    pub fn deliver_script(&self, pid: Pid, library: &str) -> Result<String> {
        let script = loader_script(library);
        let (folder, _) =
            Folder::create(&open_root(pid)?, pid, |folder| folder.add(REQUEST_SCRIPT, &script))?;
        let path = format!("{}/{REQUEST_SCRIPT}", folder.path);
        self.scripts.borrow_mut().push(RequestScript { _folder: folder, created: Instant::now() });
        Ok(path)
    }

    /// Delivers a copy for a command that perfx launches, and returns the folder for its `PYTHONPATH`.
    pub fn deliver_for_launch(&self, kernel: &BpfObject) -> Result<&Path> {
        folder::clear_leftovers(Pid::own());
        let copy = self.deliver(kernel, Pid::own())?;
        Ok(Path::new(self.for_launch.get_or_init(|| copy).folder_path()))
    }

    /// Returns whether a process of a launched command has lost the helper's folder from its environment,
    /// as happens when a wrapper resets `PYTHONPATH`.
    pub fn is_off_the_path_of(&self, pid: Pid) -> bool {
        let Some(copy) = self.for_launch.get() else { return false };
        let Ok(environment) = std::fs::read(pid.path("environ")) else { return false };
        !String::from_utf8_lossy(&environment).contains(copy.folder_path())
    }
}

fn open_root(pid: Pid) -> Result<File> {
    File::open(pid.path("root")).or_fail("open the process's root folder")
}

fn file_id(file: &File) -> Option<(u64, u64)> {
    file.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}
