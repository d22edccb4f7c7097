//! The rule for 3.11 and later, where frames lie on a stack of their own.
//!
//! A frame takes its reference to the code just before it is linked into the thread's
//! chain, and drops it just after it is unlinked. So a hit is a start or an end only while
//! an unlinked frame lies on top of the stack.

use super::{CallKey, Ledger, Origin, Site, phase, role};
use crate::calls::Outcome;
use crate::process::Loss;
use crate::python::{Memory, Offsets, field, untag};

/// Shims stack up only through destructors that run while a frame is cleared.
const MAX_SHIMS: usize = 32;
const MAX_GENERATORS: usize = 8;
const TOO_DEEP: u64 = u64::MAX;
const OWNED_BY_THREAD: u32 = 0;
const INSTRUCTION_BYTES: u64 = 2;
/// The stack grows by chunks of whole pages, whose first frame lies just after a header.
const PAGE_BYTES: u64 = 4096;
const CHUNK_HEADER_BYTES: u64 = 32;

/// Holds a part of a thread state, a frame or a code object. A read of 200 bytes costs little more
/// than one of 8, and the reads are most of a hit's time, so each structure is read at once.
pub type Room = [u64; 32];

struct ThreadState {
    current: u64,
    stack_top: u64,
    is_raised: bool,
}

impl ThreadState {
    #[inline(always)]
    fn read(memory: &impl Memory, site: &Site, room: &mut Room) -> Option<Self> {
        let (offsets, first) = (&site.offsets, site.offsets.thread_frame);
        let (top, exception) =
            (offsets.thread_stack_top.wrapping_sub(first), offsets.thread_exception.wrapping_sub(first));
        let start = memory.word(site.gil_holder, 0)?.wrapping_add(first.into());
        memory.copy(start, room, top.max(exception).wrapping_add(8)).then_some(())?;
        let current = match offsets.thread_has_cframe {
            0 => room[0],
            _ => memory.word(room[0], offsets.cframe_frame)?,
        };
        Some(Self { current, stack_top: field(room, top), is_raised: field(room, exception) != 0 })
    }
}

/// Judges a hit on which the `refcount` `rose`, or any other. `None`: memory was unreadable.
#[inline(always)]
pub fn judge(
    memory: &impl Memory,
    ledger: &mut impl Ledger,
    site: &Site,
    (refcount, rose): (u32, bool),
    room: &mut Room,
) -> Option<()> {
    let offsets = &site.offsets;
    let ThreadState { current, stack_top, is_raised } = ThreadState::read(memory, site, room)?;
    let (caller, owner) = skip_shims(memory, site, current, room)?;
    let linked = linked_end(memory, offsets, (caller, owner), room)?;
    if stack_top == 0 || linked == stack_top {
        return Some(());
    }

    let top = stack_top.wrapping_sub(site.frame_size);
    // A smaller frame at the start of a stack chunk puts `top` outside mapped memory, which reads as zeros.
    memory.copy(top, room, offsets.frame_instruction.wrapping_add(8));
    let key = CallKey { frame: top, caller, code: site.code };
    let noted = ledger.phase(&key);
    // The unlinked frame may be another's: one that is given the code for an argument, or one
    // whose clearing closes a generator that touches the code.
    let is_being_cleared = || owner != OWNED_BY_THREAD && noted != phase::OPEN && ledger.is_in_flight(top);
    let is_sure =
        rose && is_next(memory, site, top, linked) && !is_anothers(site, room) && !is_being_cleared();
    let start = if is_sure { phase::OPEN } else { phase::TENTATIVE };
    let origin = Origin { refcount, ..Origin::default() };
    if noted == phase::ENDED {
        if rose {
            ledger.note(&key, start, &origin);
        } else if ledger.find(&key)?.origin.code != 0 && is_raised {
            ledger.take_back(Loss::EndNotSeen);
            ledger.note(&key, phase::ENDED, &Origin::default());
        }
        return Some(());
    }

    let instruction = field(room, offsets.frame_instruction);
    let never_ran = site.bytecode_start.wrapping_sub(instruction) <= INSTRUCTION_BYTES;
    // The code pointer is no help here: 3.14 clears that first.
    let has_run = (site.bytecode_start + 1..site.bytecode_end).contains(&instruction);
    let finished = has_run && field(room, offsets.frame_previous) == current;
    // A note that was no call is left behind when a real one begins there, under another caller.
    let is_open = noted == phase::OPEN && (finished && !rose || ledger.is_in_flight(top));
    // The code object can be an argument too, and binding it changes the count again. If binding
    // has failed, the count says nothing: an argument's destructor may have raised it.
    let is_binding = is_open && never_ran && site.role == role::REFCOUNT && (rose || !is_raised);
    if is_binding && ledger.find(&key)?.origin.refcount <= refcount {
        return Some(());
    }
    if rose && !(finished && is_being_copied(memory, site, room, current)) {
        if is_open && has_run {
            ledger.lose(Loss::EndNotSeen);
        }
        ledger.note(&key, start, &origin);
        return Some(());
    }

    if finished && noted == phase::NONE {
        ledger.end_without_start(&key);
    } else if finished {
        ledger.end(&key, Some(Outcome::of(is_raised)));
    } else if is_open && never_ran && !is_raised {
        // Another evaluator ran it. Or it did not bind, and this fall is in an argument's destructor,
        // which hides the exception. Its own fall will then follow, and find this mark.
        ledger.lose(Loss::EndNotSeen);
        ledger.note(&key, phase::ENDED, &Origin { code: site.code, ..Origin::default() });
    } else if is_open {
        // No call took place if the arguments did not bind, if the recursion limit was
        // reached, or if this is another function's frame, with the code for an argument.
        if has_run {
            ledger.lose(Loss::EndNotSeen);
        }
        ledger.end(&key, None);
    }
    Some(())
}

/// Whether `top` is where a new frame would go, after the `linked` ones.
#[inline(always)]
fn is_next(memory: &impl Memory, site: &Site, top: u64, linked: u64) -> bool {
    let is_trampoline = |frame| memory.word(frame, site.offsets.frame_function).map(untag) == Some(site.none);
    top == linked
        || linked != TOO_DEEP
            && (top % PAGE_BYTES <= CHUNK_HEADER_BYTES || site.none != 0 && is_trampoline(linked))
}

/// Whether the `top` frame is set up for other code, which has yet to run.
#[inline(always)]
fn is_anothers(site: &Site, top: &Room) -> bool {
    let code = untag(field(top, site.offsets.frame_code));
    let bytecode = code.wrapping_add(site.bytecode_start.wrapping_sub(site.code));
    code != site.code
        && bytecode.wrapping_sub(field(top, site.offsets.frame_instruction)) <= INSTRUCTION_BYTES
}

/// Reads a frame, without its locals, and returns its owner.
#[inline(always)]
fn read_frame(memory: &impl Memory, offsets: &Offsets, frame: u64, room: &mut Room) -> Option<u32> {
    memory.copy(frame, room, offsets.frame_locals).then(|| (field(room, offsets.frame_owner) as u8).into())
}

/// The first frame from `frame` down that runs Python code, which is left in `room`, and its owner.
/// Shims are linked between a call's start and its end, so only this frame is the same at both.
#[inline(always)]
fn skip_shims(memory: &impl Memory, site: &Site, mut frame: u64, room: &mut Room) -> Option<(u64, u32)> {
    let offsets = &site.offsets;
    for _ in 0..=MAX_SHIMS {
        if frame == 0 {
            return Some((0, OWNED_BY_THREAD));
        }
        let owner = read_frame(memory, offsets, frame, room)?;
        let is_shim = offsets.first_shim_owner != 0 && owner >= offsets.first_shim_owner
            || site.none != 0 && untag(field(room, offsets.frame_function)) == site.none;
        if !is_shim {
            return Some((frame, owner));
        }
        frame = field(room, offsets.frame_previous);
    }
    None
}

/// Where the topmost linked frame on the data stack ends, from the `frame` in `room` down.
/// Generators' frames lie elsewhere.
#[inline(always)]
fn linked_end(
    memory: &impl Memory,
    offsets: &Offsets,
    (mut frame, mut owner): (u64, u32),
    room: &mut Room,
) -> Option<u64> {
    let mut generators = 0;
    while frame != 0 && owner != OWNED_BY_THREAD {
        if generators == MAX_GENERATORS {
            return Some(TOO_DEEP);
        }
        generators += 1;
        frame = field(room, offsets.frame_previous);
        if frame != 0 {
            owner = read_frame(memory, offsets, frame, room)?;
        }
    }
    if frame == 0 {
        return Some(0);
    }
    let sizes = untag(field(room, offsets.frame_code)).wrapping_add(offsets.code_stack_size.into());
    let local_count = offsets.code_local_count.wrapping_sub(offsets.code_stack_size);
    memory.copy(sizes, room, local_count.wrapping_add(4)).then_some(())?;
    let slots = u64::from(room[0] as u32) + u64::from(field(room, local_count) as u32);
    Some(frame.wrapping_add(u64::from(offsets.frame_locals) + 8 * slots))
}

/// Whether a rise is the finished `top` frame being copied to outlive its call, as in a traceback.
/// A new frame looks finished too, for it lies on the remains of the last one.
#[inline(always)]
fn is_being_copied(memory: &impl Memory, site: &Site, top: &Room, current: u64) -> bool {
    let offsets = &site.offsets;
    if offsets.copy_raises_refcount == 0 {
        return false;
    }
    if offsets.frame_stack_depth == 0 {
        // Remains have lost their code pointer.
        untag(field(top, offsets.frame_code)) == site.code
    } else {
        // A frame's depth is -1 while it runs, as a caller that is pushing still does.
        memory.int(current, offsets.frame_stack_depth).is_some_and(|depth| depth >= 0)
    }
}

/// Whether the fields that are read together lie as the rule expects.
pub fn fits(offsets: &Offsets) -> bool {
    let follows = |first: u32, next: u32| (first..=first + size_of::<Room>() as u32 - 8).contains(&next);
    follows(offsets.thread_frame, offsets.thread_stack_top)
        && follows(offsets.thread_frame, offsets.thread_exception)
        && follows(offsets.code_stack_size, offsets.code_local_count)
        && follows(0, offsets.frame_locals)
        && offsets.frame_code.max(offsets.frame_previous) < offsets.frame_instruction
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakeLedger, FakeMemory};
    use super::*;

    const THREAD: u64 = 0x1000;
    const CALLER: u64 = 0x8000;
    const TOP: u64 = CALLER + 0x40;
    const BYTECODE: u64 = 0x3100;

    /// A 3.12 thread in which `CALLER` runs.
    struct Scene {
        memory: FakeMemory,
        ledger: FakeLedger,
        site: Site,
        refcount: u32,
    }

    impl Scene {
        fn new() -> Self {
            let offsets = Offsets {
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
                ..Offsets::default()
            };
            let site = Site {
                gil_holder: 0x500,
                code: 0x3000,
                bytecode_start: BYTECODE,
                bytecode_end: BYTECODE + 20,
                frame_size: 0x60,
                offsets,
                ..Site::default()
            };
            let mut memory = FakeMemory::default();
            memory.set(&[(0x500, THREAD), (THREAD, CALLER), (THREAD + 8, TOP), (CALLER, 0x2000)]);
            Self { memory, ledger: FakeLedger::default(), site, refcount: 5 }
        }

        fn hit(&mut self, rose: bool, stores: &[(u64, u64)]) {
            self.memory.set(stores);
            self.refcount = if rose { self.refcount + 1 } else { self.refcount - 1 };
            judge(&self.memory, &mut self.ledger, &self.site, (self.refcount, rose), &mut Room::default())
                .unwrap();
        }

        fn push(&mut self) {
            self.hit(true, &[(THREAD + 8, TOP + 0x60), (THREAD + 16, 0), (CALLER + 24, u64::MAX)]);
        }

        fn finish(&mut self, exception: u64) {
            let unlinked = [(THREAD + 8, TOP + 0x60), (TOP + 8, CALLER), (TOP + 16, BYTECODE + 6)];
            self.memory.set(&unlinked);
            self.memory.set(&[(THREAD + 16, exception), (CALLER + 24, 2)]);
        }
    }

    #[test]
    fn a_call_on_the_remains_of_an_unseen_one_is_timed() {
        let mut scene = Scene::new();
        scene.finish(0);
        scene.push();
        scene.finish(0);
        scene.hit(false, &[]);
        scene.hit(false, &[]);
        assert_eq!(scene.ledger.calls, [Outcome::Returned]);
        assert_eq!(scene.ledger.losses, []);
    }

    #[test]
    fn a_copied_frame_does_not_restart_its_call() {
        let mut scene = Scene::new();
        scene.push();
        scene.finish(1);
        scene.hit(true, &[]);
        scene.hit(false, &[]);
        assert_eq!((scene.ledger.starts, scene.ledger.calls), (1, vec![Outcome::Raised]));
    }

    #[test]
    fn a_copied_frame_whose_start_was_not_seen_is_a_loss() {
        let mut scene = Scene::new();
        scene.finish(1);
        scene.hit(true, &[]);
        scene.hit(false, &[]);
        assert_eq!(scene.ledger.calls, []);
        assert_eq!(scene.ledger.losses, [Loss::StartNotSeen]);
    }

    #[test]
    fn a_passing_reference_leaves_no_note() {
        let mut scene = Scene::new();
        scene.hit(true, &[]);
        scene.hit(false, &[]);
        assert_eq!((scene.ledger.starts, scene.ledger.losses), (0, vec![]));
    }

    #[test]
    fn a_frame_that_has_the_code_for_an_argument_is_no_open_call() {
        for size in [0x60, 0x90] {
            let mut scene = Scene::new();
            scene.hit(true, &[(THREAD + 8, TOP + size), (TOP, 0x4000), (TOP + 16, 0x4100 - 2)]);
            let key = CallKey { frame: TOP + size - 0x60, caller: CALLER, code: scene.site.code };
            assert_eq!(scene.ledger.phase(&key), phase::TENTATIVE);
        }
    }

    #[test]
    fn a_generator_that_a_frames_clearing_closes_does_not_restart_it() {
        const GENERATOR: u64 = 0x20_0000;
        let mut scene = Scene::new();
        scene.push();
        scene.finish(0);
        scene.hit(true, &[(THREAD, GENERATOR), (GENERATOR + 8, CALLER), (GENERATOR + 32, 1)]);
        scene.hit(false, &[]);
        scene.hit(false, &[(THREAD, CALLER)]);
        assert_eq!((scene.ledger.calls, scene.ledger.losses), (vec![Outcome::Returned], vec![]));
    }

    #[test]
    fn arguments_that_do_not_bind_are_no_call() {
        let mut scene = Scene::new();
        scene.push();
        scene.hit(false, &[(TOP + 16, BYTECODE - 2), (THREAD + 16, 1)]);
        scene.push();
        assert_eq!((scene.ledger.calls, scene.ledger.losses), (vec![], vec![]));
    }

    #[test]
    fn an_argument_that_does_not_bind_can_take_a_reference_as_it_goes() {
        let mut scene = Scene::new();
        scene.push();
        scene.refcount += 1;
        scene.hit(false, &[(TOP + 16, BYTECODE - 2), (THREAD + 16, 1)]);
        assert!(!scene.ledger.is_in_flight(TOP));
    }

    #[test]
    fn a_frame_that_something_else_ran_is_a_loss() {
        let mut scene = Scene::new();
        scene.push();
        scene.hit(false, &[(TOP + 16, BYTECODE - 2)]);
        assert_eq!((scene.ledger.calls.len(), &scene.ledger.losses[..]), (0, &[Loss::EndNotSeen][..]));
        // An exception at the next fall shows that it never bound.
        scene.hit(false, &[(THREAD + 16, 1)]);
        assert_eq!(scene.ledger.losses, []);
    }

    #[test]
    fn a_missed_end_is_a_loss() {
        let mut scene = Scene::new();
        scene.push();
        scene.finish(0);
        scene.push();
        assert_eq!(scene.ledger.losses, [Loss::EndNotSeen]);
    }

    #[test]
    fn a_loop_of_shims_is_given_up_on() {
        let mut scene = Scene::new();
        scene.memory.set(&[(CALLER + 32, 3), (CALLER + 8, CALLER)]);
        assert_eq!(
            judge(&scene.memory, &mut scene.ledger, &scene.site, (1, true), &mut Room::default()),
            None
        );
    }
}
