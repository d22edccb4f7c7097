//! A set of uprobes, placed by file and offset. They need no tracefs, and end when perfx does.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::thread::JoinHandle;

use perfx_results::error::{Context, Error, Result};

use super::probe_table::{ProbeKind, ProcessProbes};
use super::uprobe_links::{self, UprobeProgram, is_return_probe};
use crate::process::Pid;
use crate::trace::backend::Point;
use crate::trace::privileges;

#[derive(Default)]
pub struct Uprobes {
    /// Each uprobe lasts until its link is dropped.
    links: Vec<Box<dyn Send>>,
    /// Where to register each link, if the guard and the watchdog are to be able to remove it.
    probe_table: Option<ProcessProbes>,
    /// The thread that is closing the links of the last [`Self::clear`].
    closer: Option<JoinHandle<()>>,
}

impl Uprobes {
    /// Makes a set whose uprobes the guard and the watchdog can remove too. When they do, they also close the
    /// process's gate, which is how the session learns of the removal.
    pub fn guarded(probes: ProcessProbes) -> Self {
        Self { links: Vec::new(), probe_table: Some(probes), closer: None }
    }

    /// Sets uprobes in one process, or else in every process that maps the file. They take effect in the
    /// order of the `points`. It is no error if the process has exited.
    pub fn add(
        &mut self,
        file: &File,
        points: &[Point],
        process: Option<Pid>,
        program: &UprobeProgram,
    ) -> Result<()> {
        // An old uprobe that is still closing would report each hit a second time.
        if let Some(closer) = self.closer.take() {
            let _ = closer.join();
        }
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).or_fail("name a file")?;
        tracing::trace!(count = points.len(), ?process, "setting uprobes");
        let can_share_link = |left: &Point, right: &Point| {
            program.is_uprobe_multi && is_return_probe(left) == is_return_probe(right)
        };
        for batch in points.chunk_by(can_share_link) {
            let linked = if program.is_uprobe_multi {
                uprobe_links::link_many(program.descriptor.as_fd(), &path, batch, process)
            } else {
                uprobe_links::link_one(program.descriptor.as_fd(), &path, &batch[0], process)
            };
            if let Err(error) = linked.and_then(|link| self.keep(link))
                && error.raw_os_error() != Some(libc::ESRCH)
            {
                return Err(explain(&error).with_source(error));
            }
        }
        Ok(())
    }

    fn keep(&mut self, link: OwnedFd) -> io::Result<()> {
        self.links.push(match self.probe_table {
            Some(probes) => Box::new(probes.register(ProbeKind::Uprobe, link)?),
            None => Box::new(link),
        });
        Ok(())
    }

    /// Returns whether [`Self::add`] would have to wait for old uprobes to close.
    pub fn is_closing(&self) -> bool {
        self.closer.as_ref().is_some_and(|closer| !closer.is_finished())
    }

    /// Removes all the uprobes, on another thread. The kernel takes a uprobe out at once, but may then
    /// hold the closing thread for a while.
    pub fn clear(&mut self) {
        if !self.links.is_empty() {
            let links = std::mem::take(&mut self.links);
            self.closer = std::thread::Builder::new().spawn(move || drop(links)).ok();
        }
    }
}

impl Drop for Uprobes {
    fn drop(&mut self) {
        self.clear();
    }
}

fn explain(error: &io::Error) -> Error {
    privileges::denied(error, "set a uprobe").unwrap_or_else(|| {
        Error::refusal(
            format!("cannot set a uprobe: {error}"),
            "perfx needs Linux 5.15 or later with UPROBE_EVENTS, and /sys mounted",
        )
    })
}
