//! Adds up the periods in which something runs.

#[derive(Clone, Copy, Default)]
pub struct Stopwatch {
    pub total_ns: u64,
    running_since_ns: Option<u64>,
}

impl Stopwatch {
    pub fn set_running(&mut self, is_running: bool, now_ns: u64) {
        if let Some(since_ns) = self.running_since_ns {
            // Another thread may have read its clock just before this one did.
            self.total_ns += now_ns.saturating_sub(since_ns);
        }
        self.running_since_ns = is_running.then_some(now_ns);
    }
}
