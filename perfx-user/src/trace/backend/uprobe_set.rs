//! The interface to the uprobes that perfx sets in one process.

use std::fs::File;

use perfx_results::error::Result;

pub use super::bpf::uprobes::Point; // TEMPORARY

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

    /// Whether uprobes that were cleared are still being removed.
    fn is_closing(&self) -> bool;
}
