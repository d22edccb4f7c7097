//! Reads from `/proc` what a thread is doing.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read as _};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use perfx_common::telemetry::Cause;
use perfx_common::telemetry::waits::{self, BlockedThread};

use crate::process::{Memory, Pid, Process};

/// The `syscall` file has at most nine numbers.
const SYSCALL_FILE_BYTES: usize = 256;

/// Maps the ids that a process's threads have in its own pid namespace to those by which perfx sees them.
#[derive(Default)]
pub struct ThreadIds(HashMap<u32, Pid>);

impl ThreadIds {
    pub fn get(&self, local_id: u32) -> Option<Pid> {
        self.0.get(&local_id).copied()
    }

    /// Forgets the threads that have ended, and looks up the new ones.
    pub fn refresh(&mut self, process: &Process) {
        let mut new_threads = process.threads();
        self.0.retain(|_, thread| new_threads.remove(thread));
        self.0.extend(new_threads.into_iter().filter_map(|id| Some((id.namespace_local_id()?, id))));
    }
}

/// Returns [`Cause::Compute`] if the thread is runnable, and otherwise why it is blocked. `gil` is the
/// addresses of the GIL's structure. Returns `None` if the thread has ended.
pub fn cause(process: Pid, thread: Pid, gil: &Range<u64>) -> Option<Cause> {
    let Ok(text) = read_syscall(process, thread) else {
        return Some(if thread.status("State")?.starts_with('R') { Cause::Compute } else { Cause::Other });
    };
    if text.starts_with("running") {
        return Some(Cause::Compute);
    }
    Some(waits::cause(&SleepingThread::parse(thread, &text, gil)?, &Memory::new(process, 2)))
}

/// Returns the link in `/proc` of the one descriptor that a thread is blocked on.
pub fn awaited_descriptor(process: Pid, thread: Pid) -> Option<PathBuf> {
    let blocked = SleepingThread::parse(thread, &read_syscall(process, thread).ok()?, &(0..0))?;
    let descriptor = waits::sole_descriptor(&blocked, &Memory::new(process, 2))?;
    Some(thread.path(&format!("fd/{descriptor}")))
}

fn read_syscall(process: Pid, thread: Pid) -> io::Result<String> {
    let mut buffer = [0; SYSCALL_FILE_BYTES];
    let length = File::open(process.path(&format!("task/{thread}/syscall")))?.read(&mut buffer)?;
    Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

struct SleepingThread<'a> {
    thread: Pid,
    number: u64,
    arguments: Vec<u64>,
    gil: &'a Range<u64>,
}

impl<'a> SleepingThread<'a> {
    /// The text has the call's number in decimal, or -1 outside a call, and then its arguments in hexadecimal.
    fn parse(thread: Pid, text: &str, gil: &'a Range<u64>) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number: i64 = words.next()?.parse().ok()?;
        let arguments =
            words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
        Some(Self { thread, number: number.cast_unsigned(), arguments, gil })
    }
}

impl BlockedThread for SleepingThread<'_> {
    fn syscall(&self) -> u64 {
        self.number
    }

    fn argument(&self, index: usize) -> u64 {
        self.arguments.get(index).copied().unwrap_or(0)
    }

    fn is_in_gil(&self, address: u64) -> bool {
        self.gil.contains(&address)
    }

    fn mode(&self, descriptor: u32) -> u32 {
        fs::metadata(self.thread.path(&format!("fd/{descriptor}"))).map_or(0, |file| file.mode())
    }

    /// `/proc` does not say whether a thread waits for I/O, and an uninterruptible wait need not be one.
    fn is_in_iowait(&self) -> bool {
        false
    }

    fn is_uninterruptible(&self) -> bool {
        self.thread.status("State").is_some_and(|state| state.starts_with('D'))
    }
}
