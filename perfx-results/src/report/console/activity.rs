//! What the calls asked of a GPU's driver and of compilers, for a terminal.

use super::wrap;
use crate::model::{Distribution, Keyed, Measured};
use crate::text::{bytes, duration};

const DIRECTIONS: [(&str, &str); 4] = [
    ("to_device", "to the device"),
    ("to_host", "to the host"),
    ("on_device", "on the device"),
    ("undirected", "of unknown direction"),
];

fn times(mean: f64) -> String {
    if mean >= 100.0 || mean.fract() == 0.0 { format!("{mean:.0}") } else { format!("{mean:.2}") }
}

pub fn lines<N>(metrics: &Keyed<Measured<Distribution<N>>>) -> Vec<String> {
    let mean = |key: &str| metrics.value(key).map_or(0.0, |values| values.mean);
    let if_any = |key: &str, describe: &dyn Fn(f64) -> String| {
        Some(mean(key)).filter(|&mean| mean > 0.0).map(describe)
    };
    let launches = mean("gpu_kernel_launches") + mean("gpu_graph_launches");
    let copies = DIRECTIONS.map(|(key, direction)| {
        if_any(&format!("gpu_{key}_copies"), &|copies| {
            let [size, time] = ["bytes", "ns"].map(|unit| mean(&format!("gpu_{key}_{unit}")));
            format!("copies {direction}: {}, of {} in {}", times(copies), bytes(size), duration(time))
        })
    });
    let own = [
        (launches > 0.0)
            .then(|| format!("launches: {}, queued in {}", times(launches), duration(mean("gpu_launch_ns")))),
        if_any("gpu_syncs", &|waits| {
            format!("waits: {}, for {}", times(waits), duration(mean("gpu_sync_ns")))
        }),
        if_any("gpu_allocations", &|count| {
            format!("allocations: {}, of {}", times(count), bytes(mean("gpu_allocated_bytes")))
        }),
    ];
    let spin = if_any("gpu_spin_ns", &|time| {
        format!("{} of the CPU time was spent in those waits and copies", duration(time))
    });
    let all_threads = [
        if_any("process_gpu_launches", &|count| format!("launches: {}", times(count))),
        if_any("process_gpu_copies", &|count| {
            format!("copies: {}, of {}", times(count), bytes(mean("process_gpu_copy_bytes")))
        }),
        if_any("process_gpu_sync_ns", &|time| format!("waits for {}", duration(time))),
    ];
    let on_device = [
        if_any("gpu_time_ns", &|time| format!("kernels for {}, by CUDA events", duration(time))),
        if_any("peak_gpu_memory_bytes", &|peak| format!("a peak of {}", bytes(peak))),
    ];
    let compiling = [
        if_any("compilation_ns", &|time| format!("{} compiling", duration(time))),
        if_any("execution_ns", &|time| format!("{} executing", duration(time))),
    ];
    let groups: [(&str, Vec<Option<String>>); 4] = [
        ("GPU, for a call: ", on_device.into()),
        ("GPU driver, a call's thread: ", [&own[..], &copies, &[spin]].concat()),
        ("GPU driver, all threads:     ", all_threads.into()),
        ("A call, sampled: ", compiling.into()),
    ];
    let listed = groups
        .into_iter()
        .map(|(label, items)| (label, items.into_iter().flatten().collect::<Vec<_>>().join("; ")));
    listed.filter(|(_, items)| !items.is_empty()).flat_map(|(label, items)| wrap(label, &items)).collect()
}
