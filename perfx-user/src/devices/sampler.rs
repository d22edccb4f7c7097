//! Runs one backend on a thread of its own, which is left behind if it hangs.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use perfx_results::model::device::{Absence, Device};
use perfx_results::model::{Keyed, Measured};
use perfx_results::text::nanoseconds;

use super::Pids;
use super::backend::{Backend, Gap, Identity, Label, Moment, Sheet, Trouble};
use super::history::History;
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::sys::signals::SignalSet;

const MAX_METRICS: usize = 64;
const MAX_PIDS: usize = 1024;
/// A look that takes longer leaves a hole in the readings.
const STALL_NS: u64 = 2_000_000_000;
/// From this length on, a fault in a measurement's last tenth does not void its readings.
const LONG_NS: u64 = 10_000_000_000;

#[derive(Clone)]
pub enum Errand {
    Discover,
    /// One look, or two where a rate needs them.
    Glance,
    Watch(Arc<Pids>),
}

#[derive(Default)]
pub struct Findings {
    pub devices: Vec<Device>,
    pub absence: Option<Absence>,
    pub warnings: Vec<String>,
}

struct Record {
    identity: Identity,
    histories: Vec<History>,
    alarm: Option<String>,
}

#[derive(Default)]
struct State {
    records: Vec<Record>,
    trouble: Option<Trouble>,
    /// When the present step began, or else the last.
    step_ns: u64,
    is_resting: bool,
    slowest_ns: u64,
    stopped_ns: Option<u64>,
    has_ended: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn end(&self, trouble: Option<Trouble>) {
        let mut state = self.lock();
        if !state.has_ended {
            (state.trouble, state.has_ended) = (trouble, true);
        }
        self.changed.notify_all();
    }

    /// False if it is time to stop.
    fn rest(&self, period: Duration) -> bool {
        let mut state = self.lock();
        state.is_resting = true;
        let rested = self.changed.wait_timeout_while(state, period, |state| state.stopped_ns.is_none());
        let (mut state, _) = rested.unwrap_or_else(PoisonError::into_inner);
        (state.is_resting, state.step_ns) = (false, monotonic_ns());
        state.stopped_ns.is_none()
    }

    fn keep(&self, sheets: Vec<Sheet>, during: &Range<u64>) {
        let mut state = self.lock();
        state.slowest_ns = state.slowest_ns.max(during.end - during.start);
        for (Record { histories, alarm, .. }, sheet) in state.records.iter_mut().zip(sheets) {
            *alarm = alarm.take().or(sheet.alarm);
            for reading in sheet.readings {
                match histories.iter().position(|history| history.key == reading.key) {
                    Some(known) => histories[known].add(reading, during),
                    None if histories.len() < MAX_METRICS => {
                        histories.push_mut(History::new(&reading)).add(reading, during);
                    }
                    None => {}
                }
            }
        }
    }

    fn work(&self, backend: &mut dyn Backend, errand: &Errand) -> Result<(), Trouble> {
        let record = |identity| Record { identity, histories: Vec::new(), alarm: None };
        let records: Vec<Record> = backend.discover()?.into_iter().map(record).collect();
        let devices = records.len();
        self.lock().records = records;
        let mut pause = Duration::ZERO;
        while !matches!(errand, Errand::Discover) && self.rest(pause) {
            let mut pids = if let Errand::Watch(pids) = errand { pids() } else { Vec::new() };
            pids.truncate(MAX_PIDS);
            let mut sheets: Vec<Sheet> = std::iter::repeat_with(Sheet::default).take(devices).collect();
            let now_ns = monotonic_ns();
            backend.sample(Moment { now_ns, pids: &pids }, &mut sheets).map_err(Trouble::Broken)?;
            let needs_more =
                sheets.iter().flat_map(|sheet| &sheet.readings).any(|one| one.value == Err(Gap::NotYet));
            self.keep(sheets, &(now_ns..monotonic_ns()));
            if matches!(errand, Errand::Glance) && !(needs_more && pause.is_zero()) {
                break;
            }
            pause = backend.period();
        }
        Ok(())
    }
}

pub struct Sampler {
    shared: Arc<Shared>,
    label: Label,
    period: Duration,
    kill_switch: Option<Box<dyn Fn() + Send>>,
}

impl Sampler {
    pub fn start(mut backend: Box<dyn Backend>, errand: Errand) -> Self {
        let shared = Arc::new(Shared::default());
        shared.lock().step_ns = monotonic_ns();
        let sampler = Self {
            shared: Arc::clone(&shared),
            label: backend.label(),
            period: backend.period(),
            kill_switch: backend.kill_switch(),
        };
        let started = spawn_without_signals(move || {
            let worked = catch_unwind(AssertUnwindSafe(|| shared.work(&mut *backend, &errand)));
            drop(backend);
            shared.end(
                worked
                    .unwrap_or_else(|_| Err(Trouble::Broken("perfx failed while reading it".to_owned())))
                    .err(),
            );
        });
        if let Err(error) = started {
            sampler.shared.end(Some(Trouble::Broken(format!("perfx cannot start a thread: {error}"))));
        }
        sampler
    }

    pub fn stop(&self) {
        self.shared.lock().stopped_ns.get_or_insert_with(monotonic_ns);
        self.shared.changed.notify_all();
    }

    /// Waits for the end, and gives up on a step that takes longer than `patience`.
    pub fn wait(&self, patience: Duration) {
        let mut state = self.shared.lock();
        while !state.has_ended {
            let spent_ns = if state.is_resting { 0 } else { monotonic_ns().saturating_sub(state.step_ns) };
            let Some(left) = patience.checked_sub(Duration::from_nanos(spent_ns)) else {
                let reason = format!("it did not answer within {}", nanoseconds(spent_ns));
                (state.trouble, state.has_ended) = (Some(Trouble::Broken(reason)), true);
                return skip_destructors_at_exit();
            };
            state = self.shared.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// `span` is that of a measurement, if there was one.
    pub fn findings(&self, span: Option<&Range<u64>>) -> Findings {
        let (state, Label { kind, backend, source }) = (self.shared.lock(), &self.label);
        let mut findings = Findings::default();
        let mut fault = match &state.trouble {
            Some(Trouble::Absent(reason)) => {
                let absence = Absence { kind, backend: (*backend).to_owned(), reason: reason.clone() };
                return Findings { absence: Some(absence), ..findings };
            }
            Some(Trouble::Broken(reason)) => Some(reason),
            None => None,
        };
        if let (Some(span), Some(reason)) = (span, fault) {
            let (whole_ns, read_ns) =
                (span.end.saturating_sub(span.start), state.step_ns.saturating_sub(span.start));
            if whole_ns >= LONG_NS && read_ns >= whole_ns / 10 * 9 {
                findings
                    .warnings
                    .push(format!("the readings of {source} end after {}: {reason}", nanoseconds(read_ns)));
                fault = None;
            } else {
                findings.warnings.push(format!("{source} is unavailable: {reason}"));
            }
        }
        if span.is_some() && state.slowest_ns > STALL_NS {
            let stall = nanoseconds(state.slowest_ns);
            findings
                .warnings
                .push(format!("{source} once took {stall} to answer, so its readings have a hole"));
        }

        let too_short = format!(
            "no reading lay wholly within the measurement; the device is read every {} at most",
            nanoseconds(self.period.as_nanos() as u64)
        );
        let describe = |identity: &Identity, histories: &[History]| {
            let gauge = |history: &History| match fault {
                Some(reason) => Measured::unavailable(reason),
                None => history.gauge(span, &too_short),
            };
            Device {
                kind: identity.kind.as_deref().unwrap_or(kind).to_owned(),
                backend: (*backend).to_owned(),
                id: identity.id.clone(),
                name: identity.name.clone(),
                properties: identity.properties.clone(),
                metrics: Keyed(
                    histories.iter().map(|history| (history.key.clone().into(), gauge(history))).collect(),
                ),
                unavailable: identity.obstacle.as_ref().or(fault).cloned(),
            }
        };
        for Record { identity, histories, alarm } in &state.records {
            findings.devices.push(describe(identity, histories));
            findings
                .warnings
                .extend(alarm.iter().map(|alarm| format!("{} ({}): {alarm}", identity.name, identity.id)));
        }
        if state.records.is_empty() {
            findings.devices.push(describe(&Identity::new("unknown", &**source), &[]));
        }
        findings
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.stop();
        self.kill_switch.iter().for_each(|kill| kill());
    }
}

/// Signals are for the threads that expect them: one that reached this thread, or a thread that
/// a driver starts from it, would end perfx.
fn spawn_without_signals(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let before = SignalSet::all().block();
    let spawned = std::thread::Builder::new().name("perfx-device".to_owned()).spawn(work);
    before.block_only();
    spawned.map(drop)
}

/// A library's destructor may wait for the lock that its hung call holds. The handler that is
/// registered last runs first, and by then Rust has flushed its output.
fn skip_destructors_at_exit() {
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::{c_int, c_void};
        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        }
        extern "C" fn leave(status: c_int, _: *mut c_void) {
            // SAFETY: the process is exiting already.
            unsafe { libc::_exit(status) }
        }
        // SAFETY: this is glibc's signature, and the handler does not use its argument.
        unsafe { on_exit(leave, std::ptr::null_mut()) };
    }
}
