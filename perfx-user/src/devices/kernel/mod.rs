//! Readers of the kernel's files in `/sys` and `/proc`, which several sources share.

pub mod cards;
pub mod fdinfo;
pub mod open_files;
pub mod sysfs;
