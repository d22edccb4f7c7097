//! The sentence that each warning shows. It says what happened, and what to do about it.

use std::fmt;
use std::process::ExitStatus;

use perfx_common::hook::MAX_FUNCTIONS;

use super::codes::Warning;
use crate::model::completeness::coverage_percent;
use crate::model::explanation::Omission;
use crate::model::pid::Pid;
use crate::text::{count, duration, nanoseconds, percent, some_of};

const NAMES_SHOWN: usize = 3;
/// The advice for when perfx fell behind. It lists the causes, since perfx cannot tell which one held it up.
const CATCH_UP: &str = "It may have been stopped, short of CPU time, or held up by writing to --calls or stderr. \
    Trace fewer functions, or send that output somewhere faster";

impl Omission {
    /// Says why a figure is unavailable, when the details of every call were left out.
    pub fn reason(self) -> &'static str {
        match self {
            Self::FellBehind => "perfx fell behind, and lost the details of every call",
            Self::NoRoom => "perfx had no room for the details of so many calls in progress",
            Self::OverBudget => "explaining so many waits would have cost more than --max-overhead allows",
            Self::Greenlets => "other greenlets ran during the calls, which only --engine hook keeps apart",
            Self::Unknown => "the details of the calls did not add up, for a reason that is not known",
        }
    }

    /// Says why the details of some calls were left out.
    fn cause(self) -> &'static str {
        match self {
            Self::FellBehind => "the details came faster than perfx could take them",
            Self::NoRoom => "perfx had no room for the details of so many calls in progress",
            Self::OverBudget => "explaining so many waits would have cost too much",
            Self::Greenlets => "other greenlets ran on the same thread meanwhile",
            Self::Unknown => "the details did not add up, for a reason that is not known",
        }
    }

    fn fix(self) -> &'static str {
        match self {
            Self::FellBehind => CATCH_UP,
            Self::NoRoom => "Trace fewer functions",
            Self::OverBudget => "Raise --max-overhead",
            Self::Greenlets => {
                "Such a call has only its wall time. Use --engine hook, which keeps greenlets apart"
            }
            Self::Unknown => "The counts and the wall times have every call",
        }
    }
}

impl Warning {
    // The function is long only because it has an arm for each warning.
    #[allow(clippy::too_many_lines)]
    fn text(&self) -> String {
        let names = |functions: &[String]| some_of(functions, NAMES_SHOWN);
        match self {
            Self::Censored { coverage, longest_window_ns } => format!(
                "the probes were armed for {} of the target's CPU time, and the counts are of that part only. The percentiles are \
                 censored: long calls are missed more often than short ones, and where the probes were disarmed, none \
                 longer than {} could be timed. Raise --max-overhead, or trace a function that is called less often",
                coverage_percent(*coverage),
                nanoseconds(*longest_window_ns)
            ),
            Self::Throttled(functions) => format!(
                "recording every call of {} would have cost more than --max-overhead allows, so calls were admitted only \
                 part of the time, and the counts are of that part. Each admitted call was timed to its end. The call tree \
                 counts these functions as part of their callers. Raise --max-overhead, or leave the hottest functions out",
                names(functions)
            ),
            Self::CopyPenalty { function, share, samples, factor } => format!(
                "up to {} of the wall time reported for {function} is the copy penalty (from {}): on this CPU, bulk \
                 copies run {factor:.0} times slower while a watchpoint is armed. The hook engine needs no \
                 watchpoint: use --engine hook",
                percent(*share),
                count(*samples, "sample")
            ),
            Self::ProbeDominates { functions, cost_per_call_ns } => format!(
                "the calls of {} are so short that the probes, at {} a call, are much of each duration, and of \
                 their callers'. Trace only the callers",
                names(functions),
                nanoseconds(*cost_per_call_ns)
            ),
            Self::NoCalls(functions) => format!(
                "no call of {} was seen from start to end. Check that this process is the one doing the work, and that no \
                 cache or compiled form, such as jax.jit's, stands in for the function",
                names(functions)
            ),
            Self::CodeReplaced(functions) => format!(
                "{} was reloaded, replaced or removed during the trace. perfx followed the name to its new code \
                 where it could; the time in doubt is left out of the coverage",
                names(functions)
            ),
            Self::ArmedLate(functions) => format!(
                "{} may have run before its probes were armed, in a new process or under a name given late. That \
                 time is left out of the coverage. Under the hook engine, a forked worker and a function named by \
                 its own module are traced from their first call",
                names(functions)
            ),
            Self::EndsNotSeen { calls, heap_frames: true } => format!(
                "the figures lack {} whose frame something kept, which hides the end from watchpoints on Python \
                 3.9 and 3.10. The hook engine times such calls",
                count(*calls, "call")
            ),
            Self::EndsNotSeen { calls, heap_frames: false } => format!(
                "the figures lack {} that began but had no visible end. A tool such as torch.compile may run \
                 other code in a function's place, and an exception leaves native code unseen",
                count(*calls, "call")
            ),
            Self::FellBehind { calls } => format!("perfx fell behind and lost {}. {CATCH_UP}", count(*calls, "call")),
            Self::DetailsMissing { calls, reason } => format!(
                "the waits, lines and other details lack {}, since {}. Long calls are left out more often than short ones. {}",
                count(*calls, "call"),
                reason.cause(),
                reason.fix()
            ),
            Self::TreeTruncated { calls } => format!(
                "the call tree grew too large or too deep, and lacks {}. The functions' own figures have them. Trace fewer functions",
                count(*calls, "call")
            ),
            Self::ProcessNotTraced { pid, cause, fix } => {
                format!("process {pid} is not fully traced: {cause}. Fix: {fix}")
            }
            Self::BlockInSeveralFiles { block, timed, other } => format!("{block} was timed in {timed}, and not in {other}. Give more of the path"),
            Self::UnusedExcludes(patterns) => format!(
                "--exclude {} left nothing out. It must match the names in the result",
                names(patterns)
            ),
            Self::LeftRunning(pids) => format!(
                "the trace ended with its process, but {} went on running. Keep a daemon in the foreground, or trace it by its own pid",
                names(pids)
            ),
            Self::ProcessEnded { pid, exit } => process_ended(*pid, *exit),
            Self::PerfxStopped => "perfx was stopped during the trace, and its probes were disarmed meanwhile. The calls of that \
                 time are not counted, and it is left out of the coverage"
                .to_owned(),
            Self::Subinterpreters => "the program uses subinterpreters, and the hook engine does not see calls made there. The \
                 watch engine does"
                .to_owned(),
            Self::OtherCallbacks => "a debugger, a profiler or an audit hook has been set in the process. From 3.12 Python hides \
                 what their callbacks run from the hook engine, such as a call typed at pdb's prompt. The watch engine sees it"
                .to_owned(),
            Self::CopiesInWorkers => "a worker has loaded cloudpickle or dill, which send these functions as copies: \
                 a lambda, a nested or wrapped function, one of the script's, or one whose module was given to \
                 `register_pickle_by_value`. If they have sent the traced code, \
                 those calls are not counted, so the counts are lower bounds. \
                 Define the function with a plain `def` at the top of a module, and do not register that module. \
                 Unless it is a lambda or a block, letting perfx launch the command works too"
                .to_owned(),
            Self::AmbiguousName(name) => format!(
                "{name} has meant more than one function. Each process counted the calls of its own, and the figures \
                 combine them. The function's notes say where each is; trace each by its own name to keep them apart"
            ),
            Self::TableFull => "there were more calls in flight, threads or greenlets than perfx has room for, so the counts \
                 are too low. Trace fewer functions, or an outer one"
                .to_owned(),
            Self::OpenFilesLimit => "perfx came close to its limit on open files, and may have missed threads or processes for \
                 that. Raise it with `ulimit -n`"
                .to_owned(),
            Self::MissedProcesses(number) => format!(
                "{} ended before perfx found any of the functions there. If they were imported and \
                 called in the last moment, those calls are not counted, so that time is left out of the coverage",
                count(*number, "Python process")
            ),
            Self::HelperNotRemoved(pid) => format!(
                "process {pid} could not be reached in time to remove the helper. It is idle, and removes itself \
                 when it is next called"
            ),
            Self::UntracedCallsProbed(engine) => format!(
                "under the {engine} engine every Python call in the process pays for two uprobe hits, traced or not, \
                 and the durations include that. The watch and hook engines spare untraced calls"
            ),
            Self::UntracedCallsSlowed => {
                "before Python 3.12 the hook engine slows every Python call a little, traced or not. \
                 The durations include that, and --max-overhead does not count it"
                    .to_owned()
            }
            Self::EvaluatorLost => {
                "another tool, such as a debugger or torch.compile, took the frame evaluator from the \
                 helper, and perfx left it there. Calls made meanwhile were missed. Use the watch engine"
                    .to_owned()
            }
            Self::DeepRecursion => {
                "a recursion went so deep that on Python 3.11 the helper had to step aside, to keep the C \
                 stack from overflowing. Calls made meanwhile are not counted, and that time is left out of the \
                 coverage. Use the watch engine"
                    .to_owned()
            }
            Self::TooManyFunctions => format!(
                "more than the limit of {MAX_FUNCTIONS} functions matched, and some are not traced. Give a narrower pattern"
            ),
            Self::TooManyTests => "there were more pairs of a function and a test than the limit of 20,000, so the later ones are only in \
                 the totals. Trace fewer functions"
                .to_owned(),
            Self::HitsUnaccounted => {
                "some hits were missed or made no sense, so the counts may be too low. Trace again".to_owned()
            }
            Self::GpuDriverNotProbed { cause, fix } => format!(
                "the calls into the GPU's driver are not seen, so a wait for the GPU can pass for computing: {cause}. Fix: {fix}"
            ),
            Self::GpuFiguresMissing { calls } => format!(
                "the GPU figures lack {}, begun before the driver was loaded and probed or with a batch of over 256 copies. \
                 A wait for the GPU there can pass for computing",
                count(*calls, "call")
            ),
            Self::TorchCompiled => "torch.compile has compiled code in the process. A function that it replaces or inlines no \
                 longer runs as itself, and those calls are in no count. To see them, trace the function that calls the compiled one"
                .to_owned(),
            Self::Greenlets => {
                "greenlet is loaded, and this engine does not see it switch. A call that shows signs of a switch keeps \
                 only its wall time. In any other, a greenlet that only computed counts as the call's own CPU time. \
                 The hook engine keeps greenlets apart"
                    .to_owned()
            }
            Self::PrometheusOverflow { functions, label, max_labels } => format!(
                "Prometheus got {} together as function=\"{label}\", since only {max_labels} have labels of their own. \
                 Name those that matter outright, or give a narrower pattern",
                count(*functions, "function")
            ),
            Self::SpansDropped { dropped, offered, collector, error } => {
                let cause_and_fix = match error {
                    Some(error) => format!("{error}. Check that it takes OTLP over HTTP there, as is usual on port 4318"),
                    None => "it did not take them in time. Check it, or raise --slower-than".to_owned(),
                };
                let offered = count(*offered, "span");
                format!("perfx dropped {dropped} of {offered} for the collector at {collector}: {cause_and_fix}")
            }
            Self::StderrLinesDropped { lines } => {
                format!("stderr was read too slowly for {}; the counts are whole", count(*lines, "line"))
            }
            Self::DeviceUnavailable { source, reason } => format!("{source} is unavailable: {reason}"),
            Self::DeviceReadingsEnded { source, after_ns, reason } => {
                format!("the readings of {source} end after {}: {reason}", nanoseconds(*after_ns))
            }
            Self::DeviceStalled { source, stall_ns } => {
                format!("{source} once took {} to answer, so its readings have a hole", nanoseconds(*stall_ns))
            }
            Self::DeviceAlarm { name, id, alarm } => format!("{name} ({id}): {alarm}"),
            Self::SamplesLost { samples } => {
                format!("perfx fell behind and lost {}. Lower --rate", count(*samples, "sample"))
            }
            Self::SamplesLate { share } => format!(
                "perfx had to wait for a CPU before {} of its samples, so functions that make system calls may rank \
                 too high. Lower --rate, or run perfx on a CPU that is idle",
                percent(*share)
            ),
            Self::TooManyThreads { sweeps } => format!(
                "there were so many threads that those asleep were looked at only {}, so the wall times of threads \
                 that sleep and wake are rough. Sample for longer",
                count(*sweeps, "time")
            ),
            Self::StacksTruncated { samples } => format!(
                "{} lacked the outermost frames, so the totals of the outer functions are too low",
                count(*samples, "sample")
            ),
            Self::ProfileFull => {
                "there were more functions than perfx has room for, so the time of later ones is their callers'".to_owned()
            }
            Self::Noisy { function, margin } => format!(
                "{function} is noisy: its mean is known only to within {}. Raise --processes and --iterations, or \
                 compare with --vs or --against, which cancel most noise",
                percent(*margin)
            ),
            Self::DriftDuringRun { function, change } => format!(
                "the time of {function} drifted by {} from the start of the run to its end. Run it again on a quieter machine",
                percent(change.abs())
            ),
            Self::DriftWithinProcess { function, change } => format!(
                "the time of {function} drifted up by {} within each process. It may keep state, or add to its input: \
                 try --fresh-args",
                percent(*change)
            ),
            Self::TooLittleWarmup { function, excess } => format!(
                "too little warm-up: in each process, the first iteration of {function} took {} longer than the last. \
                 Raise --warmup",
                percent(*excess)
            ),
            Self::TimingLoopCost { function, loop_ns } => {
                format!("the timing loop takes {} of each call of {function}, and is not subtracted", duration(*loop_ns))
            }
            Self::ArgumentsChanged { function } => format!(
                "{function} changes or uses up its arguments, so later calls get other input than the first. Make \
                 them in --args itself, without --shared-args; in a suite, make them in the setup of benchmark.pedantic"
            ),
            Self::ArgumentsNotCopied { function } => format!(
                "{function} changes or uses up an argument that perfx does not copy, so later calls get other input \
                 than the first. Benchmark a function that makes the argument itself"
            ),
            Self::SlowFirstCall { function, first_ns, later_ns } => format!(
                "the first call of {function} takes {}, and later calls take {}. It uses up some state, or fills a \
                 cache. Give it that state as an argument, so that each call gets a fresh one",
                duration(*first_ns),
                duration(*later_ns)
            ),
            Self::ChildCpu { function, child_ns } => format!(
                "the child processes of {function} use {} of CPU time in a call. The function's own CPU time \
                 leaves that out, and its total CPU time includes it",
                duration(*child_ns)
            ),
            Self::LazyResult { function, result_type } => format!(
                "{function} returns a {result_type}, and the work that it leaves to that object was not timed. \
                 Benchmark a function that also uses the object"
            ),
            Self::IteratorCut { function, items } => format!(
                "{function} returns an iterator, and only its first {} were timed",
                count(*items, "item")
            ),
            Self::WorkUnseen { function, unseen } => {
                format!("the work of {function} leaves out {unseen}. Gate its time too")
            }
            Self::MachineLoaded { busy_cpus } => format!(
                "the machine is under load: other programs kept {busy_cpus:.1} CPUs busy. Stop them, if you can"
            ),
            Self::CpuGovernor { governor } => format!(
                "the CPU governor is {governor}, so the clock speed can change during a run. Set it to performance"
            ),
            Self::DebugBuild => {
                "this Python is a debug build, whose times say little about a release build's. Give another with --python"
                    .to_owned()
            }
            Self::AlternativeSkipped { function, cause } => format!("{function} is skipped: {cause}"),
            Self::BenchmarkChanged { revision, files } => format!(
                "the benchmark code is new or has changed since {revision}, in {}. Both sides ran the working tree's, \
                 so those changes are not measured",
                names(files)
            ),
            Self::BenchmarkNotShared { revision, files } => format!(
                "each side ran its own version of {}, which has changed since {revision}. That is right for code under \
                 test. Code that chooses the input belongs in a file of its own in benchmarks/, which both sides share",
                names(files)
            ),
            Self::ExtensionShared { files } => format!(
                "both sides ran the same compiled code, in {}. None of its sources differs between them, but it may be \
                 older than those. Use --build to compile each side",
                names(files)
            ),
            Self::PackagesDiffer { changes } => format!(
                "other packages differ between the two builds, which may explain a change: {}. Pin them in the \
                 command of --build to compare the project's code alone",
                names(changes)
            ),
            Self::SizeNotProportional { first_n, first_size, last_n, last_size } => format!(
                "the input's size is not in proportion to n: it is {first_size} at n = {first_n}, and {last_size} at \
                 n = {last_n}. The models are in n; check --workload"
            ),
            Self::EnvironmentsDiffer { key, one, other } => {
                format!("the environments differ: {key} is {one} in one, and {other} in the other")
            }
            Self::FunctionsMissing { side, functions } => {
                format!("missing from {side}, and so not compared: {}", some_of(functions, 10))
            }
            Self::MetricMissing { metric, function, side } => {
                format!("{metric} of {function} is missing from {side}, and so not compared")
            }
            Self::MachineDrift { function, change } => format!(
                "machine drift: fixed reference work took {} {} beside {function} than in the baseline, and the interval \
                 allows for that. `perfx benchmark --against` is free of drift",
                percent(change.abs()),
                if *change > 0.0 { "longer" } else { "less" }
            ),
            Self::InputsDiffer { function } => {
                format!("{function} had different inputs: --setup, --args or --fresh-args differ")
            }
            Self::PartialCoverage { function, baseline, current } => format!(
                "{function} was traced for only part of a run: its coverage is {} in the baseline, and {} in the current result",
                coverage_percent(*baseline),
                coverage_percent(*current)
            ),
            Self::MoreErrors { function, baseline, current } => more_calls("raised", function, *baseline, *current),
            Self::MoreOpenCalls { function, baseline, current } => {
                more_calls("were still open at the end", function, *baseline, *current)
            }
            Self::EventsLost { side, cause, events } => format!("in {side}: {events} lost, as {cause}"),
            Self::TracesUncontrolled => {
                "traces do not record the machine's speed or the inputs, so a change in either passes for the code's"
                    .to_owned()
            }
            Self::ThresholdOnly => "a wall_time_ns has no spread, environment or memory, so the verdict is by the threshold \
                 alone, and noise can decide it. Write a new baseline with `perfx baseline`"
                .to_owned(),
            Self::Inconclusive { figures, all_have_notes } => format!(
                "inconclusive: {}. The data can neither show a regression nor rule one out. {}",
                some_of(figures, 5),
                if *all_have_notes { "The note on each verdict says why" } else { "Measure more calls or processes" }
            ),
            Self::UncommittedChanges => {
                "the runs had uncommitted changes, so only the functions' own files are known to have been the same"
                    .to_owned()
            }
        }
    }
}

fn process_ended(pid: Pid, exit: Option<ExitStatus>) -> String {
    let Some(exit) = exit else {
        return format!("process {pid} ended during the trace, and the kernel did not tell perfx how");
    };
    match exit.code() {
        Some(code) => format!("process {pid} ended during the trace, with exit status {code}"),
        // The standard library knows the signals' names, and writes "signal: 9 (SIGKILL)".
        None => {
            format!("process {pid} was killed during the trace, by {}", exit.to_string().replace(": ", " "))
        }
    }
}

/// Says that a larger share of a function's calls had this `outcome` than in the baseline.
fn more_calls(outcome: &str, function: &str, baseline: f64, current: f64) -> String {
    format!(
        "{} of the calls of {function} {outcome}, against {} in the baseline, so their times cannot clear it",
        percent(current),
        percent(baseline)
    )
}

impl fmt::Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text())
    }
}
