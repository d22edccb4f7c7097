//! The second stage: gives each call the marks that were made inside it.

mod call_telemetry;
mod correlator;
mod event_loops;
mod exchanges;
mod gil_holders;
mod gpu_activity;
mod greenlet_detector;
mod mark_log;
mod pending_marks;
mod suspended_call;
mod time_by_line;
mod uneventful_calls;
mod worker_waits;

pub use self::call_telemetry::{CallDetails, CallTelemetry, WaitEvidence};
pub use self::correlator::{Correlator, Interval, StepInterval, WaitInterval};
pub use self::exchanges::Exchange;
pub use self::gpu_activity::GpuActivity;
pub use self::greenlet_detector::GreenletDetector;
pub use self::mark_log::LoggedWait;
pub use self::suspended_call::CallKey;
pub use self::time_by_line::TimeByLine;
pub use self::uneventful_calls::{UneventfulCalls, is_uneventful};
