//! Uniform access to a function's results, whether they come from a trace or from a run in which perfx called
//! the function itself.

use super::benchmark::{Benchmark, Input};
use super::function::{FunctionResult, TestRow};
use super::group::CallGroup;
use super::metrics::Distribution;
use super::run::TimedFunction;

/// What every kind of result knows about a function. Comparing, merging and the store work on this.
#[derive(Clone, Copy)]
pub struct FunctionView<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
    pub code_digest: Option<&'a str>,
    pub engine: &'a str,
    pub calls: u64,
    pub errors: u64,
    source: Source<'a>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Traced(&'a FunctionResult),
    Timed(&'a TimedFunction),
}

impl<'a> FunctionView<'a> {
    pub fn traced(function: &'a FunctionResult) -> Self {
        Self {
            name: &function.name,
            file: &function.file,
            line: function.line,
            code_digest: function.code_digest.as_deref(),
            engine: &function.engine,
            calls: function.calls,
            errors: function.errors,
            source: Source::Traced(function),
        }
    }

    pub fn timed(function: &'a TimedFunction) -> Self {
        Self {
            name: &function.name,
            file: &function.file,
            line: function.line,
            code_digest: function.code_digest.as_deref(),
            engine: &function.engine,
            calls: function.calls,
            errors: function.errors,
            source: Source::Timed(function),
        }
    }

    pub fn as_traced(&self) -> Option<&'a FunctionResult> {
        match self.source {
            Source::Traced(function) => Some(function),
            Source::Timed(_) => None,
        }
    }

    pub fn as_timed(&self) -> Option<&'a TimedFunction> {
        match self.source {
            Source::Traced(_) => None,
            Source::Timed(function) => Some(function),
        }
    }

    pub fn benchmark(&self) -> Option<&'a Benchmark> {
        self.as_timed()?.benchmark.as_ref()
    }

    pub fn input(&self) -> Option<&'a Input> {
        self.as_timed()?.input()
    }

    /// The function's calls in each test. Only a trace of pytest has any.
    pub fn tests(&self) -> &'a [TestRow] {
        self.as_traced().map_or(&[], |function| &function.tests)
    }

    /// The function's calls of each route or task. Only a traced entry point has any.
    pub fn groups(&self) -> &'a [CallGroup] {
        self.as_traced().map_or(&[], |function| &function.groups)
    }

    /// Returns a copy of the metric with this key, unless it is missing or unavailable.
    pub fn metric(&self, key: &str) -> Option<Distribution<f64>> {
        match self.source {
            Source::Traced(function) => function.metrics.value(key).map(Distribution::to_f64),
            Source::Timed(function) => function.metrics.value(key).cloned(),
        }
    }
}
