//! Polls one source on a thread of its own. If the source hangs, the thread is abandoned.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use perfx_results::model::device::{Absence, Device};
use perfx_results::model::{Keyed, Measured, Warning};
use perfx_results::text::nanoseconds;

use super::history::History;
use super::reading::{DeviceSample, NoValue};
use super::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};
use crate::process::Pid;
use crate::sys::clock::monotonic_ns;
use crate::sys::libc_runtime::skip_destructors_at_exit;
use crate::sys::locking::lock;
use crate::sys::signals::SignalSet;

const MAX_METRICS_PER_DEVICE: usize = 64;
const MAX_PIDS: usize = 1024;
/// If a sample takes longer than this, the result warns that readings are missing for that time.
const STALL_NS: u64 = 2_000_000_000;
/// A source's failure normally makes all its readings unavailable. They are kept if the measurement lasted at
/// least this long, and the failure came in the measurement's last tenth.
const LONG_MEASUREMENT_NS: u64 = 10_000_000_000;

/// A callback that returns the processes being measured now, whose use of each device is to be read.
pub type PidProvider = Box<dyn Fn() -> Vec<Pid> + Send + Sync>;

#[derive(Clone)]
pub enum PollMode {
    /// Finds the devices, and takes no sample.
    DiscoverOnly,
    /// Takes one sample, or two if some reading is the difference between two samples.
    Once,
    /// Takes samples until the poller is stopped.
    Continuous(Arc<PidProvider>),
}

/// What one source adds to a result.
#[derive(Default)]
pub struct SourceReport {
    pub devices: Vec<Device>,
    /// The reason, if the source found no device.
    pub absence: Option<Absence>,
    pub warnings: Vec<Warning>,
}

/// Everything that has been read from one device.
struct DeviceRecord {
    info: DeviceInfo,
    histories: Vec<History>,
    alarm: Option<String>,
}

impl DeviceRecord {
    fn new(info: DeviceInfo) -> Self {
        Self { info, histories: Vec::new(), alarm: None }
    }

    fn add(&mut self, sample: DeviceSample, during: &Range<u64>) {
        if self.alarm.is_none() {
            self.alarm = sample.alarm;
        }
        for reading in sample.readings {
            if let Some(history) = self.histories.iter_mut().find(|history| history.key == reading.key) {
                history.add(reading, during);
            } else if self.histories.len() < MAX_METRICS_PER_DEVICE {
                self.histories.push_mut(History::new(&reading)).add(reading, during);
            }
        }
    }
}

#[derive(Default)]
struct PollState {
    devices: Vec<DeviceRecord>,
    error: Option<SourceError>,
    /// When the latest step began. A step is the discovery or one sample.
    step_start_ns: u64,
    /// Whether the thread is pausing between two steps.
    is_sleeping: bool,
    slowest_sample_ns: u64,
    should_stop: bool,
    /// Whether the thread has ended or has been given up on.
    has_ended: bool,
}

/// The state that a poller shares with its thread.
#[derive(Default)]
struct SharedState {
    state: Mutex<PollState>,
    changed: Condvar,
}

impl SharedState {
    fn lock(&self) -> MutexGuard<'_, PollState> {
        lock(&self.state)
    }

    fn end(&self, error: Option<SourceError>) {
        let mut state = self.lock();
        if !state.has_ended {
            state.error = error;
            state.has_ended = true;
        }
        self.changed.notify_all();
    }

    /// Sleeps until the next step is due. Returns false if the poller has been stopped.
    fn sleep(&self, pause: Duration) -> bool {
        let mut state = self.lock();
        state.is_sleeping = true;
        let waited = self.changed.wait_timeout_while(state, pause, |state| !state.should_stop);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.is_sleeping = false;
        state.step_start_ns = monotonic_ns();
        !state.should_stop
    }

    fn add_samples(&self, samples: Vec<DeviceSample>, during: &Range<u64>) {
        let mut state = self.lock();
        state.slowest_sample_ns = state.slowest_sample_ns.max(during.end - during.start);
        for (device, sample) in state.devices.iter_mut().zip(samples) {
            device.add(sample, during);
        }
    }

    /// Runs on the source's thread: discovers the devices, and then samples them. It never holds the
    /// lock while it calls the source.
    fn poll(&self, source: &mut dyn DeviceSource, mode: &PollMode) -> Result<(), SourceError> {
        let devices: Vec<DeviceRecord> = source.discover()?.into_iter().map(DeviceRecord::new).collect();
        let device_count = devices.len();
        self.lock().devices = devices;
        if matches!(mode, PollMode::DiscoverOnly) {
            return Ok(());
        }
        let mut is_first = true;
        while self.sleep(if is_first { Duration::ZERO } else { source.period() }) {
            let mut pids = if let PollMode::Continuous(pids) = mode { pids() } else { Vec::new() };
            pids.truncate(MAX_PIDS);
            let mut samples: Vec<DeviceSample> = (0..device_count).map(|_| DeviceSample::default()).collect();
            let now_ns = monotonic_ns();
            source
                .sample(SampleRequest { now_ns, pids: &pids }, &mut samples)
                .map_err(SourceError::Broken)?;
            let mut readings = samples.iter().flat_map(|sample| &sample.readings);
            let needs_second_sample =
                is_first && readings.any(|reading| reading.value == Err(NoValue::Pending));
            self.add_samples(samples, &(now_ns..monotonic_ns()));
            if matches!(mode, PollMode::Once) && !needs_second_sample {
                break;
            }
            is_first = false;
        }
        Ok(())
    }
}

/// The handle of a source's thread. Dropping it stops the source.
pub struct Poller {
    shared: Arc<SharedState>,
    source: SourceInfo,
    period: Duration,
    canceller: Option<Box<dyn Fn() + Send>>,
}

impl Poller {
    pub fn start(mut source: Box<dyn DeviceSource>, mode: PollMode) -> Self {
        let shared = Arc::new(SharedState::default());
        shared.lock().step_start_ns = monotonic_ns();
        let poller = Self {
            shared: Arc::clone(&shared),
            source: source.info(),
            period: source.period(),
            canceller: source.canceller(),
        };
        let spawned = spawn_without_signals(move || {
            let polled = catch_unwind(AssertUnwindSafe(|| shared.poll(&mut *source, &mode)));
            drop(source);
            shared.end(match polled {
                Ok(result) => result.err(),
                Err(_panic) => Some(SourceError::Broken("perfx failed while reading it".to_owned())),
            });
        });
        if let Err(error) = spawned {
            poller.shared.end(Some(SourceError::Broken(format!("perfx cannot start a thread: {error}"))));
        }
        poller
    }

    /// Tells the thread to end after its current step.
    pub fn stop(&self) {
        self.shared.lock().should_stop = true;
        self.shared.changed.notify_all();
    }

    /// Waits for the thread to end, and gives up on it if one step takes longer than `step_timeout`.
    pub fn wait(&self, step_timeout: Duration) {
        let mut state = self.shared.lock();
        while !state.has_ended {
            let spent_ns =
                if state.is_sleeping { 0 } else { monotonic_ns().saturating_sub(state.step_start_ns) };
            let Some(left) = step_timeout.checked_sub(Duration::from_nanos(spent_ns)) else {
                let reason = format!("it did not answer within {}", nanoseconds(spent_ns));
                state.error = Some(SourceError::Broken(reason));
                state.has_ended = true;
                // A driver library's destructor may wait for the lock that its hung call holds.
                skip_destructors_at_exit();
                return;
            };
            state = self.shared.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Reports what has been read. `span` is the time of the measurement, if there was one.
    pub fn report(&self, span: Option<&Range<u64>>) -> SourceReport {
        let state = self.shared.lock();
        let description = &*self.source.description;
        tracing::debug!(devices = state.devices.len(), error = ?state.error, "finished polling {description}");
        let mut report = SourceReport::default();
        let mut failure = match &state.error {
            Some(SourceError::Absent(reason)) => {
                report.absence = Some(self.source.absence(reason.clone()));
                return report;
            }
            Some(SourceError::Broken(reason)) => Some(reason.as_str()),
            None => None,
        };
        if let Some(span) = span {
            if let Some(reason) = failure {
                let measured_ns = span.end.saturating_sub(span.start);
                let after_ns = state.step_start_ns.saturating_sub(span.start);
                let source = description.to_owned();
                let reason = reason.to_owned();
                if measured_ns >= LONG_MEASUREMENT_NS && after_ns >= measured_ns / 10 * 9 {
                    report.warnings.push(Warning::DeviceReadingsEnded { source, after_ns, reason });
                    failure = None;
                } else {
                    report.warnings.push(Warning::DeviceUnavailable { source, reason });
                }
            }
            let stall_ns = state.slowest_sample_ns;
            if stall_ns > STALL_NS {
                report.warnings.push(Warning::DeviceStalled { source: description.to_owned(), stall_ns });
            }
        }

        for device in &state.devices {
            report.devices.push(self.describe(device, span, failure));
            if let Some(alarm) = device.alarm.clone() {
                let DeviceInfo { name, id, .. } = &device.info;
                report.warnings.push(Warning::DeviceAlarm { name: name.clone(), id: id.clone(), alarm });
            }
        }
        if state.devices.is_empty() {
            // The source failed before it named a device.
            let unknown = DeviceRecord::new(DeviceInfo::new("unknown", description));
            report.devices.push(self.describe(&unknown, span, failure));
        }
        report
    }

    /// Describes a device for the result. With a `failure`, all its metrics are unavailable.
    fn describe(&self, device: &DeviceRecord, span: Option<&Range<u64>>, failure: Option<&str>) -> Device {
        let too_short = format!(
            "no reading lay wholly within the measurement; the device is read every {} at most",
            nanoseconds(self.period.as_nanos() as u64)
        );
        let mut metrics = Vec::new();
        for history in &device.histories {
            let gauge = match failure {
                Some(reason) => Measured::unavailable(reason),
                None => history.gauge(span, &too_short),
            };
            metrics.push((history.key.clone().into(), gauge));
        }
        let info = &device.info;
        Device {
            kind: info.kind.as_deref().unwrap_or(self.source.kind).to_owned(),
            backend: self.source.backend.to_owned(),
            id: info.id.clone(),
            name: info.name.clone(),
            properties: info.properties.clone(),
            metrics: Keyed(metrics),
            unavailable: info.unavailable.as_deref().or(failure).map(str::to_owned),
        }
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.stop();
        if let Some(cancel) = &self.canceller {
            cancel();
        }
    }
}

/// Starts a thread with all signals blocked. Any thread that a driver starts from the new one inherits that
/// mask. Otherwise a signal could be delivered to one of these threads, and end perfx before the thread that
/// waits for the signal could handle it.
fn spawn_without_signals(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let before = SignalSet::all().block();
    let spawned = std::thread::Builder::new().name("perfx-device".to_owned()).spawn(work);
    before.block_only();
    spawned.map(drop)
}
