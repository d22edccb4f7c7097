//! Makes an interpreter that is starting load the helper before its first frame of the program.
//!
//! perfx does not stop the process. It writes a stub into the unused end of a page of code, and
//! points `PyModule_Type.tp_init` at it. The interpreter does the rest, so perfx may die at any time:
//!
//! 1. The next module that it creates runs the stub, which restores the slot. If the interpreter is
//!    still initializing, the stub also becomes its frame evaluator (PEP 523).
//! 2. The first frame after the initialization restores the evaluator and loads the helper.
//!
//! A stub that comes too late therefore loads nothing, and no late helper passes for a punctual one.
//! perfx does not set the evaluator itself: the interpreter reads it at every call, and a write from
//! another process is not atomic.

use std::fs::File;
use std::os::unix::fs::FileExt;

use perfx_common::python::Memory as _;

use super::{mailbox, trampoline};
use crate::elf::symbols::{self, Module};
use crate::process::{Memory, Pid, Process};

/// In the order of the table that follows the code.
const FUNCTIONS: [&str; 7] = [
    "Py_IsInitialized",
    "PyInterpreterState_Get",
    "_PyInterpreterState_GetEvalFrameFunc",
    "_PyInterpreterState_SetEvalFrameFunc",
    "_PyEval_EvalFrameDefault",
    "dlopen",
    "dlsym",
];
/// The offset of `tp_name` in a type, with a GIL and without one.
const NAME_OFFSETS: [u64; 2] = [24, 40];
/// The offsets of `tp_flags` and `tp_init` from `tp_name`, which compiled extensions rely on too.
const FLAGS_OFFSET: u32 = 144;
const INIT_OFFSET: u64 = 272;
/// `Py_TPFLAGS_READY`
const READY: u64 = 1 << 12;
/// An interpreter that is starting has few libraries, and the reads are made at real-time priority.
const MAX_READS: u64 = 20_000;

std::arch::global_asm!(
    ".pushsection .rodata.perfx_startup, \"a\"",
    ".balign 16",
    ".globl perfx_startup_start, perfx_startup_end",
    ".hidden perfx_startup_start, perfx_startup_end",
    // This stands in for `tp_init`, once.
    "perfx_startup_start:",
    ".irp register, rdi, rsi, rdx",
    "push \\register",
    ".endr",
    "mov rax, [rip + 8f + 56]",
    "mov rcx, [rip + 8f + 64]",
    "mov [rax], rcx",
    "call [rip + 8f]",
    "test eax, eax",
    "jnz 2f",
    "call [rip + 8f + 8]",
    "mov rdi, rax",
    "lea rsi, [rip + 3f]",
    "call [rip + 8f + 24]",
    "2:",
    ".irp register, rdx, rsi, rdi",
    "pop \\register",
    ".endr",
    "jmp [rip + 8f + 64]",
    // This is the frame evaluator. It ends by jumping to the one in rbp.
    "3:",
    ".irp register, rbx, rbp, rdi, rsi, rdx",
    "push \\register",
    ".endr",
    "mov rbp, [rip + 8f + 32]",
    "call [rip + 8f]",
    "test eax, eax",
    "jz 4f",
    "call [rip + 8f + 8]",
    "mov rbx, rax",
    // A program that has set an evaluator of its own, which calls this one, keeps it.
    "mov rdi, rbx",
    "call [rip + 8f + 16]",
    "lea rcx, [rip + 3b]",
    "cmp rax, rcx",
    "jne 4f",
    "mov rdi, rbx",
    "mov rsi, rbp",
    "call [rip + 8f + 24]",
    "lea rdi, [rip + 8f + 72]",
    "mov esi, 2",
    "call [rip + 8f + 40]",
    "test rax, rax",
    "jz 4f",
    "mov rdi, rax",
    "lea rsi, [rip + 5f]",
    "call [rip + 8f + 48]",
    "test rax, rax",
    "jz 4f",
    "call rax",
    // Before 3.12 the helper is the evaluator now, and must see this frame too.
    "mov rdi, rbx",
    "call [rip + 8f + 16]",
    "mov rbp, rax",
    "4: mov rax, rbp",
    ".irp register, rdx, rsi, rdi, rbp, rbx",
    "pop \\register",
    ".endr",
    "jmp rax",
    "5: .asciz \"perfx_visit\"",
    ".balign 8",
    "8:",
    "perfx_startup_end:",
    ".popsection",
);

fn code() -> &'static [u8] {
    unsafe extern "C" {
        static perfx_startup_start: u8;
        static perfx_startup_end: u8;
    }
    let (start, end) = (&raw const perfx_startup_start, &raw const perfx_startup_end);
    // SAFETY: the two labels enclose the constant bytes above.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

fn find(modules: &[Module], reader: &Memory, name: &str) -> Option<u64> {
    modules.iter().find_map(|module| module.find(reader, name))
}

/// A process that has just executed a program with an interpreter in it.
pub struct Startup {
    pub process: Process,
    /// It is opened before anything is read, so no write can land in a later program.
    memory: File,
    /// The address of `PyModule_Type`, once the dynamic linker has mapped it.
    module_type: Option<u64>,
}

impl Startup {
    pub fn open(pid: Pid) -> Option<Self> {
        let process = Process::open(pid).ok()?;
        Some(Self { memory: mailbox::open_memory(&process).ok()?, process, module_type: None })
    }

    /// The address of `PyModule_Type.tp_init`, once the interpreter has made that type ready. Until
    /// then it would copy the stub's address into `ModuleType.__init__`.
    pub fn slot(&mut self) -> Option<u64> {
        let reader = Memory::new(self.process.pid, MAX_READS);
        if self.module_type.is_none() {
            let modules = symbols::modules(&reader, &self.process.mappings().ok()?);
            self.module_type = find(&modules, &reader, "PyModule_Type");
        }
        let module_type = self.module_type?;
        let is_name = |&field: &u64| {
            let text = reader.word(field, 0).and_then(|name| reader.c_string(name, 8));
            text.is_some_and(|text| text == b"module")
        };
        let name = NAME_OFFSETS.map(|offset| module_type.wrapping_add(offset)).into_iter().find(is_name)?;
        let is_ready = reader.word(name, FLAGS_OFFSET)? & READY != 0;
        is_ready.then_some(name.wrapping_add(INIT_OFFSET))
    }

    /// Writes the stub, which will load `library`. `None` if the process has no place for it, or
    /// lacks a function that it needs.
    pub fn install(&self, slot: u64, library: &str) -> Option<()> {
        let reader = Memory::new(self.process.pid, MAX_READS);
        let mappings = self.process.mappings().ok()?;
        let modules = symbols::modules(&reader, &mappings);
        let original = reader.word(slot, 0)?;

        let mut bytes = code().to_vec();
        for name in FUNCTIONS {
            bytes.extend(find(&modules, &reader, name)?.to_le_bytes());
        }
        bytes.extend(slot.to_le_bytes());
        bytes.extend(original.to_le_bytes());
        let size = (bytes.len() as u64 + trampoline::LONGEST_PATH).next_multiple_of(16);
        bytes.extend(library.bytes().chain([0]));

        // The start of the room is for the code of a later attach.
        let room = trampoline::spare_room(&modules, &mappings, trampoline::size() + size)?;
        let address = room.end - size;
        let is_code = mappings.iter().any(|mapping| mapping.executable && mapping.range.contains(&original));
        // If the slot leads into the room, another thread or another perfx has been here first.
        if !is_code || room.contains(&original) {
            return None;
        }
        self.memory.write_all_at(&bytes, address).ok()?;
        self.memory.write_all_at(&address.to_le_bytes(), slot).ok()
    }
}
