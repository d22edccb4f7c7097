//! Finds the machine's devices, and reads them while a function is measured.
//!
//! A [`source::DeviceSource`] knows one family of devices, and the result calls it a *backend*. Each
//! source is polled on a thread of its own, because a driver may hang. [`sources`] lists them all, and
//! says how to add one.

mod counter;
mod group;
mod history;
mod inventory;
mod kernel;
mod monitor;
mod poller;
mod reading;
mod source;
mod sources;
#[cfg(test)]
mod testing;

pub use self::inventory::{inventory, require};
pub use self::monitor::{Monitor, Readings};
