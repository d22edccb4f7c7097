//! `perfx trace`

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc};

use crate::cli::{Engine, TraceOptions};
use crate::collect::Calendar;
use crate::collect::agent::Agent;
use crate::collect::assemble::Findings;
use crate::engine::kernel::Kernel;
use crate::engine::privileges;
use crate::engine::session::{self, Limits};
use crate::engine::watch::{Summary, Watch, plan};
use crate::error::{Context, Error, Result};
use crate::model::{Ending, Target, Warning};
use crate::output::{Destination, PendingFile};
use crate::report::live::Live;
use crate::target::{Function, Pid, Process, Runtime, Selector, resolve};
use crate::text;

/// A pool can have hundreds of workers, and a few are enough to name.
const WORKER_SEARCH: Duration = Duration::from_millis(300);

pub fn run(options: &TraceOptions) -> Result<()> {
    let (Engine::Auto | Engine::Watch) = options.engine;
    let process = Process::open(options.pid)?;
    privileges::check()?;
    let (destination, log) = open_outputs(options)?;
    let runtime = Runtime::find(&process)?;
    let workers = || if options.no_subprocesses { Vec::new() } else { workers(&process, &options.selectors) };
    refuse_a_master(options.pid, &workers())?;
    let functions = options.selectors.iter().map(|selector| resolve::function(&runtime, selector));
    let functions = functions.collect::<Result<Vec<Function>>>()?;
    // Refuses what cannot be watched, before anything is loaded.
    plan::make(&runtime, &functions)?;
    describe(&functions);
    let target = Target { pid: options.pid, executable: process.executable() };
    let uses_greenlets = resolve::is_imported(&runtime, "greenlet");

    let calendar = Calendar::new();
    let names: Vec<String> = functions.iter().map(|function| function.name.clone()).collect();
    let announcement = format!(
        "perfx: tracing {} in process {} (Python {}) with the watch engine; Ctrl-C stops",
        text::count(names.len() as u64, "function"),
        options.pid,
        runtime.version
    );
    let mut kernel = Kernel::load()?;
    let live = Live::new(names, announcement, calendar, options.slower_than, log);
    let agent = Agent::new(kernel.take_calls()?, functions.len(), options.count, live);
    let watch = Watch::attach(kernel, (&process, &runtime), &options.selectors, functions.clone())?;
    let limits = Limits { duration: options.duration, budget: options.max_overhead.0 };
    let (ending, summary, agent) = trace(watch, &process, &limits, agent)?;
    let logged = agent.observer.finish();

    let late_workers = Some(workers()).filter(|pids| !pids.is_empty()).map(Warning::UntracedChildren);
    let warnings = late_workers.into_iter().chain(uses_greenlets.then_some(Warning::Greenlets)).collect();
    let (functions, aggregates) = (&functions, &agent.aggregates);
    let result = Findings {
        runtime: &runtime,
        target,
        functions,
        aggregates,
        summary,
        ending,
        budget: limits.budget,
        calendar,
    }
    .into_result(warnings);
    if options.output.path.is_some() || options.output.format() != crate::report::Format::Console {
        for warning in &result.warnings {
            text::say(&format!("perfx: warning: {warning}"));
        }
    }
    destination.deliver(&options.output.format().render(&result)?).and(logged)
}

/// Runs the session here and the agent on another thread, so that slow output cannot stall
/// the guard.
fn trace(
    watch: Watch,
    process: &Process,
    limits: &Limits,
    agent: Agent<Live>,
) -> Result<(Ending, Summary, Agent<Live>)> {
    let new_runtime =
        || tokio::runtime::Builder::new_current_thread().enable_all().build().or_fail("start the agent");
    let (session_runtime, agent_runtime) = (new_runtime()?, new_runtime()?);
    let (notify, notices) = mpsc::unbounded_channel();
    let enough = Arc::new(Notify::new());
    let collecting = agent.run(notices, Arc::clone(&enough));
    let collector = std::thread::Builder::new()
        .spawn(move || agent_runtime.block_on(collecting))
        .or_fail("start the agent")?;
    let traced = session_runtime.block_on(session::run(watch, process, limits, &enough, notify));
    let agent = collector.join().map_err(|_| "the agent crashed").or_fail("collect the calls")?;
    traced.map(|(ending, summary)| (ending, summary, agent))
}

fn open_outputs(options: &TraceOptions) -> Result<(Destination, Option<PendingFile>)> {
    let result = options.output.path.as_deref().map(PendingFile::create).transpose()?;
    let log = options.calls.as_deref().map(PendingFile::create).transpose()?;
    if result.as_ref().zip(log.as_ref()).is_some_and(|(result, log)| result.collides_with(log)) {
        return Err(Error::refusal("--output and --calls name the same file", "give each a file of its own"));
    }
    Ok((result.map_or(Destination::Stdout, PendingFile::reserve), log))
}

/// The descendants of `process` that have any of the functions.
fn workers(process: &Process, selectors: &[Selector]) -> Vec<Pid> {
    let start = Instant::now();
    let children = Runtime::in_descendants(process).take_while(|_| start.elapsed() < WORKER_SEARCH);
    let has_any =
        |child: &Runtime| selectors.iter().any(|selector| resolve::function(child, selector).is_ok());
    children.filter(has_any).map(|child| child.pid).collect()
}

/// A master that only forks would show no calls while its workers make them all.
fn refuse_a_master(pid: Pid, workers: &[Pid]) -> Result<()> {
    if workers.is_empty() {
        return Ok(());
    }
    let workers: Vec<String> = workers.iter().map(Pid::to_string).collect();
    Err(Error::refusal(
        format!(
            "process {pid} looks like a pre-fork master: its Python children have these functions, and perfx traces one process"
        ),
        format!(
            "use the pid of a worker ({}), or add --no-subprocesses to trace process {pid} itself",
            text::some_of(&workers, 16)
        ),
    ))
}

fn describe(functions: &[Function]) {
    for function in functions {
        for copy in &function.copies {
            text::say(&format!("perfx: {} is at {}:{}", function.name, copy.code.file, copy.code.line));
        }
        for note in &function.notes {
            text::say(&format!("perfx:   {note}"));
        }
    }
}
