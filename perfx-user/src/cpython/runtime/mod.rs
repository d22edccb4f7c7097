//! Finds the CPython runtime in a process, checks its layout, and lists its interpreters.

mod addresses;
mod callbacks;
mod gil;

use perfx_common::python::ReadMemory as _;
use perfx_results::error::{Error, ErrorKind, Result};

use super::layout::{Layout, Version};
use super::objects::{Heap, Object};
use crate::elf::symbols::{self, Module};
use crate::process::{Memory, Pid, Process};

const MAX_INTERPRETERS: usize = 256;
/// One look-up may read the target's memory this many times, which takes about half a second.
pub const READS_PER_LOOKUP: u64 = 400_000;
const SUPPORTED: &str = "perfx supports the final releases of CPython 3.9 to 3.15, and free-threaded 3.14";

/// The CPython in one process. The `u64` fields are addresses there.
#[derive(Clone)]
pub struct Runtime {
    pub pid: Pid,
    pub version: Version,
    pub layout: Layout,
    /// The address of `None`.
    pub none: u64,
    pub frame_type: u64,
    pub traceback_type: u64,
    pub coroutine_type: u64,
    /// The address of the class `GeneratorExit`.
    pub generator_exit: u64,
    /// The address of `_PyEval_EvalFrameDefault`.
    pub evaluation_loop: u64,
    /// The address of `_PyRuntime`.
    address: u64,
}

/// The main interpreter or a subinterpreter. Each has its own modules.
#[derive(Clone, Copy)]
pub struct Interpreter {
    pub address: u64,
    /// The dictionary `sys.modules`.
    pub modules: Object,
    /// The address of the pointer to the thread state that holds the GIL.
    pub gil_holder: u64,
}

impl Runtime {
    /// Finds the runtime in a process, and refuses a process that has none.
    pub fn find(process: &Process) -> Result<Self> {
        Self::search(process)?.ok_or_else(|| {
            Error::refusal(
                format!("process {} ({}) is not running CPython", process.pid, process.name()),
                "give the pid of a Python process, or of its parent; `pgrep -af python` lists some",
            )
        })
    }

    /// Looks for the runtime in a process. Returns `None` if the process has no Python in it.
    pub fn search(process: &Process) -> Result<Option<Self>> {
        let mappings = process.mappings()?;
        if mappings.is_empty() && process.threads().len() > 1 && !process.has_exited() {
            return Err(Error::refusal(
                format!(
                    "the main thread of process {} has ended, and perfx reads memory through it",
                    process.pid
                ),
                "make the program keep its main thread, by waiting there for the others",
            ));
        }
        let memory = Memory::new(process.pid, READS_PER_LOOKUP);
        if let Some(Err(error)) = mappings.first().map(|first| memory.read(first.range.start, &mut [0]))
            && error.kind() == std::io::ErrorKind::PermissionDenied
        {
            return Err(process.access_error(&error));
        }
        let modules = symbols::modules(&memory, &mappings);
        // The interpreter's file may be mapped more than once, with only one copy running.
        let mut first_error = None;
        for module in modules.iter().filter(|module| module.find(&memory, "Py_GetVersion").is_some()) {
            match Self::identify(process.pid, &memory, &modules[0], module) {
                Ok(runtime) => return Ok(Some(runtime)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        if modules.iter().any(|module| module.find(&memory, "pypy_main_startup").is_some()) {
            return Err(Error::refusal(format!("process {} runs PyPy", process.pid), SUPPORTED)
                .with_kind(ErrorKind::UnsupportedInterpreter));
        }
        first_error.map_or(Ok(None), Err)
    }

    /// Reads the runtime in `module`. `first_module` is the first one that is mapped, usually the executable.
    fn identify(pid: Pid, memory: &Memory, first_module: &Module, module: &Module) -> Result<Self> {
        let not_running = || {
            Error::refusal(
                format!("process {pid} has CPython loaded, but no interpreter is running"),
                "wait until it has started, then try again",
            )
        };
        let version = Version::read(memory, module).ok_or_else(not_running)?;
        let layout = Layout::of(version).ok_or_else(|| {
            Error::refusal(
                format!("process {pid} runs Python {version}, an unsupported version"),
                format!("{SUPPORTED}; a newer Python needs a newer perfx"),
            )
            .with_kind(ErrorKind::UnsupportedInterpreter)
        })?;
        let unknown_layout = |why: &str| {
            Error::refusal(
                format!("process {pid} runs Python {version} with an unknown layout: {why}"),
                "use a standard build of this version, or a newer perfx",
            )
        };
        let symbol = |name| {
            // A copy relocation can move a library's variable into the executable, and the process then uses
            // the executable's copy, so the executable is searched first.
            if first_module.is_executable()
                && let Some(address) = first_module.find(memory, name)
            {
                return Ok(address);
            }
            module.find(memory, name).ok_or_else(|| unknown_layout(&format!("it lacks {name}")))
        };
        let runtime = Self {
            pid,
            version,
            layout,
            address: symbol("_PyRuntime")?,
            none: symbol("_Py_NoneStruct")?,
            frame_type: symbol("PyFrame_Type")?,
            traceback_type: symbol("PyTraceBack_Type")?,
            coroutine_type: symbol("PyCoro_Type")?,
            generator_exit: memory.word(symbol("PyExc_GeneratorExit")?, 0).unwrap_or(0),
            evaluation_loop: symbol("_PyEval_EvalFrameDefault")?,
        };
        let is_as_published = |(&position, &offset)| memory.word(runtime.address, position) == Some(offset);
        if !runtime.layout.published.iter().all(is_as_published) {
            return Err(unknown_layout("the offsets that it publishes differ from perfx's table"));
        }
        if memory.word(runtime.address, runtime.layout.runtime.interpreters) == Some(0) {
            return Err(not_running());
        }
        // The check is tried three times, since it can fail on a structure that the target is changing.
        if !(0..3).any(|_| runtime.is_consistent() == Some(true)) {
            return Err(unknown_layout("its structures are not where this version's headers put them"));
        }
        tracing::trace!(%pid, %version, "found CPython");
        Ok(runtime)
    }

    /// Follows the offsets that tend to differ between builds, and checks that they lead to the right
    /// objects.
    fn is_consistent(&self) -> Option<bool> {
        let heap = self.heap(READS_PER_LOOKUP);
        let interpreters = self.interpreters(&heap);
        let is_thread = |thread| {
            let owner = heap.memory.word(thread, self.layout.thread.interpreter);
            thread == 0 || interpreters.iter().any(|interpreter| Some(interpreter.address) == owner)
        };
        let main = interpreters.first()?;
        Some(
            heap.own_attribute(heap.dict_item(main.modules, "sys")?, "modules").is_some()
                && is_thread(heap.memory.word(main.address, self.layout.interpreter.threads)?),
        )
    }

    /// Returns false once the interpreter has begun to shut down, which sets `sys.meta_path` to `None`.
    pub fn is_running(&self) -> bool {
        let heap = self.heap(READS_PER_LOOKUP);
        let sys = self.interpreters(&heap).first().and_then(|main| heap.dict_item(main.modules, "sys"));
        sys.and_then(|sys| heap.own_attribute(sys, "meta_path")).is_some_and(|finders| finders.0 != self.none)
    }

    pub fn main_interpreter(&self) -> Option<Interpreter> {
        self.interpreters(&self.heap(READS_PER_LOOKUP)).first().copied()
    }

    /// Returns a view that caches memory, for a search that need not see the objects change.
    pub fn cached_heap(&self, reads: u64) -> Heap<'_> {
        Heap::new(Memory::cached(self.pid, reads), &self.layout)
    }

    /// Returns a view of the target's objects that may read its memory up to `reads` times.
    pub fn heap(&self, reads: u64) -> Heap<'_> {
        Heap::new(Memory::new(self.pid, reads), &self.layout)
    }

    /// Returns all the interpreters, with the main one first.
    pub fn interpreters(&self, heap: &Heap) -> Vec<Interpreter> {
        let memory = &heap.memory;
        let layout = &self.layout;
        let describe = |address| {
            let holder_base = match layout.interpreter.gil {
                Some(gil) => memory.word(address, gil)?,
                None => self.address,
            };
            Some(Interpreter {
                address,
                modules: heap.field(Object(address), layout.interpreter.modules)?,
                gil_holder: holder_base.wrapping_add(layout.runtime.gil_holder.into()),
            })
        };
        let newest_first =
            heap.linked_list(memory.word(self.address, layout.runtime.interpreters), layout.interpreter.next);
        let mut interpreters: Vec<Interpreter> =
            newest_first.take(MAX_INTERPRETERS).filter_map(describe).collect();
        interpreters.reverse();
        interpreters
    }
}
