//! `perfx trace`

mod outlets;
pub mod preflight;

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;

use perfx_results::error::{Context, Error, Result};
use perfx_results::model::{self, Ending, Warning};
use tokio::sync::{Notify, mpsc};

use self::outlets::{Observers, Outlets};
use crate::cli::TraceOptions;
use crate::config::{Config, Settings};
use crate::cpython::selection::Selection;
use crate::devices::{self, Monitor, Readings};
use crate::export::otlp;
use crate::launch::{Exit, Launcher, Running, sudo};
use crate::output::Destination;
use crate::process::{Group, Pid, Process};
use crate::store::runs::Store;
use crate::sys::stderr;
use crate::trace::backend::bpf::privileges;
use crate::trace::engines::capabilities;
use crate::trace::pipeline::Collector;
use crate::trace::pipeline::agent::Agent;
use crate::trace::pipeline::figures::Meter;
use crate::trace::registry::Registry;
use crate::trace::result::Findings;
use crate::trace::rig::Rig;
use crate::trace::session::processes::Bulletin;
use crate::trace::session::stats::Summary;
use crate::trace::session::{self, Controls, Outcome, Target};
use crate::tui::Handover;

pub fn run(options: &TraceOptions) -> Result<ExitCode> {
    let selection = Selection::new(&options.selectors, &options.excludes, &options.blocks, &options.natives)?;
    options.counters()?;
    options.output.check()?;
    devices::require(&options.devices.plugins, settings(options)?)?;
    if let Some(pid) = options.pid {
        return attach(options, &selection, pid).map(|()| ExitCode::SUCCESS);
    }
    if let Some(group) = options.group.find()? {
        return follow(options, &selection, &group).map(|()| ExitCode::SUCCESS);
    }
    capabilities::check_blocks(options.engine(), &selection, None)?;
    if !options.output.is_console() && options.output.path.is_none() {
        return Err(Error::refusal(
            "a launched command keeps its own stdout, which would mix with the result",
            "add --output FILE",
        ));
    }
    if options.raised_by.is_none() && !privileges::is_administrator() && !rustix::process::geteuid().is_root()
    {
        // As the user, so that the tracer writes nowhere that they could not.
        outlets::open_files(options)?;
        let variables = options.export.otlp.is_some().then(otlp::variables);
        return sudo::raise(Store::locate(None).path(), &options.command, variables.as_ref());
    }
    launch(options, &selection).map(|()| ExitCode::SUCCESS)
}

fn settings(options: &TraceOptions) -> Result<Settings> {
    Ok(options.devices.settings().or(Config::general()?))
}

fn attach(options: &TraceOptions, selection: &Selection, pid: Pid) -> Result<()> {
    let process = Process::open(pid)?;
    privileges::check()?;
    let (destination, outlets) = Outlets::open(options, &format!("process {pid}"), None)?;
    preflight::check(options.engine(), selection, &process, !options.no_subprocesses)?;
    let mut target = model::Target::process(pid.into(), process.executable());
    let mut traced = Traced::run(options, selection, Target::Running(process), outlets)?;
    if traced.ending == Ending::TargetExit {
        target.exit_status = traced.exit.map(|exit| exit.code().unwrap_or(128 + exit.signal().unwrap_or(0)));
        traced.summary.warnings.insert(0, Warning::Died { pid: pid.into(), exit: traced.exit });
    }
    let matched = preflight::check_all_matched(selection, &traced.registry.lock(), None);
    traced.deliver(options, target, destination).and(matched)
}

fn follow(options: &TraceOptions, selection: &Selection, group: &Group) -> Result<()> {
    privileges::check()?;
    let (destination, outlets) = Outlets::open(options, &group.to_string(), group.container.as_deref())?;
    preflight::check_group(options.engine(), selection, group, options.export.is_any())?;
    let mut traced = Traced::run(options, selection, Target::Group(group.clone()), outlets)?;
    // Without such a process there is no result either.
    let (pid, executable) = traced.first.take().unwrap_or((Pid::from_raw(0), None));
    let target = model::Target {
        cgroup: Some(group.folder.display().to_string()),
        container: group.container.clone(),
        ..model::Target::process(pid.into(), executable)
    };
    let matched = preflight::check_all_matched(selection, &traced.registry.lock(), Some(group));
    traced.deliver(options, target, destination).and(matched)
}

fn launch(options: &TraceOptions, selection: &Selection) -> Result<()> {
    let mut launcher = Some(Launcher::new());
    privileges::check()?;
    let (destination, outlets) = Outlets::open(options, "the command", None)?;
    let (mut running, mut executable) = (None, None);
    let mut start = |python_path: Option<&Path>| {
        let started = match launcher.take().filter(|_| options.raised_by.is_none()) {
            Some(launcher) => launcher.start(&options.command, python_path),
            None => sudo::start_through_launcher(python_path),
        };
        let pid = running.insert(started?).pid;
        executable = Process::open(pid).ok().and_then(|process| process.executable());
        Ok(pid)
    };
    let target = Target::Launched { parent: options.raised_by.unwrap_or(Pid::own()), start: &mut start };
    let traced = Traced::run(options, selection, target, outlets);
    let Some(Running { pid, waiter }) = running else { return traced.map(drop) };

    let mut waiter = Some(waiter);
    let mut wait = || waiter.take().and_then(|waiter| waiter.join().ok()?);
    let mut exit = None;
    let reported = traced.and_then(|mut traced| {
        if traced.ending == Ending::TargetExit {
            exit = wait();
            traced.ending =
                if exit.is_some_and(|exit| exit.was_stopped) { Ending::Signal } else { Ending::TargetExit };
        }
        let command = Some(options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect());
        let exit_status = exit.map(|exit| exit.status);
        let target = model::Target { command, exit_status, ..model::Target::process(pid.into(), executable) };
        let matched = preflight::check_all_matched(selection, &traced.registry.lock(), None);
        traced.deliver(options, target, destination).and(matched)
    });
    if exit.is_none() && Process::open(pid).is_ok() {
        stderr::say("perfx: the trace is over; waiting for the command, which goes on untraced");
    }
    match exit.or_else(wait) {
        Some(Exit { status: status @ 1.., was_stopped: false }) => {
            if let Err(error) = reported {
                stderr::report(&error);
            }
            Err(Error::failure(
                format!("the command failed, with exit status {status}"),
                "see what it printed",
            ))
        }
        _ => reported,
    }
}

struct Traced {
    ending: Ending,
    summary: Summary,
    first: Option<(Pid, Option<String>)>,
    exit: Option<ExitStatus>,
    agent: Agent<Observers>,
    registry: Registry,
    readings: Readings,
}

impl Traced {
    /// Runs the session here and the agent on another thread, so that slow output cannot stall
    /// the session.
    fn run(options: &TraceOptions, selection: &Selection, target: Target, outlets: Outlets) -> Result<Self> {
        let new_runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().or_fail("start the agent");
        let (session_runtime, agent_runtime) = (new_runtime()?, new_runtime()?);
        let (sender, news) = mpsc::unbounded_channel();
        let (scope, counters) =
            ((!options.no_subprocesses, options.splits_by_test(), options.budget()), options.counters()?);
        let settings = settings(options)?;
        let rig = Rig::new(options.engine(), selection, scope, counters.as_deref(), settings, sender)?;
        let watched = rig.registry.clone();
        let pids = Box::new(move || watched.lock().working.iter().copied().collect());
        let monitor = Monitor::start(&options.devices.plugins, settings, pids);

        let (registry, enough) = (rig.registry.clone(), Arc::new(Notify::new()));
        let meter = Meter::new(rig.telemetry.reach.clone());
        let (bulletin, handover) = (Bulletin::default(), Handover::default());
        let observer = outlets.start(options, &rig, &bulletin, &handover)?;
        let controls = Controls {
            duration: options.duration,
            enough: &enough,
            bulletin: observer.reads_status().then_some(&bulletin),
            suspend: &|| handover.suspend(),
        };
        let agent = Agent {
            ring: rig.kernel.take_ring("CALLS")?,
            collector: Collector::new(registry.clone(), meter, options.count, options.slower_than)
                .split_by_test(rig.follows_tests)
                .with_timeline(options.output.timeline_room()),
            observer,
        };
        let collecting = agent.run(news, Arc::clone(&enough));
        let collector = std::thread::Builder::new()
            .spawn(move || agent_runtime.block_on(collecting))
            .or_fail("start the agent")?;
        let traced = session_runtime.block_on(session::run(&rig, target, &controls));
        rig.hang_up();
        let mut agent = collector.join().map_err(|_| "the agent crashed").or_fail("collect the calls")?;
        agent.observer.live.close();
        traced.map(|Outcome { ending, summary, first, exit }| Self {
            exit,
            readings: monitor.finish(summary.span()),
            ending,
            summary,
            first,
            agent,
            registry,
        })
    }

    fn deliver(self, options: &TraceOptions, target: model::Target, destination: Destination) -> Result<()> {
        let (logged, export_warnings) = self.agent.observer.finish();
        let findings = Findings {
            engine: options.engine(),
            registry: &self.registry.lock(),
            collector: &self.agent.collector,
            summary: &self.summary,
            budget: options.budget(),
            devices: &self.readings.devices,
        };
        let mut result = findings.result(target, self.ending);
        result.devices = self.readings.devices;
        result.warnings.extend(self.readings.warnings);
        result.warnings.extend(export_warnings);
        // An empty result could pass for a good one. The error says what went wrong.
        if result.functions.is_empty() {
            return logged;
        }
        if !options.no_save {
            Store::locate(options.store.as_deref()).keep(&result);
        }
        if options.output.path.is_some() || !options.output.is_console() {
            result.warnings.iter().for_each(|warning| stderr::warn(warning));
        }
        let delivered = options.output.render(&result).and_then(|bytes| destination.deliver(bytes));
        // A full disk fails both, and the old --calls file must not pass for this trace's.
        if let (Err(_), Err(error)) = (&delivered, &logged) {
            stderr::report(error);
        }
        delivered.and(logged)
    }
}
