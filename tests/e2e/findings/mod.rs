//! With no selector, perfx finds where a program's work begins, groups the calls, and names what is wrong.

mod callees;
pub mod cases;
mod event_loops;
pub mod faults;
mod groups;
mod scripts;
pub mod service;
mod slow_calls;
mod task_queues;
mod web_frameworks;
