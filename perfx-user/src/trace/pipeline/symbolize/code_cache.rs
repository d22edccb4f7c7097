//! Reads the names and line tables of code objects from the target's memory, and caches them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use perfx_common::telemetry::marks::MarkHeader;
use perfx_common::telemetry::stack::{FIRST_HASH, StackFrame};
use perfx_results::model::breakdown::Place;
pub use perfx_results::model::origin::Origin;
use perfx_results::model::origin::is_console_script;

use crate::cpython::frameworks::{self, Dispatch};
use crate::cpython::layout::Layout;
use crate::cpython::{Heap, Object, SourceMap, Version};
use crate::process::Memory;
use crate::trace::ids::ProcessKey;
use crate::trace::registry::Registry;

const MAX_CACHED_BYTES: usize = 4 << 20;
/// Each time that this many processes have been seen, the code of those that have exited is evicted.
const PROCESSES_PER_EVICTION: usize = 64;
/// The most reads of the target's memory for one code object. Each 4 KiB of a line table is one read.
const MAX_READS_PER_CODE: u64 = 2_000;
/// Frames with these file names are left out of stacks. They are the frames that Python 3.12 and 3.13
/// push for their own use, and that of a benchmark's loop.
const HIDDEN_FILES: [&str; 3] = ["<shim>", "__init__", "<perfx>"];

/// The interpreter that a stack comes from.
#[derive(Clone, Copy, Hash)]
pub struct Interpreter {
    pub process: ProcessKey,
    /// The Python version, in the encoding that [`Version::numbered`] reads.
    pub version: u32,
}

impl Interpreter {
    pub fn of(head: &MarkHeader) -> Self {
        Self { process: ProcessKey(head.process), version: head.version }
    }

    fn is_free_threaded(self) -> bool {
        self.version & 1 != 0
    }
}

/// What has been read of one code object.
pub struct CodeInfo {
    /// The function's name and file, and the line of its `def`.
    pub place: Place,
    pub origin: Origin,
    /// What the function does with a request or a task, if it is a framework's.
    pub dispatch: Option<Dispatch>,
    /// Whether the code renders a template.
    pub is_template: bool,
    source: SourceMap,
}

impl CodeInfo {
    /// Returns whether the code is a comprehension or a generator expression. A user thinks of either as part
    /// of the function around it.
    pub fn is_comprehension(&self) -> bool {
        ["<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"]
            .iter()
            .any(|name| self.place.function.ends_with(name))
    }

    /// Returns whether `place` lies within this code's lines.
    pub fn contains(&self, place: &Place) -> bool {
        place.file == self.place.file && (self.place.line..=self.source.last_line()).contains(&place.line)
    }

    /// Returns the line that `frame` is running.
    pub fn place_of(&self, frame: &StackFrame) -> Option<Place> {
        Some(Place { line: self.source.line(frame.instruction)?, ..self.place.clone() })
    }
}

#[derive(PartialEq, Eq, Hash)]
struct CodeKey {
    process: ProcessKey,
    address: u64,
    /// A hash that tells apart the code objects that have lain at one address.
    identity: u32,
}

pub struct CodeCache {
    registry: Registry,
    /// The layout of each Python version. It is `None` for a version that perfx does not support.
    layouts: HashMap<u32, Option<Layout>>,
    /// An entry is `None` if the code is hidden, or had been freed by the time that it was read.
    entries: HashMap<CodeKey, Option<Arc<CodeInfo>>>,
    cached_bytes: usize,
    /// The processes whose code has been read since the last eviction.
    recent_processes: HashSet<ProcessKey>,
    evictions: u64,
}

/// Estimates the memory that one entry of the cache takes.
fn entry_bytes(code: Option<&CodeInfo>) -> usize {
    64 + code.map_or(0, |code| 2 * code.source.size())
}

impl CodeCache {
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            layouts: HashMap::new(),
            entries: HashMap::new(),
            cached_bytes: 0,
            recent_processes: HashSet::new(),
            evictions: 0,
        }
    }

    /// Returns how many times the code of exited processes has been evicted.
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// Returns the code that `frame` runs, and reads it from the target if it is not cached.
    pub fn get(&mut self, interpreter: Interpreter, frame: &StackFrame) -> Option<Arc<CodeInfo>> {
        if frame.code == 0 {
            return None;
        }
        let key = CodeKey { process: interpreter.process, address: frame.code, identity: frame.identity };
        if let Some(cached) = self.entries.get(&key) {
            let cached = cached.as_ref()?;
            // In a free-threaded build a new thread runs a new copy of the instructions, whose address the
            // cached entry lacks. The code is then read again.
            if !interpreter.is_free_threaded() || cached.source.line(frame.instruction).is_some() {
                return Some(Arc::clone(cached));
            }
        }
        if self.cached_bytes > MAX_CACHED_BYTES {
            tracing::trace!("the cache of code objects is full, and starts again");
            self.entries = HashMap::new();
            self.cached_bytes = 0;
        }
        if self.recent_processes.insert(key.process) && self.recent_processes.len() > PROCESSES_PER_EVICTION {
            self.evict_exited_processes();
        }
        let code = self.read(interpreter, frame).map(Arc::new);
        self.cached_bytes += entry_bytes(code.as_deref());
        self.entries.insert(key, code.clone());
        code
    }

    /// Evicts the code of processes that are no longer traced. Recent processes stay even if they have
    /// exited, because their last samples may still be in the ring buffer.
    fn evict_exited_processes(&mut self) {
        self.evictions += 1;
        let recent = std::mem::take(&mut self.recent_processes);
        let registry = self.registry.lock();
        self.entries.retain(|key, _| {
            recent.contains(&key.process)
                || registry.pids_with_functions.contains(&registry.pids.get(key.process))
        });
        self.cached_bytes = self.entries.values().map(|code| entry_bytes(code.as_deref())).sum();
    }

    fn read(&mut self, interpreter: Interpreter, frame: &StackFrame) -> Option<CodeInfo> {
        let Interpreter { process, version } = interpreter;
        let layout =
            self.layouts.entry(version).or_insert_with(|| Layout::of(Version::numbered(version))).as_ref()?;
        let pid = self.registry.lock().pids.get(process);
        let heap = Heap::new(Memory::new(pid, MAX_READS_PER_CODE), layout);
        let source = heap.source(Object(frame.code))?;
        // Another code object may have taken the address since a kernel program walked the stack. That
        // program computes an identity in one of two ways, and the frame does not say which it used.
        let identify = |is_thorough| {
            layout.addresses().identify(&heap.memory, frame.code, is_thorough, &mut Default::default())
        };
        // The helper's frames have no such hash. Their code is traced, and so kept alive, or has just made a query.
        let is_same_code = frame.identity < FIRST_HASH
            || identify(false) == frame.identity
            || identify(true) == frame.identity;
        if !is_same_code || HIDDEN_FILES.contains(&&*source.file) {
            return None;
        }
        let SourceMap { name, file, .. } = &source;
        // The lines of a compiled template are not those of its file, so the user is not sent there.
        let is_compiled = frameworks::is_compiled_template(file, name);
        let place = Place {
            function: name.as_str().into(),
            file: if is_compiled { format!("{file} (compiled)").into() } else { file.as_str().into() },
            line: source.first_line,
        };
        Some(CodeInfo {
            place,
            origin: if is_compiled || is_console_script(file, name) {
                Origin::Package
            } else {
                Origin::of(file)
            },
            dispatch: frameworks::dispatch_role(file, name),
            is_template: frameworks::is_template_code(file, name),
            source,
        })
    }
}
