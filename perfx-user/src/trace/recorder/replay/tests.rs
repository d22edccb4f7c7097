//! Writes events as a helper would, and checks the calls that the replay makes of them.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use perfx_common::calls::{CallEvent, flag, token};
use perfx_common::hook::action;
use perfx_common::ring::{CHUNKS, EVENTS_PER_CHUNK, Event, LaneWriter, MAX_CHUNKS_PER_RING};
use perfx_common::telemetry::marks::{SchedulerRecord, record};

use super::*;
use crate::fuzz::{self, Rng};
use crate::sys::arena::{MappedArena, create_memfd};
use crate::trace::backend::Backend;
use crate::trace::backend::fake::FakeBackend;
use crate::trace::ids::FunctionId;
use crate::trace::recorder::{ArenaOrigin, Recorder, TickSource, TimeSource, WindowEnd};

const PROCESS: ProcessKey = ProcessKey(7);
const THREAD: u32 = 7;
const OUTER: u64 = 0x1000;
const INNER: u64 = 0x2000;

/// The kernel's records that have not been read yet.
#[derive(Clone, Default)]
struct KernelRecords(Arc<Mutex<VecDeque<SchedulerRecord>>>);

impl RecordStream for KernelRecords {
    fn read(&mut self, _limit: usize, handle: &mut dyn FnMut(&[u8])) {
        lock(&self.0).drain(..).for_each(|record| handle(bytemuck::bytes_of(&record)));
    }
}

/// A process with a helper, and the replay that reads its ring. Times count from `start_ns`.
struct Recording {
    file: File,
    memory: MappedArena,
    writers: [LaneWriter; 2],
    kernel: KernelRecords,
    recorder: Recorder,
    replay: Replay,
    start_ns: u64,
}

impl Recording {
    fn start(time_source: TimeSource) -> Self {
        let file = create_memfd().unwrap();
        let recorder = Recorder::new(TickSource::MONOTONIC);
        let origin = ArenaOrigin { process: PROCESS, version: 0, time_source, _scheduler: None };
        recorder.rings.add_arena(MappedArena::map(&file).unwrap(), origin);
        let kernel = KernelRecords::default();
        let options = ReplayOptions { chosen_functions: None, explains: true, keeps_order: false };
        let mut recording = Self {
            memory: MappedArena::map(&file).unwrap(),
            writers: [LaneWriter::NEW; 2],
            replay: recorder.replay(Box::new(kernel.clone()), options),
            file,
            kernel,
            recorder,
            start_ns: monotonic_ns(),
        };
        recording.memory.claim_ring(|ring| ring.pid.store(THREAD, Relaxed));
        recording.write(0, action::THREAD, THREAD.into(), 0);
        recording
    }

    /// Writes an event, unless the ring is full.
    fn write(&mut self, lane: usize, action: u8, subject: u64, at_ns: u64) -> bool {
        let writer = &mut self.writers[lane];
        let has_room = writer.has_room(1) || writer.grow(&self.memory, 0, lane);
        if has_room {
            writer.push(&self.memory, Event::new(action, subject, self.start_ns + at_ns));
            writer.publish(&self.memory.ring(0).lanes[lane]);
        }
        has_room
    }

    /// Writes events to the first lane. Each is an action, the frame of a call of function 0, and a time.
    fn write_calls(&mut self, events: &[(u8, u64, u64)]) {
        for &(action, frame, at_ns) in events {
            assert!(self.write(0, action, token(frame, 0), at_ns));
        }
    }

    fn switch(&self, record: u32, at_ns: u64, blocked_ns: u64) {
        let at_ns = self.start_ns + at_ns;
        let header = MarkHeader { record, process: PROCESS.0, thread: THREAD, at_ns, ..Default::default() };
        lock(&self.kernel.0).push_back(SchedulerRecord { header, blocked_ns, ..Default::default() });
    }

    /// Replays all that can be replayed, and returns the completed calls.
    fn read(&mut self) -> Vec<CallEvent> {
        // The replay handles no event until it has an anchor of the clock that is later than the event.
        let due_ns = monotonic_ns() + 1_000_000;
        while monotonic_ns() < due_ns {}
        let mut calls = Vec::new();
        loop {
            self.replay.read(0, &mut |bytes| {
                if bytes.starts_with(&record::CALL.to_ne_bytes()) {
                    calls.push(bytemuck::pod_read_unaligned(bytes));
                }
            });
            if self.replay.backlog() != Backlog::Ready {
                return calls;
            }
        }
    }

    fn losses(&self, cause: Loss) -> u64 {
        self.recorder.totals().losses[cause as usize]
    }
}

fn wall_times(calls: &[CallEvent]) -> Vec<u64> {
    calls.iter().map(|call| call.wall_ns).collect()
}

#[test]
fn a_wait_goes_to_the_calls_around_it_even_if_the_kernel_reports_its_end_late() {
    let mut recording = Recording::start(TimeSource::Scheduler);
    recording.replay.wait_record_timeout_ns = u64::MAX;
    recording.write_calls(&[
        (action::ENTER, OUTER, 100),
        (action::ENTER, INNER, 200),
        (action::RAISE, INNER, 900),
        (action::RETURN, OUTER, 1_100),
    ]);
    recording.switch(record::OFF_CPU, 300, 0);
    assert_eq!(wall_times(&recording.read()), [0; 0]);
    recording.switch(record::ON_CPU, 800, 500);
    let calls = recording.read();
    assert_eq!(calls.iter().map(CallEvent::cpu_ns).collect::<Vec<_>>(), [200, 500]);
    assert_eq!(calls.iter().map(|call| call.self_ns).collect::<Vec<_>>(), [700, 300]);
    assert_eq!(calls.iter().map(|call| call.has(flag::RAISED)).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_wait_whose_end_is_never_reported_leaves_only_the_wall_time() {
    let mut recording = Recording::start(TimeSource::Scheduler);
    recording.replay.wait_record_timeout_ns = 0;
    recording.write_calls(&[(action::ENTER, OUTER, 100), (action::RETURN, OUTER, 900)]);
    recording.switch(record::OFF_CPU, 300, 0);
    let [call] = recording.read()[..] else { panic!("there is one call") };
    assert_eq!((call.wall_ns, call.has(flag::WALL_TIME_ONLY)), (800, true));
}

#[test]
fn without_the_scheduler_the_cpu_clock_gives_the_time_off_the_cpu() {
    let mut recording = Recording::start(TimeSource::CpuClock);
    recording.write(0, action::CPU_TIME, 5_000, 1_000);
    recording.write_calls(&[(action::ENTER, OUTER, 1_001)]);
    recording.write(0, action::CPU_TIME, 15_000, 51_000);
    recording.write_calls(&[(action::RETURN, OUTER, 51_001)]);
    let [call] = recording.read()[..] else { panic!("there is one call") };
    assert_eq!((call.wall_ns, call.cpu_ns()), (50_000, 10_000));
    assert!(call.has(flag::CPU_TIME_ONLY));
}

#[test]
fn a_call_whose_thread_changes_lanes_is_merged_by_time() {
    let mut recording = Recording::start(TimeSource::None);
    recording.write_calls(&[(action::ENTER, OUTER, 100), (action::RETURN, INNER, 350)]);
    recording.write(1, action::THREAD, THREAD.into(), 200);
    recording.write(1, action::ENTER, token(INNER, 0), 200);
    recording.write(1, action::RETURN, token(OUTER, 0), 400);
    assert_eq!(wall_times(&recording.read()), [150, 300]);
}

#[test]
fn a_full_ring_is_read_whole_and_its_chunks_are_used_again() {
    let mut recording = Recording::start(TimeSource::None);
    let capacity = u64::from(MAX_CHUNKS_PER_RING) * EVENTS_PER_CHUNK;
    let mut events = 0;
    // More events pass through the ring than the whole pool of chunks could hold.
    while events < CHUNKS as u64 * EVENTS_PER_CHUNK {
        let before = events;
        let action = |events| if events % 2 == 0 { action::ENTER } else { action::RETURN };
        while recording.write(0, action(events), token(OUTER, 0), 1 + events) {
            events += 1;
        }
        assert!((capacity - EVENTS_PER_CHUNK..=capacity).contains(&(events - before)));
        assert_eq!(recording.read().len() as u64, events / 2 - before / 2);
    }
}

#[test]
fn a_gap_cuts_the_open_calls_and_an_overflow_loses_them_and_neither_gives_a_duration() {
    let mut recording = Recording::start(TimeSource::None);
    recording.write_calls(&[
        (action::ENTER, OUTER, 100),
        (action::GAP, 0, 300),
        (action::RETURN, OUTER, 400),
        (action::ENTER, OUTER, 500),
        (action::OVERFLOW, 0, 600),
        (action::ENTER, INNER, 700),
        (action::RETURN, INNER, 750),
        (action::ENTER, OUTER, 800),
    ]);
    recording.recorder.rings.close_window(PROCESS, recording.start_ns + 1_000, WindowEnd::ProcessEnded);
    assert_eq!(wall_times(&recording.read()), [50]);
    assert_eq!(recording.losses(Loss::RingBufferFull), 1);
    let unended = recording.recorder.totals().unended[&FunctionId(0)];
    assert_eq!((unended.cut_calls, unended.longest_cut_ns, unended.open_calls), (1, 200, 1));
    assert_eq!(recording.memory.chunks_held.load(Relaxed), 0);
}

/// Overwrites a few bytes in one part of the arena, as the target can at any time.
fn damage(random: &mut Rng, recording: &Recording) {
    fn place<T: ?Sized>(part: &T) -> (usize, usize) {
        (std::ptr::from_ref(part).addr(), size_of_val(part))
    }
    let memory = &*recording.memory;
    let ring = memory.ring(random.usize(..2));
    let (address, length) = match random.u8(..12) {
        0 => place(&ring.lanes[0].written),
        1 => place(&ring.lanes[..3]),
        2 => place(&ring.lanes_used),
        3 => place(&ring.dropped),
        4 => place(&ring.unwritten_gap),
        5 => place(&ring.requests[..2]),
        6 => place(&memory.links[..4]),
        7 => place(&memory.holders[..4]),
        8 => {
            memory.claim_ring(|_| {});
            place(&ring.pid)
        }
        _ => place(&memory.chunks[0][..256]),
    };
    let offset = (address - place(memory).0) as u64;
    let mut bytes = vec![0; length];
    recording.file.read_exact_at(&mut bytes, offset).unwrap();
    fuzz::overwrite(random, &mut bytes);
    recording.file.write_all_at(&bytes, offset).unwrap();
}

#[test]
fn fuzz_the_ring() {
    fuzz::run(300, |random| {
        let sources = [TimeSource::Scheduler, TimeSource::CpuClock, TimeSource::None];
        let mut recording = Recording::start(*fuzz::pick(random, &sources));
        let backend = FakeBackend::default();
        let last_action = *fuzz::pick(random, &[action::CLOSE_EARLIER, action::CPU_TIME, 0x7f]);
        let mut at_ns = 0;
        for _ in 0..3 {
            for _ in 0..1 << random.u32(..12) {
                at_ns += random.u64(..50);
                let frame = token(0x1000 * random.u64(..4), random.u16(..2));
                let subject = if random.u8(..200) == 0 { fuzz::number(random, frame) } else { frame };
                recording.write(random.usize(..2), random.u8(..=last_action), subject, at_ns);
                if random.u8(..50) == 0 {
                    recording.switch(record::OFF_CPU, at_ns, 0);
                    recording.switch(record::ON_CPU, at_ns + 40, random.u64(..40));
                }
            }
            for _ in 0..random.u8(..3) {
                damage(random, &recording);
            }
            recording.recorder.rings.poll(backend.processes());
            for call in recording.read() {
                assert!(call.cpu_ns() <= call.wall_ns && call.self_ns <= call.wall_ns);
            }
        }
        recording.recorder.rings.close_window(PROCESS, monotonic_ns(), WindowEnd::ProcessEnded);
        recording.read();
        recording.losses(Loss::UnexpectedState) == 0
    });
}
