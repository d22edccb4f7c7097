//! The parts of a trace that the session works with.

use crate::trace::backend::Backend;
use crate::trace::config::TraceConfig;
use crate::trace::diagnostics::Diagnostics;
use crate::trace::engines::{Capabilities, EngineFactory};
use crate::trace::function_set::FunctionSet;
use crate::trace::recorder::Recorder;

#[derive(Clone, Copy)]
pub struct SessionContext<'a> {
    pub config: &'a TraceConfig,
    pub backend: &'a dyn Backend,
    /// There is a recorder if the engine has a helper.
    pub recorder: Option<&'a Recorder>,
    pub engines: &'a dyn EngineFactory,
    pub functions: &'a FunctionSet<'a>,
    pub diagnostics: &'a Diagnostics,
    pub probes_gpu_drivers: bool,
}

impl SessionContext<'_> {
    pub fn capabilities(&self) -> Capabilities {
        self.config.engine.capabilities()
    }
}
