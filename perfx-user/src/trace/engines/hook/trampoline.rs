//! The few instructions that start a thread in the target, which then calls the helper as any
//! native thread may: by taking the GIL. They go in the unused end of a page of code.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use perfx_results::error::{Context, Error, Result};

use crate::cpython::Runtime;
use crate::elf::symbols::{self, Module};
use crate::process::{Mapping, Memory, Process};

const PAGE: u64 = 4096;
/// No path of the helper is longer, with its NUL.
pub const LONGEST_PATH: u64 = 64;
/// In the order of the table that follows the code.
const FUNCTIONS: [&str; 9] = [
    "__errno_location",
    "pthread_create",
    "pthread_self",
    "pthread_detach",
    "Py_IsInitialized",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "dlopen",
    "dlsym",
];

// A diverted thread arrives with its return address on the stack, below the red zone. It saves
// and restores all else itself, so it needs nothing more from perfx, which may be dead by then.
std::arch::global_asm!(
    ".pushsection .rodata.perfx_visitor, \"a\"",
    ".balign 16",
    ".globl perfx_visitor_start, perfx_visitor_end",
    ".hidden perfx_visitor_start, perfx_visitor_end",
    "perfx_visitor_start:",
    "pushfq",
    ".irp register, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp",
    "push \\register",
    ".endr",
    "cld",
    "mov rbp, rsp",
    // Room for the vector registers, with a cleared header, and for errno and a thread's handle.
    "sub rsp, 3072",
    "and rsp, -64",
    "lea rdi, [rsp + 64 + 512]",
    "mov ecx, 8",
    "xor eax, eax",
    "rep stosq",
    "mov al, 0xe7",
    "xor edx, edx",
    "xsave64 [rsp + 64]",
    "call [rip + 8f]",
    "mov rbx, rax",
    "mov eax, [rbx]",
    "mov [rsp + 8], eax",
    "mov rdi, rsp",
    "xor esi, esi",
    "lea rdx, [rip + 2f]",
    "call [rip + 8f + 8]",
    "mov eax, [rsp + 8]",
    "mov [rbx], eax",
    "mov eax, 0xe7",
    "xor edx, edx",
    "xrstor64 [rsp + 64]",
    "mov rsp, rbp",
    ".irp register, rbp, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rbx, rax",
    "pop \\register",
    ".endr",
    "popfq",
    "ret 128",
    // The new thread. Like an import, it loads the helper while it holds the GIL.
    "2: push rbx",
    "call [rip + 8f + 16]",
    "mov rdi, rax",
    "call [rip + 8f + 24]",
    "call [rip + 8f + 32]",
    "test eax, eax",
    "jz 4f",
    "call [rip + 8f + 40]",
    "mov ebx, eax",
    "mov rax, [rip + 8f + 72]",
    "test rax, rax",
    "jnz 6f",
    "lea rdi, [rip + 8f + 80]",
    "mov esi, 2",
    "call [rip + 8f + 56]",
    "test rax, rax",
    "jz 3f",
    "mov rdi, rax",
    "lea rsi, [rip + 5f]",
    "call [rip + 8f + 64]",
    "test rax, rax",
    "jz 3f",
    "6: call rax",
    "3: mov edi, ebx",
    "call [rip + 8f + 48]",
    "4: pop rbx",
    "ret",
    "5: .asciz \"perfx_visit\"",
    ".balign 8",
    "8:",
    "perfx_visitor_end:",
    ".popsection",
);

fn code() -> &'static [u8] {
    unsafe extern "C" {
        static perfx_visitor_start: u8;
        static perfx_visitor_end: u8;
    }
    let (start, end) = (&raw const perfx_visitor_start, &raw const perfx_visitor_end);
    // SAFETY: the two labels enclose the constant bytes above.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

/// The room that the code and its table need. It is the same for every path, so that each attach
/// finds the same place.
pub fn size() -> u64 {
    (code().len() + 8 * (FUNCTIONS.len() + 1)) as u64 + LONGEST_PATH
}

/// The unused end of the first of the modules' last pages of code that has `needed` bytes.
pub fn spare_room<'a>(
    modules: impl IntoIterator<Item = &'a Module>,
    mappings: &[Mapping],
    needed: u64,
) -> Option<Range<u64>> {
    modules.into_iter().find_map(|module| {
        let start = module.text.end.checked_next_multiple_of(16)?;
        let end = module.text.end.checked_next_multiple_of(PAGE)?;
        let is_mapped = mappings.iter().any(|mapping| mapping.executable && mapping.range.contains(&start));
        (is_mapped && end - start >= needed).then_some(start..end)
    })
}

pub struct Visitor {
    pub address: u64,
    pub memory: File,
    /// A thread that is running this holds none of libc's locks.
    pub interpreter: Range<u64>,
    bytes: Vec<u8>,
}

impl Visitor {
    /// Writes nothing yet. `library` is what the new thread gives to `dlopen`, and `entry` is where
    /// that would lead if the library is loaded already.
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
        if !is_x86_feature_detected!("xsave")
            || process.pid.status("x86_Thread_features").is_some_and(|all| all.contains("shstk"))
        {
            return Err(refuse("it uses a shadow stack, or this CPU lacks XSAVE"));
        }
        let (reader, mappings) =
            (Memory::new(process.pid, crate::cpython::READS_PER_LOOKUP), process.mappings()?);
        let modules = symbols::modules(&reader, &mappings);
        let interpreter = modules.iter().find(|module| module.text.contains(&runtime.evaluation_loop));
        let interpreter = interpreter.ok_or_else(|| refuse("its interpreter has gone"))?;

        let mut bytes = code().to_vec();
        for name in FUNCTIONS {
            let address =
                std::iter::once(interpreter).chain(&modules).find_map(|module| module.find(&reader, name));
            bytes.extend(address.ok_or_else(|| refuse(&format!("it has no {name}")))?.to_le_bytes());
        }
        // Only glibc finds a loaded library by its soname. There that is surer than an address.
        let has_glibc = modules.iter().any(|module| module.find(&reader, "gnu_get_libc_version").is_some());
        bytes.extend(entry.filter(|_| !has_glibc).unwrap_or(0).to_le_bytes());
        bytes.extend(library.bytes().chain([0]));
        // Neither the interpreter nor what the program was started with, which comes first, is ever unloaded.
        let room = spare_room(std::iter::once(interpreter).chain(&modules), &mappings, size());
        let address = room.ok_or_else(|| refuse("none of its pages of code has room to spare"))?.start;
        Ok(Self {
            address,
            memory: memory.try_clone().or_fail("open the process")?,
            interpreter: interpreter.text.clone(),
            bytes,
        })
    }

    pub fn write(&self) -> io::Result<()> {
        self.memory.write_all_at(&self.bytes, self.address)
    }
}
