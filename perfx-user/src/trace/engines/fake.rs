//! An engine for unit tests. It sets no probes, and only records the windows in which it was armed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use perfx_results::error::Result;

use super::interface::{DisarmReason, Engine, EngineFactory, Probed};
use crate::cpython::Runtime;
use crate::process::{Pid, Process};
use crate::trace::function_set::ProbeTarget;
use crate::trace::ids::ProcessKey;

#[derive(Clone, Default)]
pub struct ProcessLog {
    /// How many engines the process has had.
    pub attachments: usize,
    /// The numbers of the windows in which an engine was armed with some target.
    pub windows: Vec<u32>,
    pub is_armed: bool,
}

#[derive(Default)]
pub struct FakeEngines(RefCell<BTreeMap<Pid, ProcessLog>>);

impl FakeEngines {
    pub fn log(&self, pid: Pid) -> ProcessLog {
        self.0.borrow().get(&pid).cloned().unwrap_or_default()
    }

    fn record(&self, pid: Pid, change: impl FnOnce(&mut ProcessLog)) {
        change(self.0.borrow_mut().entry(pid).or_default());
    }
}

impl EngineFactory for FakeEngines {
    fn attach(&self, process: Process, _: ProcessKey, _: Rc<Runtime>) -> Result<Box<dyn Engine + '_>> {
        self.record(process.pid, |log| log.attachments += 1);
        Ok(Box::new(FakeEngine { factory: self, pid: process.pid, targets: Vec::new() }))
    }
}

struct FakeEngine<'a> {
    factory: &'a FakeEngines,
    pid: Pid,
    targets: Vec<ProbeTarget>,
}

impl Engine for FakeEngine<'_> {
    fn set_targets(&mut self, targets: &[ProbeTarget]) -> Result<()> {
        assert!(!self.factory.log(self.pid).is_armed, "watchpoints can change only between windows");
        self.targets = targets.to_vec();
        Ok(())
    }

    fn arm(&mut self, window: u32) -> Result<()> {
        if !self.targets.is_empty() {
            self.factory.record(self.pid, |log| {
                log.windows.push(window);
                log.is_armed = true;
            });
        }
        Ok(())
    }

    fn disarm(&mut self, _: DisarmReason) -> Result<()> {
        self.factory.record(self.pid, |log| log.is_armed = false);
        Ok(())
    }

    fn probed(&self, _: &[ProbeTarget]) -> Option<Probed> {
        Some(Probed::reporting(self.targets.iter().map(ProbeTarget::id).collect()))
    }
}
