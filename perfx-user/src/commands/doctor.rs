//! `perfx doctor` tries each thing that tracing needs. It guesses nothing from version numbers.

use std::io;

use perf_event::Builder;
use perf_event::events::{Hardware, Software};
use perfx_common::arch::DEBUG_REGISTERS;
use perfx_results::error::{Error, Result};
use perfx_results::model::diagnosis::{Check, Diagnosis, Status};
use perfx_results::text::{self, count};

use crate::cli::DoctorOptions;
use crate::cpython::Runtime;
use crate::cpython::selection::MAX_FUNCTIONS;
use crate::process::{Pid, Process};
use crate::trace::backend::Availability;
use crate::trace::backend::bpf::loader::BpfObject;
use crate::trace::backend::bpf::telemetry::{Telemetry, counters};
use crate::trace::backend::bpf::watchpoints::{self, Calibration};
use crate::trace::backend::bpf::{embedded_object, uprobe_calibration};
use crate::trace::backend::unprivileged::UnprivilegedBackend;
use crate::trace::engines::EngineKind;
use crate::trace::engines::watch::plan;
use crate::trace::privileges;

const MAX_PROCESSES_SEARCHED: usize = 64;
/// The names of the checks of the kernel, in order. A failure can end them early, and those that have not run
/// are then listed as unavailable.
const KERNEL_CHECKS: [&str; 7] = [
    "kernel",
    "scheduler events",
    "explanations",
    "scheduler records",
    "uprobes",
    "watchpoints",
    "copy penalty",
];

pub fn run(options: &DoctorOptions) -> Result<()> {
    let destination = options.output.destination()?;
    let mut doctor = Doctor { diagnosis: Diagnosis::default() };
    doctor.check_machine();
    if let Some(pid) = options.pid {
        doctor.check_process(pid);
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
    fn add(&mut self, name: &str, status: Status, detail: String, fix: Option<&str>) {
        tracing::debug!(check = name, detail, "checked");
        self.diagnosis.checks.push(Check {
            name: name.to_owned(),
            status,
            detail,
            fix: fix.map(str::to_owned),
        });
    }

    fn ok(&mut self, name: &str, detail: impl Into<String>) {
        self.add(name, Status::Ok, detail.into(), None);
    }

    fn warn(&mut self, name: &str, detail: impl Into<String>, fix: &str) {
        self.add(name, Status::Warning, detail.into(), Some(fix));
    }

    fn unavailable(&mut self, name: &str, detail: impl Into<String>) {
        self.add(name, Status::Unavailable, detail.into(), None);
    }

    /// Records the outcome of a step without which nothing can be traced. Returns the step's value if the
    /// step has succeeded.
    fn require<T>(&mut self, name: &str, step: Result<T>, detail: impl FnOnce(&T) -> String) -> Option<T> {
        match &step {
            Ok(value) => self.ok(name, detail(value)),
            Err(error) => self.add(name, Status::Failed, error.cause.clone(), Some(&error.fix)),
        }
        step.ok()
    }

    fn check_machine(&mut self) {
        if self.check_kernel().is_none() {
            for name in KERNEL_CHECKS {
                if self.diagnosis.checks.iter().all(|check| check.name != name) {
                    self.unavailable(name, "not probed, because of the failure above");
                }
            }
        }
        if privileges::check().is_err() {
            self.check_unprivileged();
        }
        self.check_counter("software counters", &mut Builder::new(Software::TASK_CLOCK));
        self.check_counter("hardware counters", &mut Builder::new(Hardware::INSTRUCTIONS));
    }

    fn check_unprivileged(&mut self) {
        self.require("without eBPF", UnprivilegedBackend::start(&[]), |backend| {
            format!("a launch, --engine hook and top work; {}", backend.what_root_adds())
        });
    }

    /// Returns `None` if a failure has cut the checks short.
    fn check_kernel(&mut self) -> Option<()> {
        self.require("privileges", privileges::check(), |()| {
            "perfx may load eBPF programs and open perf events".to_owned()
        })?;
        let loaded = BpfObject::load_for_tracing(EngineKind::Watch.maps())
            .and_then(|kernel| Ok((kernel.load_all()?, kernel)));
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let (_, kernel) = self.require("kernel", loaded, |(count, _)| {
            format!("Linux {release} accepts all {count} eBPF programs")
        })?;
        let telemetry = self.require("scheduler events", Telemetry::start(&kernel, Some(&[])), |_| {
            "attached to the scheduler's tracepoints".to_owned()
        });
        if let Some(telemetry) = &telemetry {
            self.check_explanations(&telemetry.availability);
        }
        if kernel.layout.run_delay != 0 {
            self.ok("scheduler records", "they can stand in for a missed event");
        } else {
            self.warn(
                "scheduler records",
                "not found, so a call during which a scheduler event is missed has no split",
                "use a kernel built with DEBUG_INFO_BTF and SCHED_INFO",
            );
        }
        self.check_uprobes(&kernel);
        self.check_watchpoints(&kernel)
    }

    fn check_uprobes(&mut self, kernel: &BpfObject) {
        match uprobe_calibration::calibrate(kernel) {
            Ok(costs) => {
                let [emulated, stepped] = costs.map(text::duration);
                self.ok(
                    "uprobes",
                    format!("they fire; a hit costs {emulated}, or {stepped} on a native function's exit"),
                );
            }
            Err(error) => {
                self.warn("uprobes", format!("only the watch engine works: {}", error.cause), &error.fix);
            }
        }
    }

    fn check_watchpoints(&mut self, kernel: &BpfObject) -> Option<()> {
        let calibration = self.require("watchpoints", Calibration::measure(kernel), |cost| {
            let trap = text::duration(cost.trap_ns);
            let switch = text::duration(cost.switch_ns);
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
            self.warn("copy penalty", detail, fix);
        } else {
            self.ok("copy penalty", format!("none on this CPU (ratio {:.2})", calibration.copy_factor));
        }
        Some(())
    }

    fn check_explanations(&mut self, availability: &Availability) {
        const NAME: &str = "explanations";
        if let Err(reason) = availability.explanations {
            self.warn(
                NAME,
                format!("calls can only be timed: {reason}"),
                "use a distribution's standard kernel",
            );
            return;
        }
        let mut details = vec!["wait reasons, stacks, memory and collections can be read"];
        for feature in [availability.file_bytes, availability.socket_bytes, availability.throttling] {
            if let Err(why_absent) = feature {
                details.push(why_absent);
            }
        }
        self.ok(NAME, details.join("; "));
    }

    fn check_counter(&mut self, name: &str, builder: &mut Builder) {
        match builder.enabled(true).build().and_then(|mut counter| counter.read()) {
            Ok(0) => self.unavailable(name, "they open, but count nothing"),
            Ok(_) if !embedded_object::reads_counters() => self.unavailable(name, counters::UNREADABLE),
            Ok(_) => self.ok(name, "they count"),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.unavailable(name, error.to_string());
            }
            Err(_) => self.unavailable(name, "this machine exposes none; tracing does not need them"),
        }
    }

    /// Returns `None` if a failure has cut the checks short.
    fn check_process(&mut self, pid: Pid) -> Option<()> {
        let process = self.require("process", Process::open(pid), |process| {
            format!("{pid} ({}), with {}", process.name(), count(process.threads().len() as u64, "thread"))
        })?;
        let (process, runtime) = self.check_interpreter(process)?;
        self.check_engines(&process, &runtime);
        let free = watchpoints::free_registers(process.pid).and_then(|free| match free {
            0 => Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            free => Ok(free),
        });
        self.require("debug registers", free.map_err(|error| watchpoints::explain(&error)), |free| {
            format!("{free} of {DEBUG_REGISTERS} are free")
        });
        Some(())
    }

    /// Finds the Python in `process`, or else in the first of its descendants that has one.
    fn check_interpreter(&mut self, process: Process) -> Option<(Process, Runtime)> {
        let mut pythons = Vec::new();
        for child in process.try_clone().ok()?.with_descendants(MAX_PROCESSES_SEARCHED).into_iter().skip(1) {
            if let Ok(Some(runtime)) = Runtime::search(&child) {
                pythons.push((child, runtime));
            }
        }
        if !pythons.is_empty() {
            let pids: Vec<String> = pythons.iter().map(|(child, _)| child.pid.to_string()).collect();
            self.ok(
                "children",
                format!("these run Python, and are traced too: {}", text::some_of(&pids, 16)),
            );
        }
        let found = match Runtime::search(&process) {
            Ok(None) if !pythons.is_empty() => Ok(pythons.swap_remove(0)),
            _ => Runtime::find(&process).map(|runtime| (process, runtime)),
        };
        self.require("interpreter", found, |(_, runtime)| {
            format!("CPython {}, with a known layout", runtime.version)
        })
    }

    fn check_engines(&mut self, process: &Process, runtime: &Runtime) {
        for engine in EngineKind::ALL {
            let name = &format!("{} engine", engine.name());
            let capacity = if engine.capabilities().uses_watchpoints {
                plan::capacity(&runtime.layout)
            } else {
                MAX_FUNCTIONS
            };
            match engine.check_interpreter(process, runtime) {
                Ok(()) => self.ok(name, format!("{capacity} functions at a time")),
                Err(refusal) => self.unavailable(name, refusal.cause),
            }
        }
    }
}
