//! Telemetry explains a call: why its thread waited, at which line, and which resources it used.
//!
//! The kernel programs do not add these figures up for each call. Instead, while a thread is in a traced
//! call, they send small records called [`marks`], and user space matches them to the calls.
//! docs/internals/explanations.md describes the method.

mod addresses;
mod cause;
pub mod driver;
pub mod gc;
mod gc_attribution;
mod kernel_layout;
pub mod marks;
pub mod peer;
pub mod process_cpu;
pub mod sample_cause;
pub mod stack;
mod thread;
pub mod waits;

pub use self::addresses::InterpreterAddresses;
pub use self::cause::Cause;
pub use self::kernel_layout::{FileLayout, KernelLayout};
pub use self::thread::ThreadTelemetry;
