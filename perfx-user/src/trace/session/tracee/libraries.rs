//! Notices the libraries that change what a trace means: GPU drivers, and compilers and copiers of Python code.

use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;

use super::{Lineage, Member, Python};
use crate::cpython::{Object, READS_PER_LOOKUP, resolve, stacks};
use crate::trace::registry::Entry;
use crate::trace::session::coverage::Copies;

/// These send a function by value if the receiver could not import it.
const COPIERS: [&str; 5] =
    ["cloudpickle", "dill", "joblib.externals.cloudpickle", "pyspark.cloudpickle", "ray.cloudpickle"];

/// The modules in which cloudpickle, and its vendored forms, record the calls of `register_pickle_by_value`.
const CLOUDPICKLE_MODULES: [&str; 4] = [
    "cloudpickle.cloudpickle",
    "joblib.externals.cloudpickle.cloudpickle",
    "pyspark.cloudpickle.cloudpickle",
    "ray.cloudpickle.cloudpickle",
];

/// What the process had loaded when its libraries were last listed.
#[derive(Default)]
pub(super) struct Listing {
    code_bytes: u64,
    has_torch: bool,
}

impl Member<'_> {
    /// The mappings are read again only if there is more or less code than there was.
    pub(super) fn look_at_drivers(&mut self) {
        let Some(code_bytes) = self.process.code_bytes().filter(|_| !self.is_bystander) else { return };
        let was_probing = self.drivers.is_probing();
        let outcome = if std::mem::replace(&mut self.libraries.code_bytes, code_bytes) == code_bytes {
            self.drivers.keep_up(&self.process)
        } else {
            let mappings = self.process.mappings().unwrap_or_default();
            self.libraries.has_torch |=
                mappings.iter().any(|mapping| mapping.file_name() == "libtorch_python.so");
            if self.drivers.is_looking() { self.drivers.find(&self.process, &mappings) } else { Ok(()) }
        };
        if was_probing && outcome.is_err() {
            // A thread's return from the driver will go unseen. A new window forgets that it entered.
            let _ = self.pause();
        }
        self.tell_of_drivers(outcome);
    }

    pub(super) fn tell_of_drivers(&mut self, outcome: Result<()>) {
        if let Err(Error { cause, fix, .. }) = outcome
            && !self.process.has_exited()
        {
            self.rig.warn(Warning::DriverNotProbed { cause, fix });
        }
    }

    pub(super) fn look_for_copiers(&mut self) {
        let Some(python) = self.python.as_ref().filter(|_| !self.is_bystander) else { return };
        let has_unimportable = &self.rig.has_unimportable;
        has_unimportable.update(|has| has || python.aims.iter().any(|aim| aim.copy.may_be_unimportable()));
        has_unimportable.update(|has| has || self.pickles_by_value(python));
        let has_wrapped = &self.rig.has_wrapped;
        has_wrapped.update(|has| has || python.aims.iter().any(|aim| aim.copy.is_held_by_an_object));
        // A wrapper's only Python is no worker. A cgroup's may work for a client outside it.
        let may_be_worker =
            self.lineage != Lineage::Root && (self.rig.pythons.get() > 1 || !self.rig.has_root.get());
        // A wrapped function can be sent as a copy even to a worker that has imported it.
        let has_wrapped_original = has_wrapped.get() && !python.aims.is_empty();
        let is_suspect = may_be_worker && (self.may_miss_copies() || has_wrapped_original);
        let is_known = self.coverage.copies == Copies::Seen;
        if is_known || !is_suspect || !resolve::is_any_imported(&python.runtime, &COPIERS) {
            return;
        }
        if self.is_running_a_copy(python) {
            self.coverage.copies = Copies::Seen;
        } else if self.may_miss_copies() {
            self.coverage.copies = Copies::Possible;
        }
        if self.coverage.copies != Copies::None {
            self.rig.warn(Warning::CopiesInWorkers);
        }
    }

    /// Whether this process has told cloudpickle to send some module's functions as copies, although
    /// a worker could import them.
    fn pickles_by_value(&self, python: &Python) -> bool {
        let has_workers = self.rig.pythons.get() > 1;
        has_workers
            && !python.aims.is_empty()
            && resolve::has_used_set(&python.runtime, &CLOUDPICKLE_MODULES, "_PICKLE_BY_VALUE_MODULES")
    }

    /// Whether the probes here would miss a copy that another process may send.
    pub(super) fn may_miss_copies(&self) -> bool {
        // A worker of a task queue has the wrapped function itself, and is sent only its name.
        let may_be_sent =
            self.rig.has_unimportable.get() || self.rig.has_wrapped.get() && !self.has_functions();
        let sees_copies = self.python.as_ref().is_some_and(|python| python.probes.sees_copies());
        // Whether a block's function can be imported is not known: a decorator may have taken its name.
        !self.rig.selection.blocks.is_empty() || self.rig.has_unfollowed.get() || may_be_sent && !sees_copies
    }

    fn is_running_a_copy(&self, python: &Python) -> bool {
        let heap = python.runtime.heap(READS_PER_LOOKUP);
        let is_probed = |code| python.aims.iter().any(|aim| aim.copy.code.address == code);
        let running = stacks::running(&heap, &python.runtime).map(|[_, _, code]| code);
        let mut others = running.filter(|&code| !is_probed(code)).filter_map(|code| heap.code(Object(code)));
        others.any(|code| {
            let is_alike = |entry: &Entry| entry.line == code.line && entry.digest == heap.digest(&code);
            (code.is_lambda() || !python.probes.sees_copies())
                && self.rig.registry.lock().entries.iter().any(is_alike)
        })
    }

    /// `torch.compile` runs code of its own in a function's place, which no engine takes for the function.
    pub(super) fn look_for_compiled_code(&mut self) {
        let Some(runtime) = self.runtime().filter(|_| self.libraries.has_torch) else { return };
        let Some(has_compiled) =
            resolve::has_entries(runtime, "torch._dynamo.convert_frame", "FRAME_COMPILE_COUNTER")
        else {
            return;
        };
        let mut registry = self.rig.registry.lock();
        registry.torch_has_compiled = registry.torch_has_compiled.max(Some(has_compiled));
    }
}
