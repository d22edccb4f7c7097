//! Passes a helper's requests to the engine, and keeps the coverage in step with what the helper reports.

use perfx_common::hook::request;
use perfx_results::error::Result;

use super::Tracee;
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::HelperRequest;
use crate::trace::session::times::Times;

impl Tracee<'_> {
    /// Works out the reply to a request. The helper's thread waits until [`Self::flush_helper`].
    pub fn handle_request(&mut self, request: HelperRequest, at_ns: u64) -> Result<()> {
        self.account_for_absence(request.question, at_ns)?;
        if let Err(error) = self.find_python() {
            self.context.functions.record_miss_of_all(&error);
        }
        if self.python.is_some() {
            self.unreported_since_ns = None;
        }
        // At these requests the thread may just have loaded a library, and cannot have called it yet. So
        // uprobes that are set now miss no call.
        if matches!(request.question, request::HELLO | request::FORKED | request::ENDED) {
            if let Err(error) = self.find_native_functions(true) {
                self.fail(error);
            }
            self.refresh_drivers();
        }
        let Some(helper) = self.helper() else {
            self.context.engines.decline(&self.process, request);
            return Ok(());
        };
        let found = helper.handle_request(request);
        if found.are_late {
            self.coverage.checkpoint(monotonic_ns(), found.functions.iter().copied());
        }
        for function in found.functions {
            // Only a function that is new in this process is marked as covered here. One that is known and
            // uncovered stays uncovered until a refresh has counted its unprobed time.
            if !self.coverage.functions.contains_key(&function) {
                self.coverage.cover([function]);
            }
        }
        Ok(())
    }

    /// Returns the request for which a helper in the process is waiting in its mailbox.
    pub fn pending_request(&mut self) -> Option<HelperRequest> {
        self.context.recorder?;
        match self.helper() {
            Some(helper) if helper.is_installed() => helper.pending_request(),
            _ => self.context.engines.pending_request(&self.process),
        }
    }

    pub fn flush_helper(&mut self) {
        if let Some(helper) = self.helper() {
            helper.flush();
        }
    }

    /// Records when the helper begins or ceases to let calls go unseen, so that this time lowers the
    /// coverage.
    fn account_for_absence(&mut self, report: u64, at_ns: u64) -> Result<()> {
        match report {
            request::STACK_LOW | request::TOOL_ID_LOST => {
                self.coverage.begin_absence(Times::at(self.process.pid, at_ns));
            }
            request::LEASE_EXPIRED => match self.coverage.opened_ns {
                Some(opened_ns) if opened_ns <= at_ns => self.meter.interrupt(self.clocks_at(at_ns)),
                // The window has been closed meanwhile, and may have been opened before the helper paused.
                Some(_) => self.arm_probes()?,
                None => {}
            },
            request::MISSED_EARLIER => self.coverage.begin_absence_from_the_start(),
            request::STACK_RECOVERED => self.coverage.end_absence(self.coverage.at(at_ns)),
            _ => {}
        }
        // A helper that has lost its tool id never reports the ends of the calls in progress. The window is
        // cut so that they count as cut calls, and not as open ones.
        if report == request::TOOL_ID_LOST && self.is_armed() && !self.process.has_exited() {
            self.cut_window()?;
            self.open_window()?;
        }
        Ok(())
    }
}
