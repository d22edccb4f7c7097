//! Asks the main thread of Python 3.14 or later to run a script, through the interface of PEP 768.
//!
//! Python runs signal handlers inside the script, and discards what they raise. So perfx uses this only
//! where ptrace fails, and only on a process that has no signal handler of its own.

use std::fs::File;
use std::os::unix::fs::FileExt;

use perfx_common::python::ReadMemory as _;

use super::{folder, trampoline};
use crate::cpython::Runtime;
use crate::process::{Memory, Pid};

/// A handler for one of these signals is not the program's own. Python handles `SIGINT` in every program.
/// `faulthandler` handles the next five, with no Python code. Signals 32 and 33 belong to the C library.
const USUAL_SIGNALS: [libc::c_int; 8] =
    [libc::SIGINT, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT, 32, 33];

/// The limit on reads of the target's memory. One request needs only a small, fixed number of them.
const MAX_READS: u64 = 16;

/// Returns whether the program may have signal handlers of its own.
pub fn has_signal_handlers(pid: Pid) -> bool {
    let usual: u64 = USUAL_SIGNALS.iter().map(|signal| 1 << (signal - 1)).sum();
    pid.signal_mask("SigCgt").is_none_or(|caught| caught & !usual != 0)
}

/// The fields of the main thread's state that make up a request.
struct Fields {
    /// The address of the flag that says that a request is waiting.
    pending: u64,
    /// The address of the buffer for the script's path.
    script: u64,
    /// The address of the eval breaker, which makes the thread look for requests when it is not zero.
    breaker: u64,
    /// The bit that perfx sets in the eval breaker.
    stop_bit: u8,
}

impl Fields {
    /// Returns `None` if the interpreter lacks PEP 768, or has it turned off.
    fn find(runtime: &Runtime, reader: &Memory) -> Option<Self> {
        let remote = runtime.layout.remote.as_ref()?;
        let interpreter = runtime.main_interpreter()?.address;
        // Only the main thread is used. Any other thread's state could be freed between a read and a write.
        let thread = reader.word(interpreter, remote.main_thread).filter(|&thread| thread != 0)?;
        let support = thread.wrapping_add(remote.support.into());
        (reader.int(interpreter, remote.enabled)? == 1).then(|| Self {
            pending: support.wrapping_add(remote.pending.into()),
            script: support.wrapping_add(remote.script.into()),
            breaker: thread.wrapping_add(remote.breaker.into()),
            stop_bit: remote.stop_bit,
        })
    }
}

/// Withdraws a request that a killed perfx has left. The caller must hold the lock on the process.
pub fn withdraw_leftover(runtime: &Runtime, memory: &File) {
    let reader = Memory::new(runtime.pid, MAX_READS);
    let Some(fields) = Fields::find(runtime, &reader) else { return };
    let script = reader.c_string(fields.script, trampoline::MAX_PATH_BYTES as usize).unwrap_or_default();
    if String::from_utf8_lossy(&script).contains(folder::PREFIX) {
        let _ = memory.write_all_at(&[0], fields.pending);
    }
}

/// A request to run a script, which is withdrawn when this is dropped.
///
/// A write to the process fails only once the process is gone, so such errors are ignored.
pub struct ScriptRequest {
    memory: File,
    fields: Fields,
    /// The script's path, with its NUL.
    script: Vec<u8>,
}

impl ScriptRequest {
    /// Returns `None` if the interpreter does not offer PEP 768, or another debugger's request is waiting.
    pub fn send(runtime: &Runtime, memory: &File, script: &str) -> Option<Self> {
        let reader = Memory::new(runtime.pid, MAX_READS);
        let fields = Fields::find(runtime, &reader)?;
        if reader.int(fields.pending, 0)? != 0 {
            return None;
        }
        let request =
            Self { memory: memory.try_clone().ok()?, fields, script: [script.as_bytes(), &[0]].concat() };
        memory.write_all_at(&request.script, request.fields.script).ok()?;
        memory.write_all_at(&[1], request.fields.pending).ok()?;
        request.set_eval_breaker();
        Some(request)
    }

    /// Returns whether the process has the `expected` bytes at `address`.
    fn holds(&self, address: u64, expected: &[u8]) -> bool {
        let mut found = vec![0; expected.len()];
        self.memory.read_exact_at(&mut found, address).is_ok() && found == expected
    }

    /// Sets the eval breaker, so that the thread looks for requests.
    ///
    /// Writing back bits that the thread has cleared meanwhile could hang the thread. So the breaker's byte
    /// is written only when it is zero. If any bit is set already, the thread looks for requests anyway.
    pub fn set_eval_breaker(&self) {
        if self.holds(self.fields.pending, &[1]) && self.holds(self.fields.breaker, &[0]) {
            let _ = self.memory.write_all_at(&[self.fields.stop_bit], self.fields.breaker);
        }
    }
}

impl Drop for ScriptRequest {
    fn drop(&mut self) {
        // Another debugger may have made a request of its own since, which must stay.
        if self.holds(self.fields.script, &self.script) {
            let _ = self.memory.write_all_at(&[0], self.fields.pending);
        }
    }
}
