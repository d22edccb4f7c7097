//! Notices a worker that runs pickled copies of the traced code, whose calls the probes would miss.

use perfx_results::model::Warning;

use super::{Origin, Python, Tracee};
use crate::cpython::{Object, READS_PER_LOOKUP, imports, stacks};
use crate::trace::registry::FunctionEntry;
use crate::trace::session::coverage::Copies;

/// These modules send a function by value if the receiver could not import it.
const BY_VALUE_PICKLERS: [&str; 5] =
    ["cloudpickle", "dill", "joblib.externals.cloudpickle", "pyspark.cloudpickle", "ray.cloudpickle"];

/// The modules in which cloudpickle, and its vendored forms, record the calls of `register_pickle_by_value`.
const CLOUDPICKLE_MODULES: [&str; 4] = [
    "cloudpickle.cloudpickle",
    "joblib.externals.cloudpickle.cloudpickle",
    "pyspark.cloudpickle.cloudpickle",
    "ray.cloudpickle.cloudpickle",
];

impl Tracee<'_> {
    pub(super) fn check_for_copies(&mut self) {
        if self.is_ignored {
            return;
        }
        self.update_copy_risk();
        let risk = self.copy_risk;
        // If a wrapper such as a shell has started the only Python, that is no worker.
        let may_be_worker = self.origin != Origin::Root && (risk.pythons.get() > 1 || risk.is_cgroup.get());
        if !may_be_worker || self.coverage.copies == Copies::Seen {
            return;
        }
        let may_miss_copies = self.may_miss_copies();
        let Some(python) = &self.python else { return };
        // A wrapped function can be sent as a copy even to a worker that has imported it.
        let has_wrapped_original = risk.has_wrapped.get() && !python.targets.is_empty();
        if !(may_miss_copies || has_wrapped_original)
            || !imports::is_any_imported(&python.runtime, &BY_VALUE_PICKLERS)
        {
            return;
        }
        if self.is_running_an_unprobed_copy() {
            self.coverage.copies = Copies::Seen;
        } else if may_miss_copies {
            self.coverage.copies = Copies::Possible;
        }
        if self.coverage.copies != Copies::None {
            self.context.diagnostics.warn(Warning::CopiesInWorkers);
        }
    }

    /// Adds what this process shows about the functions to what is known from all processes.
    fn update_copy_risk(&self) {
        let Some(Python { runtime, targets, .. }) = &self.python else { return };
        let risk = self.copy_risk;
        // A program can tell cloudpickle to send a module's functions as copies, although a worker could
        // import them.
        let pickles_by_value = || {
            risk.pythons.get() > 1
                && !targets.is_empty()
                && imports::has_used_set(runtime, &CLOUDPICKLE_MODULES, "_PICKLE_BY_VALUE_MODULES")
        };
        if !risk.has_unimportable.get() {
            risk.has_unimportable
                .set(targets.iter().any(|target| target.copy.may_be_unimportable()) || pickles_by_value());
        }
        if targets.iter().any(|target| target.copy.is_held_by_an_object) {
            risk.has_wrapped.set(true);
        }
    }

    fn recognizes_copies(&mut self) -> bool {
        self.helper().is_some_and(|helper| helper.recognizes_copies())
    }

    /// Returns whether the probes in this process would miss a copy that another process may send.
    pub(super) fn may_miss_copies(&mut self) -> bool {
        // A block always counts as a risk. perfx does not know whether a worker can import the function that
        // holds the block, since a decorator may have bound the function's name to another object.
        if !self.context.config.selection.blocks.is_empty()
            || self.context.functions.has_unrecognizable_copy()
        {
            return true;
        }
        // A wrapped function is a risk only if this process lacks the functions. A task queue's worker has
        // them already, and is sent only a name.
        let risk = self.copy_risk;
        let may_be_sent = risk.has_unimportable.get() || risk.has_wrapped.get() && !self.has_functions();
        may_be_sent && !self.recognizes_copies()
    }

    fn is_running_an_unprobed_copy(&mut self) -> bool {
        let recognizes_copies = self.recognizes_copies();
        let Some(python) = &self.python else { return false };
        let heap = python.runtime.heap(READS_PER_LOOKUP);
        let is_probed = |code| python.targets.iter().any(|target| target.copy.code.address == code);
        let running = stacks::running_frames(&heap, &python.runtime).map(|frame| frame.code);
        let mut unprobed =
            running.filter(|&code| !is_probed(code)).filter_map(|code| heap.code(Object(code)));
        unprobed.any(|code| {
            let is_original =
                |entry: &FunctionEntry| entry.line == code.line && entry.digest == heap.digest(&code);
            // Not even a helper recognizes the copy of a lambda.
            (code.is_lambda() || !recognizes_copies)
                && self.context.functions.registry.lock().functions.entries.iter().any(is_original)
        })
    }
}
