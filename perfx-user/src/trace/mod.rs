//! Traces the calls of selected functions in running processes.
//!
//! The [`session`] follows the processes and gives each an engine from [`engines`], which arms probes through
//! the [`backend`]. The [`pipeline`] reads the calls that the probes report, and [`result`] builds the result
//! from what the session and the pipeline have gathered. Under the hook engine the calls come from the
//! [`recorder`], which joins the helpers' events with what the backend has seen. If the user names no
//! function, [`discovery`] chooses some before the session starts.

pub mod backend;
pub mod config;
pub mod diagnostics;
pub mod discovery;
pub mod engines;
pub mod function_set;
pub mod handshake;
pub mod ids;
mod jitter;
pub mod pipeline;
pub mod privileges;
pub mod probes;
pub mod recorder;
pub mod registry;
pub mod result;
pub mod sampler;
pub mod scope;
pub mod session;
mod signals;
