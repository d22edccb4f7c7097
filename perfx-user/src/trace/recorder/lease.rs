//! Holds and renews a lease, by which the helpers know that perfx is running.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use perfx_common::hook;
use perfx_results::error::{Context, Result};

use super::clock::TickSource;
use super::doorbell::Doorbell;
use crate::process::Pid;
use crate::sys::lease_page::LeasePage;

/// A helper pauses when the lease has not been renewed for this long.
const DURATION: Duration = Duration::from_secs(1);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(100);

/// The lease ends when this is dropped, or when perfx dies. Each helper that uses it then uninstalls itself.
pub struct Lease {
    pub number: u32,
    file: File,
    _keep_renewing: mpsc::Sender<()>,
}

impl Lease {
    /// Starts the thread that holds the lease, and returns once the lease is in `file`.
    pub(super) fn start(
        file: File,
        session: u32,
        number: u32,
        clock: TickSource,
        doorbell: Doorbell,
    ) -> Result<Self> {
        let contents = hook::Lease { holder: 0, doorbell: 0, deadline: 0, session, number };
        file.write_all_at(bytemuck::bytes_of(&contents), 0).or_fail("write the lease")?;
        let holder = Holder {
            page: LeasePage::map(&file).or_fail("map the lease")?,
            file: file.try_clone().or_fail("open the lease")?,
            clock,
            doorbell,
        };
        let (keep_renewing, is_wanted) = mpsc::channel();
        let (report, outcome) = mpsc::channel();
        let run = move || {
            let held = holder.page.while_holding(|| {
                let _ = report.send(holder.take());
                holder.renew_while(&is_wanted);
            });
            let _ = report.send(held);
        };
        std::thread::Builder::new().name("perfx-lease".to_owned()).spawn(run).or_fail("start a thread")?;
        outcome.recv().or_fail("take the lease")?.or_fail("take the lease")?;
        Ok(Self { number, file, _keep_renewing: keep_renewing })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.file.write_all_at(&0_u32.to_ne_bytes(), offset_of!(hook::Lease, holder) as u64);
    }
}

struct Holder {
    file: File,
    page: LeasePage,
    clock: TickSource,
    doorbell: Doorbell,
}

impl Holder {
    fn take(&self) -> io::Result<()> {
        self.renew()?;
        self.file.write_all_at(&Pid::own_thread().raw().to_ne_bytes(), offset_of!(hook::Lease, holder) as u64)
    }

    fn renew(&self) -> io::Result<()> {
        let deadline = self.clock.ticks() + self.clock.ticks_in(DURATION);
        self.file.write_all_at(&deadline.to_ne_bytes(), offset_of!(hook::Lease, deadline) as u64)
    }

    fn renew_while(&self, is_wanted: &mpsc::Receiver<()>) {
        let mut renewed = Instant::now();
        while is_wanted.try_recv() != Err(TryRecvError::Disconnected) {
            if self.page.wait_for_doorbell(RENEWAL_INTERVAL.saturating_sub(renewed.elapsed())) {
                self.doorbell.ring();
            }
            if renewed.elapsed() >= RENEWAL_INTERVAL {
                // If this fails, the helpers pause, and the result says so.
                let _ = self.renew();
                renewed = Instant::now();
            }
        }
    }
}
