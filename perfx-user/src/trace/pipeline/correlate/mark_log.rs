//! The stacks and the longest waits of one call, which are needed only if the call turns out to be slow.

use std::cmp::Reverse;

use perfx_common::telemetry::Cause;

use crate::trace::pipeline::symbolize::{SiteId, StackId};

/// A list is compacted when it has twice this many entries.
const KEPT_WAITS: usize = 32;
const KEPT_STACKS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct LoggedWait {
    pub start_ns: u64,
    pub time_ns: u64,
    pub cause: Cause,
    pub site: SiteId,
}

#[derive(Clone, Copy, Debug)]
pub struct StackTime {
    pub stack: StackId,
    pub cause: Cause,
    pub time_ns: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Default)]
pub struct MarkLog {
    pub waits: Vec<LoggedWait>,
    /// A stack may be here several times. If a call has very many, the time of the lightest is kept with no stack.
    pub stacks: Vec<StackTime>,
}

impl MarkLog {
    pub fn add_wait(&mut self, wait: LoggedWait) {
        self.waits.push(wait);
        self.compact();
    }

    pub fn add_stack(&mut self, stack: StackId, cause: Cause, time_ns: u64) {
        self.stacks.push(StackTime { stack, cause, time_ns, count: 1 });
        self.compact();
    }

    pub fn merge(&mut self, other: &Self) {
        self.waits.extend(&other.waits);
        self.stacks.extend(&other.stacks);
        self.compact();
    }

    pub fn len(&self) -> usize {
        self.waits.len() + self.stacks.len()
    }

    fn compact(&mut self) {
        if self.waits.len() >= 2 * KEPT_WAITS {
            self.waits.sort_unstable_by_key(|wait| Reverse(wait.time_ns));
            self.waits.truncate(KEPT_WAITS);
        }
        if self.stacks.len() >= 2 * KEPT_STACKS {
            self.sum_equal_stacks();
            self.stacks.sort_unstable_by_key(|time| Reverse(time.time_ns));
            self.stacks.iter_mut().skip(KEPT_STACKS).for_each(|time| time.stack = None);
            self.sum_equal_stacks();
        }
    }

    fn sum_equal_stacks(&mut self) {
        self.stacks.sort_unstable_by_key(|time| (time.stack, time.cause));
        self.stacks.dedup_by(|later, kept| {
            let is_same = (later.stack, later.cause) == (kept.stack, kept.cause);
            if is_same {
                kept.time_ns = kept.time_ns.saturating_add(later.time_ns);
                kept.count += later.count;
            }
            is_same
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_call_keeps_its_longest_wait_and_all_its_time_in_bounded_room() {
        let mut log = MarkLog::default();
        for index in 0..10_000 {
            let time_ns = if index == 7 { 900 } else { 1 };
            log.add_wait(LoggedWait {
                start_ns: index,
                time_ns,
                cause: Cause::Lock,
                site: SiteId::default(),
            });
            log.add_stack(Some(index as u32), Cause::Lock, time_ns);
        }
        assert!(log.len() < 2 * (KEPT_WAITS + KEPT_STACKS));
        assert!(log.waits.iter().any(|wait| wait.start_ns == 7));
        assert_eq!(log.stacks.iter().map(|time| time.time_ns).sum::<u64>(), 10_899);
    }
}
