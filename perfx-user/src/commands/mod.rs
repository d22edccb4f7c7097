//! One module for each command. Only these know more than one layer.

pub mod doctor;
pub mod list;
pub mod top;
pub mod trace;
