//! The machine code that makes a starting interpreter load the helper.
//!
//! perfx appends a table to [`code`]. The table holds the address of each of the [`FUNCTIONS`], then the
//! address of `PyModule_Type.tp_init` and that slot's original value, and then the helper's path with a NUL.
//! `trace/engines/hook/startup.rs` installs the code, and describes its steps.

use super::assemble::assemble;

/// The functions that the code calls, in the order of its table.
pub const FUNCTIONS: [&str; 7] = [
    "Py_IsInitialized",
    "PyInterpreterState_Get",
    "_PyInterpreterState_GetEvalFrameFunc",
    "_PyInterpreterState_SetEvalFrameFunc",
    "_PyEval_EvalFrameDefault",
    "dlopen",
    "dlsym",
];

assemble!(
    perfx_startup_start..perfx_startup_end;
    // The interpreter calls this code once, in place of `tp_init`. The code restores the slot, makes label 3
    // the frame evaluator (PEP 523) if Python is still initializing, and jumps to the real `tp_init`.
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
    // The stub's frame evaluator starts here. It loads the helper at the first frame after Python has
    // initialized. It always ends by passing the frame to the evaluator whose address is in rbp.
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
    // If the program has set an evaluator of its own, which has called the stub's, leave the program's in
    // place and load nothing.
    "mov rdi, rbx",
    "call [rip + 8f + 16]",
    "lea rcx, [rip + 3b]",
    "cmp rax, rcx",
    "jne 4f",
    "mov rdi, rbx",
    "mov rsi, rbp",
    "call [rip + 8f + 24]",
    // The default evaluator has now been restored. Load the helper, and call its entry point.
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
    // Before Python 3.12, the helper has just installed an evaluator of its own, which must see this frame
    // too. So the frame goes to whichever evaluator is set now.
    "mov rdi, rbx",
    "call [rip + 8f + 16]",
    "mov rbp, rax",
    "4: mov rax, rbp",
    ".irp register, rdx, rsi, rdi, rbp, rbx",
    "pop \\register",
    ".endr",
    "jmp rax",
    "5: .asciz \"perfx_synchronize\"",
);
