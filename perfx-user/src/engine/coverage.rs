//! When one process's probes were armed, and for how much of that each function could be seen.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sight {
    /// Armed time during which its name may have led to code that was not probed.
    pub blind_ns: u64,
    pub is_covered: bool,
    pub was_replaced: bool,
    /// Calls that were in progress when a window closed, and the oldest one's age.
    pub cut_calls: u64,
    pub longest_cut_ns: u64,
}

#[derive(Debug, Default)]
pub struct Coverage {
    /// When the process was born, or the trace began.
    pub since_ns: u64,
    pub opened_ns: Option<u64>,
    pub longest_window_ns: u64,
    /// How often the probes were disarmed.
    pub gaps: u64,
    /// The functions that the process has had.
    pub sights: HashMap<u16, Sight>,
    closed_windows_ns: u64,
    /// The armed time up to the last lap.
    lapped_ns: u64,
}

impl Coverage {
    pub fn armed_ns(&self, now_ns: u64) -> u64 {
        self.closed_windows_ns + self.opened_ns.map_or(0, |opened_ns| now_ns.saturating_sub(opened_ns))
    }

    pub fn close(&mut self, now_ns: u64) {
        let window_ns = self.opened_ns.take().map_or(0, |opened_ns| now_ns.saturating_sub(opened_ns));
        self.closed_windows_ns += window_ns;
        self.longest_window_ns = self.longest_window_ns.max(window_ns);
    }

    /// Books the armed time since the last lap. It is in doubt for each function that was not
    /// covered then, or is `missing` now.
    pub fn lap(&mut self, now_ns: u64, missing: impl IntoIterator<Item = u16>) {
        for function in missing {
            let sight = self.sights.entry(function).or_default();
            sight.was_replaced |= std::mem::take(&mut sight.is_covered);
        }
        let armed_ns = self.armed_ns(now_ns);
        let lap_ns = armed_ns.saturating_sub(std::mem::replace(&mut self.lapped_ns, armed_ns));
        self.sights.values_mut().filter(|sight| !sight.is_covered).for_each(|sight| sight.blind_ns += lap_ns);
    }

    /// From the last lap on.
    pub fn cover(&mut self, functions: impl IntoIterator<Item = u16>) {
        for function in functions {
            self.sights.entry(function).or_default().is_covered = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_reaches_back_to_the_last_look_and_skips_gaps() {
        let mut coverage = Coverage { opened_ns: Some(100), ..Coverage::default() };
        coverage.lap(110, []);
        coverage.lap(130, [7]);
        coverage.close(135);
        coverage.opened_ns = Some(200);
        coverage.lap(201, []);
        coverage.cover([7]);
        coverage.lap(300, []);
        assert_eq!((coverage.sights[&7].blind_ns, coverage.sights[&7].was_replaced), (20 + 5 + 1, false));
        coverage.lap(310, [7]);
        assert_eq!((coverage.sights[&7].blind_ns, coverage.sights[&7].was_replaced), (36, true));
    }
}
