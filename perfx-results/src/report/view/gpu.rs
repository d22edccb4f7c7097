//! What an average call asked of a GPU, of its driver and of compilers, in a few sentences.

use super::elements::Fact;
use super::metric_list::MetricList;
use crate::text::{bytes, duration};

/// Each direction of a copy, as it is in a metric's key and in words.
const DIRECTIONS: [(&str, &str); 4] = [
    ("to_device", "to the device"),
    ("to_host", "to the host"),
    ("on_device", "on the device"),
    ("undirected", "of unknown direction"),
];

/// The two labels about the driver are padded to this, so that their figures line up.
const DRIVER_LABEL_WIDTH: usize = 29;

fn mean_count(mean: f64) -> String {
    if mean >= 100.0 || mean.fract() == 0.0 { format!("{mean:.0}") } else { format!("{mean:.2}") }
}

/// The phrases of one sentence, each about a metric whose mean is above zero.
#[derive(Default)]
struct Phrases(Vec<String>);

impl Phrases {
    fn add(&mut self, mean: f64, describe: impl FnOnce(f64) -> String) {
        if mean > 0.0 {
            self.0.push(describe(mean));
        }
    }

    fn into_fact(self, label: &str) -> Fact {
        Fact::new(label, self.0.join("; "))
    }
}

fn on_the_device(metrics: &MetricList) -> Fact {
    let mut phrases = Phrases::default();
    phrases
        .add(metrics.mean("gpu_time_ns"), |time| format!("kernels for {}, by CUDA events", duration(time)));
    phrases.add(metrics.mean("peak_gpu_memory_bytes"), |peak| format!("a peak of {}", bytes(peak)));
    phrases.into_fact("GPU, for a call")
}

fn in_the_calling_thread(metrics: &MetricList) -> Fact {
    let mean = |key: &str| metrics.mean(key);
    let mut phrases = Phrases::default();
    phrases.add(mean("gpu_kernel_launches") + mean("gpu_graph_launches"), |launches| {
        format!("launches: {}, queued in {}", mean_count(launches), duration(mean("gpu_launch_ns")))
    });
    phrases.add(mean("gpu_syncs"), |waits| {
        format!("waits: {}, for {}", mean_count(waits), duration(mean("gpu_sync_ns")))
    });
    phrases.add(mean("gpu_allocations"), |allocations| {
        format!("allocations: {}, of {}", mean_count(allocations), bytes(mean("gpu_allocated_bytes")))
    });
    for (key, direction) in DIRECTIONS {
        phrases.add(mean(&format!("gpu_{key}_copies")), |copies| {
            let size = bytes(mean(&format!("gpu_{key}_bytes")));
            let time = duration(mean(&format!("gpu_{key}_ns")));
            format!("copies {direction}: {}, of {size} in {time}", mean_count(copies))
        });
    }
    phrases.add(mean("gpu_spin_ns"), |time| {
        format!("{} of the CPU time was spent in those waits and copies", duration(time))
    });
    phrases.into_fact("GPU driver, a call's thread").label_width(DRIVER_LABEL_WIDTH)
}

fn in_all_threads(metrics: &MetricList) -> Fact {
    let mean = |key: &str| metrics.mean(key);
    let mut phrases = Phrases::default();
    phrases.add(mean("process_gpu_launches"), |launches| format!("launches: {}", mean_count(launches)));
    phrases.add(mean("process_gpu_copies"), |copies| {
        format!("copies: {}, of {}", mean_count(copies), bytes(mean("process_gpu_copy_bytes")))
    });
    phrases.add(mean("process_gpu_sync_ns"), |time| format!("waits for {}", duration(time)));
    phrases.into_fact("GPU driver, all threads").label_width(DRIVER_LABEL_WIDTH)
}

fn compiling(metrics: &MetricList) -> Fact {
    let mut phrases = Phrases::default();
    phrases.add(metrics.mean("compilation_ns"), |time| format!("{} compiling", duration(time)));
    phrases.add(metrics.mean("execution_ns"), |time| format!("{} executing", duration(time)));
    phrases.into_fact("A call, sampled")
}

/// The facts are empty, and so left out, for a function that used no GPU and no compiler.
pub fn facts(metrics: &MetricList) -> Vec<Fact> {
    vec![on_the_device(metrics), in_the_calling_thread(metrics), in_all_threads(metrics), compiling(metrics)]
}
