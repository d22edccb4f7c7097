//! Tests of call accounting, against fake tables.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::spare::CALLS_WITHOUT_SPARE;
use super::tree::{PathNode, PathTable};
use super::{
    CallEvent, CallTables, CallTracker, GreenletTable, InFlightCall, Outcome, ParkedGreenlet, TracedThread,
    flag, token,
};
use crate::clock::SchedInfo;
use crate::process::Loss;

#[derive(Default)]
struct FakeTables {
    calls: RefCell<HashMap<u64, Rc<RefCell<InFlightCall>>>>,
    paths: RefCell<HashMap<u64, PathNode>>,
    parked: RefCell<HashMap<u64, ParkedGreenlet>>,
    events: RefCell<Vec<CallEvent>>,
    losses: RefCell<Vec<Loss>>,
}

impl PathTable for &FakeTables {
    fn path(&self, id: u64) -> Option<PathNode> {
        self.paths.borrow().get(&id).copied()
    }

    fn add_path(&self, id: u64, path: &PathNode) -> bool {
        self.paths.borrow_mut().insert(id, *path).is_none()
    }
}

impl CallTables for &FakeTables {
    fn with_call<R>(&self, token: u64, change: impl FnOnce(&mut InFlightCall) -> R) -> Option<R> {
        let call = Rc::clone(self.calls.borrow().get(&token)?);
        Some(change(&mut call.borrow_mut()))
    }

    fn insert(&self, token: u64, call: &InFlightCall) -> bool {
        self.calls.borrow_mut().insert(token, Rc::new(RefCell::new(*call)));
        true
    }

    fn remove(&self, token: u64) {
        self.calls.borrow_mut().remove(&token);
    }

    fn report(&self, fill: impl FnOnce(&mut CallEvent)) {
        let mut event = CallEvent::default();
        fill(&mut event);
        self.events.borrow_mut().push(event);
    }

    fn report_step(&self, _: &mut TracedThread, _: u64, _: &InFlightCall, _: u64, _: bool) {}

    fn count_loss(&self, cause: Loss) {
        self.losses.borrow_mut().push(cause);
    }
}

impl GreenletTable for &FakeTables {
    fn park(&self, greenlet: u64, parked: &ParkedGreenlet) -> bool {
        self.parked.borrow_mut().insert(greenlet, *parked).is_none()
    }

    fn unpark(&self, greenlet: u64) -> Option<ParkedGreenlet> {
        self.parked.borrow_mut().remove(&greenlet)
    }
}

/// Runs a script of events, ten nanoseconds apart, and returns the reported calls and the losses.
///
/// In a word such as `+a1`, the letter is a function and the digit is its frame. The first character is the
/// event:
/// - `+` enters, `-` exits, `~` awaits, `^` yields and `>` resumes.
/// - `@12` switches from greenlet 1 to greenlet 2, and `v12` does so when 2 is a child of 1.
/// - `z` sleeps for four nanoseconds, and `!` begins a new generation.
fn play(script: &str) -> (Vec<CallEvent>, Vec<Loss>) {
    let tables = FakeTables::default();
    let mut thread = TracedThread::default();
    let mut generation = 1;
    for (word, now_ns) in script.split(' ').map(str::as_bytes).zip((10..).step_by(10)) {
        let mut tracker = CallTracker::new(&tables, &mut thread, now_ns, generation);
        let call = || token(word[2].into(), word[1].into());
        match word[0] {
            b'+' => tracker.enter(call(), 0, 0),
            b'-' => _ = tracker.exit(call(), Outcome::Returned),
            b'~' => tracker.suspend(call(), true),
            b'^' => tracker.suspend(call(), false),
            b'>' => tracker.resume(call()),
            b'@' | b'v' => tracker.switch(word[1].into(), word[2].into(), word[0] == b'v'),
            b'!' => generation += 1,
            _ => {
                thread.clock.switch_out(now_ns, false, SchedInfo::default());
                thread.clock.wake(now_ns + 4);
                thread.clock.switch_in(now_ns + 4);
                thread.clock.account_off_cpu(now_ns + 4, SchedInfo::default(), &mut 0);
            }
        }
    }
    (tables.events.take(), tables.losses.take())
}

/// Returns the wall, self, suspended and blocked time of each call in a script.
fn times(script: &str) -> Vec<[u64; 4]> {
    let (events, losses) = play(script);
    assert_eq!(losses, []);
    events.iter().map(|call| [call.wall_ns, call.self_ns, call.suspended_ns, call.blocked_ns]).collect()
}

#[test]
fn a_suspended_call_is_charged_nothing_that_others_do() {
    assert_eq!(times("+a1 z ~a1 z z >a1 -a1"), [[60, 60, 30, 4]]);
    assert_eq!(times("+a1 z @12 +a2 z @21 -a1 @12 -a2"), [[60, 60, 30, 4], [50, 50, 20, 4]]);
}

#[test]
fn an_awaited_child_is_inside_its_parent_all_the_time_and_a_generator_only_while_it_runs() {
    assert_eq!(times("+a1 +b2 ~b2 ~a1 >a1 >b2 -b2 -a1")[1], [70, 20, 10, 0]);
    assert_eq!(times("+a1 +b2 ^b2 z z >b2 -b2 -a1")[1], [70, 50, 0, 8]);
}

#[test]
fn a_call_in_a_child_greenlet_is_inside_the_call_that_switched_there() {
    let calls = times("+a1 v12 +b2 @21 ~a1 >a1 v12 -b2 @21 -a1");
    assert_eq!([&calls[0][..2], &calls[1][..2]], [[50, 50], [90, 40]]);
}

#[test]
fn a_hub_does_not_make_its_workers_children_of_the_call_that_switched_to_it() {
    assert_eq!(times("+a1 v12 v23 +b2 -b2 @32 @21 -a1")[1][..2], [70, 70]);
}

#[test]
fn children_that_overlap_are_subtracted_once() {
    assert_eq!(times("+a1 +b2 ~b2 +b3 ~b3 >b2 -b2 >b3 -b3 -a1")[2][..2], [90, 20]);
}

#[test]
fn recursion_is_marked_and_adds_no_depth() {
    let (calls, _) = play("+a1 +b2 +a3 +b4 +b5 -b5 -b4 -a3 -b2 -a1");
    let recursive: Vec<bool> = calls.iter().map(|call| call.has(flag::RECURSIVE)).collect();
    assert_eq!(recursive, [true, true, true, false, false]);
    assert!(calls[..4].iter().all(|call| call.path == calls[3].path && call.path != calls[4].path));
    assert_eq!(calls.iter().map(|call| call.self_ns).sum::<u64>(), calls[4].wall_ns);
}

#[test]
fn a_missed_event_gives_no_wrong_figure() {
    assert_eq!(play("+a1 ! -a1"), (vec![], vec![]));
    for script in ["+a1 >a1 -a1", "+a1 @12 -a1"] {
        assert!(play(script).0[0].has(flag::WALL_TIME_ONLY));
    }
    assert_eq!(play("+a1 +a1 -a1").1, [Loss::EndNotSeen]);
}

#[test]
fn only_a_thread_that_has_made_many_calls_keeps_an_entry_and_only_its_own() {
    let tables = FakeTables::default();
    let [mut first, mut second] = [1, 2].map(|id| {
        let mut thread = TracedThread::default();
        thread.clock.set_thread(id);
        thread
    });
    let entries_after = |thread: &mut TracedThread, calls| {
        for _ in 0..calls {
            let mut tracker = CallTracker::new(&tables, thread, 10, 1);
            tracker.enter(token(1, 1), 0, 0);
            assert!(tracker.exit(token(1, 1), Outcome::Returned));
        }
        tables.calls.borrow().len()
    };
    assert_eq!(entries_after(&mut first, CALLS_WITHOUT_SPARE), 0);
    assert_eq!(entries_after(&mut first, 1), 1);
    assert_eq!(entries_after(&mut second, CALLS_WITHOUT_SPARE + 1), 1);
    let left = [first, second].map(|mut exiting| {
        exiting.replace_spare(&&tables, 0);
        tables.calls.borrow().len()
    });
    assert_eq!(left, [1, 0]);
}
