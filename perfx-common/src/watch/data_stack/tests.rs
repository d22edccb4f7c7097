//! Tests of the rule for the data stack, against fake memory.

use super::*;
use crate::fake_memory::FakeMemory;
use crate::python::PythonOffsets;
use crate::watch::fake_tracker::FakeTracker;

const THREAD: u64 = 0x1000;
const CALLER: u64 = 0x8000;
const TOP: u64 = CALLER + 0x40;
const BYTECODE: u64 = 0x3100;

/// A thread of Python 3.12 that is running the frame `CALLER`.
struct Fixture {
    memory: FakeMemory,
    tracker: FakeTracker,
    site: WatchSite,
    refcount: u32,
}

impl Fixture {
    fn new() -> Self {
        let offsets = PythonOffsets {
            thread_stack_top: 8,
            thread_exception: 16,
            frame_previous: 8,
            frame_instruction: 16,
            frame_stack_depth: 24,
            frame_owner: 32,
            frame_locals: 0x40,
            code_stack_size: 8,
            code_local_count: 16,
            first_shim_owner: 3,
            copy_raises_refcount: 1,
            ..PythonOffsets::default()
        };
        let site = WatchSite {
            gil_holder: 0x500,
            code: 0x3000,
            bytecode_start: BYTECODE,
            bytecode_end: BYTECODE + 20,
            frame_size: 0x60,
            offsets,
            ..WatchSite::default()
        };
        let mut memory = FakeMemory::default();
        memory.set(&[(0x500, THREAD), (THREAD, CALLER), (THREAD + 8, TOP), (CALLER, 0x2000)]);
        Self { memory, tracker: FakeTracker::default(), site, refcount: 5 }
    }

    fn hit(&mut self, rose: bool, stores: &[(u64, u64)]) {
        self.memory.set(stores);
        self.refcount = if rose { self.refcount + 1 } else { self.refcount - 1 };
        handle_hit(
            &self.memory,
            &mut self.tracker,
            &self.site,
            self.refcount,
            rose,
            &mut ReadBuffer::default(),
        )
        .unwrap();
    }

    /// Pushes a frame of the traced code, which raises the count.
    fn push(&mut self) {
        self.hit(true, &[(THREAD + 8, TOP + 0x60), (THREAD + 16, 0), (CALLER + 24, u64::MAX)]);
    }

    /// Leaves the frame finished and unlinked, as it is just before the count falls.
    fn finish(&mut self, exception: u64) {
        let unlinked = [(THREAD + 8, TOP + 0x60), (TOP + 8, CALLER), (TOP + 16, BYTECODE + 6)];
        self.memory.set(&unlinked);
        self.memory.set(&[(THREAD + 16, exception), (CALLER + 24, 2)]);
    }
}

#[test]
fn a_call_in_the_frame_of_an_unseen_one_is_timed() {
    let mut fixture = Fixture::new();
    fixture.finish(0);
    fixture.push();
    fixture.finish(0);
    fixture.hit(false, &[]);
    fixture.hit(false, &[]);
    assert_eq!(fixture.tracker.calls, [Outcome::Returned]);
    assert_eq!(fixture.tracker.losses, []);
}

#[test]
fn a_copied_frame_does_not_restart_its_call() {
    let mut fixture = Fixture::new();
    fixture.push();
    fixture.finish(1);
    fixture.hit(true, &[]);
    fixture.hit(false, &[]);
    assert_eq!((fixture.tracker.starts, fixture.tracker.calls), (1, vec![Outcome::Raised]));
}

#[test]
fn a_copied_frame_whose_start_was_not_seen_is_a_loss() {
    let mut fixture = Fixture::new();
    fixture.finish(1);
    fixture.hit(true, &[]);
    fixture.hit(false, &[]);
    assert_eq!(fixture.tracker.calls, []);
    assert_eq!(fixture.tracker.losses, [Loss::StartNotSeen]);
}

#[test]
fn a_temporary_reference_leaves_no_entry() {
    let mut fixture = Fixture::new();
    fixture.hit(true, &[]);
    fixture.hit(false, &[]);
    assert_eq!((fixture.tracker.starts, fixture.tracker.losses), (0, vec![]));
}

#[test]
fn a_frame_that_has_the_code_for_an_argument_is_no_open_call() {
    for size in [0x60, 0x90] {
        let mut fixture = Fixture::new();
        fixture.hit(true, &[(THREAD + 8, TOP + size), (TOP, 0x4000), (TOP + 16, 0x4100 - 2)]);
        let key = FrameKey { frame: TOP + size - 0x60, caller: CALLER, code: fixture.site.code };
        assert_eq!(fixture.tracker.phase(&key), phase::TENTATIVE);
    }
}

#[test]
fn a_generator_that_a_frames_clearing_closes_does_not_restart_it() {
    const GENERATOR: u64 = 0x20_0000;
    let mut fixture = Fixture::new();
    fixture.push();
    fixture.finish(0);
    fixture.hit(true, &[(THREAD, GENERATOR), (GENERATOR + 8, CALLER), (GENERATOR + 32, 1)]);
    fixture.hit(false, &[]);
    fixture.hit(false, &[(THREAD, CALLER)]);
    assert_eq!((fixture.tracker.calls, fixture.tracker.losses), (vec![Outcome::Returned], vec![]));
}

#[test]
fn arguments_that_do_not_bind_are_no_call() {
    let mut fixture = Fixture::new();
    fixture.push();
    fixture.hit(false, &[(TOP + 16, BYTECODE - 2), (THREAD + 16, 1)]);
    fixture.push();
    assert_eq!((fixture.tracker.calls, fixture.tracker.losses), (vec![], vec![]));
}

#[test]
fn an_argument_that_does_not_bind_can_take_a_reference_as_it_goes() {
    let mut fixture = Fixture::new();
    fixture.push();
    fixture.refcount += 1;
    fixture.hit(false, &[(TOP + 16, BYTECODE - 2), (THREAD + 16, 1)]);
    assert!(!fixture.tracker.is_in_flight(TOP));
}

#[test]
fn a_frame_that_something_else_ran_is_a_loss() {
    let mut fixture = Fixture::new();
    fixture.push();
    fixture.hit(false, &[(TOP + 16, BYTECODE - 2)]);
    assert_eq!((fixture.tracker.calls.len(), &fixture.tracker.losses[..]), (0, &[Loss::EndNotSeen][..]));
    // An exception at the next fall shows that the arguments never bound.
    fixture.hit(false, &[(THREAD + 16, 1)]);
    assert_eq!(fixture.tracker.losses, []);
}

#[test]
fn a_missed_end_is_a_loss() {
    let mut fixture = Fixture::new();
    fixture.push();
    fixture.finish(0);
    fixture.push();
    assert_eq!(fixture.tracker.losses, [Loss::EndNotSeen]);
}

#[test]
fn a_loop_of_shims_is_given_up_on() {
    let mut fixture = Fixture::new();
    fixture.memory.set(&[(CALLER + 32, 3), (CALLER + 8, CALLER)]);
    assert_eq!(
        handle_hit(&fixture.memory, &mut fixture.tracker, &fixture.site, 1, true, &mut ReadBuffer::default()),
        None
    );
}
