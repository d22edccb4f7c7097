//! `perfx top`

use std::time::{Duration, Instant};

use clap::Parser;
use perfx_results::error::{Context, Error, Result};
use perfx_results::model::Target;
use perfx_results::model::breakdown::Place;
use perfx_results::model::profile::{self, Profile};
use perfx_results::text::count;

use super::trace::{self, preflight};
use crate::cli::{Command, TopOptions};
use crate::cpython::Selector;
use crate::cpython::selection::Selection;
use crate::process::Process;
use crate::sys::stderr;
use crate::trace::backend::bpf::privileges;
use crate::trace::engines::Engine;
use crate::trace::pipeline::profile::{Profiler, selector_of};
use crate::trace::sampler::{Survey, Watcher};
use crate::tui::Handover;
use crate::tui::ranking::RankingView;

const REFRESH: Duration = Duration::from_millis(250);

pub fn run(options: &TopOptions) -> Result<()> {
    let Some(selector) = sample(options)? else { return Ok(()) };
    let (pid, function) = (format!("--pid={}", options.pid), format!("--func={selector}"));
    let words = ["perfx", "trace", &pid, &function];
    match Command::parse_from(words.into_iter().chain(options.no_subprocesses.then_some("--no-subprocesses")))
    {
        Command::Trace(options) => trace::run(&options).map(drop),
        _ => unreachable!("the command is trace"),
    }
}

/// Returns the selector of the function that the user has chosen to trace.
fn sample(options: &TopOptions) -> Result<Option<String>> {
    let process = Process::open(options.pid)?;
    privileges::check()?;
    let destination = options.output.destination()?;
    let target = Target::process(process.pid.into(), process.executable());
    let mut survey = Survey::new(process, !options.no_subprocesses)?;
    let period = Duration::from_secs(1) / options.rate;
    let mut profiler = Profiler::new(survey.registry.clone(), period);
    let mut user = User {
        options,
        handover: Handover::default(),
        view: None,
        next_refresh: Instant::now(),
        chosen: None,
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().or_fail("start sampling")?;
    let (ended_by, duration) =
        runtime.block_on(survey.run((period, options.duration), &mut profiler, &mut user))?;
    drop(user.view);

    let cut = format!(
        "{} lacked the outermost frames, so the totals of the outer functions are too low",
        count(profiler.cut_stacks, "sample")
    );
    let (lost, sweep_rate) = (survey.lost_samples()?, survey.sweeps as f64 / duration.as_secs_f64());
    let rough = format!(
        "there were so many threads that those asleep were looked at only {}, so the wall times of threads that sleep and wake are rough. Sample for longer",
        count(survey.sweeps, "time")
    );
    let warnings = [
        (lost > 0).then(|| format!("perfx fell behind and lost {}. Lower --rate", count(lost, "sample"))),
        (2.0 * sweep_rate < f64::from(options.rate.min(99))).then_some(rough),
        (100 * profiler.cut_stacks > profiler.wall.samples).then_some(cut),
        profiler.is_full().then(|| "there were more functions than perfx has room for, so the time of later ones is their callers'".to_owned()),
    ];
    let result = Profile {
        format: profile::FORMAT,
        version: 1,
        duration_ns: duration.as_nanos() as u64,
        ended_by,
        environment: crate::machine::environment(survey.python),
        target,
        processes: survey.processes,
        sample_period_ns: period.as_nanos() as u64,
        cpu: profiler.cpu,
        wall: profiler.wall,
        cpu_outside_python: profiler.cpu_outside_python,
        functions: profiler.ranked(),
        warnings: warnings.into_iter().flatten().collect(),
    };
    destination.deliver(options.output.format().render(&result)?).map(|()| user.chosen)
}

/// Whoever is at the terminal.
struct User<'a> {
    options: &'a TopOptions,
    handover: Handover,
    view: Option<RankingView>,
    next_refresh: Instant,
    chosen: Option<String>,
}

impl Watcher<Profiler> for User<'_> {
    fn started(&mut self, survey: &Survey) {
        let others = if survey.processes > 1 { " and its descendants" } else { "" };
        let subject = format!("process {}{others} (Python {})", self.options.pid, survey.python);
        stderr::say(&format!("perfx: sampling {subject} at {} Hz; Ctrl-C stops", self.options.rate));
        self.view = RankingView::open(subject, &self.handover);
    }

    fn goes_on(&mut self, survey: &Survey, profiler: &Profiler) -> bool {
        let Some(view) = &mut self.view else { return true };
        if Instant::now() >= self.next_refresh {
            view.update(profiler.ranked(), [profiler.cpu, profiler.wall]);
            self.next_refresh = Instant::now() + REFRESH;
        }
        let Some(place) = view.take_request() else { return true };
        match traceable(survey, &place, !self.options.no_subprocesses) {
            Ok(selector) => self.chosen = Some(selector),
            Err(error) => view.refuse(format!("{}. Fix: {}", error.cause, error.fix)),
        }
        self.chosen.is_none()
    }

    fn suspend(&mut self) {
        self.handover.suspend();
    }
}

/// A selector that leads to the function at `place` and to no other, if the default engine can trace that.
fn traceable(survey: &Survey, place: &Place, follows_children: bool) -> Result<String> {
    let leads_to_it = |runtime| {
        let name = selector_of(runtime, place)?;
        let selection = Selection::new(&[name.parse::<Selector>().ok()?], &[], &[], &[]).ok()?;
        let [(_, function)] = &selection.find(runtime).functions[..] else { return None };
        let mut codes = function.copies.iter().map(|copy| &copy.code);
        codes
            .any(|code| (code.file.as_str(), code.line) == (&*place.file, place.line))
            .then_some((name, selection))
    };
    let (name, selection) = survey.runtimes().find_map(leads_to_it).ok_or_else(|| {
        Error::refusal(
            format!("no selector leads to {} at {place}", place.function),
            "choose a function that calls it or that it calls, or trace its lines with `perfx trace --block`",
        )
    })?;
    preflight::check(Engine::Watch, &selection, &survey.root, follows_children).map_err(|mut error| {
        error.fix = format!("with `perfx trace --pid {} --func {name}`, {}", survey.root.pid, error.fix);
        error
    })?;
    Ok(name)
}
