//! Makes an interpreter that is starting load the helper before it runs any of the program's code.
//!
//! perfx does not stop the process. It writes a stub into the unused end of a page of code, and
//! points `PyModule_Type.tp_init` at it. The interpreter does the rest, so perfx may die at any time:
//!
//! 1. The next module that it creates runs the stub, which restores the slot. If the interpreter is
//!    still initializing, the stub also becomes its frame evaluator (PEP 523).
//! 2. The first frame after the initialization restores the evaluator and loads the helper.
//!
//! A stub that is installed after the initialization therefore loads nothing, and a helper that a stub does
//! load has missed no call. perfx does not set the evaluator itself: the interpreter reads it at every call,
//! and a write from another process is not atomic. [`crate::arch::startup_stub`] has the machine code.

use std::fs::File;
use std::os::unix::fs::FileExt;

use perfx_common::python::ReadMemory as _;

use super::trampoline::{self, CODE_ALIGNMENT, MAX_PATH_BYTES};
use crate::arch::startup_stub;
use crate::elf::symbols;
use crate::process::{Memory, Pid, Process};

/// The offset of `tp_name` in a type object, in a build with the GIL and in a free-threaded one.
const NAME_OFFSETS: [u64; 2] = [24, 40];
/// The offset of `tp_flags` from `tp_name`. Compiled extensions rely on it too, so it does not change.
const FLAGS_OFFSET: u32 = 144;
/// The offset of `tp_init` from `tp_name`, which does not change either.
const INIT_OFFSET: u64 = 272;
const PY_TPFLAGS_READY: u64 = 1 << 12;
/// The limit on reads of the target's memory. It is low because the reads are made at real-time priority. It
/// is enough, since an interpreter that is starting has few libraries.
const MAX_READS: u64 = 20_000;

/// A process that has just executed a program with an interpreter in it.
pub struct Startup {
    pub process: Process,
    /// The memory is opened before anything is read. The file is bound to the present program, so if the
    /// process executes another, no write can land there.
    memory: File,
    /// The address of `PyModule_Type`, once the dynamic linker has mapped it.
    module_type: Option<u64>,
}

impl Startup {
    pub fn open(pid: Pid) -> Option<Self> {
        let process = Process::open(pid).ok()?;
        Some(Self { memory: process.open_memory().ok()?, process, module_type: None })
    }

    /// Returns the address of `PyModule_Type.tp_init`, once the interpreter has made that type ready. If the
    /// slot were changed earlier, the interpreter would copy the stub's address into `ModuleType.__init__`.
    pub fn init_slot(&mut self) -> Option<u64> {
        let reader = Memory::new(self.process.pid, MAX_READS);
        if self.module_type.is_none() {
            let modules = symbols::modules(&reader, &self.process.mappings().ok()?);
            self.module_type = symbols::find(&modules, &reader, "PyModule_Type");
        }
        let module_type = self.module_type?;
        let is_name = |&field: &u64| {
            let text = reader.word(field, 0).and_then(|name| reader.c_string(name, 8));
            text.is_some_and(|text| text == b"module")
        };
        let name = NAME_OFFSETS.map(|offset| module_type.wrapping_add(offset)).into_iter().find(is_name)?;
        let is_ready = reader.word(name, FLAGS_OFFSET)? & PY_TPFLAGS_READY != 0;
        is_ready.then_some(name.wrapping_add(INIT_OFFSET))
    }

    /// Writes the stub, which will load `library`, and points `slot` at it. Returns `None` if the process has
    /// no space for the stub, or lacks a function that the stub needs.
    pub fn install(&self, slot: u64, library: &str) -> Option<()> {
        let reader = Memory::new(self.process.pid, MAX_READS);
        let mappings = self.process.mappings().ok()?;
        let modules = symbols::modules(&reader, &mappings);
        let original = reader.word(slot, 0)?;

        let mut bytes = startup_stub::code().to_vec();
        for name in startup_stub::FUNCTIONS {
            bytes.extend(symbols::find(&modules, &reader, name)?.to_le_bytes());
        }
        bytes.extend(slot.to_le_bytes());
        bytes.extend(original.to_le_bytes());
        let size = (bytes.len() as u64 + MAX_PATH_BYTES).next_multiple_of(CODE_ALIGNMENT);
        bytes.extend(library.as_bytes());
        bytes.push(0);

        // The cave is the unused end of a page of code. The stub goes at the cave's end, and leaves its start
        // for the trampoline of a later attach.
        let cave = trampoline::find_code_cave(&modules, &mappings, trampoline::size() + size)?;
        let address = cave.end - size;
        let is_code = mappings.iter().any(|mapping| mapping.has_code_at(original));
        // If the slot points into the cave, another thread or another perfx has installed a stub already.
        if !is_code || cave.contains(&original) {
            return None;
        }
        self.memory.write_all_at(&bytes, address).ok()?;
        self.memory.write_all_at(&address.to_le_bytes(), slot).ok()
    }
}
