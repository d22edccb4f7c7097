//! The host's CPU and main memory.

mod cgroup;
mod cpu;
mod memory;
mod rapl;

pub use cpu::Cpu;
pub use memory::Memory;

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::devices::fake_root::{FakeRoot, sample_at};
    use crate::devices::source::DeviceSource;

    fn properties(source: &mut dyn DeviceSource) -> Value {
        serde_json::to_value(&source.discover().unwrap()[0].properties).unwrap()
    }

    #[test]
    fn the_tightest_limit_above_the_process_counts_in_both_cgroup_versions() {
        let limits = |groups: &str, files: &[(&str, &str)]| {
            let tree = FakeRoot::new();
            tree.write("proc", &[("self/cgroup", groups), ("meminfo", "MemTotal: 8 kB")]);
            tree.write("sys/fs/cgroup", files);
            let cpu = properties(&mut Cpu::new(tree.root()));
            let memory = properties(&mut Memory::new(tree.root()));
            json!([cpu["cgroup_limit_cpus"], memory["cgroup_limit_bytes"]])
        };
        let new = [
            ("a/cpu.max", "150000 100000"),
            ("a/b/cpu.max", "max 100000"),
            ("a/memory.max", "900"),
            ("a/b/memory.max", "500"),
        ];
        assert_eq!(limits("0::/a/b", &new), json!([1.5, 500]));
        assert_eq!(limits("0::/other", &new), json!([null, null]));
        let old = |quota, bytes| {
            let files = [
                ("cpu/cpu.cfs_quota_us", quota),
                ("cpu/cpu.cfs_period_us", "100000"),
                ("memory/memory.limit_in_bytes", bytes),
            ];
            limits("2:cpu,cpuacct:/docker/1\n1:memory:/docker/1\n0::/", &files)
        };
        assert_eq!(old("50000", "700"), json!([0.5, 700]));
        assert_eq!(old("-1", "9223372036854771712"), json!([null, null]));
    }

    #[test]
    fn energy_adds_up_the_packages_across_a_wrap_and_counts_no_zone_twice() {
        let tree = FakeRoot::new();
        assert!(Cpu::requiring_rapl(tree.root()).discover().is_err());
        let zones = [
            "intel-rapl:0",
            "intel-rapl:1",
            "intel-rapl:0:0",
            "intel-rapl:0:1",
            "intel-rapl:2",
            "intel-rapl-mmio:0",
        ];
        let set = |joules: [u64; 6]| {
            let names = ["package-0", "package-1", "core", "dram", "psys", "package-0"];
            for ((zone, name), joules) in zones.iter().zip(names).zip(joules) {
                let files = [
                    ("name", name),
                    ("max_energy_range_uj", "100000000"),
                    ("energy_uj", &format!("{joules}000000")),
                ];
                tree.write(&format!("sys/class/powercap/{zone}"), &files);
            }
        };
        set([95, 10, 1, 1, 1, 1]);
        let mut cpu = Cpu::requiring_rapl(tree.root());
        let mut memory = Memory::requiring_rapl(tree.root());
        for source in [&mut cpu as &mut dyn DeviceSource, &mut memory] {
            source.discover().unwrap();
            sample_at(source, 1, 1);
        }
        set([5, 30, 9, 5, 40, 11]);
        assert_eq!(sample_at(&mut cpu, 1, 3), [json!({"power_watts": 15.0, "energy_joules": 30.0})]);
        assert_eq!(sample_at(&mut memory, 1, 3), [json!({"power_watts": 2.0, "energy_joules": 4.0})]);
    }
}
