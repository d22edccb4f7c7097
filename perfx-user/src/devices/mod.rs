//! Finds the machine's devices, and reads them while a function is measured.
//!
//! A [`source::DeviceSource`] reads one family of devices, such as NVIDIA's GPUs. In a result, each device's
//! `backend` field names its source. Each source is polled on a thread of its own, because a driver may hang.
//! The module [`sources`] lists all the sources, and says how to add one.

mod counter;
#[cfg(test)]
mod fake_root;
mod group;
mod history;
mod inventory;
mod kernel;
mod monitor;
mod poller;
mod reading;
mod source;
mod sources;

pub use self::inventory::{inventory, require};
pub use self::monitor::{Monitor, Readings};
