//! `perfx doctor`: tries each thing that tracing needs, and guesses nothing from versions.

use perf_event::Builder;
use perf_event::events::{Hardware, Software};
use perfx_common::watch::REGISTERS;
use perfx_results::error::{Error, Result};
use perfx_results::model::diagnosis::{Check, Diagnosis, Status};
use perfx_results::text::{self, count};

use crate::cli::DoctorOptions;
use crate::cpython::Runtime;
use crate::process::{Pid, Process};
use crate::trace::backend::bpf::loader::Kernel;
use crate::trace::backend::bpf::telemetry::{Reach, Telemetry, counters};
use crate::trace::backend::bpf::{bytecode, privileges, uprobes};
use crate::trace::engines::watch::{Calibration, plan, watchpoints};
use crate::trace::engines::{Engine, capabilities};

const PROCESSES_SEARCHED: usize = 64;

pub fn run(options: &DoctorOptions) -> Result<()> {
    let destination = options.output.destination()?;
    let mut doctor = Doctor { diagnosis: Diagnosis::default() };
    doctor.machine();
    if let Some(pid) = options.pid {
        doctor.target(pid);
    }
    let diagnosis = doctor.diagnosis;
    destination.deliver(options.output.format().render(&diagnosis)?)?;
    match diagnosis.checks.into_iter().find(|check| check.status == Status::Failed) {
        Some(failed) => Err(Error::refusal(failed.detail, failed.fix.unwrap_or_default())),
        None => Ok(()),
    }
}

/// Runs the checks, and keeps what each has found.
struct Doctor {
    diagnosis: Diagnosis,
}

impl Doctor {
    fn add(&mut self, name: &'static str, status: Status, detail: String, fix: Option<&str>) {
        self.diagnosis.checks.push(Check { name, status, detail, fix: fix.map(str::to_owned) });
    }

    /// Records a step that tracing depends on.
    fn require<T>(
        &mut self,
        name: &'static str,
        step: Result<T>,
        detail: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        match &step {
            Ok(value) => self.add(name, Status::Ok, detail(value), None),
            Err(error) => self.add(name, Status::Failed, error.cause.clone(), Some(&error.fix)),
        }
        step.ok()
    }

    fn machine(&mut self) {
        if self.tracing().is_none() {
            for name in [
                "kernel",
                "scheduler events",
                "explanations",
                "scheduler records",
                "uprobes",
                "watchpoints",
                "copy penalty",
            ] {
                if self.diagnosis.checks.iter().all(|check| check.name != name) {
                    self.add(
                        name,
                        Status::Unavailable,
                        "not probed, because of the failure above".to_owned(),
                        None,
                    );
                }
            }
        }
        self.counter("software counters", &mut Builder::new(Software::TASK_CLOCK));
        self.counter("hardware counters", &mut Builder::new(Hardware::INSTRUCTIONS));
    }

    fn tracing(&mut self) -> Option<()> {
        self.require("privileges", privileges::check(), |()| {
            "perfx may load eBPF programs and open perf events".to_owned()
        })?;
        let loaded = Kernel::load(Some(Engine::Watch)).and_then(|kernel| Ok((kernel.load_all()?, kernel)));
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let (_, kernel) = self.require("kernel", loaded, |(count, _)| {
            format!("Linux {release} accepts all {count} eBPF programs")
        })?;
        let telemetry = self.require("scheduler events", Telemetry::start(&kernel, Some(&[])), |_| {
            "attached to the scheduler's tracepoints".to_owned()
        });
        if let Some(telemetry) = &telemetry {
            self.explanations(&telemetry.reach);
        }
        if kernel.layout.run_delay != 0 {
            self.add(
                "scheduler records",
                Status::Ok,
                "they can stand in for a missed event".to_owned(),
                None,
            );
        } else {
            let detail =
                "not found, so a call during which a scheduler event is missed has no split".to_owned();
            self.add(
                "scheduler records",
                Status::Warning,
                detail,
                Some("use a kernel built with DEBUG_INFO_BTF and SCHED_INFO"),
            );
        }
        match uprobes::calibrate(&kernel) {
            Ok([emulated, stepped]) => {
                let (emulated, stepped) = (text::duration(emulated), text::duration(stepped));
                self.add(
                    "uprobes",
                    Status::Ok,
                    format!("they fire; a hit costs {emulated}, or {stepped} on a native function's exit"),
                    None,
                );
            }
            Err(error) => self.add(
                "uprobes",
                Status::Warning,
                format!("only the watch engine works: {}", error.cause),
                Some(&error.fix),
            ),
        }
        let calibration = self.require("watchpoints", Calibration::measure(&kernel), |cost| {
            let (trap, switch) = (text::duration(cost.trap_ns), text::duration(cost.switch_ns));
            format!(
                "they fire; a trap costs {trap}, and a call takes two. Each adds {switch} to a context switch"
            )
        })?;
        if calibration.has_copy_penalty() {
            let detail = format!(
                "bulk copies run {:.0} times slower while a watchpoint is armed",
                calibration.copy_factor
            );
            let fix =
                "keep --max-overhead on, which counts this; a result says if its durations are inflated";
            self.add("copy penalty", Status::Warning, detail, Some(fix));
        } else {
            self.add(
                "copy penalty",
                Status::Ok,
                format!("none on this CPU (ratio {:.2})", calibration.copy_factor),
                None,
            );
        }
        Some(())
    }

    fn explanations(&mut self, reach: &Reach) {
        const NAME: &str = "explanations";
        if let Err(reason) = reach.explanations {
            return self.add(
                NAME,
                Status::Warning,
                format!("calls can only be timed: {reason}"),
                Some("use a distribution's standard kernel"),
            );
        }
        let lacking: Vec<&str> = [reach.file_bytes, reach.socket_bytes, reach.throttling]
            .into_iter()
            .filter_map(std::result::Result::err)
            .collect();
        let detail = [&["wait reasons, stacks, memory and collections can be read"][..], &lacking].concat();
        self.add(NAME, Status::Ok, detail.join("; "), None);
    }

    fn counter(&mut self, name: &'static str, builder: &mut Builder) {
        let counted = builder.enabled(true).build().and_then(|mut counter| counter.read());
        let (status, detail) = match counted {
            Ok(0) => (Status::Unavailable, "they open, but count nothing".to_owned()),
            Ok(_) if !bytecode::reads_counters() => (Status::Unavailable, counters::UNREADABLE.to_owned()),
            Ok(_) => (Status::Ok, "they count".to_owned()),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                (Status::Unavailable, error.to_string())
            }
            Err(_) => {
                (Status::Unavailable, "this machine exposes none; tracing does not need them".to_owned())
            }
        };
        self.add(name, status, detail, None);
    }

    fn target(&mut self, pid: Pid) -> Option<()> {
        let process = self.require("process", Process::open(pid), |process| {
            format!("{pid} ({}), with {}", process.name(), count(process.threads().len() as u64, "thread"))
        })?;
        let descendants = process.try_clone().ok()?.family(PROCESSES_SEARCHED).into_iter().skip(1);
        let mut pythons: Vec<(Process, Runtime)> = descendants
            .filter_map(|child| Runtime::search(&child).ok()?.map(|runtime| (child, runtime)))
            .collect();
        if !pythons.is_empty() {
            let pids: Vec<String> = pythons.iter().map(|(child, _)| child.pid.to_string()).collect();
            self.add(
                "children",
                Status::Ok,
                format!("these run Python, and are traced too: {}", text::some_of(&pids, 16)),
                None,
            );
        }
        let found = match Runtime::search(&process) {
            Ok(None) if !pythons.is_empty() => Ok(pythons.swap_remove(0)),
            _ => Runtime::find(&process).map(|runtime| (process, runtime)),
        };
        let (process, runtime) = self.require("interpreter", found, |(_, runtime)| {
            format!("CPython {}, with a known layout", runtime.version)
        })?;
        for engine in Engine::ALL {
            let name = ["watch engine", "hook engine", "usdt engine", "uprobe engine"][engine as usize];
            match capabilities::check_interpreter(engine, &process, &runtime) {
                Ok(()) if engine == Engine::Watch => {
                    self.add(
                        name,
                        Status::Ok,
                        format!("{} functions at a time", plan::capacity(&runtime.layout)),
                        None,
                    );
                }
                Ok(()) => self.add(
                    name,
                    Status::Ok,
                    format!("{} functions at a time", crate::cpython::selection::MAX_FUNCTIONS),
                    None,
                ),
                Err(refusal) => self.add(name, Status::Unavailable, refusal.cause, None),
            }
        }
        let free = watchpoints::free_registers(process.pid).and_then(|free| match free {
            0 => Err(std::io::Error::from_raw_os_error(libc::ENOSPC)),
            free => Ok(free),
        });
        self.require("debug registers", free.map_err(|error| watchpoints::explain(&error)), |free| {
            format!("{free} of {REGISTERS} are free")
        });
        Some(())
    }
}
