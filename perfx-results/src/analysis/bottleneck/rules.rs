//! The classes of bottleneck, and the signals that confirm each. A test checks that the table in
//! docs/reference/bottlenecks.md matches [`RULES`].

use super::signals::{BUSY, GpuSignals, MIN_SAMPLES, Signals};
use crate::model::breakdown::Cause::{
    self, Compile, CompileWait, Compute, Disk, Gc, Gil, GpuAllocation, GpuCopy, GpuLaunch, GpuWait, IoWork,
    Lock, Memory, Network, Other, OtherIo, Runqueue, Sleep, Suspended, Throttled, Workers,
};
use crate::text::{bytes, count, duration, percent};

/// Looks for one second signal, given the nanoseconds that the class took. If it finds the signal, it returns
/// a sentence with the values.
type Check = fn(&Signals, f64) -> Option<String>;

pub struct Rule {
    pub class: &'static str,
    /// The causes whose time counts for the class.
    pub causes: &'static [Cause],
    /// The description and the check of each second signal. Any one of them confirms the class.
    pub second_signals: &'static [(&'static str, Check)],
}

pub static RULES: [Rule; 13] = [
    Rule {
        class: "cpu",
        causes: &[Compute, Workers],
        second_signals: &[
            ("ten or more CPU samples that stand for half of that time", samples_agree),
            (
                "other threads' or worker processes' CPU time during the waits for workers, if those are a third of it",
                workers_compute,
            ),
            ("in a region, less than one wait for each millisecond of that time", seldom_waits),
        ],
    },
    Rule {
        class: "gil",
        causes: &[Gil],
        second_signals: &[("other threads' CPU time of half that time", others_compute)],
    },
    Rule {
        class: "lock",
        causes: &[Lock],
        second_signals: &[("a hand-over by another thread that ends half of that time", handed_over)],
    },
    Rule {
        class: "io",
        causes: &[Network, Disk, OtherIo, IoWork],
        second_signals: &[
            ("bytes moved, or major faults", data_moved),
            ("one line that has half of that time on a socket or a file", one_line),
        ],
    },
    Rule {
        class: "sleep",
        causes: &[Sleep],
        second_signals: &[("requests to sleep for half of that time", asked_to_sleep)],
    },
    Rule {
        class: "scheduler",
        causes: &[Runqueue, Throttled],
        second_signals: &[
            ("preemptions that begin half of that time", preempted),
            ("a load of 80 % on its CPUs", cpus_busy),
            ("throttling in its cgroup's own count", cgroup_throttled),
        ],
    },
    Rule {
        class: "memory",
        causes: &[Memory, GpuAllocation],
        second_signals: &[
            ("ten or more CPU samples, and a page fault for each millisecond of that time", faults),
            ("allocations or frees in a GPU's driver", gpu_allocations),
        ],
    },
    Rule {
        class: "gc",
        causes: &[Gc],
        second_signals: &[("ten or more CPU samples, and collections on the calls' own thread", collections)],
    },
    Rule {
        class: "gpu",
        causes: &[GpuWait, GpuLaunch],
        second_signals: &[
            ("kernels launched by the process during the calls", kernels_launched),
            ("a GPU that was 80 % busy", gpu_busy),
        ],
    },
    Rule {
        class: "synchronization",
        causes: &[GpuWait],
        second_signals: &[(
            "no kernel launched; or ten waits in a call, with under ten kernels for each",
            in_lock_step,
        )],
    },
    Rule { class: "transfer", causes: &[GpuCopy], second_signals: &[("bytes copied", bytes_copied)] },
    Rule {
        class: "compilation",
        causes: &[Compile, CompileWait],
        second_signals: &[(
            "ten or more samples or waits with a compile function on the stack",
            compiler_seen,
        )],
    },
    Rule {
        class: "waiting",
        causes: &[Other],
        second_signals: &[("in a region, waits that the kernel or the event loop has counted", has_waited)],
    },
];

/// The causes whose time may belong to no class, each with the measurement that would give it one.
pub const UNCLASSED: [(Cause, &str); 5] = [
    (
        GpuLaunch,
        "whether the GPU was busy: launches are slow both when its queue is full and when they are many",
    ),
    (Suspended, "what the awaited code, or the other greenlets, wait for: trace that too"),
    (Cause::EventLoop, "what the event loop runs meanwhile: see its stalls, or run `perfx top`"),
    (Workers, "what the workers wait for, since they used little CPU time: trace the function that they run"),
    (Other, "what the system call waits for, such as a device or a signal"),
];

/// Describes `found_ns` if that is at least half of the class's time.
fn if_half_of(found_ns: u64, time_ns: f64, describe: impl FnOnce(String) -> String) -> Option<String> {
    (2.0 * found_ns as f64 >= time_ns).then(|| describe(duration(found_ns as f64)))
}

fn samples_agree(signals: &Signals, time_ns: f64) -> Option<String> {
    let samples = signals.time.count(&[Compute]);
    if samples < MIN_SAMPLES {
        return None;
    }
    let describe = |time| format!("{samples} CPU samples, which stand for {time}, found the calls computing");
    if_half_of(samples * signals.sample_period_ns, time_ns, describe)
}

fn seldom_waits(signals: &Signals, time_ns: f64) -> Option<String> {
    let waits = signals.counted_waits.filter(|&waits| (waits as f64) < time_ns / 1e6)?;
    Some(format!("the calls waited {}", count(waits, "time")))
}

fn has_waited(signals: &Signals, _: f64) -> Option<String> {
    let waits = signals.counted_waits.filter(|&waits| waits > 0)?;
    Some(format!("the calls blocked or were suspended {}", count(waits, "time")))
}

fn workers_compute(signals: &Signals, time_ns: f64) -> Option<String> {
    let busy_ns = signals.busy_workers_ns();
    if 3.0 * busy_ns < time_ns {
        None
    } else if signals.are_workers_processes() {
        Some(signals.describe_worker_processes())
    } else {
        others_compute(signals, busy_ns)
    }
}

fn others_compute(signals: &Signals, time_ns: f64) -> Option<String> {
    if_half_of(signals.other_threads_cpu_ns, time_ns, |time| {
        format!("the process's other threads used {time} of CPU time during the calls")
    })
}

fn handed_over(signals: &Signals, time_ns: f64) -> Option<String> {
    if_half_of(signals.handed_over_ns, time_ns, |time| {
        format!("waits of {time} ended when another thread handed over, and not by a time-out")
    })
}

fn data_moved(signals: &Signals, _: f64) -> Option<String> {
    let Signals { bytes_moved, major_faults, .. } = *signals;
    let faults = if major_faults == 0 {
        String::new()
    } else {
        format!(", and had {}", count(major_faults, "major fault"))
    };
    (bytes_moved + major_faults > 0)
        .then(|| format!("the calls read or wrote {}{faults}", bytes(bytes_moved as f64)))
}

fn one_line(signals: &Signals, time_ns: f64) -> Option<String> {
    let (place, there_ns) = signals.time.main_place(signals.time.main_cause(&[Network, Disk, IoWork])?)?;
    if_half_of(there_ns as u64, time_ns, |time| format!("the stacks put {time} of it at {place}"))
}

fn asked_to_sleep(signals: &Signals, time_ns: f64) -> Option<String> {
    if_half_of(signals.asked_to_sleep_ns, time_ns, |time| format!("the calls asked to sleep for {time}"))
}

fn preempted(signals: &Signals, time_ns: f64) -> Option<String> {
    if_half_of(signals.preempted_ns, time_ns, |time| {
        format!("waits of {time} began when the thread was taken off a CPU that it was using")
    })
}

fn cpus_busy(signals: &Signals, _: f64) -> Option<String> {
    (signals.cpus_busy >= BUSY)
        .then(|| format!("the CPUs that it may use were {} busy", percent(signals.cpus_busy)))
}

fn cgroup_throttled(signals: &Signals, _: f64) -> Option<String> {
    (signals.throttled_periods > 0)
        .then(|| format!("its cgroup was throttled in {}", count(signals.throttled_periods, "period")))
}

fn faults(signals: &Signals, time_ns: f64) -> Option<String> {
    (signals.time.samples() >= MIN_SAMPLES && signals.faults as f64 >= time_ns / 1e6)
        .then(|| format!("the calls had {}", count(signals.faults, "page fault")))
}

fn collections(signals: &Signals, _: f64) -> Option<String> {
    (!signals.has_too_few_samples() && signals.collections > 0)
        .then(|| format!("the calls ran {}", count(signals.collections, "collection")))
}

fn gpu_allocations(signals: &Signals, time_ns: f64) -> Option<String> {
    (signals.gpu.allocations > 0 && 2.0 * signals.time.time_ns(&[GpuAllocation]) >= time_ns).then(|| {
        format!("the calls allocated or freed GPU memory {}", count(signals.gpu.allocations, "time"))
    })
}

fn kernels_launched(signals: &Signals, _: f64) -> Option<String> {
    (signals.gpu.launches > 0)
        .then(|| format!("the process launched {} during the calls", count(signals.gpu.launches, "kernel")))
}

fn gpu_busy(signals: &Signals, _: f64) -> Option<String> {
    let busy = signals.gpu.busy.filter(|&busy| busy >= BUSY)?;
    Some(format!("the GPU was {} busy over the whole trace, with any process's work", percent(busy)))
}

fn in_lock_step(signals: &Signals, _: f64) -> Option<String> {
    let GpuSignals { waits, launches, .. } = signals.gpu;
    (waits > 0 && signals.is_in_lock_step()).then(|| {
        format!(
            "{} waited for the GPU {}, and launched {}",
            count(signals.time.calls, "call"),
            count(waits, "time"),
            count(launches, "kernel")
        )
    })
}

fn bytes_copied(signals: &Signals, time_ns: f64) -> Option<String> {
    let copies = signals.gpu.copies;
    let size = signals.gpu.copied_bytes as f64;
    let plural = if copies == 1 { "copy" } else { "copies" };
    (size > 0.0).then(|| {
        format!("{copies} {plural} moved {}, at {}/s", bytes(size), bytes(1e9 * size / time_ns.max(1.0)))
    })
}

fn compiler_seen(signals: &Signals, _: f64) -> Option<String> {
    let (framework, calls) = signals.compilers?;
    if signals.counted_waits.is_none() && signals.time.count(&[Compile, CompileWait]) < MIN_SAMPLES {
        return None;
    }
    Some(format!("{framework} traced or compiled in {calls} of {}", count(signals.time.calls, "call")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_each_rule() {
        let page = include_str!("../../../../docs/reference/bottlenecks.md");
        for Rule { class, causes, second_signals } in &RULES {
            let causes: Vec<String> =
                causes.iter().map(|&cause| format!("`{}`", crate::model::breakdown::key(cause))).collect();
            let signals: Vec<&str> = second_signals.iter().map(|(text, _)| *text).collect();
            let row = format!("| `{class}` | {} | {} |", causes.join(", "), signals.join("; or "));
            assert!(page.contains(&row), "docs/reference/bottlenecks.md lacks {row}");
        }
    }
}
