//! The machine code that makes a starting interpreter load the helper.
//!
//! perfx appends a table to [`code`]. It holds the address of each of the [`FUNCTIONS`], then the address
//! of `PyModule_Type.tp_init` and that slot's original value, and then the helper's path with a NUL.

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
    // The interpreter calls this in place of `tp_init`, once. It restores the slot, sets the frame
    // evaluator if Python is still initializing, and jumps to the real `tp_init`.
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
    // The frame evaluator starts here. It ends by jumping to the evaluator whose address is in rbp.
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
    // If the program has set an evaluator of its own, which has called this one, leave it in place.
    "mov rdi, rbx",
    "call [rip + 8f + 16]",
    "lea rcx, [rip + 3b]",
    "cmp rax, rcx",
    "jne 4f",
    "mov rdi, rbx",
    "mov rsi, rbp",
    "call [rip + 8f + 24]",
    // The default evaluator is back. Load the helper, and call its entry point.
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
    "5: .asciz \"perfx_synchronize\"",
);
