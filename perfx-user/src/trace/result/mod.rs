//! Builds a trace's result from what the session and the pipeline have gathered, and runs the analyses on it,
//! such as the one that names the bottleneck.

mod callees;
mod explanation;
mod function;
mod groups;
mod inputs;
mod kept_call;
mod overhead;
mod processes;
mod tree;
mod warnings;

use std::collections::HashMap;

use perfx_results::analysis::findings;
use perfx_results::model::timeline::Timeline;
use perfx_results::model::{Ending, Measured, Target, Trace};

use self::inputs::FunctionInputs;
pub use self::inputs::TraceInputs;

use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::FunctionStats;
use crate::trace::session::FunctionCoverageStats;

const CALLEE_WAS_THROTTLED: &str = "the overhead guard throttled a function that this one calls";

impl TraceInputs<'_> {
    /// Builds the result. The caller adds the devices, which it owns, and the warnings of the exporters.
    pub fn result(&self, target: Target, ended_by: Ending) -> Trace {
        let no_calls = FunctionStats::default();
        let no_coverage = FunctionCoverageStats::default();
        let mut functions = Vec::new();
        for (index, entry) in
            self.registry.functions.entries.iter().enumerate().filter(|(_, entry)| entry.is_found)
        {
            let id = FunctionId::from_index(index);
            let stats = self.collector.aggregates.functions.get(index).unwrap_or(&no_calls);
            let coverage_stats = self.summary.stats.functions.get(&id).unwrap_or(&no_coverage);
            functions.push(FunctionInputs { id, entry, stats, coverage_stats });
        }
        if self.collector.options.is_automatic {
            functions.retain(|function| !self.collector.is_superseded(function.entry));
            // perfx has traced every entry point that the program might use.
            if functions.iter().any(FunctionInputs::was_called) {
                functions.retain(|function| function.was_called() || function.entry.entry_point.is_none());
            }
        }
        functions.sort_by_key(|function| (function.entry.selector_id, &function.entry.name));

        let overhead = overhead::overhead(self);
        let lost = overhead::losses(self.summary);
        let processes = processes::figures(self.summary);
        let python =
            self.summary.stats.python.map_or_else(|| "none".to_owned(), |version| version.to_string());
        let stacks = self
            .collector
            .metrics
            .availability
            .explanations
            .map(|()| self.collector.symbolizer().stacks.summary());
        let tree = callees::call_tree(self, &functions);
        let mut results = Vec::new();
        for function in &functions {
            let mut result = function::result(self, function, &processes, &lost);
            if tree.callers_of_throttled.contains(&function.id) {
                result.metrics.self_ns = Measured::unavailable(CALLEE_WAS_THROTTLED);
            }
            results.push(result);
        }
        Trace {
            run_id: uuid::Uuid::new_v4().to_string(),
            merged_from: Vec::new(),
            started_at: self.collector.wall_clock.date(self.summary.started_ns),
            duration_ns: self.summary.duration_ns,
            ended_by,
            environment: perfx_host::machine::environment(python),
            target,
            findings: Some(self.collector.findings()),
            functions: results,
            tree: tree.roots,
            callees: tree.callees,
            loop_stalls: findings::loop_stalls(
                &self.collector.inspector.stalls.all(self.collector.symbolizer()),
            ),
            processes,
            devices: Vec::new(),
            stacks: stacks.into(),
            timeline: Measured::Value(self.timeline(&functions)),
            warnings: warnings::all(self, &functions, &overhead, &lost),
            overhead,
            lost,
        }
    }

    /// The result's timeline names each function by its index in `functions`, and not by its id.
    fn timeline(&self, functions: &[FunctionInputs]) -> Timeline {
        let indexes: HashMap<FunctionId, usize> =
            functions.iter().map(|function| function.id).zip(0..).collect();
        let index_of = |id| indexes.get(&id).copied();
        let symbolizer = self.collector.symbolizer();
        self.collector.timeline.to_timeline(self.registry, symbolizer, self.summary.started_ns, index_of)
    }
}
