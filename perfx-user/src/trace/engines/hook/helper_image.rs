//! The helper's file, the folders that it is delivered in, and the uprobes on its copies.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use object::{Object, ObjectSection, ObjectSymbol};
use perfx_results::error::{Context, Result};

use super::execs::ExecListener;
use super::folder::Folder;
use crate::process::Pid;
use crate::trace::backend::bpf::loader::Kernel;
use crate::trace::backend::bpf::uprobes::{Point, Uprobes};

pub static IMAGE: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/perfx-helper.so"));
pub const HELPER_NAME: &str = "perfx-helper.so";
/// The name by which a process that has the helper finds it, with no file.
pub const SONAME: &str = env!("PERFX_HELPER_SONAME");
const LAUNCH_SCRIPT: &str = "sitecustomize.py";
const REQUEST_SCRIPT: &str = "load.py";
/// Long enough for a fork that has outlived its parent to be found, and for a request to time out.
const UNUSED_FOR: Duration = Duration::from_secs(10);
const SCRIPT: &str = include_str!("../../../../../perfx-helper/src/load.py");

#[derive(Clone, Copy)]
pub struct Places {
    /// From the start of the loaded library.
    pub mailbox: u64,
    pub visit: u64,
    /// In its file.
    probe: u64,
}

pub fn places() -> Places {
    static PLACES: LazyLock<Option<Places>> = LazyLock::new(|| {
        let image = object::read::elf::ElfFile64::<object::LittleEndian>::parse(IMAGE).ok()?;
        let address =
            |name| Some(image.dynamic_symbols().find(|symbol| symbol.name() == Ok(name))?.address());
        let text = image.section_by_name(".text")?;
        Some(Places {
            mailbox: address("perfx_mailbox")?,
            visit: address("perfx_visit")?,
            probe: address("perfx_probe")? - text.address() + text.file_range()?.0,
        })
    });
    PLACES.expect("the helper that was built with perfx has its symbols")
}

fn script(library: &str) -> Vec<u8> {
    SCRIPT.replace("@HELPER@", library).into_bytes()
}

fn open_root(pid: Pid) -> Result<File> {
    File::open(pid.path("root")).or_fail("open the process's root folder")
}

fn identity(file: &File) -> Option<(u64, u64)> {
    file.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// A copy of the helper that has a uprobe on it, for as long as this lives.
pub struct Listener {
    identity: Option<(u64, u64)>,
    /// Unless an earlier perfx delivered the copy.
    folder: Option<Folder>,
    _uprobe: Uprobes,
}

impl Listener {
    /// As the processes that it is for know it.
    fn folder(&self) -> &str {
        self.folder.as_ref().map_or("", |folder| &folder.path)
    }

    /// The path of the helper, as those processes know it.
    pub fn library(&self) -> String {
        format!("{}/{HELPER_NAME}", self.folder())
    }
}

pub struct Supplies {
    /// Tells this trace's helpers from those that an earlier perfx left behind. Never zero.
    pub session: u32,
    /// Each with when a process last held it.
    listeners: RefCell<Vec<(Rc<Listener>, Instant)>>,
    /// Any later Python in a launched command needs it.
    for_launch: OnceCell<Rc<Listener>>,
    /// It starts with the first delivery.
    execs: OnceCell<ExecListener>,
    /// The folders of the scripts that PEP 768 was asked to run, each with when it was made.
    scripts: RefCell<Vec<(Folder, Instant)>>,
}

impl Supplies {
    pub fn new() -> Self {
        Self {
            session: uuid::Uuid::new_v4().as_u128() as u32 | 1,
            listeners: RefCell::default(),
            for_launch: OnceCell::new(),
            execs: OnceCell::new(),
            scripts: RefCell::default(),
        }
    }

    fn find(&self, is_it: impl Fn(&Listener) -> bool) -> Option<Rc<Listener>> {
        self.listeners
            .borrow()
            .iter()
            .find(|(listener, _)| is_it(listener))
            .map(|(listener, _)| Rc::clone(listener))
    }

    pub fn listener_on(&self, library: &File) -> Option<Rc<Listener>> {
        self.find(|listener| listener.identity == identity(library))
    }

    pub fn listen(&self, kernel: &Kernel, library: &File) -> Result<Rc<Listener>> {
        self.listener_on(library).map_or_else(|| self.add(kernel, library, None), Ok)
    }

    /// The uprobe is for every process that maps the file, so a fork has it from its first call.
    fn add(&self, kernel: &Kernel, library: &File, folder: Option<Folder>) -> Result<Rc<Listener>> {
        let mut uprobe = Uprobes::default();
        uprobe.add(
            library,
            &[Point { offset: places().probe, ..Point::default() }],
            None,
            &*kernel.uprobe_program("hook")?,
        )?;
        let listener = Rc::new(Listener { identity: identity(library), folder, _uprobe: uprobe });
        self.listeners.borrow_mut().push((Rc::clone(&listener), Instant::now()));
        Ok(listener)
    }

    /// Lets go of copies whose processes are gone, and with them of those processes' mounts.
    pub fn prune(&self) {
        self.listeners.borrow_mut().retain_mut(|(listener, held)| {
            *held = if Rc::strong_count(listener) > 1 { Instant::now() } else { *held };
            held.elapsed() < UNUSED_FOR
        });
        self.scripts.borrow_mut().retain(|(_, made)| made.elapsed() < UNUSED_FOR);
        if let Some(execs) = self.execs.get() {
            execs.set_libraries(self.delivered_libraries());
        }
    }

    fn delivered_libraries(&self) -> Vec<String> {
        let listeners = self.listeners.borrow();
        let delivered = listeners.iter().filter(|(listener, _)| listener.folder.is_some());
        delivered.map(|(listener, _)| listener.library()).collect()
    }

    /// A folder that `pid` can see, with the helper and a script that loads it. While it is held, each
    /// new Python that can see it gets the helper too.
    pub fn deliver(&self, kernel: &Kernel, pid: Pid) -> Result<Rc<Listener>> {
        if let Some(listener) =
            self.find(|listener| listener.folder.as_ref().is_some_and(|folder| folder.is_seen_by(pid)))
        {
            return Ok(listener);
        }
        let (folder, library) = Folder::create(&open_root(pid)?, pid, |folder| {
            folder.add(LAUNCH_SCRIPT, &script(&format!("{}/{HELPER_NAME}", folder.path)))?;
            // A file of this name keeps Python from making the folder.
            folder.add("__pycache__", &[])?;
            folder.add(HELPER_NAME, IMAGE)
        })?;
        let listener = self.add(kernel, &library, Some(folder))?;
        match self.execs.get() {
            Some(execs) => execs.set_libraries(self.delivered_libraries()),
            None => _ = self.execs.set(ExecListener::start(kernel, self.delivered_libraries())?),
        }
        Ok(listener)
    }

    /// Returns the path of a script that loads `library`. Python prints a traceback if a request
    /// outlives its script, so the script has a folder of its own under the process's pid. Another
    /// perfx clears that only once the process is gone, or after it has withdrawn the request.
    pub fn deliver_script(&self, pid: Pid, library: &str) -> Result<String> {
        let (folder, _) =
            Folder::create(&open_root(pid)?, pid, |folder| folder.add(REQUEST_SCRIPT, &script(library)))?;
        let path = format!("{}/{REQUEST_SCRIPT}", folder.path);
        self.scripts.borrow_mut().push((folder, Instant::now()));
        Ok(path)
    }

    /// Returns the folder for `PYTHONPATH`.
    pub fn deliver_for_launch(&self, kernel: &Kernel) -> Result<&Path> {
        super::folder::clear_leftovers(Pid::own());
        let delivered = self.deliver(kernel, Pid::own())?;
        Ok(Path::new(self.for_launch.get_or_init(|| delivered).folder()))
    }

    pub fn is_off_the_path_of(&self, pid: Pid) -> bool {
        let environment =
            || std::fs::read(pid.path("environ")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        self.for_launch
            .get()
            .is_some_and(|delivered| environment().is_ok_and(|all| !all.contains(delivered.folder())))
    }
}
