//! Asks the main thread of a 3.14 or later to run a script, in the way that PEP 768 lays down.

use std::fs::File;
use std::os::unix::fs::FileExt;

use perfx_common::python::Memory as _;

use crate::target::{Memory, Runtime};

/// Withdrawn when dropped.
pub struct Request {
    memory: File,
    pending: u64,
    breaker: u64,
    stop_bit: u8,
    script: (u64, Vec<u8>),
}

impl Request {
    /// `None` if the interpreter does not offer it, or another debugger's request is waiting.
    pub fn send(runtime: &Runtime, memory: &File, script: &str) -> Option<Self> {
        let (remote, reader) = (runtime.layout.remote.as_ref()?, Memory::new(runtime.pid, 16));
        let interpreter = runtime.main_interpreter()?.address;
        // Any other thread's state could be freed between a read and a write.
        let thread = reader.word(interpreter, remote.main_thread).filter(|&thread| thread != 0)?;
        let support = thread.wrapping_add(remote.support.into());
        if reader.int(interpreter, remote.enabled)? != 1 || reader.int(support, remote.pending)? != 0 {
            return None;
        }
        let request = Self {
            memory: memory.try_clone().ok()?,
            pending: support.wrapping_add(remote.pending.into()),
            breaker: thread.wrapping_add(remote.breaker.into()),
            stop_bit: remote.stop_bit,
            script: (support.wrapping_add(remote.script.into()), [script.as_bytes(), &[0]].concat()),
        };
        memory.write_all_at(&request.script.1, request.script.0).ok()?;
        memory.write_all_at(&[1], request.pending).ok()?;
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
        if self.holds(self.pending, &[1]) && self.holds(self.breaker, &[0]) {
            let _is_gone = self.memory.write_all_at(&[self.stop_bit], self.breaker);
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.holds(self.script.0, &self.script.1) {
            let _is_gone = self.memory.write_all_at(&[0], self.pending);
        }
    }
}
