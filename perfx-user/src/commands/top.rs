//! `perfx top` samples the stacks of a process, a cgroup or a launched command, and ranks their functions. If
//! the user chooses a function in the live view, `top` goes on to trace that function.

use std::time::{Duration, Instant};

use clap::Parser;
use perfx_results::error::{Context, Error, Result};
use perfx_results::model::Warning;
use perfx_results::model::breakdown::Place;
use perfx_results::model::profile::{self, Profile};
use perfx_results::report::InspectionFormat;

use super::subject::{Subject, check_launch_output};
use super::trace::{self, preflight};
use crate::cli::{Cli, Command, TopOptions};
use crate::cpython::Selector;
use crate::cpython::selection::Selection;
use crate::output::stderr;
use crate::trace::engines::EngineKind;
use crate::trace::pipeline::aggregate::selectors_of;
use crate::trace::sampler::{SamplingObserver, StackSampler};
use crate::trace::scope::Scope;
use crate::tui::{SuspendHandle, TopView};

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const WITHOUT_EBPF: &str = "perfx: eBPF is not available, so perfx reads the stacks from outside. As root with eBPF, \
                            it would also sample short-lived processes, and rank very short calls more exactly";
const STILL_RUNNING: &str = "perfx: the sampling is over; waiting for the command";

pub fn run(options: &TopOptions) -> Result<()> {
    if options.target.launches() {
        let is_console = options.output.format() == InspectionFormat::Console;
        check_launch_output(is_console, options.output.path.as_deref())?;
    }
    let mut subject = Subject::find(&options.target, None)?;
    let sampled = sample(options, &mut subject);
    let Ok(Some(flags)) = sampled else { return subject.finish(sampled.map(drop), STILL_RUNNING) };
    let words = ["perfx".to_owned(), "trace".to_owned()].into_iter().chain(flags);
    let Command::Trace(options) = Cli::parse_from(words).command else {
        unreachable!("the command is trace")
    };
    trace::run(&options).map(drop)
}

/// Samples and reports. If the user has chosen a function in the live view, this returns the flags of
/// `perfx trace` for that function in the same target.
fn sample(options: &TopOptions, subject: &mut Subject) -> Result<Option<Vec<String>>> {
    let destination = options.output.destination_apart_from(&options.target.inputs())?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().or_fail("start sampling")?;
    let period = Duration::from_secs(1) / options.rate;
    let mut sampler = StackSampler::new(subject.target()?, !options.target.no_subprocesses, period)?;
    let mut ranking = LiveRanking {
        options,
        suspend: SuspendHandle::default(),
        view: None,
        next_refresh: Instant::now(),
        chosen: None,
    };
    let (mut ended_by, duration) = runtime.block_on(sampler.run(options.duration, &mut ranking))?;
    drop(ranking.view);
    if sampler.pythons == 0 {
        return Err(nothing_sampled(&subject.name(), sampler.search_error));
    }

    let target = subject.describe(&mut ended_by, None, sampler.first_process.take());
    let warnings = warnings(&sampler, options.rate, duration)?;
    let profiler = &sampler.profiler;
    let result = Profile {
        format: profile::FORMAT,
        version: 1,
        duration_ns: duration.as_nanos() as u64,
        ended_by,
        environment: perfx_host::machine::environment(version(&sampler)),
        target,
        processes: sampler.pythons,
        sample_period_ns: period.as_nanos() as u64,
        has_ebpf: sampler.has_ebpf,
        cpu: profiler.cpu,
        wall: profiler.wall,
        cpu_outside_python: profiler.cpu_outside_python,
        functions: profiler.ranked(),
        warnings: warnings.into_iter().collect(),
    };
    destination.deliver(options.output.format().render(&result)?)?;
    Ok(ranking.chosen.map(|selector| [sampler.scope.flags(), vec![format!("--func={selector}")]].concat()))
}

fn nothing_sampled(subject: &str, search_error: Option<Error>) -> Error {
    match search_error {
        Some(error) => Error::refusal(format!("nothing was sampled: {}", error.cause), error.fix),
        None => Error::refusal(
            format!("nothing was sampled: perfx found no Python in {subject}"),
            "check that it runs CPython. A run of a few milliseconds can end before perfx finds it",
        ),
    }
}

fn version(sampler: &StackSampler) -> String {
    sampler.version.map(|version| version.to_string()).unwrap_or_default()
}

fn warnings(sampler: &StackSampler, rate: u32, duration: Duration) -> Result<Vec<Warning>> {
    let profiler = &sampler.profiler;
    let mut warnings = Vec::new();
    let lost = sampler.lost_samples()?;
    if lost > 0 {
        warnings.push(Warning::SamplesLost { samples: lost });
    }
    let rounds_per_second = sampler.rounds as f64 / duration.as_secs_f64();
    if 2.0 * rounds_per_second < f64::from(rate.min(99)) {
        warnings.push(Warning::TooManyThreads { sweeps: sampler.rounds });
    }
    if 10 * sampler.late_rounds() > sampler.rounds {
        warnings.push(Warning::SamplesLate { share: sampler.late_rounds() as f64 / sampler.rounds as f64 });
    }
    if 100 * profiler.truncated_stacks > profiler.wall.samples {
        warnings.push(Warning::StacksTruncated { samples: profiler.truncated_stacks });
    }
    if profiler.is_full() {
        warnings.push(Warning::ProfileFull);
    }
    Ok(warnings)
}

/// Shows the ranking while perfx samples, and takes the user's choice of a function.
struct LiveRanking<'a> {
    options: &'a TopOptions,
    suspend: SuspendHandle,
    view: Option<TopView>,
    next_refresh: Instant,
    chosen: Option<String>,
}

impl SamplingObserver for LiveRanking<'_> {
    fn on_start(&mut self, sampler: &StackSampler) {
        if !sampler.has_ebpf {
            stderr::say(WITHOUT_EBPF);
        }
        let rate = self.options.rate;
        // The live view is not drawn over a launched command's own output.
        if self.options.target.launches() {
            stderr::say(&format!("perfx: sampling the command, {}, at {rate} Hz", sampler.scope));
            return;
        }
        let subject = match (&sampler.scope, sampler.pythons) {
            (scope, 0) => format!("{scope} (no Python yet)"),
            (scope @ Scope::Tree { .. }, 2..) => {
                format!("{scope} and its descendants (Python {})", version(sampler))
            }
            (scope, _) => format!("{scope} (Python {})", version(sampler)),
        };
        stderr::say(&format!("perfx: sampling {subject} at {rate} Hz; Ctrl-C stops"));
        let title = if sampler.pythons == 0 { sampler.scope.to_string() } else { subject };
        self.view = TopView::open(title, &self.suspend);
    }

    fn on_round(&mut self, sampler: &StackSampler) -> bool {
        let profiler = &sampler.profiler;
        let Some(view) = &mut self.view else { return true };
        if Instant::now() >= self.next_refresh {
            view.update(profiler.ranked(), [profiler.cpu, profiler.wall], sampler.measured_cpu_ns());
            self.next_refresh = Instant::now() + REFRESH_INTERVAL;
        }
        let Some(place) = view.take_request() else { return true };
        match traceable_selector(sampler, &place) {
            Ok(selector) => self.chosen = Some(selector),
            Err(error) => view.refuse(format!("{}. Fix: {}", error.cause, error.fix)),
        }
        self.chosen.is_none()
    }

    fn suspend(&mut self) {
        self.suspend.suspend();
    }
}

/// Returns a selector that matches the function at `place` and no other. Fails if there is no such selector,
/// or if the `watch` engine cannot trace the function. That engine needs eBPF.
fn traceable_selector(sampler: &StackSampler, place: &Place) -> Result<String> {
    let leads_to_it = |runtime| {
        let name = selectors_of(runtime, &[place]).remove(place)?;
        let selection = Selection::new(&[name.parse::<Selector>().ok()?], &[], &[], &[]).ok()?;
        let [(_, function)] = &selection.find(runtime).functions[..] else { return None };
        let mut codes = function.copies.iter().map(|copy| &copy.code);
        codes
            .any(|code| (code.file.as_str(), code.line) == (&*place.file, place.line))
            .then_some((name, selection))
    };
    let (name, selection) = sampler.runtimes().find_map(leads_to_it).ok_or_else(|| {
        Error::refusal(
            format!("no selector leads to {} at {place}", place.function),
            "choose a function that calls it or that it calls, or trace its lines with `perfx trace --block`",
        )
    })?;
    let command = sampler.scope.trace_command();
    if !sampler.has_ebpf {
        return Err(Error::refusal(
            format!("cannot watch {name} without eBPF"),
            format!("run `{command} --engine hook --func {name}`"),
        ));
    }
    preflight::check(EngineKind::Watch, &selection, &sampler.scope, false).map_err(|mut error| {
        error.fix = format!("with `{command} --func {name}`, {}", error.fix);
        error
    })?;
    Ok(name)
}
