//! Tests of the rule for heap frames, against fake memory.

use super::*;
use crate::fake_memory::FakeMemory;
use crate::watch::fake_tracker::FakeTracker;

const THREAD: u64 = 0x1000;
const CALLER: u64 = 0x20_0000;
const FRAME: u64 = 0x30_0000;
const RETURN: u64 = 2;
const RAISE: u64 = 4;

/// Returns a thread of Python 3.9 in which `CALLER` has just called `FRAME`.
fn started() -> (FakeMemory, FakeTracker, WatchSite) {
    let offsets = PythonOffsets {
        object_type: 8,
        thread_recursion_depth: 8,
        thread_trash_nesting: 16,
        frame_instruction: 16,
        frame_state: 24,
        frame_code: 32,
        executing_state: 1,
        instruction_scale: 1,
        return_opcode: 83,
        ..PythonOffsets::default()
    };
    let site = WatchSite {
        gil_holder: 0x500,
        code: 0x3000,
        bytecode_start: 0x3100,
        frame_type: 0x40,
        offsets,
        ..WatchSite::default()
    };
    let mut memory = FakeMemory::default();
    let mut tracker = FakeTracker::default();
    memory.set(&[
        (0x500, THREAD),
        (THREAD, CALLER),
        (FRAME, 1),
        (FRAME + 8, 0x40),
        (FRAME + 32, 0x3000),
        (0x3100 + RETURN, 83),
    ]);
    handle_rise(&memory, &mut tracker, &site, &[FRAME; 15]).unwrap();
    (memory, tracker, site)
}

#[test]
fn only_a_frame_freed_by_its_own_exit_is_timed() {
    for (nesting, calls, losses) in
        [(1, vec![Outcome::Returned], vec![]), (2, vec![], vec![Loss::EndNotSeen])]
    {
        let (mut memory, mut tracker, site) = started();
        memory.set(&[(FRAME, 0), (FRAME + 16, RETURN), (THREAD + 8, 1), (THREAD + 16, nesting)]);
        handle_fall(&memory, &mut tracker, &site, &[FRAME; 15], 0).unwrap();
        assert_eq!((tracker.calls, tracker.losses), (calls, losses));
    }
}

#[test]
fn a_reference_in_the_frames_own_locals_does_not_end_it() {
    let (mut memory, mut tracker, mut site) = started();
    site.offsets.frame_previous = 40;
    memory.set(&[(FRAME, 0), (FRAME + 16, RETURN), (FRAME + 40, CALLER), (THREAD + 8, 1)]);
    for nesting in [2, 1] {
        memory.set(&[(THREAD + 16, nesting)]);
        handle_fall(&memory, &mut tracker, &site, &[FRAME; 15], 0).unwrap();
    }
    assert_eq!((tracker.calls, tracker.losses), (vec![Outcome::Returned], vec![]));
}

#[test]
fn other_traced_code_as_an_argument_leaves_the_call_alone() {
    let (mut memory, mut tracker, site) = started();
    memory.set(&[(FRAME + 16, u64::MAX)]);
    handle_rise(&memory, &mut tracker, &WatchSite { code: 0x4000, ..site }, &[FRAME; 15]).unwrap();
    assert_eq!((tracker.starts, tracker.losses), (1, vec![]));
}

#[test]
fn a_frame_that_was_spare_all_along_did_not_end() {
    for (old_spare, losses) in [(FRAME, vec![]), (0, vec![Loss::StartNotSeen])] {
        let (mut memory, _, mut site) = started();
        let mut tracker = FakeTracker::default();
        site.offsets.frame_previous = 40;
        memory.set(&[(site.code, FRAME), (FRAME, 0), (FRAME + 40, CALLER), (THREAD + 16, 1)]);
        handle_fall(&memory, &mut tracker, &site, &[0; 15], old_spare).unwrap();
        assert_eq!(tracker.losses, losses);
    }
}

#[test]
fn an_exception_ends_the_call_when_it_reaches_the_caller() {
    for (last, calls) in [(RAISE, vec![Outcome::Raised]), (RETURN, vec![])] {
        let (mut memory, mut tracker, site) = started();
        memory.set(&[(THREAD, FRAME), (FRAME + 16, RAISE), (FRAME + 24, 1)]);
        handle_traceback(&memory, &mut tracker, &site).unwrap();
        assert_eq!(tracker.calls, []);
        memory.set(&[(THREAD, CALLER), (FRAME + 16, last), (FRAME + 24, 0)]);
        handle_traceback(&memory, &mut tracker, &site).unwrap();
        assert_eq!(tracker.calls, calls);
    }
}
