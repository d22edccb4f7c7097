//! The wall time, the self time and the suspended time of a call.

use crate::stopwatch::Stopwatch;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// The call waits at an `await`. That is part of its wall time.
    Suspended,
    /// The call is a generator that has yielded an item, or a block in one. The time until it resumes belongs
    /// to the consumer.
    Paused,
    /// The call has ended, or has not started.
    #[default]
    Ended,
}

#[derive(Default)]
pub struct Clocks {
    phase: Phase,
    open_children: u32,
    pub has_had_children: bool,
    pub suspensions: u64,
    pub wall: Stopwatch,
    /// This runs while no child's wall time does, so children that overlap are not subtracted twice.
    pub own: Stopwatch,
    pub suspended: Stopwatch,
}

impl Clocks {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn set_phase(&mut self, phase: Phase, now_ns: u64) {
        self.phase = phase;
        self.suspensions += u64::from(phase == Phase::Suspended);
        self.wall.set_running(self.is_in_progress(), now_ns);
        self.suspended.set_running(phase == Phase::Suspended, now_ns);
        self.update_own(now_ns);
    }

    pub fn enter_child(&mut self, now_ns: u64) {
        self.open_children += 1;
        self.has_had_children = true;
        self.update_own(now_ns);
    }

    pub fn leave_child(&mut self, now_ns: u64) {
        self.open_children = self.open_children.saturating_sub(1);
        self.update_own(now_ns);
    }

    pub fn is_in_progress(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Suspended)
    }

    pub fn has_open_children(&self) -> bool {
        self.open_children > 0
    }

    fn update_own(&mut self, now_ns: u64) {
        self.own.set_running(self.is_in_progress() && !self.has_open_children(), now_ns);
    }
}
