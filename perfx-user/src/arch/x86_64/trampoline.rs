//! The machine code that starts a new thread in the target, which then calls the helper. perfx stops one of
//! the target's own threads with ptrace, and diverts it to this code.
//!
//! perfx appends a table to [`code`]. The table holds the address of each of the [`FUNCTIONS`], then the
//! address of the helper's entry point or zero, and then the helper's path with a NUL.

use super::assemble::assemble;

/// The functions that the code calls, in the order of its table.
pub const FUNCTIONS: [&str; 9] = [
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

/// Returns why the code cannot run in a process, or `None` if it can. `status` looks up a field of
/// the process's status file.
pub fn obstacle(status: impl Fn(&str) -> Option<String>) -> Option<&'static str> {
    let has_shadow_stack = status("x86_Thread_features").is_some_and(|features| features.contains("shstk"));
    if has_shadow_stack || !is_x86_feature_detected!("xsave") {
        return Some("it uses a shadow stack, or this CPU lacks XSAVE");
    }
    None
}

// When the diverted thread starts here, perfx has put its return address on its stack, below the red zone.
// The code saves and restores all other state itself, so the thread resumes correctly even if perfx has died
// meanwhile.
assemble!(
    perfx_trampoline_start..perfx_trampoline_end;
    "pushfq",
    ".irp register, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp",
    "push \\register",
    ".endr",
    "cld",
    "mov rbp, rsp",
    // Reserve room for a thread's handle, errno and the vector registers, and clear XSAVE's header.
    "sub rsp, 3072",
    "and rsp, -64",
    "lea rdi, [rsp + 64 + 512]",
    "mov ecx, 8",
    "xor eax, eax",
    "rep stosq",
    "mov al, 0xe7",
    "xor edx, edx",
    "xsave64 [rsp + 64]",
    // Save errno, call `pthread_create`, and restore everything.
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
    // The new thread starts here, and detaches itself. Like an import, it loads the helper while it
    // holds the GIL.
    "2: push rbx",
    "call [rip + 8f + 16]",
    "mov rdi, rax",
    "call [rip + 8f + 24]",
    "call [rip + 8f + 32]",
    "test eax, eax",
    "jz 4f",
    "call [rip + 8f + 40]",
    "mov ebx, eax",
    // Call the helper's entry point. If the table has zero for its address, `dlopen` and `dlsym` find it.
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
    "5: .asciz \"perfx_synchronize\"",
);
