//! Samples whole processes, for `perfx top`. It arms no probe and follows no context switch: a
//! timer finds the threads that are running, and perfx itself looks at those that are asleep.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use perfx_common::process::{Loss, MAX_PROCESSES, Notice, notice};
use perfx_common::python::current_frame;
use perfx_common::telemetry::Landmarks;
use perfx_common::telemetry::stack::{Frame, MAX_FRAMES};
use perfx_results::error::{Context, Error, Result};
use perfx_results::model::Ending;

use super::backend::bpf::loader::Kernel;
use super::backend::bpf::telemetry::sampler::Sampler;
use super::backend::bpf::telemetry::{NO_TYPES, jitter};
use super::registry::Registry;
use super::session::Signals;
use crate::cpython::{Heap, READS_PER_LOOKUP, Runtime, stacks};
use crate::process::{Pid, Process};

const SCAN: Duration = Duration::from_millis(500);
/// A new process is looked for at each tick for this long, since its interpreter has yet to start.
const STARTING: Duration = Duration::from_millis(200);
const NOTICES_PER_TICK: usize = 4_096;
/// Looking at sleepers takes at most one part in this many of perfx's time, and so does scanning.
const THRIFT: u32 = 10;

/// Hears what the survey finds.
pub trait Listener {
    /// A record from the kernel.
    fn record(&mut self, bytes: &[u8]);
    /// A sample of a sleeping thread, which stands for `time`. The process is a key and a version.
    fn asleep(&mut self, process: (u64, u32), nap: &Nap, time: Duration);
    /// The process is about to be forgotten, or the survey is over.
    fn part_with(&mut self, runtime: &Runtime);
}

/// Follows a survey as it runs. It must not block.
pub trait Watcher<L> {
    fn started(&mut self, survey: &Survey);
    /// After each round of samples. False ends the survey.
    fn goes_on(&mut self, survey: &Survey, listener: &L) -> bool;
    /// Stops perfx, as Ctrl-Z asks, and returns once it has been continued.
    fn suspend(&mut self);
}

/// A thread that has been found asleep in one place.
#[derive(Default)]
pub struct Nap {
    pub frames: Vec<Frame>,
    pub is_cut: bool,
}

#[derive(Default)]
struct Sleeper {
    /// As the process numbers it.
    id: Option<u32>,
    state: u64,
    /// The scheduler's counts when `nap` began. While they stay the same, so does its stack.
    counts: Option<Vec<u8>>,
    nap: Nap,
}

struct Subject {
    process: Process,
    key: u64,
    runtime: Runtime,
    landmarks: Landmarks,
    threads: HashMap<Pid, Sleeper>,
    swept: Instant,
}

pub struct Survey {
    kernel: Kernel,
    ring: RingBuf<MapData>,
    notices: RingBuf<MapData>,
    /// How often the sleepers were looked at.
    pub sweeps: u64,
    pub root: Process,
    most_processes: usize,
    subjects: BTreeMap<Pid, Subject>,
    pub registry: Registry,
    /// How many Python processes there have been, and the first one's version.
    pub processes: u64,
    pub python: String,
}

impl Survey {
    pub fn new(root: Process, follows_children: bool) -> Result<Self> {
        let kernel = Kernel::load(None)?;
        if kernel.layout.pthread == 0 {
            return Err(Error::refusal(NO_TYPES, "use a distribution's standard kernel"));
        }
        kernel.processes.remove(kernel.own);
        let mut tracepoints = ["sched_process_exit", "sched_process_exec"]
            .into_iter()
            .chain(follows_children.then_some("task_newtask"));
        tracepoints.try_for_each(|name| kernel.follow(name, name))?;
        let mut survey = Self {
            notices: kernel.take_ring("NOTICES")?,
            sweeps: 0,
            ring: kernel.take_ring("CALLS")?,
            kernel,
            root,
            most_processes: if follows_children { MAX_PROCESSES as usize } else { 1 },
            subjects: BTreeMap::new(),
            registry: Registry::default(),
            processes: 0,
            python: String::new(),
        };
        survey.scan()?;
        if survey.subjects.is_empty() {
            Runtime::find(&survey.root)?;
        }
        Ok(survey)
    }

    /// Adopts the Python processes that are new.
    fn scan(&mut self) -> Result<()> {
        // The kernel programs add each new process, and leave it to perfx to remove it.
        let mut strangers: HashSet<u64> =
            self.kernel.processes.entries(|_| true).into_iter().map(|(key, _)| key).collect();
        for process in self.root.try_clone()?.family(self.most_processes) {
            let Ok(key) = self.kernel.enrol(&process) else { continue };
            strangers.remove(&key);
            let is_new = !self.subjects.contains_key(&process.pid);
            let Some(runtime) = is_new.then(|| Runtime::search(&process).ok()?).flatten() else { continue };
            let Some(landmarks) = runtime.landmarks() else { continue };
            self.kernel.landmarks.set(key, landmarks)?;
            self.registry.lock().remember_pid(key, process.pid);
            self.processes += 1;
            if self.python.is_empty() {
                self.python = runtime.version.to_string();
            }
            let subject =
                Subject { process, key, runtime, landmarks, threads: HashMap::new(), swept: Instant::now() };
            self.subjects.insert(subject.process.pid, subject);
        }
        for key in strangers {
            self.kernel.processes.remove(key);
            self.kernel.landmarks.remove(key);
        }
        Ok(())
    }

    fn forget(&mut self, listener: &mut impl Listener, is_gone: impl Fn(&Subject) -> bool) {
        for (_, subject) in self.subjects.extract_if(.., |_, subject| is_gone(subject)) {
            listener.part_with(&subject.runtime);
        }
    }

    /// Whether a process has been born or has executed another program.
    fn hear_notices(&mut self, listener: &mut impl Listener) -> bool {
        let mut next = || bytemuck::try_pod_read_unaligned::<Notice>(&self.notices.next()?).ok();
        let notices: Vec<Notice> = std::iter::from_fn(&mut next).take(NOTICES_PER_TICK).collect();
        self.forget(listener, |subject| {
            notices.iter().any(|one| one.kind == notice::EXECUTED && one.process == subject.key)
        });
        !notices.is_empty()
    }

    pub fn runtimes(&self) -> impl Iterator<Item = &Runtime> {
        self.subjects.values().map(|subject| &subject.runtime)
    }

    pub fn lost_samples(&self) -> Result<u64> {
        Ok(self.kernel.lost.get()?[Loss::RingBufferFull as usize])
    }

    fn drain(&mut self, listener: &mut impl Listener) {
        while let Some(bytes) = self.ring.next() {
            listener.record(&bytes);
        }
    }

    /// Returns why it ended, and after how long.
    pub async fn run<L: Listener>(
        &mut self,
        (period, duration): (Duration, Option<Duration>),
        listener: &mut L,
        watcher: &mut impl Watcher<L>,
    ) -> Result<(Ending, Duration)> {
        let mut signals = Signals::listen().or_fail("handle signals")?;
        let mut sampler = Sampler::new(&self.kernel, "sample_everything", period.as_nanos() as u64)?;
        sampler.count_user(true)?;
        let start = Instant::now();
        self.subjects.values_mut().for_each(|subject| subject.swept = start);
        watcher.started(self);
        let (mut scanned, mut rested, mut noticed, mut pause) = (start, start, None, period);
        let ending = loop {
            let left = duration.map_or(Duration::MAX, |duration| duration.saturating_sub(start.elapsed()));
            tokio::select! {
                is_ending = Signals::next(Some(&mut signals)) => {
                    if is_ending {
                        break Ending::Signal;
                    }
                    sampler.count_user(false)?;
                    watcher.suspend();
                    self.subjects.values_mut().for_each(|subject| subject.swept = Instant::now());
                    sampler.count_user(true)?;
                }
                () = tokio::time::sleep(jitter::pause(pause).min(left)) => {}
            }
            let woken = Instant::now();
            self.subjects.values_mut().for_each(|subject| subject.sweep(listener));
            pause = period.saturating_sub(woken.elapsed()).max(woken.elapsed() * (THRIFT - 1));
            self.sweeps += 1;
            self.drain(listener);
            if self.root.has_exited() {
                break Ending::TargetExit;
            }
            if !watcher.goes_on(self, listener) {
                break Ending::Signal;
            }
            if duration.is_some_and(|duration| start.elapsed() >= duration) {
                break Ending::Duration;
            }
            noticed = self.hear_notices(listener).then_some(woken).or(noticed);
            let is_due = noticed.is_some_and(|noticed| woken - noticed < STARTING) || woken - scanned >= SCAN;
            if is_due && woken >= rested {
                scanned = Instant::now();
                self.forget(listener, |subject| subject.process.has_exited());
                self.scan()?;
                rested = scanned + scanned.elapsed() * THRIFT;
            }
        };
        drop(sampler);
        let elapsed = start.elapsed();
        self.drain(listener);
        self.forget(listener, |_| true);
        Ok((ending, elapsed))
    }
}

impl Subject {
    /// Charges each thread that is asleep with the time since the last sweep.
    fn sweep(&mut self, listener: &mut impl Listener) {
        let (pid, living) = (self.process.pid, self.process.threads());
        let elapsed = std::mem::replace(&mut self.swept, Instant::now()).elapsed();
        let heap = self.runtime.heap(READS_PER_LOOKUP);
        self.threads.retain(|thread, _| living.contains(thread));
        for &thread in &living {
            self.threads
                .entry(thread)
                .or_insert_with(|| Sleeper { id: thread.innermost(), ..Sleeper::default() });
        }
        let ids: HashSet<u32> = self.threads.values().filter_map(|sleeper| sleeper.id).collect();
        let id_of = |state| stacks::thread_id(&heap, state, |id| ids.contains(&id));
        let states = std::cell::LazyCell::new(|| {
            let all = stacks::thread_states(&heap, &self.runtime);
            all.filter_map(|state| Some((id_of(state)?, state))).collect::<HashMap<u32, u64>>()
        });
        for (thread, sleeper) in &mut self.threads {
            let read = |file| std::fs::read(pid.path(&format!("task/{thread}/{file}"))).ok();
            let counts = read("schedstat");
            if counts.is_none() || counts != sleeper.counts {
                (sleeper.counts, sleeper.nap) = (None, Nap::default());
                if !read("stat").is_some_and(|stat| is_asleep(&stat)) {
                    continue;
                }
                if sleeper.state == 0 || id_of(sleeper.state) != sleeper.id {
                    sleeper.state = sleeper.id.and_then(|id| states.get(&id).copied()).unwrap_or(0);
                }
                (sleeper.counts, sleeper.nap) =
                    (counts, walk(&heap, &self.landmarks, sleeper.state).unwrap_or_default());
            }
            if !sleeper.nap.frames.is_empty() {
                listener.asleep((self.key, self.landmarks.version), &sleeper.nap, elapsed);
            }
        }
    }
}

/// The state follows the name, which may hold anything.
fn is_asleep(stat: &[u8]) -> bool {
    stat.rsplit(|&byte| byte == b')')
        .next()
        .is_some_and(|rest| matches!(rest, [b' ', b'S' | b'D' | b'T' | b't', ..]))
}

fn walk(heap: &Heap, landmarks: &Landmarks, state: u64) -> Option<Nap> {
    let innermost = current_frame(&heap.memory, &landmarks.offsets, state)?;
    let mut frames = [Frame::default(); MAX_FRAMES];
    let (depth, is_cut) = landmarks.walk(&heap.memory, (innermost, 0), &mut Default::default(), &mut frames);
    Some(Nap { frames: frames[..depth].to_vec(), is_cut })
}
