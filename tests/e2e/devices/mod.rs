//! perfx lists and samples devices. Most of these tests use fake hardware.

mod inventory;
mod nvidia;
mod plugins;
mod sysfs;
mod tpu;
