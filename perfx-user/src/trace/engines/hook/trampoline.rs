//! Prepares the trampoline: a few instructions that perfx writes into the target to start a new thread there.
//!
//! The new thread takes the GIL, as any native thread may, and calls the helper. The instructions go in the
//! unused end of a page of code, so perfx maps nothing. [`crate::arch::trampoline`] has the machine code.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use perfx_results::error::{Context, Error, Result};

use crate::arch::PAGE_BYTES;
use crate::arch::trampoline::{self, FUNCTIONS};
use crate::cpython::{READS_PER_LOOKUP, Runtime};
use crate::elf::symbols::{self, Module};
use crate::process::{Mapping, Memory, Process};

/// No path of the helper is longer than this, with its NUL.
pub const MAX_PATH_BYTES: u64 = perfx_common::hook::PATH_BYTES as u64;
/// Code that perfx writes to a process starts at a multiple of this.
pub const CODE_ALIGNMENT: u64 = 16;

/// Returns the space that the code, its table of addresses and the helper's path need. The size is the same
/// for every path, so that each attach chooses the same address.
pub fn size() -> u64 {
    (trampoline::code().len() + 8 * (FUNCTIONS.len() + 1)) as u64 + MAX_PATH_BYTES
}

/// Returns the unused end of a module's last page of code, for the first module where that is at least
/// `needed` bytes long.
pub fn find_code_cave<'a>(
    modules: impl IntoIterator<Item = &'a Module>,
    mappings: &[Mapping],
    needed: u64,
) -> Option<Range<u64>> {
    modules.into_iter().find_map(|module| {
        let start = module.text.end.checked_next_multiple_of(CODE_ALIGNMENT)?;
        let end = module.text.end.checked_next_multiple_of(PAGE_BYTES)?;
        let is_mapped = mappings.iter().any(|mapping| mapping.has_code_at(start));
        (is_mapped && end - start >= needed).then_some(start..end)
    })
}

/// The code for one process, with its table filled in and its address chosen.
pub struct Trampoline {
    pub address: u64,
    /// The process's memory, open for writing.
    pub memory: File,
    /// The addresses of the interpreter's own code. A thread that is running there holds none of libc's
    /// locks.
    pub interpreter: Range<u64>,
    bytes: Vec<u8>,
}

impl Trampoline {
    /// Prepares the code, and writes nothing yet. The new thread will give `library` to `dlopen`. If the
    /// helper is loaded already, `entry` is the address of its entry point.
    pub fn new(
        process: &Process,
        runtime: &Runtime,
        memory: &File,
        library: &str,
        entry: Option<u64>,
    ) -> Result<Self> {
        let refuse = |why: &str| {
            Error::refusal(
                format!("cannot load the helper into process {}: {why}", process.pid),
                "use the watch engine",
            )
        };
        if let Some(obstacle) = trampoline::obstacle(|field| process.pid.status(field)) {
            return Err(refuse(obstacle));
        }
        let reader = Memory::new(process.pid, READS_PER_LOOKUP);
        let mappings = process.mappings()?;
        let modules = symbols::modules(&reader, &mappings);
        let interpreter = modules.iter().find(|module| module.text.contains(&runtime.evaluation_loop));
        let interpreter = interpreter.ok_or_else(|| refuse("its interpreter has gone"))?;
        let interpreter_first = || std::iter::once(interpreter).chain(&modules);

        let mut bytes = trampoline::code().to_vec();
        for name in FUNCTIONS {
            let address = interpreter_first().find_map(|module| module.find(&reader, name));
            bytes.extend(address.ok_or_else(|| refuse(&format!("it has no {name}")))?.to_le_bytes());
        }
        // Only glibc finds a loaded library by its soname. Where that works, it is safer than an address.
        let has_glibc = symbols::find(&modules, &reader, "gnu_get_libc_version").is_some();
        let entry = if has_glibc { 0 } else { entry.unwrap_or(0) };
        bytes.extend(entry.to_le_bytes());
        bytes.extend(library.as_bytes());
        bytes.push(0);

        // The first modules in this order are the interpreter and those that the program started with,
        // none of which is ever unloaded.
        let cave = find_code_cave(interpreter_first(), &mappings, size());
        let address = cave.ok_or_else(|| refuse("none of its pages of code has room to spare"))?.start;
        tracing::trace!(pid = %process.pid, library, "the trampoline goes at {address:#x}");
        Ok(Self {
            address,
            memory: memory.try_clone().or_fail("open the process")?,
            interpreter: interpreter.text.clone(),
            bytes,
        })
    }

    /// Writes the code into the process.
    pub fn write(&self) -> io::Result<()> {
        self.memory.write_all_at(&self.bytes, self.address)
    }
}
