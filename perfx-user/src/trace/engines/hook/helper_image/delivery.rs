//! Puts copies of the helper where the traced processes can load them, each with a lease beside it.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfx_common::hook::{self, LEASE_FILE};
use perfx_results::error::{Context, Result};

use super::embedded::{HELPER_NAME, IMAGE, loader_script};
use super::probes::{HelperProbes, ProbedFile};
use crate::process::{Mapping, Pid, Process};
use crate::trace::backend::Backend;
use crate::trace::backend::bpf::adapter::BpfBackend;
use crate::trace::backend::bpf::loader::BpfObject;
use crate::trace::engines::hook::exec_listener::ExecListener;
use crate::trace::engines::hook::folder::{self, Folder};
use crate::trace::privileges;
use crate::trace::recorder::{Lease, Recorder};

/// Python imports a script of this name at start-up, if its folder is on `PYTHONPATH`.
const LAUNCH_SCRIPT: &str = "sitecustomize.py";
/// The name of the script that a request through PEP 768 runs.
const REQUEST_SCRIPT: &str = "load.py";
/// An unused copy or script is kept for this long. That is enough for perfx to find a fork that has outlived
/// its parent and still uses the copy, and for a PEP 768 request to time out.
const RETENTION: Duration = Duration::from_secs(10);

/// A folder with the helper and a lease in it. The helpers that use the lease work for as long as this lives.
pub struct HelperCopy {
    lease: Lease,
    folder: Folder,
    _probe: Option<Rc<ProbedFile>>,
}

impl HelperCopy {
    /// Returns the path of the helper, as the processes that load this copy see it.
    pub fn library(&self) -> String {
        format!("{}/{HELPER_NAME}", self.folder.path)
    }

    pub fn lease_path(&self) -> String {
        format!("{}/{LEASE_FILE}", self.folder.path)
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
pub struct HelperImage<'a> {
    pub recorder: &'a Recorder,
    kernel: Option<&'a BpfObject>,
    /// This is `None` unless the helpers take traps.
    probes: Option<HelperProbes<'a>>,
    copies: RefCell<Vec<KnownCopy>>,
    /// The copy on a launched command's `PYTHONPATH`. It is kept until the trace ends, for any Python that
    /// the command starts later.
    for_launch: OnceCell<Rc<HelperCopy>>,
    /// The listener starts with the first delivery. It needs eBPF.
    execs: OnceCell<ExecListener>,
    /// The scripts that perfx has asked processes to run, through PEP 768.
    scripts: RefCell<Vec<RequestScript>>,
}

impl<'a> HelperImage<'a> {
    pub fn new(recorder: &'a Recorder, bpf: Option<&'a BpfBackend>) -> Self {
        let with_traps =
            bpf.filter(|bpf| bpf.availability().explanations.is_ok() && privileges::is_administrator());
        Self {
            recorder,
            kernel: bpf.map(|bpf| &bpf.kernel),
            probes: with_traps.map(|bpf| HelperProbes::new(&bpf.kernel)),
            copies: RefCell::default(),
            for_launch: OnceCell::new(),
            execs: OnceCell::new(),
            scripts: RefCell::default(),
        }
    }

    fn find(&self, is_wanted: impl Fn(&HelperCopy) -> bool) -> Option<Rc<HelperCopy>> {
        self.copies.borrow().iter().map(|known| &known.copy).find(|copy| is_wanted(copy)).cloned()
    }

    /// Returns the copy whose lease has this number.
    pub fn with_lease(&self, number: u32) -> Option<Rc<HelperCopy>> {
        self.find(|copy| copy.lease.number == number)
    }

    pub fn takes_traps(&self) -> bool {
        self.probes.is_some()
    }

    /// Makes sure that a helper which the process has loaded has its uprobe, if the helpers take traps.
    pub fn probe(&self, process: &Process, library: &Mapping) -> Result<Option<Rc<ProbedFile>>> {
        let Some(probes) = &self.probes else { return Ok(None) };
        probes.add(&process.open_mapped(library).map_err(|error| process.access_error(&error))?).map(Some)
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
        copies.iter().map(|known| known.copy.library()).collect()
    }

    /// Returns a copy in a folder that `pid` can see, beside a script that loads it. While the copy is held,
    /// each new Python that can see that folder gets the helper too.
    pub fn deliver(&self, pid: Pid) -> Result<Rc<HelperCopy>> {
        if let Some(copy) = self.find(|copy| copy.folder.is_seen_by(pid)) {
            return Ok(copy);
        }
        let (folder, (lease, library)) = Folder::create(&open_root(pid)?, pid, |folder| {
            folder.add(LAUNCH_SCRIPT, &loader_script(&format!("{}/{HELPER_NAME}", folder.path)))?;
            // A plain file with this name keeps Python from making a `__pycache__` folder here.
            folder.add("__pycache__", &[])?;
            Ok((folder.add(LEASE_FILE, &[0; size_of::<hook::Lease>()])?, folder.add(HELPER_NAME, IMAGE)?))
        })?;
        tracing::debug!(%pid, folder = folder.path, "delivered the helper");
        let copy = Rc::new(HelperCopy {
            lease: self.recorder.start_lease(lease)?,
            _probe: self.probes.as_ref().map(|probes| probes.add(&library)).transpose()?,
            folder,
        });
        self.copies.borrow_mut().push(KnownCopy { copy: Rc::clone(&copy), last_used: Instant::now() });
        if let Some(execs) = self.execs.get() {
            execs.set_libraries(self.delivered_libraries());
        } else if let Some(kernel) = self.kernel {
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
    pub fn deliver_for_launch(&self) -> Result<&Path> {
        folder::clear_leftovers(Pid::own());
        let copy = self.deliver(Pid::own())?;
        Ok(Path::new(&self.for_launch.get_or_init(|| copy).folder.path))
    }

    /// Returns whether a process of a launched command has lost the helper's folder from its environment,
    /// as happens when a wrapper resets `PYTHONPATH`.
    pub fn is_off_the_path_of(&self, pid: Pid) -> bool {
        let Some(copy) = self.for_launch.get() else { return false };
        let Ok(environment) = std::fs::read(pid.path("environ")) else { return false };
        !String::from_utf8_lossy(&environment).contains(&copy.folder.path)
    }
}

fn open_root(pid: Pid) -> Result<File> {
    File::open(pid.path("root")).or_fail("open the process's root folder")
}
