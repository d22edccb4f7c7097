//! Where an interpreter keeps the state that telemetry reads.

use bytemuck::{Pod, Zeroable};

use super::gc::GcState;
use crate::python::PythonOffsets;

/// The addresses and offsets that telemetry needs for the main interpreter of one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct InterpreterAddresses {
    /// The address of the head of the list of thread states. The newest state comes first.
    pub threads: u64,
    /// The start of the GIL's structure. A futex wait on an address from here up to `gil_end` is a wait for
    /// the GIL.
    pub gil_start: u64,
    pub gil_end: u64,
    /// The address of the pointer to the thread state that holds the GIL, or that held it last.
    pub last_holder: u64,
    pub gc: GcState,
    pub thread_next: u32,
    /// The offset of the field that holds the thread's `pthread_self()`, in a thread state.
    pub thread_pthread: u32,
    pub code_file: u32,
    pub code_line_table: u32,
    /// The offset of the length field, in a `bytes` object or a string.
    pub object_length: u32,
    pub string_data: u32,
    pub bytes_data: u32,
    pub unused: u32,
    /// How many bytes of a frame must be read to get every field that the stack walker uses.
    pub frame_bytes: u32,
    /// The number by which user space knows the interpreter's version.
    pub version: u32,
    pub offsets: PythonOffsets,
}
