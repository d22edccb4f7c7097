//! Notices the libraries that a process loads: those with native functions to trace, GPU drivers and PyTorch.

use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;

use super::Tracee;
use crate::cpython::imports;
use crate::sys::clock::monotonic_ns;

impl Tracee<'_> {
    /// Probes the native functions whose libraries are newly loaded. `is_waiting` says that the thread that
    /// loaded them is waiting for perfx's reply, so none of the functions can have been called yet.
    pub(super) fn find_native_functions(&mut self, is_waiting: bool) -> Result<()> {
        if self.is_ignored || !self.natives.is_waiting() {
            return Ok(());
        }
        let (found, outcome) = self.natives.find(&self.process);
        let armed = self.coverage.armed(self.coverage.at(monotonic_ns()));
        let since_last_search = armed - std::mem::replace(&mut self.libraries.searched, armed);
        for id in found {
            let function = self.coverage.functions.entry(id).or_default();
            // A function that is covered already was inherited in a fork. It has missed no call, since the
            // helper makes a forked child wait until its uprobes are set.
            let is_in_time = is_waiting || function.is_covered || self.natives.was_found_early(id);
            if !is_in_time && since_last_search.wall_ns > function.unprobed.wall_ns {
                function.unprobed = since_last_search;
            }
            function.is_covered = outcome.is_ok();
        }
        outcome
    }

    pub(super) fn refresh_drivers(&mut self) {
        if self.is_ignored {
            return;
        }
        let Some(code_bytes) = self.process.code_bytes() else { return };
        let was_probing = self.drivers.is_probing();
        let outcome = if code_bytes == self.libraries.code_bytes {
            self.drivers.refresh(&self.process)
        } else {
            self.libraries.code_bytes = code_bytes;
            let mappings = self.process.mappings().unwrap_or_default();
            self.libraries.has_torch |=
                mappings.iter().any(|mapping| mapping.file_name() == "libtorch_python.so");
            self.drivers.find(&self.process, &mappings)
        };
        if was_probing && outcome.is_err() && self.is_armed() {
            // A thread that is inside the driver now will return unseen. Cutting the window makes the kernel
            // programs forget that the thread entered the driver.
            let _ = self.cut_window();
        }
        self.warn_of_drivers(outcome);
    }

    pub(super) fn warn_of_drivers(&self, outcome: Result<()>) {
        if let Err(Error { cause, fix, .. }) = outcome
            && !self.process.has_exited()
        {
            self.context.diagnostics.warn(Warning::GpuDriverNotProbed { cause, fix });
        }
    }

    /// Records whether PyTorch has compiled anything. `torch.compile` runs code of its own in a function's
    /// place, and no engine counts that as a call of the function.
    pub(super) fn check_for_compiled_code(&self) {
        if self.libraries.has_torch
            && let Some(runtime) = self.runtime()
            && let Some(has_compiled) =
                imports::has_entries(runtime, "torch._dynamo.convert_frame", "FRAME_COMPILE_COUNTER")
        {
            let mut registry = self.context.functions.registry.lock();
            registry.torch_has_compiled = registry.torch_has_compiled.max(Some(has_compiled));
        }
    }
}
