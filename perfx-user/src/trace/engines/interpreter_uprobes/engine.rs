//! Sets the uprobes in one process's interpreter, and tells their kernel program which code to report.

use std::collections::HashSet;
use std::rc::Rc;

use perfx_common::eval_frames::{InterpreterInfo, TracedCode, key_of_copies, kind};
use perfx_results::error::Result;
use perfx_results::model::Warning;

use super::points::InterpreterPoints;
use crate::cpython::{Code, CodeKind, READS_PER_LOOKUP, Runtime, imports};
use crate::process::Process;
use crate::trace::backend::bpf::loader::BpfObject;
use crate::trace::backend::bpf::uprobes::Uprobes;
use crate::trace::engines::{DisarmReason, Engine, EngineContext, EngineFactory, Probed};
use crate::trace::function_set::{ProbeTarget, TargetId};
use crate::trace::ids::ProcessKey;

pub struct UprobeFactory<'a> {
    pub context: EngineContext<'a>,
    /// The engine's name, as the user gives it.
    pub name: &'static str,
    /// The kernel program that the uprobes run.
    pub program: &'static str,
    pub find_points: fn(&Process, &Runtime) -> Result<InterpreterPoints>,
}

impl EngineFactory for UprobeFactory<'_> {
    fn attach(
        &self,
        process: Process,
        key: ProcessKey,
        runtime: Rc<Runtime>,
    ) -> Result<Box<dyn Engine + '_>> {
        let kernel = &self.context.require_bpf()?.kernel;
        Ok(Box::new(UprobeEngine {
            factory: self,
            kernel,
            process,
            key: key.0,
            runtime,
            targets: Vec::new(),
            points: None,
            uprobes: Uprobes::guarded(kernel.probes.of(key.0)),
            is_armed: false,
        }))
    }
}

struct UprobeEngine<'a> {
    factory: &'a UprobeFactory<'a>,
    kernel: &'a BpfObject,
    process: Process,
    key: u64,
    runtime: Rc<Runtime>,
    targets: Vec<ProbeTarget>,
    /// The points are found once the process has its first target.
    points: Option<InterpreterPoints>,
    uprobes: Uprobes,
    is_armed: bool,
}

impl UprobeEngine<'_> {
    fn open_uprobes(&mut self) -> Result<()> {
        let Some(InterpreterPoints { library, points }) = &self.points else { return Ok(()) };
        let program = self.kernel.uprobe_program(self.factory.program)?;
        self.uprobes.add(&library.file, points, Some(self.process.pid), &program)
    }

    fn add_to_kernel(&self, ProbeTarget { function, copy }: &ProbeTarget) -> Result<()> {
        let code = &copy.code;
        let traced = TracedCode {
            bytes_object: self.bytes_object(code),
            bytecode: code.bytecode.start,
            line: code.line,
            function: function.0,
            kind: match code.kind {
                CodeKind::Generator => kind::YIELDS,
                CodeKind::Coroutine => kind::AWAITS,
                CodeKind::AsyncGenerator => kind::YIELDS | kind::AWAITS,
                CodeKind::Function | CodeKind::ClassBody => 0,
            },
        };
        self.map_keys(code).into_iter().try_for_each(|key| self.kernel.codes.set(key, traced))
    }

    fn remove_from_kernel(&self, target: &ProbeTarget) {
        self.map_keys(&target.copy.code).into_iter().for_each(|key| self.kernel.codes.remove(key));
    }

    /// Returns the address of the `bytes` object that holds the code's bytecode.
    fn bytes_object(&self, code: &Code) -> u64 {
        code.bytecode.start.wrapping_sub(self.runtime.layout.object.bytes_data.into())
    }

    /// Returns the keys under which the kernel program looks the code up. A generator has a second key, for
    /// the copies of its code that `types.coroutine` makes.
    fn map_keys(&self, code: &Code) -> Vec<[u64; 2]> {
        let mut keys = Vec::new();
        if code.kind == CodeKind::Generator {
            keys.push([self.key, key_of_copies(self.bytes_object(code), code.line)]);
        }
        keys.push([self.key, code.address]);
        keys
    }

    /// Prepares the interpreter's uprobes, once the process has its `first` target.
    fn find_points(&mut self, first: &ProbeTarget) -> Result<()> {
        let interpreter = InterpreterInfo {
            gil_holder: first.copy.gil_holder,
            generator_exit: self.runtime.generator_exit,
            offsets: self.runtime.layout.offsets(),
        };
        self.kernel.interpreters.set(self.key, interpreter)?;
        self.points = Some((self.factory.find_points)(&self.process, &self.runtime)?);
        let diagnostics = self.factory.context.diagnostics;
        diagnostics.warn(Warning::UntracedCallsProbed(self.factory.name));
        if imports::is_imported(&self.runtime, "greenlet") {
            diagnostics.warn(Warning::Greenlets);
        }
        Ok(())
    }
}

impl Engine for UprobeEngine<'_> {
    fn set_targets(&mut self, targets: &[ProbeTarget]) -> Result<()> {
        let kept: HashSet<TargetId> = targets.iter().map(ProbeTarget::id).collect();
        for old in std::mem::replace(&mut self.targets, targets.to_vec()) {
            if !kept.contains(&old.id()) {
                self.remove_from_kernel(&old);
            }
        }
        targets.iter().try_for_each(|target| self.add_to_kernel(target))?;
        if self.points.is_none()
            && let Some(first) = targets.first()
        {
            self.find_points(first)?;
            if self.is_armed {
                self.open_uprobes()?;
            }
        }
        Ok(())
    }

    fn arm(&mut self, _window: u32) -> Result<()> {
        self.is_armed = true;
        self.uprobes.clear();
        self.open_uprobes()
    }

    fn disarm(&mut self, _: DisarmReason) -> Result<()> {
        self.is_armed = false;
        // A uprobe that is only disabled still traps, so the uprobes are removed.
        self.uprobes.clear();
        Ok(())
    }

    fn probed(&self, _: &[ProbeTarget]) -> Option<Probed> {
        let heap = self.runtime.heap(READS_PER_LOOKUP);
        let loaded = self.targets.iter().filter(|target| target.copy.is_loaded(&heap));
        Some(Probed::reporting(loaded.map(ProbeTarget::id).collect()))
    }
}

impl Drop for UprobeEngine<'_> {
    fn drop(&mut self) {
        self.targets.iter().for_each(|target| self.remove_from_kernel(target));
        self.kernel.interpreters.remove(self.key);
    }
}
