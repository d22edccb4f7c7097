//! One module for each command. They wire the layers together, and no layer knows of them.

pub mod benchmark;
pub mod complexity;
mod delivery;
pub mod devices;
pub mod doctor;
pub mod list;
pub mod manual;
mod measuring;
pub mod overhead;
pub mod results;
pub mod top;
pub mod trace;
