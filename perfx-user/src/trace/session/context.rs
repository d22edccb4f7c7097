//! The parts of a trace that the session works with.

use crate::trace::backend::Backend;
use crate::trace::config::TraceConfig;
use crate::trace::diagnostics::Diagnostics;
use crate::trace::engines::{Capabilities, EngineFactory};
use crate::trace::function_set::FunctionSet;

#[derive(Clone, Copy)]
pub struct SessionContext<'a> {
    pub config: &'a TraceConfig,
    pub backend: &'a dyn Backend,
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
