//! Asks the main thread of a 3.14 or later to run a script, in the way that PEP 768 lays down.
//!
//! Python runs signal handlers inside the script, and discards what they raise. So this is only the
//! way in where ptrace fails, and only for a process that has no handler of its own.

use std::fs::File;
use std::os::unix::fs::FileExt;

use perfx_common::python::Memory as _;

use super::{folder, trampoline};
use crate::cpython::Runtime;
use crate::process::{Memory, Pid};

/// Python handles the first in every program, and `faulthandler` the next five, with no Python
/// code. The last two are the C library's own.
const USUAL_SIGNALS: [libc::c_int; 8] =
    [libc::SIGINT, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT, 32, 33];

pub fn has_signal_handlers(pid: Pid) -> bool {
    let usual: u64 = USUAL_SIGNALS.iter().map(|signal| 1 << (signal - 1)).sum();
    let caught = pid.status("SigCgt").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    caught.is_none_or(|caught| caught & !usual != 0)
}

/// The addresses that make up a request to the main thread.
struct Fields {
    pending: u64,
    script: u64,
    breaker: u64,
    stop_bit: u8,
}

impl Fields {
    /// `None` if the interpreter does not offer PEP 768.
    fn find(runtime: &Runtime, reader: &Memory) -> Option<Self> {
        let remote = runtime.layout.remote.as_ref()?;
        let interpreter = runtime.main_interpreter()?.address;
        // Any other thread's state could be freed between a read and a write.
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

/// Withdraws a request that a killed perfx has left. The caller must have the process's lock.
pub fn withdraw_leftover(runtime: &Runtime, memory: &File) {
    let reader = Memory::new(runtime.pid, 16);
    let Some(fields) = Fields::find(runtime, &reader) else { return };
    let script = reader.c_string(fields.script, trampoline::LONGEST_PATH as usize).unwrap_or_default();
    if String::from_utf8_lossy(&script).contains(folder::PREFIX) {
        let _is_gone = memory.write_all_at(&[0], fields.pending);
    }
}

/// Withdrawn when dropped.
pub struct Request {
    memory: File,
    fields: Fields,
    script: Vec<u8>,
}

impl Request {
    /// `None` if the interpreter does not offer it, or another debugger's request is waiting.
    pub fn send(runtime: &Runtime, memory: &File, script: &str) -> Option<Self> {
        let reader = Memory::new(runtime.pid, 16);
        let fields = Fields::find(runtime, &reader)?;
        if reader.int(fields.pending, 0)? != 0 {
            return None;
        }
        let request =
            Self { memory: memory.try_clone().ok()?, fields, script: [script.as_bytes(), &[0]].concat() };
        memory.write_all_at(&request.script, request.fields.script).ok()?;
        memory.write_all_at(&[1], request.fields.pending).ok()?;
        request.nudge();
        Some(request)
    }

    fn holds(&self, address: u64, expected: &[u8]) -> bool {
        let mut found = vec![0; expected.len()];
        self.memory.read_exact_at(&mut found, address).is_ok() && found == expected
    }

    /// Makes the thread look for requests. Writing back bits that it has cleared meanwhile could
    /// hang it, so the byte is written only when it is empty; any other bit makes it look too.
    pub fn nudge(&self) {
        if self.holds(self.fields.pending, &[1]) && self.holds(self.fields.breaker, &[0]) {
            let _is_gone = self.memory.write_all_at(&[self.fields.stop_bit], self.fields.breaker);
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.holds(self.fields.script, &self.script) {
            let _is_gone = self.memory.write_all_at(&[0], self.fields.pending);
        }
    }
}
