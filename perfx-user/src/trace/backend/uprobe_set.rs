//! The interface to the uprobes that perfx sets in one process.

use std::fs::File;

use perfx_results::error::Result;

/// Where to set one uprobe in a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub offset: u64,
    /// The file offset of a USDT probe's semaphore, which the kernel increments, or else zero.
    pub semaphore: u64,
    /// The value that the program gets at each hit. [`perfx_common::cookie`] defines its bits.
    pub cookie: u64,
}

/// The kernel program that a uprobe runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UprobeHandler {
    NativeFunction,
    GpuDriver,
    CurrentTest,
}

/// Dropping a set removes its uprobes.
pub trait UprobeSet {
    /// Sets uprobes at these points of a file, in the given order.
    fn add(&mut self, handler: UprobeHandler, file: &File, points: &[Point]) -> Result<()>;

    /// Begins to remove all the uprobes.
    fn clear(&mut self);

    /// Returns whether uprobes that were cleared are still being removed.
    fn is_closing(&self) -> bool;
}
