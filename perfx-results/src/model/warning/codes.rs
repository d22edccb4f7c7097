//! Every warning that a result can carry, with its code.

use std::process::ExitStatus;

use crate::model::explanation::Omission;
use crate::model::pid::Pid;

/// Something that a reader must know before trusting a result.
///
/// Scripts rely on the codes, so a code never changes, even if its variant is renamed. A new warning also
/// needs its text in text.rs, and a row in docs/how-to/troubleshooting.md.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Warning {
    // These come from a trace.
    /// The overhead guard disarmed the probes at times.
    #[strum(serialize = "censored")]
    Censored { coverage: f64, longest_window_ns: u64 },
    /// The overhead guard admitted the calls of these functions only part of the time.
    #[strum(serialize = "throttled")]
    Throttled(Vec<String>),
    /// Watchpoints slowed the function's bulk copies, by up to `share` of its wall time.
    #[strum(serialize = "copy_penalty")]
    CopyPenalty { function: String, share: f64, samples: u64, factor: f64 },
    /// The calls are so short that the probes are much of their time.
    #[strum(serialize = "probe_dominates")]
    ProbeDominates { functions: Vec<String>, cost_per_call_ns: u64 },
    /// No call of these functions was seen.
    #[strum(serialize = "no_calls")]
    NoCalls(Vec<String>),
    /// These functions were reloaded, replaced or removed during the trace.
    #[strum(serialize = "code_replaced")]
    CodeReplaced(Vec<String>),
    /// These functions may have run before their probes were armed.
    #[strum(serialize = "armed_late")]
    ArmedLate(Vec<String>),
    /// Calls began and had no visible end. `heap_frames` is true under the watch engine on Python 3.9 or
    /// 3.10, which misses a call's end if something still refers to its frame.
    #[strum(serialize = "ends_not_seen")]
    EndsNotSeen { calls: u64, heap_frames: bool },
    /// The ring buffer was full, so calls were lost.
    #[strum(serialize = "fell_behind")]
    FellBehind { calls: u64 },
    /// The call tree had no room for some calls.
    #[strum(serialize = "tree_truncated")]
    TreeTruncated { calls: u64 },
    /// Some calls were timed, but have no waits or lines.
    #[strum(serialize = "details_missing")]
    DetailsMissing { calls: u64, reason: Omission },
    /// A process could not be probed, or only in part.
    #[strum(serialize = "process_not_traced")]
    ProcessNotTraced { pid: Pid, cause: String, fix: String },
    /// A block's path matches more than one file.
    #[strum(serialize = "block_in_several_files")]
    BlockInSeveralFiles { block: String, timed: String, other: String },
    /// These `--exclude` patterns matched nothing.
    #[strum(serialize = "unused_excludes")]
    UnusedExcludes(Vec<String>),
    /// These processes were still running when the target exited, which ended the trace.
    #[strum(serialize = "left_running")]
    LeftRunning(Vec<String>),
    /// A traced process ended during the trace.
    #[strum(serialize = "process_ended")]
    ProcessEnded { pid: Pid, exit: Option<ExitStatus> },
    /// perfx itself was stopped for a time, and its probes were disarmed meanwhile.
    #[strum(serialize = "perfx_stopped")]
    PerfxStopped,
    /// The program has subinterpreters, which the hook engine does not see into.
    #[strum(serialize = "subinterpreters")]
    Subinterpreters,
    /// A debugger, a profiler or an audit hook runs code that the hook engine cannot see.
    #[strum(serialize = "other_callbacks")]
    OtherCallbacks,
    /// A worker may run pickled copies of the traced functions, whose calls are not counted.
    #[strum(serialize = "copies_in_workers")]
    CopiesInWorkers,
    /// This name has meant more than one function.
    #[strum(serialize = "ambiguous_name")]
    AmbiguousName(String),
    /// The kernel's tables had no room for some calls, threads or greenlets.
    #[strum(serialize = "table_full")]
    TableFull,
    /// perfx came close to its limit on open files.
    #[strum(serialize = "open_files_limit")]
    OpenFilesLimit,
    /// This many processes ended before perfx found the functions in them.
    #[strum(serialize = "missed_processes")]
    MissedProcesses(u64),
    /// The hook engine's helper could not be removed from this process in time.
    #[strum(serialize = "helper_not_removed")]
    HelperNotRemoved(Pid),
    /// The engine of this name puts a uprobe on every Python call, traced or not.
    #[strum(serialize = "untraced_calls_probed")]
    UntracedCallsProbed(&'static str),
    /// Before Python 3.12, the hook engine slows every Python call a little.
    #[strum(serialize = "untraced_calls_slowed")]
    UntracedCallsSlowed,
    /// Another tool replaced the helper's frame evaluator.
    #[strum(serialize = "evaluator_lost")]
    EvaluatorLost,
    /// The helper stopped intercepting calls during a deep recursion, to keep the C stack from overflowing.
    #[strum(serialize = "deep_recursion")]
    DeepRecursion,
    /// More functions matched than perfx can trace.
    #[strum(serialize = "too_many_functions")]
    TooManyFunctions,
    /// There were more pairs of a function and a test than perfx keeps.
    #[strum(serialize = "too_many_tests")]
    TooManyTests,
    /// Some hits were missed, or did not fit the state that perfx was tracking.
    #[strum(serialize = "hits_unaccounted")]
    HitsUnaccounted,
    /// greenlet is loaded, and the engine does not see the switches between greenlets.
    #[strum(serialize = "greenlets")]
    Greenlets,
    /// The GPU's driver could not be probed.
    #[strum(serialize = "gpu_driver_not_probed")]
    GpuDriverNotProbed { cause: String, fix: String },
    /// Some calls have no GPU figures.
    #[strum(serialize = "gpu_figures_missing")]
    GpuFiguresMissing { calls: u64 },
    /// `torch.compile` may have replaced or inlined a traced function.
    #[strum(serialize = "torch_compiled")]
    TorchCompiled,

    // These come from the exports and the live output of a trace.
    /// Some functions share the Prometheus `label`, since only `max_labels` functions get a label of their
    /// own.
    #[strum(serialize = "prometheus_overflow")]
    PrometheusOverflow { functions: u64, label: &'static str, max_labels: usize },
    /// Some spans did not reach the OTLP collector. `error` is `None` if the collector was merely too slow.
    #[strum(serialize = "spans_dropped")]
    SpansDropped { dropped: u64, offered: u64, collector: String, error: Option<String> },
    /// Some live lines were not printed, because stderr was read too slowly.
    #[strum(serialize = "stderr_lines_dropped")]
    StderrLinesDropped { lines: u64 },

    // These come from devices.
    /// A source of device readings broke down.
    #[strum(serialize = "device_unavailable")]
    DeviceUnavailable { source: String, reason: String },
    /// A source of device readings broke down near the end. Its earlier readings are kept.
    #[strum(serialize = "device_readings_ended")]
    DeviceReadingsEnded { source: String, after_ns: u64, reason: String },
    /// A source was once very slow to answer.
    #[strum(serialize = "device_stalled")]
    DeviceStalled { source: String, stall_ns: u64 },
    /// A device reported a fault.
    #[strum(serialize = "device_alarm")]
    DeviceAlarm { name: String, id: String, alarm: String },

    // These come from `perfx top`.
    /// perfx fell behind, and lost samples.
    #[strum(serialize = "samples_lost")]
    SamplesLost { samples: u64 },
    /// perfx had no eBPF, and had to wait for a CPU before this share of its samples.
    #[strum(serialize = "samples_late")]
    SamplesLate { share: f64 },
    /// There were so many threads that the sleeping ones could be sampled only `sweeps` times.
    #[strum(serialize = "too_many_threads")]
    TooManyThreads { sweeps: u64 },
    /// Some sampled stacks lack their outermost frames.
    #[strum(serialize = "stacks_truncated")]
    StacksTruncated { samples: u64 },
    /// The profile had no room for more functions.
    #[strum(serialize = "profile_full")]
    ProfileFull,

    // These come from benchmarks, complexity runs and overhead runs.
    /// The mean is known only to within the share `margin`.
    #[strum(serialize = "noisy")]
    Noisy { function: String, margin: f64 },
    /// The time changed by this share from the start of the run to its end.
    #[strum(serialize = "drift_during_run")]
    DriftDuringRun { function: String, change: f64 },
    /// The time grew by this share within each process.
    #[strum(serialize = "drift_within_process")]
    DriftWithinProcess { function: String, change: f64 },
    /// Each process's first iteration took the share `excess` longer than its last.
    #[strum(serialize = "too_little_warmup")]
    TooLittleWarmup { function: String, excess: f64 },
    /// The timing loop is a large part of each call's time.
    #[strum(serialize = "timing_loop_cost")]
    TimingLoopCost { function: String, loop_ns: f64 },
    /// The function mutates or consumes its arguments.
    #[strum(serialize = "arguments_changed")]
    ArgumentsChanged { function: String },
    /// The function mutates or consumes arguments that the Python API cannot copy.
    #[strum(serialize = "arguments_not_copied")]
    ArgumentsNotCopied { function: String },
    /// The function's first call in a process does nearly all the work, and the timed calls skip it.
    #[strum(serialize = "slow_first_call")]
    SlowFirstCall { function: String, first_ns: f64, later_ns: f64 },
    /// The function's child processes use this much CPU time in a call.
    #[strum(serialize = "child_cpu")]
    ChildCpu { function: String, child_ns: f64 },
    /// The function returns an object of this type, which does its work only when it is used.
    #[strum(serialize = "lazy_result")]
    LazyResult { function: String, result_type: String },
    /// The function returns an iterator, of which only this many items were consumed.
    #[strum(serialize = "iterator_cut")]
    IteratorCut { function: String, items: u64 },
    /// The function's work was counted, and the count cannot see what `unseen` describes.
    #[strum(serialize = "work_unseen")]
    WorkUnseen { function: String, unseen: String },
    /// Other programs were busy during the run.
    #[strum(serialize = "machine_loaded")]
    MachineLoaded { busy_cpus: f64 },
    /// The CPU's clock speed can change during a run.
    #[strum(serialize = "cpu_governor")]
    CpuGovernor { governor: String },
    /// The interpreter is a debug build.
    #[strum(serialize = "debug_build")]
    DebugBuild,
    /// One of several `--vs` functions is not installed.
    #[strum(serialize = "alternative_skipped")]
    AlternativeSkipped { function: String, cause: String },
    /// These files of the benchmark differ from the revision's, and both sides ran the working tree's.
    #[strum(serialize = "benchmark_changed")]
    BenchmarkChanged { revision: String, files: Vec<String> },
    /// These changed files may be benchmark code, but each side ran its own version of them.
    #[strum(serialize = "benchmark_not_shared")]
    BenchmarkNotShared { revision: String, files: Vec<String> },
    /// Both revisions ran these compiled files, whose sources are the same in both.
    #[strum(serialize = "extension_shared")]
    ExtensionShared { files: Vec<String> },
    /// The two builds have different versions of packages other than the project's.
    #[strum(serialize = "packages_differ")]
    PackagesDiffer { changes: Vec<String> },
    /// The workload's size does not grow in proportion to n.
    #[strum(serialize = "size_not_proportional")]
    SizeNotProportional { first_n: u64, first_size: i64, last_n: u64, last_size: i64 },

    // These come from comparisons and merges.
    /// Something that bears on speed differs between two results. The values are in JSON.
    #[strum(serialize = "environments_differ")]
    EnvironmentsDiffer { key: &'static str, one: String, other: String },
    /// These functions or tests are in only one result. `side` names the result that lacks them.
    #[strum(serialize = "functions_missing")]
    FunctionsMissing { side: &'static str, functions: Vec<String> },
    /// A metric cannot be compared. `side` names the results that lack it.
    #[strum(serialize = "metric_missing")]
    MetricMissing { metric: &'static str, function: String, side: &'static str },
    /// The machine's speed, as the time of the reference work shows it, changed by this share between two
    /// benchmarks.
    #[strum(serialize = "machine_drift")]
    MachineDrift { function: String, change: f64 },
    /// Two benchmarks gave the function different arguments.
    #[strum(serialize = "inputs_differ")]
    InputsDiffer { function: String },
    /// One of two traces saw only part of the function's work. The values are the coverages.
    #[strum(serialize = "partial_coverage")]
    PartialCoverage { function: String, baseline: f64, current: f64 },
    /// A larger share of the calls raised than in the baseline.
    #[strum(serialize = "more_errors")]
    MoreErrors { function: String, baseline: f64, current: f64 },
    /// A larger share of the calls never ended than in the baseline.
    #[strum(serialize = "more_open_calls")]
    MoreOpenCalls { function: String, baseline: f64, current: f64 },
    /// One of two compared results lost events.
    #[strum(serialize = "events_lost")]
    EventsLost { side: &'static str, cause: String, events: u64 },
    /// Two traces were compared. A trace records neither the machine's speed nor the inputs, so either may
    /// explain a change.
    #[strum(serialize = "traces_uncontrolled")]
    TracesUncontrolled,
    /// One side is a bare number, so there is no interval.
    #[strum(serialize = "threshold_only")]
    ThresholdOnly,
    /// The verdicts on these figures are inconclusive.
    #[strum(serialize = "inconclusive")]
    Inconclusive { figures: Vec<String>, all_have_notes: bool },
    /// The merged benchmarks had uncommitted changes.
    #[strum(serialize = "uncommitted_changes")]
    UncommittedChanges,
}

impl Warning {
    /// The warning's entry in `warning_codes`.
    pub fn code(&self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    #[test]
    fn the_troubleshooting_page_has_one_row_for_each_code() {
        let page = include_str!("../../../../docs/how-to/troubleshooting.md");
        let (_, tables) = page.split_once("\n## Warnings\n").unwrap();
        let mut documented: Vec<&str> =
            tables.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0)).collect();
        let mut codes = [Warning::VARIANTS, &["unknown"]].concat();
        documented.sort_unstable();
        codes.sort_unstable();
        assert_eq!(documented, codes);
        assert!(codes.windows(2).all(|pair| pair[0] != pair[1]), "two warnings share a code");
    }
}
