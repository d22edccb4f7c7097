//! Reads how busy the machine's CPUs are.

use procfs::CurrentSI;

/// One reading of the running totals of every online CPU.
#[derive(Clone, Debug, Default)]
pub struct CpuLoad(Vec<CpuTicks>);

#[derive(Clone, Debug)]
struct CpuTicks {
    cpu: usize,
    busy: u64,
    idle: u64,
}

impl CpuLoad {
    pub fn now() -> Self {
        let times = procfs::KernelStats::current().map(|stats| stats.cpu_time).unwrap_or_default();
        let online = aya::util::online_cpus().unwrap_or_default();
        let ticks = online.into_iter().zip(times).map(|(cpu, time)| {
            let interrupted: u64 = [time.irq, time.softirq, time.steal].into_iter().flatten().sum();
            CpuTicks {
                cpu: cpu as usize,
                busy: time.user + time.nice + time.system + interrupted,
                idle: time.idle + time.iowait.unwrap_or(0),
            }
        });
        Self(ticks.collect())
    }

    pub fn busy_ticks(&self) -> u64 {
        self.0.iter().map(|ticks| ticks.busy).sum()
    }

    /// Returns the share of the time since `earlier` for which these CPUs were busy.
    pub fn busy_since(&self, earlier: &Self, cpus: &[usize]) -> Option<f64> {
        let growth = |field: fn(&CpuTicks) -> u64| {
            let total = |load: &Self| -> u64 {
                load.0.iter().filter(|ticks| cpus.contains(&ticks.cpu)).map(field).sum()
            };
            total(self).saturating_sub(total(earlier)) as f64
        };
        let busy = growth(|ticks| ticks.busy);
        let idle = growth(|ticks| ticks.idle);
        (busy + idle > 0.0).then(|| busy / (busy + idle))
    }
}
