//! `perfx top`

use std::time::Duration;

use crate::cli::TopOptions;
use crate::collect::profile::Profiler;
use crate::engine::privileges;
use crate::engine::survey::Survey;
use crate::error::{Context, Result};
use crate::model::profile::{self, Profile};
use crate::model::{Environment, Target};
use crate::output::Destination;
use crate::target::Process;
use crate::text::{self, count};

pub fn run(options: &TopOptions) -> Result<()> {
    let process = Process::open(options.pid)?;
    privileges::check()?;
    let destination = Destination::check(options.output.path.as_deref())?;
    let target =
        Target { pid: process.pid, executable: process.executable(), command: None, exit_status: None };
    let mut survey = Survey::new(process, !options.no_subprocesses)?;
    let period = Duration::from_secs(1) / options.rate;
    let mut profiler = Profiler::new(survey.registry.clone(), period);
    let announce = |survey: &Survey| {
        let others = if survey.processes > 1 { " and its descendants" } else { "" };
        text::say(&format!(
            "perfx: sampling process {}{others} (Python {}) at {} Hz; Ctrl-C stops",
            options.pid, survey.python, options.rate
        ));
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().or_fail("start sampling")?;
    let (ended_by, duration) =
        runtime.block_on(survey.run((period, options.duration), &mut profiler, announce))?;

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
        environment: Environment::here(survey.python),
        target,
        processes: survey.processes,
        sample_period_ns: period.as_nanos() as u64,
        cpu: profiler.cpu,
        wall: profiler.wall,
        cpu_outside_python: profiler.cpu_outside_python,
        functions: profiler.ranked(),
        warnings: warnings.into_iter().flatten().collect(),
    };
    destination.deliver(options.output.format().render(&result)?)
}
